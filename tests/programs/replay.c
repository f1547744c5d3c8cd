/* Replays sequences of calls on fresh System V segments, and prints the attach counts it is told.
 *
 * A line of input:   PAGES rw|ro [FIRST COUNT OPERATION]...      3 ro 2 1 none 0 1 rw
 * Its line of output, with a count after the attach, after each operation (and its errno if it
 * failed) and after the detach:                                  1 2 2:EACCES 0
 */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/wait.h>
#include <unistd.h>

static int lock(void *start, size_t length, int on) {
    return on ? mlock(start, length) : munlock(start, length);
}

static int unmap(void *start, size_t length, int unused) {
    (void)unused;
    return munmap(start, length);
}

static const struct operation {
    const char *name;
    int (*call)(void *, size_t, int);
    int argument;
} operations[] = {
    {"none", mprotect, PROT_NONE},
    {"r", mprotect, PROT_READ},
    {"w", mprotect, PROT_WRITE},
    {"rw", mprotect, PROT_READ | PROT_WRITE},
    {"lock", lock, 1},
    {"unlock", lock, 0},
    {"unmap", unmap, 0},
    {"dontfork", madvise, MADV_DONTFORK},
    {"dofork", madvise, MADV_DOFORK},
    {"dontdump", madvise, MADV_DONTDUMP},
    {"dodump", madvise, MADV_DODUMP},
    {"random", madvise, MADV_RANDOM},
    {"sequential", madvise, MADV_SEQUENTIAL},
    {"normal", madvise, MADV_NORMAL},
    {"dontneed", madvise, MADV_DONTNEED},
};

static int segment = -1;

static _Noreturn void die(const char *what) {
    perror(what);
    if (segment >= 0) shmctl(segment, IPC_RMID, NULL);
    exit(2);
}

static void print_count(const char *before) {
    struct shmid_ds status;
    if (shmctl(segment, IPC_STAT, &status)) die("IPC_STAT");
    printf("%s%lu", before, (unsigned long)status.shm_nattch);
}

static void print_errno(int error) {
    if (error == EACCES) printf(":EACCES");
    else if (error == ENOMEM) printf(":ENOMEM");
    else if (error == EINVAL) printf(":EINVAL");
    else if (error) printf(":%d", error);
}

/* The child lives until the parent closes the pipe. */
static void print_count_with_child(void) {
    int ends[2];
    char byte;
    if (pipe(ends)) die("pipe");
    pid_t child = fork();
    if (child < 0) die("fork");
    if (child == 0) {
        close(ends[1]);
        _exit(read(ends[0], &byte, 1) != 0);
    }
    print_count(" ");
    close(ends[0]);
    close(ends[1]);
    if (waitpid(child, NULL, 0) < 0) die("waitpid");
}

/* Returns the call's errno, or 0. */
static int perform(const char *name, char *start, size_t length) {
    for (size_t i = 0; i < sizeof operations / sizeof *operations; i++)
        if (!strcmp(name, operations[i].name))
            return operations[i].call(start, length, operations[i].argument) ? errno : 0;
    errno = EINVAL;
    die(name);
}

static void replay(const char *line) {
    size_t page = sysconf(_SC_PAGESIZE), pages, first, count;
    char word[16];
    int used;
    errno = EINVAL;
    if (sscanf(line, "%zu %15s%n", &pages, word, &used) != 2) die(line);
    segment = shmget(IPC_PRIVATE, pages * page, 0600);
    if (segment < 0) die("shmget");
    char *base = shmat(segment, NULL, strcmp(word, "ro") ? 0 : SHM_RDONLY);
    if (base == (void *)-1) die("shmat");
    print_count("");
    while (line += used, sscanf(line, "%zu %zu %15s%n", &first, &count, word, &used) == 3) {
        if (!strcmp(word, "fork")) {
            print_count_with_child();
            continue;
        }
        int error = perform(word, base + first * page, count * page);
        print_count(" ");
        print_errno(error);
    }
    /* EINVAL means that every page had been unmapped already. */
    if (shmdt(base) && errno != EINVAL) die("shmdt");
    print_count(" ");
    putchar('\n');
    if (shmctl(segment, IPC_RMID, NULL)) die("IPC_RMID");
    segment = -1;
}

int main(void) {
    /* Static buffers: an allocator could map memory into a hole that a sequence has just made. */
    static char line[1 << 20], output[1 << 16];
    setvbuf(stdout, output, _IOFBF, sizeof output);
    while (fgets(line, sizeof line, stdin)) replay(line);
    return 0;
}
