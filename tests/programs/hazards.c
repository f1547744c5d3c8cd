/* Uses shared memory in a situation that is hard on an interposer, and prints what it saw. The last
 * line comes from a call made there too, so that a fault can show that it still reaches the program.
 *
 *     hazards fork | vfork | threads | ...
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FIFO "/dev/shm/e2e.fifo"
#define SHOW(call) (errno = 0, show(#call, (long)(call)))

static atomic_int surprises, handled, is_over;

static void show(const char *call, long result) { printf("%s: %s, errno %d\n", call, result == -1 ? "failed" : "ok", errno); }

/* Calls that succeed must leave errno alone, too. All of them are safe in a signal handler. */
static void work(void) {
    struct shmid_ds status;
    struct stat file;
    int before = errno;
    errno = 4321;
    int id = shmget(IPC_PRIVATE, 8192, 0600), fd = open("/dev/shm/e2e.work", O_RDWR | O_CREAT, 0666);
    char *attached = shmat(id, NULL, 0), *mapped = mmap(NULL, 4096, PROT_WRITE, MAP_SHARED, fd, 0);
    surprises += shmctl(id, IPC_STAT, &status) || status.shm_segsz != 8192 || shmctl(id, IPC_RMID, NULL);
    surprises += ftruncate(fd, 4096) || fstat(fd, &file) || file.st_size != 4096 || close(fd);
    *attached = *mapped = 1;
    surprises += mprotect(attached, 8192, PROT_READ) || shmdt(attached) || munmap(mapped, 4096);
    surprises += errno != 4321;
    surprises += open("/dev/shm/e2e.absent", O_RDONLY) != -1 || errno != ENOENT;
    errno = before;
}

static void *work_often(void *unused) {
    for (int i = 0; i < 25; i++) work();
    return NULL;
}

static void *work_on(void *unused) {
    while (!is_over) work();
    return NULL;
}

static void reap(pid_t child) {
    int status;
    surprises += waitpid(child, &status, 0) != child || status != 0;
}

/* Another thread is in the middle of a call each time. */
static void forks(void) {
    pthread_t other;
    pthread_create(&other, NULL, work_on, NULL);
    for (int i = 0; i < 15; i++) {
        pid_t child = fork();
        if (!child) work(), _exit(surprises);
        reap(child);
    }
    is_over = 1;
    pthread_join(other, NULL);
}

static void vforks(void) {
    for (int i = 0; i < 5; i++) {
        pid_t child = vfork();
        if (!child) {
            work();
            if (chdir("/dev/shm") == 0) execle("/bin/true", "true", NULL, (char *[]){NULL});
            _exit(1);
        }
        reap(child);
        work();
    }
}

static void threads(void) {
    pthread_t all[8];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, sysconf(_SC_THREAD_STACK_MIN) + (16 << 10));
    for (int i = 0; i < 8; i++) pthread_create(&all[i], &small, work_often, NULL);
    for (int i = 0; i < 8; i++) pthread_join(all[i], NULL);
}

static void on_alarm(int number) {
    work();
    if (++handled < 40) ualarm(200, 0);
}

static void signals(void) {
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm, .sa_flags = SA_RESTART}, NULL);
    ualarm(200, 0);
    while (handled < 40) work();
}

static void note_unwinding(void *unused) { handled++; }

static void *block_in_open(void *unused) {
    pthread_cleanup_push(note_unwinding, NULL);
    for (;;) open(FIFO, O_RDONLY);
    pthread_cleanup_pop(0);
}

/* Sooner or later in the call each time. */
static void cancellation(void) {
    mkfifo(FIFO, 0600);
    for (int i = 0; i < 20; i++) {
        pthread_t thread;
        void *result;
        pthread_create(&thread, NULL, block_in_open, NULL);
        usleep(i * 100);
        pthread_cancel(thread);
        pthread_join(thread, &result);
        surprises += result != PTHREAD_CANCELED;
        work();
    }
    printf("%d unwound\n", handled);
    unlink(FIFO);
}

static void descriptors(void) {
    printf("first free: %d\n", open("/dev/null", O_RDONLY));
    for (int fd = 0; fd < 1024; fd++)
        if (fd != 1) close(fd);
    work();
    printf("then %d", open("/dev/shm/e2e.work", O_RDONLY));
    printf(" and %d\n", open("/dev/shm/e2e.work", O_RDONLY));
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, 3});
    SHOW(open("/dev/shm/e2e.work", O_RDONLY));
}

