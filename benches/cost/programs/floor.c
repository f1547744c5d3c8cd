/* floor SHIM COMMAND...: only the system calls that an isolated run cannot do without. It reads no
 * option, compiles no rule, checks nothing and judges nothing, and its region stays unused. */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static long must(long result, const char *what) {
    if (result == -1) err(1, "%s", what);
    return result;
}

static int status_of(pid_t child) {
    int status;
    must(waitpid(child, &status, 0), "waitpid");
    return status != 0;
}

static void isolate(void) {
    must(unshare(CLONE_NEWIPC | CLONE_NEWNS | (geteuid() ? CLONE_NEWUSER : 0)), "unshare");
    must(mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL), "mount /");
    must(mount("tmpfs", "/dev/shm", "tmpfs", 0, ""), "mount /dev/shm");
}

static void create(const char *path, const void *bytes, size_t size) {
    int file = must(open(path, O_RDWR | O_CREAT | O_EXCL, 0700), path);
    must(write(file, bytes, size), path);
    close(file);
}

static int supervise(const char *source, char **command) {
    char folder[256], shim[300], region[300];
    snprintf(folder, sizeof folder, "%s/floor-%d", getenv("TMPDIR") ?: "/tmp", getpid());
    snprintf(shim, sizeof shim, "%s/shim.so", folder);
    snprintf(region, sizeof region, "%s/region", folder);
    int file = must(open(source, O_RDONLY | O_CLOEXEC), source);
    size_t size = lseek(file, 0, SEEK_END);
    void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);

    isolate();
    must(mkdir(folder, 0700), folder);
    create(shim, bytes, size);
    create(region, bytes, 4096);
    setenv("LD_PRELOAD", shim, 1);
    pid_t child = vfork();
    if (child == 0) execv(command[0], command), _exit(127);
    int failed = status_of(child);
    must(unlink(shim) | unlink(region) | rmdir(folder), "removing the folder");
    return failed;
}

int main(int argc, char **argv) {
    if (argc < 3) errx(2, "usage: floor SHIM COMMAND...");
    /* What cleans up after SIGKILL has to be a process of its own. */
    pid_t supervisor = must(fork(), "fork");
    _exit(supervisor == 0 ? supervise(argv[1], argv + 2) : status_of(supervisor));
}
