/* Makes or uses one IPC object, of the kind that the call CALL gives.
 *
 *     make CALL    creates it, and leaves it
 *     find CALL    exits with 1 unless it exists
 *     hold CALL    uses it until standard input ends
 *     ids CALL     makes 300 private System V objects, and prints their ids
 */
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <mqueue.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/sem.h>
#include <sys/shm.h>
#include <unistd.h>

#define NAME "/object"
#define KEY 0x5e11

static bool is(const char *word, const char *other) { return strcmp(word, other) == 0; }

/* Returns a descriptor or an id, or -1. */
static int get(const char *call, key_t key, bool creates) {
    int posix = creates ? O_CREAT | O_EXCL : 0;
    int system_v = creates ? IPC_CREAT | IPC_EXCL | 0600 : 0;
    /* A small queue, as all of a user's queues share one quota. */
    struct mq_attr small = {.mq_maxmsg = 1, .mq_msgsize = 8};
    if (is(call, "shm_open")) return shm_open(NAME, O_RDWR | posix, 0600);
    if (is(call, "sem_open")) return sem_open(NAME, posix, 0600, 1) == SEM_FAILED ? -1 : 0;
    if (is(call, "mq_open")) return mq_open(NAME, O_RDWR | posix, 0600, &small);
    if (is(call, "shmget")) return shmget(key, 4096, system_v);
    if (is(call, "semget")) return semget(key, 1, system_v);
    if (is(call, "msgget")) return msgget(key, system_v);
    errx(2, "unknown call %s", call);
}

/* A POSIX object is in use once it is open. A System V one needs more than its id. */
static void use(const char *call, int id) {
    struct sembuf lock = {.sem_op = 1, .sem_flg = SEM_UNDO};
    struct {
        long type;
        char text;
    } message = {1, 'x'};
    if (is(call, "shmget") && shmat(id, NULL, 0) == (void *)-1) err(2, "shmat");
    if (is(call, "semget") && semop(id, &lock, 1) != 0) err(2, "semop");
    if (is(call, "msgget") && msgsnd(id, &message, 1, 0) != 0) err(2, "msgsnd");
}

int main(int argc, char **argv) {
    if (argc != 3) errx(2, "usage: ipc_objects make|find|hold|ids CALL");
    const char *action = argv[1];
    const char *call = argv[2];
    if (is(action, "ids")) {
        for (int i = 0; i < 300; i++) {
            int id = get(call, IPC_PRIVATE, true);
            if (id < 0) err(1, "%s", call);
            printf("%d\n", id);
        }
        return 0;
    }
    int id = get(call, KEY, is(action, "make"));
    if (id < 0) err(1, "%s", call);
    if (is(action, "hold")) {
        use(call, id);
        puts("holding");
        fflush(stdout);
        while (getchar() != EOF) continue;
    }
    return 0;
}
