/* Stays attached to the System V segment with the given id, like a server's orphaned child. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/shm.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc != 2) errx(2, "usage: attacher ID");
    if (shmat(atoi(argv[1]), NULL, SHM_RDONLY) == (void *)-1) err(1, "shmat");
    puts("attached");
    fflush(stdout);
    pause();
}
