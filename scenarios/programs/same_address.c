/* Stands in for PMIx's shared topology. It holds pointers, so a client must map it at the address
 * that the server chose. */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { SIZE = 1 << 20 };
static const char name[] = "/topology.standin";

static int serve(void) {
    int fd = shm_open(name, O_RDWR | O_CREAT | O_EXCL, 0600);
    if (fd < 0 || ftruncate(fd, SIZE)) err(2, "%s", name);
    /* Far from where Linux puts programs, heaps and libraries. */
    void **map = mmap((void *)(1UL << 36), SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (map == MAP_FAILED) err(2, "mmap");
    *map = map;
    return 0;
}

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "server")) return serve();
    void *wanted;
    int fd = shm_open(name, O_RDONLY, 0);
    if (fd < 0 || read(fd, &wanted, sizeof wanted) != sizeof wanted) err(2, "%s", name);
    void *map = mmap(wanted, SIZE, PROT_READ, MAP_SHARED, fd, 0);
    if (map == MAP_FAILED) err(2, "mmap");
    if (map != wanted) errx(1, "wanted address %p but got %p: the job will abort", wanted, map);
    puts("mapped where the server has it");
    return 0;
}
