/* Stands in for a Qt program that takes an existing QSharedMemory segment for a running twin. */
#include <err.h>
#include <errno.h>
#include <stdio.h>
#include <sys/shm.h>

int main(void) {
    int segment = shmget(0x5f051e61, 1, IPC_CREAT | IPC_EXCL | 0600);
    if (segment < 0 && errno == EEXIST) errx(1, "another instance is already running");
    if (segment < 0) err(2, "shmget");
    puts("running");
    return shmctl(segment, IPC_RMID, NULL) != 0;
}
