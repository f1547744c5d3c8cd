import java.io.File;
import java.io.RandomAccessFile;
import java.nio.MappedByteBuffer;
import java.nio.channels.FileChannel;

/** Maps a sparse file of 16 MiB in /dev/shm, and touches as many pages as its argument says. */
public class UseRoom {
    static final int SIZE = 16 << 20;
    static final int PAGE = 4096;

    public static void main(String[] arguments) throws Exception {
        int pages = Integer.parseInt(arguments[0]);
        File path = new File("/dev/shm/room.java");
        try (RandomAccessFile file = new RandomAccessFile(path, "rw")) {
            path.delete();
            file.setLength(SIZE);
            MappedByteBuffer memory = file.getChannel().map(FileChannel.MapMode.READ_WRITE, 0, SIZE);
            for (int i = 1; i <= pages; i++) {
                memory.put(SIZE - i * PAGE, (byte) 1);
            }
        }
    }
}
