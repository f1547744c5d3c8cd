/* count processes|threads CALLS: 64 workers share the calls. Prints how many gave ENOSPC. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

enum { WORKERS = 64 };
static long each;
static struct { pthread_barrier_t start; atomic_long refused; } *shared;

static void *work(void *unused) {
    long refused = 0;
    pthread_barrier_wait(&shared->start);
    for (long call = 0; call < each; call++) {
        int result = call % 2 ? shmget(0x5151, 0, 0) : shm_open("/counted", O_RDONLY, 0);
        refused += result == -1 && errno == ENOSPC;
    }
    shared->refused += refused;
    return unused;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    each = atol(argv[2]) / WORKERS;
    shared = mmap(0, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_barrierattr_t across;
    pthread_barrierattr_init(&across);
    pthread_barrierattr_setpshared(&across, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->start, &across, WORKERS);
    if (!strcmp(argv[1], "threads")) {
        pthread_t threads[WORKERS];
        for (int i = 0; i < WORKERS; i++) pthread_create(&threads[i], 0, work, 0);
        for (int i = 0; i < WORKERS; i++) pthread_join(threads[i], 0);
    } else {
        for (int i = 0; i < WORKERS; i++)
            if (!fork()) _exit(work(0) != 0);
        while (wait(0) > 0) {}
    }
    printf("%ld\n", shared->refused);
}
