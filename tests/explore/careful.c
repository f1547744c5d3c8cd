/* Careful users of shared memory and CPU accounting: `careful ROLE [ROUNDS]`.
 * Each makes the one mistake that $MISTAKE names. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

enum { SIZE = 64 << 10, KEY = 0x45787031 };
static char name[64] = "/explore-careful";

static int makes(const char *mistake) {
    const char *chosen = getenv("MISTAKE");
    return chosen && !strcmp(chosen, mistake);
}

static int refuse(const char *what) {
    perror(what);
    return 1;
}

static int discard_file(const char *what) {
    perror(what);
    shm_unlink(name);
    return 1;
}

/* The lock tells a leftover, which it takes over, from a live program's object. */
static int use_file(void (*meanwhile)(void)) {
    int fd = shm_open(name, O_RDWR | O_CREAT | (makes("exclusive") ? O_EXCL : 0), 0600);
    while (fd < 0 && errno == ENOSPC && makes("waits-for-space")) pause();
    if (fd < 0) return refuse("shm_open");
    if (flock(fd, LOCK_EX | LOCK_NB) && !makes("ignores-lock")) return refuse("in use");
    if (makes("sparse") ? ftruncate(fd, SIZE) : posix_fallocate(fd, 0, SIZE))
        return makes("keeps-file") ? refuse("resize") : discard_file("resize");
    unsigned *table = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0); /* the mmap */
    if (table == MAP_FAILED && !makes("unchecked-mmap")) return discard_file("mmap");
    if (makes("trusts-leftover")) table[table[0]] = 1;
    memset(table, 0, SIZE);
    if (meanwhile) meanwhile();
    munmap(table, SIZE);
    shm_unlink(name);
    return close(fd);
}

/* The attach count tells a leftover, which it replaces, from a live program's segment. */
static int create_segment(void) {
    struct shmid_ds status;
    int id = shmget(KEY, SIZE, IPC_CREAT | IPC_EXCL | 0600);
    if (id >= 0 || errno != EEXIST || makes("never-recovers")) return id;
    if ((id = shmget(KEY, 0, 0)) < 0 || shmctl(id, IPC_STAT, &status)) return -1;
    if (status.shm_nattch > 0 && !makes("ignores-count")) return -1;
    if (shmctl(id, IPC_RMID, NULL)) return -1;
    return shmget(KEY, SIZE, IPC_CREAT | IPC_EXCL | 0600);
}

static int use_segment(void) {
    struct shmid_ds status;
    int id = create_segment();
    if (id < 0) return refuse("shmget");
    char *memory = shmat(id, NULL, 0);
    if (memory == (void *)-1 && !makes("unchecked-shmat")) {
        if (!makes("keeps-segment")) shmctl(id, IPC_RMID, NULL);
        return refuse("shmat");
    }
    memset(memory, 1, SIZE);
    shmdt(memory);
    while (!shmctl(id, IPC_STAT, &status) && status.shm_nattch && makes("waits-for-peers")) usleep(1000);
    return shmctl(id, IPC_RMID, NULL) ? refuse("shmctl") : 0;
}

/* Two objects from one line: a failure of the second must not forget the first. */
static int use_pair(void) {
    int ids[2], made = 0;
    for (; made < 2; made++)
        if ((ids[made] = shmget(IPC_PRIVATE, SIZE, 0600)) < 0) break;
    if (made < 2 && makes("keeps-first")) return refuse("shmget");
    for (int i = 0; i < made; i++) shmctl(ids[i], IPC_RMID, NULL);
    return made < 2;
}

/* It passes over names that are taken. */
static int use_semaphore(void) {
    sem_t *semaphore = SEM_FAILED;
    for (int tries = 0; semaphore == SEM_FAILED && tries < 3; tries++) {
        sprintf(name, "/explore-%d-%d", getpid(), tries);
        semaphore = sem_open(name, O_CREAT | O_EXCL, 0600, 0);
    }
    if (semaphore == SEM_FAILED && !makes("unchecked-sem-open")) return refuse("sem_open");
    sem_post(semaphore);
    return sem_unlink(name) ? refuse("sem_unlink") : 0;
}

static int show_load(void) {
    long user = 0, nice = 0, system = 0, idle = 0;
    FILE *file = fopen("/proc/stat", "r");
    if (!file || fscanf(file, "cpu %ld %ld %ld %ld", &user, &nice, &system, &idle) != 4)
        return refuse("/proc/stat");
    long total = user + nice + system + idle;
    if (total == 0 && makes("divides-by-ticks")) raise(SIGFPE); /* as x86 does, and ARM does not */
    printf("%ld%% idle\n", total ? 100 * idle / total : 0);
    return 0;
}

static void serve(void) {
    sigset_t stop;
    int signal;
    sigemptyset(&stop);
    sigaddset(&stop, SIGTERM);
    sigprocmask(SIG_BLOCK, &stop, NULL);
    puts("ready");
    fflush(stdout);
    sigwait(&stop, &signal);
}

static int visit(void) {
    int fd = shm_open(name, O_RDONLY, 0);
    if (fd < 0) return refuse("shm_open");
    if (lseek(fd, 0, SEEK_END) < SIZE) return refuse("not set up yet");
    volatile char *memory = mmap(NULL, SIZE, PROT_READ, MAP_SHARED, fd, 0);
    return memory == MAP_FAILED && !makes("careless-client") ? refuse("mmap") : memory[0];
}

int main(int argc, char **argv) {
    const char *role = argv[1];
    int status = 0;
    if (!strcmp(role, "by-pid")) sprintf(name, "/explore-%d.map", getpid());
    for (int rounds = argc > 2 ? atoi(argv[2]) : 1; rounds > 0 && !status; rounds--) {
        if (!strcmp(role, "sysv")) status = use_segment();
        else if (!strcmp(role, "keep")) status = shmget(IPC_PRIVATE, SIZE, 0600) < 0 && refuse("shmget");
        else if (!strcmp(role, "pair")) status = use_pair();
        else if (!strcmp(role, "semaphore")) status = use_semaphore();
        else if (!strcmp(role, "cpu")) status = show_load();
        else if (!strcmp(role, "client")) status = visit();
        else status = use_file(strcmp(role, "server") ? NULL : serve);
    }
    return status;
}
