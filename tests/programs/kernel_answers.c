/* Probes whose output only the kernel's own answers get right. The argument names one. */
#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define NAME "/probe"
#define PATH "/dev/shm/probe"
#define KEY 0x5e11

static void tell(bool succeeded) { puts(succeeded ? "ok" : strerrorname_np(errno)); }

static int create(mode_t mode) {
    int fd = shm_open(NAME, O_RDWR | O_CREAT | O_EXCL, mode);
    if (fd < 0) err(2, "shm_open");
    return fd;
}

static void do_nothing(int signal) {}

static void catch_without_restart(int signal) {
    sigaction(signal, &(struct sigaction){.sa_handler = do_nothing}, NULL);
}

static int interrupted_opens(int count) {
    int interrupted = 0;
    for (int i = 0; i < count; i++) {
        int fd = open("/dev/null", O_WRONLY | O_CREAT, 0600);
        if (fd >= 0) close(fd);
        else if (errno == EINTR) interrupted++;
        else err(2, "open");
    }
    return interrupted;
}

static void open_under_timer(void) {
    catch_without_restart(SIGALRM);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
    int interrupted = interrupted_opens(3000);
    setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL);
    printf("%d interrupted\n", interrupted);
}

static void open_as_children_end(void) {
    catch_without_restart(SIGCHLD);
    int interrupted = 0;
    for (int child = 0; child < 100; child++) {
        if (fork() == 0) _exit(0);
        interrupted += interrupted_opens(20);
    }
    while (wait(NULL) > 0 || errno == EINTR) continue;
    printf("%d interrupted\n", interrupted);
}

static void await_state(pid_t pid, char wanted) {
    char path[32], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    while (state != wanted) {
        FILE *file = fopen(path, "r");
        if (!file || fscanf(file, "%*d %*s %c", &state) != 1) _exit(2);
        fclose(file);
        usleep(1000);
    }
}

/* One child ends while the caller sleeps. This returns true in a second one, some time after that.
 * The kernel drops a SIGCHLD that has its default action, but not for a process that is traced. */
static bool is_waker_after_a_child_has_ended(void) {
    pid_t sleeper = getpid();
    pid_t first = fork();
    if (first == 0) {
        await_state(sleeper, 'S');
        _exit(0);
    }
    if (fork() != 0) return false;
    await_state(first, 'Z');
    /* Nothing announces a signal that rightly never comes, so leave time for a wrong one. */
    usleep(50000);
    return true;
}

static void semop_as_a_child_ends(void) {
    int id = semget(IPC_PRIVATE, 1, 0600);
    if (is_waker_after_a_child_has_ended()) _exit(semop(id, &(struct sembuf){.sem_op = 1}, 1));
    tell(semop(id, &(struct sembuf){.sem_op = -1}, 1) == 0);
    while (wait(NULL) > 0) continue;
    semctl(id, 0, IPC_RMID);
}

static void epoll_as_a_child_ends(void) {
    int ends[2];
    int poller = epoll_create1(0);
    struct epoll_event event = {.events = EPOLLIN};
    if (pipe(ends) != 0 || epoll_ctl(poller, EPOLL_CTL_ADD, ends[0], &event) != 0) err(2, "epoll");
    if (is_waker_after_a_child_has_ended()) _exit(write(ends[1], "x", 1) != 1);
    tell(epoll_wait(poller, &event, 1, -1) == 1);
    while (wait(NULL) > 0) continue;
}

static void map_with(int access) {
    if (ftruncate(create(0600), 4096) != 0) err(2, "ftruncate");
    int fd = shm_open(NAME, access, 0);
    tell(mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0) != MAP_FAILED);
    shm_unlink(NAME);
}

static void good_mmap(void) { map_with(O_RDWR); }

static void failed_mmap(void) { map_with(O_RDONLY); }

static void failed_semop(void) {
    int id = semget(KEY, 1, IPC_CREAT | 0600);
    tell(semop(id, &(struct sembuf){.sem_op = -1, .sem_flg = IPC_NOWAIT}, 1) == 0);
    semctl(id, 0, IPC_RMID);
}

static void file_size_limit(void) {
    signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){4096, 4096});
    tell(ftruncate(create(0600), 1 << 20) == 0);
    shm_unlink(NAME);
}

static void descriptor_limit(void) {
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3});
    tell(shm_open(NAME, O_RDWR | O_CREAT | O_EXCL, 0600) >= 0);
    tell(access(PATH, F_OK) == 0);
}

static void dropped_capabilities(void) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct none[2] = {0};
    create(0);
    if (syscall(SYS_capset, &header, none) != 0) err(2, "capset");
    tell(shm_open(NAME, O_RDWR, 0) >= 0);
    shm_unlink(NAME);
}

static void no_permissions(void) {
    tell(ftruncate(create(0), 1 << 20) == 0);
    shm_unlink(NAME);
}

