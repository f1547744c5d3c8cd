/* Work of a given size: load NAME SIZE. It fails if it does not meet its fault. */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

#include "probe.h"

static int is_probe_spared(void) { return !(open(PROBE, O_RDONLY) < 0 && errno == INJECTED); }

/* Looks for an object that no fault selects. */
static int misses(long count) {
    while (count--)
        if (open("/dev/shm/shmfault-absent", O_RDONLY) >= 0 || errno != ENOENT) err(1, "open");
    return is_probe_spared();
}

/* Takes one object after another through its whole life. */
static int objects(long count) {
    while (count--) {
        char name[64];
        snprintf(name, sizeof name, PROBE ".%d.%ld", getpid(), count);
        int fd = open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
        if (fd < 0 || ftruncate(fd, 1)) err(1, "%s", name);
        void *memory = mmap(NULL, 1, PROT_READ, MAP_SHARED, fd, 0);
        if (memory == MAP_FAILED || munmap(memory, 1) || close(fd) || unlink(name)) err(1, "%s", name);
    }
    return is_probe_spared();
}

static char *attach_new(size_t size, int *id) {
    char *memory = shmat(*id = shmget(IPC_PRIVATE, size, 0600), NULL, 0);
    if (memory == (void *)-1) err(1, "cannot attach a new segment");
    return memory;
}

static int is_count_true(int id) {
    struct shmid_ds status;
    if (shmctl(id, IPC_STAT, &status)) err(1, "IPC_STAT");
    return status.shm_nattch == 1;
}

/* Leaves them all for the run to remove. */
static int segments(long count) {
    for (int id; count--;) {
        attach_new(1, &id);
        if (is_count_true(id)) return 1;
    }
    return 0;
}

/* Two processes each cut a mapping into half of the pieces, and then mend it. */
static int pieces(long count) {
    int id, status = 0;
    pid_t child = fork();
    long page = sysconf(_SC_PAGESIZE), pages = count / 2;
    char *memory = attach_new(pages * page, &id);
    for (int writable = 0; writable < 2; writable++)
        for (long i = 1; i < pages; i += 2)
            if (mprotect(memory + i * page, page, PROT_READ | (writable ? PROT_WRITE : 0))) err(1, "mprotect");
    if (child) wait(&status);
    return status || is_count_true(id);
}

/* Prints this process's resident KiB after some calls. */
static int resident(long count) {
    misses(count);
    FILE *summary = fopen("/proc/self/smaps_rollup", "r");
    for (char line[256]; summary && fgets(line, sizeof line, summary);)
        if (!strncmp(line, "Rss:", 4)) return printf("%ld\n", atol(line + 4)) < 0;
    return 1;
}

int main(int argc, char **argv) {
    if (argc != 3) errx(2, "usage: load NAME SIZE");
    long size = atol(argv[2]);
    if (!strcmp(argv[1], "misses")) return misses(size);
    if (!strcmp(argv[1], "objects")) return objects(size);
    if (!strcmp(argv[1], "segments")) return segments(size);
    if (!strcmp(argv[1], "pieces")) return pieces(size);
    if (!strcmp(argv[1], "resident")) return resident(size);
    errx(2, "no such work");
}
