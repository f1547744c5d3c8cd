/* Runs a command, and prints the peak resident KiB of the largest process in its tree. A child starts
 * with its parent's peak, so the parent has to be as small as this. */
#include <stdio.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int status;
    struct rusage usage;
    if (argc > 1 && fork() == 0) {
        dup2(STDERR_FILENO, STDOUT_FILENO);
        execvp(argv[1], argv + 1);
        return 127;
    }
    if (wait3(&status, 0, &usage) < 0) return 1;
    printf("%ld\n", usage.ru_maxrss);
    return status != 0;
}