static void not_dumpable(void) {
    prctl(PR_SET_DUMPABLE, 0);
    tell(ftruncate(create(0600), 4096) == 0);
    shm_unlink(NAME);
}

static void segment_status(void) {
    struct shmid_ds status;
    int id = shmget(KEY, 4096, IPC_CREAT | 0600);
    if (shmat(id, NULL, 0) == (void *)-1 || shmctl(id, IPC_STAT, &status) != 0) err(2, "segment");
    printf("attaches %lu\n", status.shm_nattch);
    printf("creator %s\n", status.shm_cpid == getpid() ? "self" : "other");
    printf("last %s\n", status.shm_lpid == getpid() ? "self" : "other");
    shmctl(id, IPC_RMID, NULL);
}

static void record_lock(void) {
    int fd = create(0600);
    if (lockf(fd, F_LOCK, 0) != 0 || ftruncate(fd, 4096) != 0) err(2, "lockf");
    if (fork() == 0) {
        tell(lockf(shm_open(NAME, O_RDWR, 0), F_TLOCK, 0) == 0);
        _exit(0);
    }
    wait(NULL);
    shm_unlink(NAME);
}

static void ordinary_file(void) {
    tell(open("ordinary", O_RDWR | O_CREAT | O_EXCL, 0600) >= 0);
    tell(open("ordinary/below", O_RDWR | O_CREAT, 0600) >= 0);
    unlink("ordinary");
}

static void leak(void) {
    create(0600);
    tell(shmget(KEY, 4096, IPC_CREAT | 0600) >= 0 && shmget(IPC_PRIVATE, 4096, 0600) >= 0);
    tell(semget(KEY, 1, IPC_CREAT | 0600) >= 0 && semget(IPC_PRIVATE, 1, 0600) >= 0);
}

static void make_segment(void) {
    int id = shmget(IPC_PRIVATE, 4096, 0600);
    tell(id >= 0);
    if (id >= 0) shmctl(id, IPC_RMID, NULL);
}

/* Tells whether a child's segment exists each time that the child stops, and when it has ended. */
static void watch_stops(void) {
    pid_t child = fork();
    if (child == 0) _exit(shmget(KEY, 4096, IPC_CREAT | 0600) < 0);
    int status;
    while (waitpid(child, &status, WUNTRACED) == child) {
        bool exists = shmget(KEY, 0, 0) >= 0;
        printf("%s %s\n", WIFSTOPPED(status) ? "stopped" : "ended", exists ? "after" : "before");
        if (WIFSTOPPED(status)) kill(child, SIGCONT);
    }
    shmctl(shmget(KEY, 0, 0), IPC_RMID, NULL);
}

static void spawn_static(void) {
    pid_t child;
    char *words[] = {"./static", "make_segment", NULL};
    errno = posix_spawn(&child, words[0], NULL, NULL, words, environ);
    int status;
    if (errno != 0 || waitpid(child, &status, 0) != child) err(2, "posix_spawn");
    if (status != 0) errx(2, "the child's status is %d", status);
}

enum { THREADS = 2000 };
static pthread_barrier_t all_have_called;

static void *call_and_wait(void *unused) {
    bool is_missing = shmget(KEY, 0, 0) < 0 && errno == ENOENT;
    pthread_barrier_wait(&all_have_called);
    return (void *)(long)is_missing;
}

static void many_threads(void) {
    static pthread_t threads[THREADS];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 256 << 10);
    pthread_barrier_init(&all_have_called, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) {
        errno = pthread_create(&threads[i], &small, call_and_wait, NULL);
        if (errno != 0) err(2, "pthread_create");
    }
    long answered = 0;
    for (int i = 0; i < THREADS; i++) {
        void *result;
        pthread_join(threads[i], &result);
        answered += (long)result;
    }
    printf("%ld\n", answered);
}

#define PROBE(name) {#name, name}

static const struct {
    const char *name;
    void (*run)(void);
} PROBES[] = {
    PROBE(open_under_timer),      PROBE(open_as_children_end), PROBE(semop_as_a_child_ends),
    PROBE(epoll_as_a_child_ends), PROBE(good_mmap),            PROBE(failed_mmap),
    PROBE(failed_semop),          PROBE(file_size_limit),      PROBE(descriptor_limit),
    PROBE(dropped_capabilities),  PROBE(no_permissions),       PROBE(not_dumpable),
    PROBE(segment_status),        PROBE(record_lock),          PROBE(ordinary_file),
    PROBE(leak),                  PROBE(make_segment),         PROBE(watch_stops),
    PROBE(spawn_static),          PROBE(many_threads),
};

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IONBF, 0);
    for (size_t i = 0; argc == 2 && i < sizeof PROBES / sizeof *PROBES; i++) {
        if (strcmp(argv[1], PROBES[i].name) == 0) {
            PROBES[i].run();
            return 0;
        }
    }
    errx(2, "usage: kernel_answers PROBE");
}
