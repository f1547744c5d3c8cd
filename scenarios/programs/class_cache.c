/* Stands in for OpenJ9's shared class cache, a System V segment that outlives each JVM.
 *   use N    attach, make one page read-only and then writable N times, detach
 *   hold N   the same, but stay attached until killed
 *   destroy  remove the segment, unless someone is attached
 */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

enum { KEY = 0x5f0cac4e };

static int destroy(int segment) {
    struct shmid_ds status;
    if (shmctl(segment, IPC_STAT, &status)) err(2, "IPC_STAT");
    if (status.shm_nattch) errx(1, "%lu JVMs are still attached", (unsigned long)status.shm_nattch);
    return shmctl(segment, IPC_RMID, NULL) != 0;
}

int main(int argc, char **argv) {
    size_t page = sysconf(_SC_PAGESIZE);
    int segment = shmget(KEY, 2 * page, IPC_CREAT | 0600);
    if (segment < 0) err(2, "shmget");
    if (argc == 2 && !strcmp(argv[1], "destroy")) return destroy(segment);
    if (argc != 3) errx(2, "usage: class_cache use N | hold N | destroy");

    char *cache = shmat(segment, NULL, 0);
    if (cache == (void *)-1) err(2, "shmat");
    char *strings = cache + page;
    for (int update = atoi(argv[2]); update > 0; update--) {
        if (mprotect(strings, page, PROT_READ) || mprotect(strings, page, PROT_READ | PROT_WRITE))
            err(2, "mprotect");
        ++*strings;
    }
    if (!strcmp(argv[1], "hold")) {
        puts("attached");
        fflush(stdout);
        pause();
    }
    return shmdt(cache) != 0;
}