static void uid(void) {
    struct stat file;
    struct shmid_ds status;
    int private = shmget(IPC_PRIVATE, 1, 0600);
    /* It lasts while it is attached, and no longer. */
    shmat(private, NULL, 0);
    shmctl(private, IPC_RMID, NULL);
    SHOW(open("/dev/shm/e2e.root", O_CREAT, 0600));
    if (setgid(4242) || setuid(4242)) return;
    work();
    stat("/dev/shm/e2e.work", &file);
    printf("owner %d\n", file.st_uid);
    SHOW(open("/dev/shm/e2e.root", O_RDONLY));
    SHOW(unlink("/dev/shm/e2e.root"));
    SHOW(shmctl(private, IPC_STAT, &status));
    SHOW(shmctl(private, IPC_RMID, NULL));
}

static void pending_dlerror(void) {
    dlopen("/absent/library.so", RTLD_NOW);
    work();
    printf("%s\n", dlerror() ? "still pending" : "erased");
}

static void pointers(void) {
    long page = getpagesize();
    char *pages = mmap(NULL, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    int id = shmget(IPC_PRIVATE, 1, 0600), fd = open("/dev/shm/e2e.work", O_RDWR | O_CREAT, 0600);
    SHOW(open(strcpy(pages + page, "/dev/shm/e2e.absent"), O_RDONLY));
    mprotect(pages + page, page, PROT_NONE);
    char *unended = memcpy(pages + page - 10, "/dev/shm/e", 10);
    void *volatile wild[] = {NULL, (void *)8, pages + page, unended, (void *)-1};
    for (int i = 0; i < 5; i++) {
        void *bad = wild[i];
        SHOW(open(bad, O_RDWR | O_CREAT, 0600));
        SHOW(syscall(SYS_openat, AT_FDCWD, bad, O_RDONLY));
        SHOW(syscall(SYS_openat2, AT_FDCWD, "/dev/shm/e2e.work", bad, 24));
        SHOW(unlink(bad));
        SHOW(access(bad, F_OK));
        SHOW(rename(bad, "/dev/shm/e2e.other"));
        SHOW(rename("/dev/shm/e2e.work", bad));
        SHOW(stat(bad, (void *)pages));
        SHOW(stat("/dev/shm/e2e.work", bad));
        SHOW(fstat(fd, bad));
        SHOW(shmctl(id, IPC_STAT, bad));
        SHOW(shmdt(bad));
        SHOW(getrusage(RUSAGE_SELF, bad));
        SHOW(execve(bad, (char *[]){"x", NULL}, NULL));
        SHOW(execve("/absent", (char *[]){"x", NULL}, bad));
        memcpy(unended, "/dev/shm/e", 10);
    }
    shmctl(id, IPC_RMID, NULL);
}

/* Calls that the kernel refuses, or that mean something unusual. */
static void misuse(void) {
    char name[5000] = "/dev/shm/";
    int fd = open("/dev/shm/e2e.work", O_RDWR | O_CREAT, 0666);
    SHOW(open("", O_RDONLY));
    SHOW(open("/dev/shm/e2e.work/", O_RDONLY));
    SHOW(open("/dev/shm/e2e.work/.", O_RDONLY));
    SHOW(open("/dev/shm/e2e.absent/../e2e.work", O_RDONLY));
    SHOW(open("/dev/shm", O_WRONLY));
    SHOW(open("/dev/shm", O_TMPFILE | O_RDWR, 0600));
    SHOW(openat(999, "e2e.work", O_RDONLY));
    SHOW(open(memset(name + 9, 'e', 300) - 9, O_CREAT, 0600));
    SHOW(open(memset(name + 9, 'e', 4900) - 9, O_CREAT, 0600));
    SHOW(shm_open("e2e/a", O_CREAT, 0600));
    SHOW(ftruncate(open("/dev/shm/e2e.work", O_RDONLY), 1));
    SHOW(ftruncate(fd, -1));
    SHOW(fallocate(fd, 0, 0, 0));
    SHOW(shmget(IPC_PRIVATE, 0, 0600));
    SHOW(shmat(-1, NULL, 0));
    SHOW(shmctl(-1, 9999, NULL));
    SHOW(unlink("/dev/shm"));
}

int main(int count, char **arguments) {
    const struct { const char *name; void (*run)(void); } hazards[] = {
        {"fork", forks}, {"vfork", vforks}, {"threads", threads}, {"signals", signals},
        {"cancellation", cancellation}, {"descriptors", descriptors}, {"uid", uid},
        {"dlerror", pending_dlerror}, {"pointers", pointers}, {"misuse", misuse},
    };
    size_t chosen = 0;
    while (strcmp(hazards[chosen].name, arguments[1])) chosen++;
    hazards[chosen].run();
    unlink("/dev/shm/e2e.work");
    printf("%d surprises\n", surprises);
    SHOW(shmget(0xe2ee, 0, 0));
    return 0;
}
