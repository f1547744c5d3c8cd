import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;

/** Prints the machine's CPU load over one second, as the JVM sees it. */
public class CpuLoad {
    public static void main(String[] arguments) throws InterruptedException {
        var system = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
        system.getCpuLoad();
        Thread.sleep(1000);
        System.out.println(Math.round(100 * system.getCpuLoad()) + "% busy");
    }
}
