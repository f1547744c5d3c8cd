/* planted MISTAKE setup|work|check: a dozen mistakes that only a race or a death shows. With FIXED set,
 * each is put right. In the first seven, nothing is called between the stores that matter. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/sem.h>
#include <unistd.h>

#define ADD(field) __atomic_fetch_add(&state->field, 1, __ATOMIC_SEQ_CST)

enum { KEY = 0xe2e7 };

static volatile struct state {
    long count, done, is_ready, payload, owner, slots[8];
    union { struct { int left, right; }; long both; };
    long is_linked, link;
} *state;
static struct locks { pthread_mutex_t mutex; sem_t semaphore; } *locks;
static const char *mistake;
static int file, fixed;

static int is(const char *name) { return !strcmp(mistake, name); }

static void lost_update(void) {
    if (fixed) ADD(count);
    else state->count = state->count + 1;
    ADD(done);
}

static void torn_pair(void) {
    if (fixed) __atomic_fetch_add(&state->both, 1 | 1L << 32, __ATOMIC_SEQ_CST);
    else ADD(left), ADD(right);
}

/* Whoever comes first fills in the payload. */
static void early_flag(void) {
    if (state->is_ready) return;
    if (fixed) state->payload = 7, state->is_ready = 1;
    else state->is_ready = 1, state->payload = 7;
}

/* All slots below `count` are meant to be filled. */
static void early_count(void) {
    flock(file, LOCK_EX);
    long slot = state->count;
    if (fixed) state->slots[slot] = 7, state->count = slot + 1;
    else state->count = slot + 1, state->slots[slot] = 7;
}

static void shared_ticket(void) {
    long ticket = fixed ? ADD(count) : state->count;
    if (!fixed) state->count = ticket + 1;
    ADD(slots[ticket]);
}

static void spin_lock(void) {
    for (long holder = 0; !__atomic_compare_exchange_n(&state->owner, &holder, getpid(), 0, 5, 5); usleep(1000))
        if (!fixed || kill(holder, 0) == 0) holder = 0;
    state->count++;
    state->owner = 0;
}

/* `link` is one more than the index of a slot, so that zero is far out of range. */
static void null_link(void) {
    flock(file, LOCK_EX);
    if (state->is_linked && state->slots[state->link ? state->link - 1 : 1L << 40]) return;
    if (fixed) state->link = 1, state->is_linked = 1;
    else state->is_linked = 1, state->link = 1;
}

static void under_mutex(void) {
    if (pthread_mutex_lock(&locks->mutex) == EOWNERDEAD) {
        if (fixed) state->right = state->left;
        pthread_mutex_consistent(&locks->mutex);
    }
    state->left++;
    state->right++;
    pthread_mutex_unlock(&locks->mutex);
}

static void no_undo(void) {
    int set = semget(KEY, 1, 0), flags = fixed ? SEM_UNDO : 0;
    semop(set, &(struct sembuf){.sem_op = -1, .sem_flg = flags}, 1);
    semop(set, &(struct sembuf){.sem_op = 1, .sem_flg = flags}, 1);
}

static void semaphore(void) {
    fixed ? flock(file, LOCK_EX) : sem_wait(&locks->semaphore);
    state->count++;
    fixed ? flock(file, LOCK_UN) : sem_post(&locks->semaphore);
}

static void lock_file(void) {
    if (fixed) flock(file, LOCK_EX);
    else while (shm_open("/e2e.busy", O_RDWR | O_CREAT | O_EXCL, 0600) < 0) usleep(1000);
    state->count++;
    if (!fixed) shm_unlink("/e2e.busy");
}

static int set_up(void) {
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    if (fixed || is("unrepaired")) pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
    if (is("plain_mutex") || is("unrepaired")) pthread_mutex_init(&locks->mutex, &kind);
    if (is("semaphore")) sem_init(&locks->semaphore, 1, 1);
    return is("no_undo") && semctl(semget(KEY, 1, IPC_CREAT | 0600), 0, SETVAL, 1);
}

static int is_sound(void) {
    for (int slot = 0; slot < 8; slot++) {
        if (is("early_count") && slot < state->count && !state->slots[slot]) return 0;
        if (is("shared_ticket") && state->slots[slot] > 1) return 0;
    }
    return state->done <= state->count && state->left == state->right && (!state->is_ready || state->payload);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    mistake = argv[1];
    fixed = getenv("FIXED") != NULL;
    int is_setup = !strcmp(argv[2], "setup");
    file = shm_open("/e2e.state", O_RDWR | (is_setup ? O_CREAT : 0), 0600);
    if (file < 0 || (is_setup && ftruncate(file, 4096)) || lseek(file, 0, SEEK_END) < 4096) return 1;
    state = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    locks = (struct locks *)(state + 1);
    if (is_setup) return set_up();
    if (!strcmp(argv[2], "check")) return !is_sound();

    if (is("lost_update")) lost_update();
    if (is("torn_pair")) torn_pair();
    if (is("early_flag")) early_flag();
    if (is("early_count")) early_count();
    if (is("shared_ticket")) shared_ticket();
    if (is("spin_lock")) spin_lock();
    if (is("null_link")) null_link();
    if (is("plain_mutex") || is("unrepaired")) under_mutex();
    if (is("no_undo")) no_undo();
    if (is("semaphore")) semaphore();
    if (is("lock_file")) lock_file();
    return 0;
}
