/* locker SORT: takes and releases one sort of lock.
 *
 * A lock on a file: prints "done". A lock in memory: a child takes it, tries it once more, and releases
 * it. Then the parent tries it, and prints "free" or "taken". */
#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

struct locks {
    pthread_mutex_t mutex;
    pthread_rwlock_t rwlock;
    pthread_spinlock_t spin;
    sem_t semaphore;
};

static const char *sort;
static struct locks *locks;
static sem_t *semaphore;

static int is(const char *name) { return !strcmp(sort, name); }

static int lock_file(int file, int takes) {
    struct flock range = {.l_type = takes ? F_WRLCK : F_UNLCK};
    if (is("flock")) return flock(file, takes ? LOCK_EX : LOCK_UN);
    return is("lockf") ? lockf(file, takes ? F_LOCK : F_ULOCK, 0) : fcntl(file, F_SETLKW, &range);
}

static int take(int waits) {
    if (semaphore) return (waits ? sem_wait : sem_trywait)(semaphore);
    if (is("rwlock")) return (waits ? pthread_rwlock_wrlock : pthread_rwlock_trywrlock)(&locks->rwlock);
    if (is("spin")) return (waits ? pthread_spin_lock : pthread_spin_trylock)(&locks->spin);
    return (waits ? pthread_mutex_lock : pthread_mutex_trylock)(&locks->mutex);
}

static int release(void) {
    if (semaphore) return sem_post(semaphore);
    if (is("rwlock")) return pthread_rwlock_unlock(&locks->rwlock);
    return is("spin") ? pthread_spin_unlock(&locks->spin) : pthread_mutex_unlock(&locks->mutex);
}

static void set_up(int file) {
    int sharing = is("private") ? MAP_PRIVATE : MAP_SHARED;
    int has_file = !is("private") && !is("anonymous");
    locks = mmap(0, 4096, PROT_READ | PROT_WRITE, sharing | (has_file ? 0 : MAP_ANONYMOUS), file, 0);
    pthread_mutexattr_t mutex;
    pthread_mutexattr_init(&mutex);
    pthread_mutexattr_setpshared(&mutex, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(&locks->mutex, &mutex);
    pthread_rwlockattr_t rwlock;
    pthread_rwlockattr_init(&rwlock);
    pthread_rwlockattr_setpshared(&rwlock, PTHREAD_PROCESS_SHARED);
    pthread_rwlock_init(&locks->rwlock, &rwlock);
    pthread_spin_init(&locks->spin, PTHREAD_PROCESS_SHARED);
    sem_init(&locks->semaphore, 1, 1);
    if (is("semaphore")) semaphore = &locks->semaphore;
    if (is("named")) semaphore = sem_open("/e2e.lock", O_CREAT, 0600, 1);
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    sort = argv[1];
    int file = shm_open("/e2e.locks", O_RDWR | O_CREAT, 0600);
    if (file < 0 || ftruncate(file, 4096)) err(1, "cannot create");
    if (is("flock") || is("lockf") || is("fcntl")) {
        if (lock_file(file, 1) || lock_file(file, 0)) err(1, "cannot lock");
        return puts("done") < 0;
    }
    set_up(file);
    if (fork() == 0) _exit(take(1) || !take(0) || release());
    wait(0);
    puts(take(0) ? "taken" : "free");
}
