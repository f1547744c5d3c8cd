/* Times one kind of call: calls NAME.
 * Prints the nanoseconds per call, the share of calls that failed with the injected errno, and
 * whether a preloaded library has taken the place of libc's `open`. */
#define _GNU_SOURCE
#include <err.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <time.h>
#include <unistd.h>

#include "probe.h"

/* Short batches, so that most of them run undisturbed on a busy machine. */
enum { BATCH = 100, MOST_BATCHES = 2000, LEAST_BATCHES = 5, NANOSECONDS = 40 * 1000 * 1000 };

/* The functions that the program is linked to, and libc's own. */
static __typeof__(open) *opens[2] = {open, open};
static __typeof__(mmap) *mmaps[2] = {mmap, mmap};
static int bypass, handle;
static char file[64];

static long open_null(void) { return opens[bypass]("/dev/null", O_RDONLY); }
static void close_file(long fd) { close(fd); }
static long map_page(void) {
    return (long)mmaps[bypass](NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}
static void unmap_page(long address) { munmap((void *)address, 1); }
static long open_probe(void) { return open(PROBE, O_RDONLY); }
static long get_segment(void) { return shmget(PROBE_KEY, 0, 0); }
static long time_of_day(void) { return clock_gettime(CLOCK_REALTIME, &(struct timespec){0}); }
static long cpu_clock(void) { return clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &(struct timespec){0}); }
static long usage(void) { return getrusage(RUSAGE_SELF, &(struct rusage){0}); }
static long write_byte(void) { return write(handle, "x", 1); }
static long await_zero(void) { return semop(handle, &(struct sembuf){0}, 1); }
static long stat_segment(void) { return shmctl(handle, IPC_STAT, &(struct shmid_ds){0}); }
static long lock_mutex(void) {
    static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
    return pthread_mutex_lock(&mutex) | pthread_mutex_unlock(&mutex);
}
static long read_stat(void) {
    char text[127];
    int fd = open("/proc/stat", O_RDONLY);
    return read(fd, text, sizeof text) < 0 ? -1 : close(fd);
}

static int create_null(void) { return open("/dev/null", O_WRONLY); }
static int create_file(void) {
    snprintf(file, sizeof file, PROBE ".%d", getpid());
    return open(file, O_WRONLY | O_CREAT | O_EXCL, 0600);
}
static int create_set(void) { return semget(IPC_PRIVATE, 1, 0600); }
static int create_segment(void) { return shmget(IPC_PRIVATE, 1, 0600); }
static void remove_file(void) { unlink(file); }
static void remove_set(void) { semctl(handle, 0, IPC_RMID); }
static void remove_segment(void) { shmctl(handle, IPC_RMID, NULL); }

static const struct work {
    const char *name;
    long (*call)(void);
    /* Not timed. */
    void (*undo)(long);
    int (*create)(void);
    void (*remove)(void);
    /* Report only what the call takes beyond libc's own, which alternate batches call directly.
     * The difference is too small to find between two processes. */
    int is_paired;
} works[] = {
    {"added-open", open_null, close_file, .is_paired = 1},
    {"added-mmap", map_page, unmap_page, .is_paired = 1},
    {"open", open_probe},
    {"shmget", get_segment},
    {"time-of-day", time_of_day},
    {"cpu-clock", cpu_clock},
    {"getrusage", usage},
    {"mutex", lock_mutex},
    {"proc-stat", read_stat},
    {"write-null", write_byte, .create = create_null},
    {"write-shm", write_byte, .create = create_file, .remove = remove_file},
    {"semop", await_zero, .create = create_set, .remove = remove_set},
    {"ipc-stat", stat_segment, .create = create_segment, .remove = remove_segment},
};

static long calls, injected;

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static long time_batch(const struct work *work) {
    long results[BATCH], start = now();
    for (int i = 0; i < BATCH; i++) {
        results[i] = work->call();
        injected += results[i] == -1 && errno == INJECTED;
    }
    long time = now() - start;
    for (int i = 0; work->undo && i < BATCH; i++) work->undo(results[i]);
    calls += BATCH;
    return time;
}

static int ascending(const void *a, const void *b) {
    return (*(const long *)a > *(const long *)b) - (*(const long *)a < *(const long *)b);
}

int main(int argc, char **argv) {
    const struct work *work = NULL;
    for (size_t i = 0; argc == 2 && i < sizeof works / sizeof *works; i++)
        if (!strcmp(works[i].name, argv[1])) work = &works[i];
    if (!work) errx(2, "no such call");
#ifndef STATIC
    void *in_libc(const char *name);
    opens[1] = in_libc("open");
    mmaps[1] = in_libc("mmap");
#endif
    if (work->create && (handle = work->create()) < 0) err(2, "cannot create the object");

    static long times[MOST_BATCHES];
    int count = 0;
    for (long end = now() + NANOSECONDS; count < MOST_BATCHES && (count < LEAST_BATCHES || now() < end);) {
        bypass = 0;
        times[count] = time_batch(work);
        bypass = 1;
        times[count++] -= work->is_paired ? time_batch(work) : 0;
    }
    if (work->remove) work->remove();

    /* These fire the faults that the timed calls were meant to miss. */
    open_probe();
    cpu_clock();
    mmap(NULL, PROBE_SIZE, PROT_NONE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    qsort(times, count, sizeof *times, ascending);
    printf("%f %f %d\n", (double)times[count / 2] / BATCH, (double)injected / calls, opens[0] != opens[1]);
}
