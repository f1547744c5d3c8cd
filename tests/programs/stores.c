/* Writes into shared memory in the way that its argument names, and prints what came of it. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define CHECK(holds) ((holds) ? (void)0 : (printf("failed: %s\n", #holds), exit(1)))
#define PAGE 4096
#define LARGE (100 << 20)

static volatile long *words;
static int ends[2];

static void *anonymous(size_t len) {
    void *memory = mmap(0, len, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

static void *of_file(int fd) {
    CHECK(fd >= 0 && ftruncate(fd, PAGE) == 0);
    void *memory = mmap(0, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

static void *named(void) { return of_file(shm_open("/stores", O_RDWR | O_CREAT, 0600)); }

static void fill(volatile long *to, int count) {
    for (int index = 0; index < count; index++)
        to[index] = 1; /* the store of fill */
}

static int filled(void) {
    int count = 0;
    while (words[count]) count++;
    return count;
}

static int signal_of(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

static void block_all(void) {
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, 0);
}

static int is_blocked(int number) {
    sigset_t blocked;
    pthread_sigmask(SIG_BLOCK, 0, &blocked);
    return sigismember(&blocked, number);
}

/* A child makes ten stores. */
static void child(void) {
    words = anonymous(PAGE);
    pid_t pid = fork();
    if (pid == 0) fill(words, 10), _exit(0);
    int number = signal_of(pid);
    printf("filled %d signal %d\n", filled(), number);
}

static void children(void) { child(), child(); }
static void writer(void) { fill(named(), 10); }
static void reader(void) { words = named(), printf("filled %d\n", filled()); }

/* One store into a name, two into a segment, four into a file and eight into anonymous memory. */
static void objects(void) {
    fill(named(), 1);
    shm_unlink("/stores");
    int id = shmget(0x5707, PAGE, IPC_CREAT | 0600);
    fill(shmat(id, 0, 0), 2);
    shmctl(id, IPC_RMID, 0);
    fill(of_file(fileno(tmpfile())), 4);
    fill(anonymous(PAGE), 8);
}

static void *add(void *unused) {
    char byte;
    block_all();
    CHECK(read(ends[0], &byte, 1) == 1);
    for (int round = 0; round < 500; round++) __sync_fetch_and_add(words, 1);
    CHECK(is_blocked(SIGSEGV));
    return unused;
}

static void *poll_pipe(void *unused) {
    struct epoll_event event = {.events = EPOLLIN};
    int poller = epoll_create1(0);
    epoll_ctl(poller, EPOLL_CTL_ADD, ends[0], &event);
    CHECK(epoll_wait(poller, &event, 1, -1) == 1);
    return unused;
}

static sigjmp_buf escape;
static volatile int fault_code;

static void on_fault(int number, siginfo_t *details, void *context) {
    fault_code = details->si_code;
    siglongjmp(escape, 1);
}

static void catch_faults(void) {
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    sigaction(SIGSEGV, &action, 0);
    sigaction(SIGBUS, &action, 0);
}

static int fault_of_store(volatile long *to) {
    fault_code = 0;
    if (!sigsetjmp(escape, 1)) *to = 1;
    return fault_code;
}

/* 2,000 stores, by threads that are older than the mapping and block every signal. */
static void threads(void) {
    pthread_t all[5];
    catch_faults();
    CHECK(pipe(ends) == 0);
    for (int index = 0; index < 5; index++) pthread_create(all + index, 0, index ? add : poll_pipe, 0);
    words = anonymous(PAGE);
    CHECK(write(ends[1], "12345", 5) == 5);
    for (int index = 0; index < 5; index++) pthread_join(all[index], 0);
    CHECK(fault_of_store(0) == SEGV_MAPERR);
    printf("sum %ld\n", *words);
}

/* Three stores, and one that ends in SIGBUS. */
static void faults(void) {
    int fd = fileno(tmpfile());
    words = of_file(fd);
    catch_faults();
    CHECK(fault_of_store(words) == 0);
    mprotect((void *)words, PAGE, PROT_READ);
    CHECK(fault_of_store(words) == SEGV_ACCERR);
    mprotect((void *)words, PAGE, PROT_READ | PROT_WRITE);
    CHECK(fault_of_store(words) == 0);
    CHECK(fault_of_store(mmap(0, PAGE, PROT_READ, MAP_SHARED, fd, 0)) == SEGV_ACCERR);
    words = mremap((void *)words, PAGE, 64 * PAGE, MREMAP_MAYMOVE);
    CHECK(fault_of_store(words) == 0);
    CHECK(fault_of_store(words + PAGE) == BUS_ADRERR);
    pid_t pid = fork();
    if (pid == 0) block_all(), fault_of_store(0), _exit(0);
    printf("signal %d\n", signal_of(pid));
}

