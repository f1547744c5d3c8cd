/* churn SEED exit|die|stay: processes and threads make, use and remove objects of every kind under a
 * timer whose handler makes such calls too, and are killed at seeded moments. Then the first process
 * exits, kills itself, or stays. It always leaves one file, and says "wrong" if a call surprises it.
 *
 * churn 0 bystander: makes one object of each kind, just like those, and leaves them. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PROCESSES = 3, SIZE = 3 << 16, PIECE = 1 << 16, REFUSED_KEY = 0x5151 };

static void expect(int holds, const char *what) {
    if (holds) return;
    dprintf(1, "wrong: %s: errno %d\n", what, errno);
    _exit(1);
}

static void on_timer(int signal) {
    int saved = errno;
    expect(shmget(REFUSED_KEY, 0, 0) == -1 && errno == ENOSPC, "shmget in a handler");
    int file = shm_open("/churn-kept", O_RDWR | O_CREAT, 0600);
    expect(file >= 0 && !close(file), "shm_open in a handler");
    /* Armed afresh, so that a slow machine does not live in the handler. */
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 300}, 0);
    errno = saved;
}

static void use(char *memory) {
    expect(memory != MAP_FAILED, "mapping");
    memory[0] = 1;
    expect(!mprotect(memory + PIECE, PIECE, PROT_READ), "mprotect");
    expect(!mprotect(memory + PIECE, PIECE, PROT_READ | PROT_WRITE), "mprotect");
}

static void make(int kind, int keep, unsigned number) {
    if (kind == 0) {
        char name[64];
        sprintf(name, "/churn-%d-%u", getpid(), number);
        int file = shm_open(name, O_RDWR | O_CREAT, 0600);
        expect(file >= 0 && !ftruncate(file, SIZE), "shm_open");
        char *memory = mmap(0, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        use(memory);
        expect(!munmap(memory, SIZE) && !close(file) && (keep || !shm_unlink(name)), "shm_unlink");
    } else if (kind == 1) {
        int id = shmget(IPC_PRIVATE, SIZE, 0600);
        char *memory = shmat(id, 0, 0);
        use(memory);
        expect(!shmdt(memory) && (keep || !shmctl(id, IPC_RMID, 0)), "shmctl");
    } else {
        int id = semget(IPC_PRIVATE, 1, 0600);
        expect(id >= 0, "semget");
        expect(keep || !semop(id, &(struct sembuf){.sem_op = 1}, 1), "semop");
        expect(keep || !semctl(id, 0, IPC_RMID), "semctl");
    }
}

static void *work(void *start) {
    unsigned seed = (size_t)start;
    for (int kept = 0;;) {
        int keep = kept < 8 && rand_r(&seed) % 4 == 0, kind = rand_r(&seed) % 3;
        kept += keep;
        make(kind, keep, rand_r(&seed));
    }
}

static pid_t start_worker(size_t seed) {
    pid_t pid = fork();
    if (pid) return pid;
    if (seed % 2) setsid();
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_timer, .sa_flags = SA_RESTART}, 0);
    raise(SIGALRM);
    pthread_t thread;
    pthread_create(&thread, 0, work, (void *)~seed);
    work((void *)seed);
    return 0;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    unsigned seed = atoi(argv[1]);
    if (!strcmp(argv[2], "bystander")) {
        for (int kind = 0; kind < 3; kind++) make(kind, 1, seed);
        return 0;
    }
    expect(shmget(REFUSED_KEY, 0, 0) == -1 && errno == ENOSPC, "the fault");
    expect(shm_open("/churn-kept", O_RDWR | O_CREAT, 0600) >= 0, "the kept file");
    pid_t workers[PROCESSES];
    for (int i = 0; i < PROCESSES; i++) workers[i] = start_worker(rand_r(&seed));
    dprintf(1, "started\n");
    for (int round = 0; round < PROCESSES; round++) {
        usleep(rand_r(&seed) % 3000);
        int status;
        kill(workers[round], SIGKILL);
        waitpid(workers[round], &status, 0);
        expect(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL, "a worker's end");
        start_worker(rand_r(&seed));
    }
    if (!strcmp(argv[2], "die")) raise(SIGKILL);
    if (!strcmp(argv[2], "stay")) pause();
}
