/* wild mapping|file|truncate|rewrite zero|ones|fives|random|none SEED: writes over shmfault's shared
 * region, as a wild pointer or a stray descriptor would, while it and a child make calls.
 * wild counter OFFSET: sets back only the counter that numbers the messages, over and over. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static void fill(uint32_t *words, size_t size, const char *pattern) {
    for (size_t i = 0; i < size / sizeof *words && strcmp(pattern, "none"); i++)
        switch (pattern[0]) {
        case 'z': words[i] = 0; break;
        case 'o': words[i] = ~0u; break;
        case 'f': words[i] = 5; break; /* Reads as a mailbox slot that process 1 holds. */
        default: words[i] = mrand48();
        }
}

static void make_calls(void) {
    for (int i = 0; i < 200; i++) {
        struct shmid_ds status;
        shmget(0x5151, 0, 0);
        int id = shmget(IPC_PRIVATE, 4096, 0600);
        shmctl(id, IPC_STAT, &status);
        shmctl(id, IPC_RMID, 0);
    }
}

static int set_counter_back(const char *path, size_t offset) {
    char *region = mmap(0, offset + 8, PROT_READ | PROT_WRITE, MAP_SHARED, open(path, O_RDWR), 0);
    if (!fork())
        for (;;) *(volatile uint64_t *)(region + offset) = 0;
    for (int round = 0; round < 5; round++) make_calls();
    return 0;
}

int main(int argc, char **argv) {
    const char *way = argv[1], *path = strchr(getenv("SHMFAULT_RUN"), ':') + 1;
    if (argc == 3) return set_counter_back(path, atol(argv[2]));
    srand48(atoi(argv[3]));
    make_calls();
    if (!fork()) return make_calls(), 0;

    if (!strcmp(way, "mapping")) {
        char line[4096], rights[8];
        for (FILE *maps = fopen("/proc/self/maps", "r"); fgets(line, sizeof line, maps);) {
            size_t start, end;
            sscanf(line, "%zx-%zx %7s", &start, &end, rights);
            if (strstr(line, path) && rights[1] == 'w') fill((uint32_t *)start, end - start, argv[2]);
        }
    } else {
        struct stat status;
        int file = open(path, O_RDWR);
        if (fstat(file, &status)) return 2;
        uint32_t *words = malloc(status.st_size);
        fill(words, status.st_size, argv[2]);
        if (strcmp(way, "file") && ftruncate(file, 0)) return 2;
        if (!strcmp(way, "rewrite")) usleep(100000); /* For the supervisor to meet the empty file. */
        if (strcmp(way, "truncate") && write(file, words, status.st_size) < 0) return 2;
    }
    make_calls();
    wait(0);
}