static void on_signal(int number) { __sync_fetch_and_add(words, 1); }

/* Three stores, all in handlers. */
static void handlers(void) {
    struct sigaction action = {.sa_handler = on_signal};
    sigset_t none;
    sigemptyset(&none);
    sigfillset(&action.sa_mask);
    sigaction(SIGUSR1, &action, 0);
    sigaction(SIGTRAP, &action, 0);
    words = anonymous(PAGE);
    raise(SIGUSR1);
    raise(SIGTRAP);
    block_all();
    raise(SIGUSR1);
    sigsuspend(&none);
    CHECK(is_blocked(SIGSEGV) && is_blocked(SIGUSR1));
    printf("handled %ld\n", *words);
}

static void report_progress(int number) { printf("handler saw %d\n", filled()); }

static void handled(void) {
    signal(SIGUSR1, report_progress);
    fill(words = anonymous(PAGE), 10);
    printf("filled %d\n", filled());
}

static void *receive(void *to) {
    CHECK(recv(ends[0], to, 5, 0) == 5);
    return 0;
}

/* Ten stores, into a page that the kernel also writes to. */
static void kernel(void) {
    pthread_t thread;
    words = anonymous(PAGE);
    char *text = (char *)(words + 100);
    int *futex = (int *)(words + 200);
    CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, ends) == 0);
    pthread_create(&thread, 0, receive, text);
    fill(words, 10);
    CHECK(send(ends[1], "hello", 5, 0) == 5);
    pthread_join(thread, 0);
    int set_seven = FUTEX_OP(FUTEX_OP_SET, 7, FUTEX_OP_CMP_EQ, 0);
    CHECK(syscall(SYS_futex, futex, FUTEX_WAKE_OP, 1, 0, futex, set_seven) == 0);
    printf("%s %d\n", text, *futex);
}

/* A child takes a robust mutex, and stores until it is killed. */
static void robust_child(int is_killed_by_parent) {
    pthread_mutex_t *mutex = anonymous(PAGE);
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(mutex, &attributes);
    words = named();
    *words = 0;
    shm_unlink("/stores");
    pid_t pid = fork();
    if (pid == 0) {
        pthread_mutex_lock(mutex);
        for (;;) *words = 1;
    }
    while (is_killed_by_parent && !*words) sched_yield();
    if (is_killed_by_parent) kill(pid, SIGKILL);
    CHECK(signal_of(pid) == SIGKILL);
    CHECK(pthread_mutex_trylock(mutex) == EOWNERDEAD);
}

static void robust(void) { robust_child(0), puts("owner died"); }

static void killed(void) {
    for (int round = 0; round < 50; round++) robust_child(1);
    puts("owner died");
}

/* A child makes 2,000 stores, and is stopped and continued meanwhile. */
static void stopped(void) {
    words = anonymous(PAGE);
    pid_t pid = fork();
    if (pid == 0) {
        for (int round = 0; round < 2000; round++) __sync_fetch_and_add(words, 1);
        _exit(0);
    }
    for (long next = 0; next < 2000; next += 20) {
        siginfo_t details;
        while (*words < next) sched_yield();
        kill(pid, SIGSTOP);
        waitid(P_PID, pid, &details, WSTOPPED | WEXITED | WNOWAIT);
        kill(pid, SIGCONT);
    }
    int number = signal_of(pid);
    printf("sum %ld signal %d\n", *words, number);
}

/* Two stores of 100 MB. */
static void strings(void) {
    char *memory = anonymous(2 * LARGE), *to = memory, *from = memory;
    size_t count = LARGE;
    __asm__ volatile("rep stosb" : "+D"(to), "+c"(count) : "a"(7) : "memory");
    count = LARGE / 8;
    __asm__ volatile("rep movsq" : "+D"(to), "+S"(from), "+c"(count) : : "memory");
    printf("last %d\n", memory[2 * LARGE - 1]);
}

/* Far more stores than could be watched in a test's time. */
static void many(void) {
    volatile size_t len = LARGE;
    fill(words = anonymous(LARGE), 3);
    memcpy((void *)words, calloc(1, len), len);
    for (long round = 0; round < 100000000; round++) *words = round;
    puts("done");
}

int main(int count, char **arguments) {
#define MODE(name) if (!strcmp(arguments[1], #name)) return name(), 0;
    MODE(child) MODE(children) MODE(writer) MODE(reader) MODE(objects) MODE(threads) MODE(faults)
    MODE(handlers) MODE(handled) MODE(kernel) MODE(robust) MODE(killed) MODE(strings) MODE(many)
    MODE(stopped)
    return 2;
}
