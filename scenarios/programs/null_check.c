/* Stands in for MPICH's System V set-up, which took only a null pointer for a failed shmat. */
#include <err.h>
#include <stdio.h>
#include <sys/shm.h>

int main(void) {
    int segment = shmget(IPC_PRIVATE, 4096, 0600);
    if (segment < 0) err(1, "shmget");
    volatile char *queue = shmat(segment, NULL, 0);
    if (queue == NULL) err(1, "shmat");
    shmctl(segment, IPC_RMID, NULL);
    puts("attached");
    fflush(stdout);
    *queue = 1;
    return 0;
}
