/* Stands in for a chess engine that shares its network with its other copies. It takes a region that
 * is still empty for the remains of a crash, though the creator may only be slow. With FIXED set, it
 * fills such a region itself. */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define NAME "/engine.network"

enum { SIZE = 1 << 16 };

static struct stat status_of(int region) {
    struct stat status;
    if (fstat(region, &status) != 0) err(1, "fstat");
    return status;
}

/* Returns the region, locked. */
static int join(void) {
    int region = shm_open(NAME, O_RDWR | O_CREAT | O_EXCL, 0600);
    int is_creator = region >= 0;
    if (!is_creator) region = shm_open(NAME, O_RDWR, 0);
    if (region < 0 || flock(region, LOCK_EX) != 0) err(1, NAME);
    if (is_creator || status_of(region).st_size > 0 || getenv("FIXED")) return region;
    shm_unlink(NAME);
    close(region);
    return join();
}

int main(void) {
    int region = join();
    if (ftruncate(region, SIZE) != 0) err(1, "ftruncate");
    int *engines = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, region, 0);
    if (engines == MAP_FAILED) err(1, "mmap");
    *engines += 1;
    printf("engine %d, %s\n", *engines, status_of(region).st_nlink ? "sharing" : "on a deleted copy");
}
