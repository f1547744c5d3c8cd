/* Stands in for a publisher that hands out chunks under a mutex in shared memory. The mutex is not
 * robust, so it stays locked if its holder dies. With FIXED set, it is robust.
 *
 *     publisher setup     makes the port, as the daemon would
 *     publisher           sends one chunk */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

struct port {
    pthread_mutex_t lock;
    int chunks;
};

static int set_up(struct port *port) {
    pthread_mutexattr_t kind;
    pthread_mutexattr_init(&kind);
    pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&kind, getenv("FIXED") ? PTHREAD_MUTEX_ROBUST : PTHREAD_MUTEX_STALLED);
    return pthread_mutex_init(&port->lock, &kind);
}

int main(int count, char **words) {
    int file = shm_open("/publisher.port", O_RDWR | (count > 1 ? O_CREAT : 0), 0600);
    if (file < 0 || ftruncate(file, sizeof(struct port)) != 0) err(1, "%s", words[0]);
    struct port *port = mmap(NULL, sizeof *port, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (port == MAP_FAILED) err(1, "mmap");
    if (count > 1) return set_up(port);

    if (pthread_mutex_lock(&port->lock) == EOWNERDEAD) pthread_mutex_consistent(&port->lock);
    port->chunks += 1;
    pthread_mutex_unlock(&port->lock);
    puts("sent");
}
