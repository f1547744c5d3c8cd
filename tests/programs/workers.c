/* Starts workers one after another, and pays no heed to how they end.
 *
 *     workers COUNT WORK ENDING
 *
 * WORK is `fill`, to fill 2 MiB of shared memory, or the number of a signal to die of.
 * ENDING is the parent's exit status, or minus the number of a signal to die of.
 */
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIZE = 2 << 20 };

static void fill(void) {
    int fd = shm_open("/work", O_RDWR | O_CREAT, 0600);
    if (fd < 0 || ftruncate(fd, SIZE) != 0) err(2, "/work");
    char *memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED) err(2, "mmap");
    memset(memory, 1, SIZE);
}

int main(int argc, char **argv) {
    if (argc != 4) errx(2, "usage: workers COUNT WORK ENDING");
    for (int i = 0; i < atoi(argv[1]); i++) {
        pid_t worker = fork();
        if (worker == 0) {
            if (strcmp(argv[2], "fill") == 0) fill();
            else raise(atoi(argv[2]));
            _exit(0);
        }
        int status;
        waitpid(worker, &status, 0);
        dprintf(1, "%d %s\n", worker, WIFSIGNALED(status) ? "died" : "finished");
        shm_unlink("/work");
    }
    int ending = atoi(argv[3]);
    if (ending < 0) raise(-ending);
    return ending;
}
