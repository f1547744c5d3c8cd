/* The server of the manual's example. It keeps a segment, and will not start while one is in use. */
#include <stdio.h>
#include <string.h>
#include <sys/shm.h>
#include <unistd.h>

int main(int argc, char **argv) {
    struct shmid_ds status;
    int id = shmget(0x5e12, 4096, IPC_CREAT | 0600);
    if (id < 0 || shmctl(id, IPC_STAT, &status) != 0 || shmat(id, NULL, 0) == (void *)-1) {
        perror("server");
        return 2;
    }
    if (status.shm_nattch > 0) {
        fputs("the segment is still in use\n", stderr);
        return 1;
    }
    puts("listening");
    fflush(stdout);
    return strcmp(argv[argc - 1], "--once") == 0 ? 0 : pause();
}
