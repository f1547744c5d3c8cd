/* many_maps MOST pages|threads: makes up to MOST mappings or threads. Prints "all", or else the error
 * and by how many its mappings then exceed what /proc/sys allows. */
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static char text[64 << 20];

static void load(const char *path) {
    int file = open(path, O_RDONLY);
    long length = 0, more;
    while ((more = read(file, text + length, 4096)) > 0) length += more;
    text[length] = 0;
}

static void *rest(void *nothing) {
    pause();
    return nothing;
}

static int make(int is_thread, int number) {
    pthread_t thread;
    if (is_thread) return pthread_create(&thread, 0, rest, 0);
    /* Neighbours with the same rights would merge. */
    int rights = number % 2 ? PROT_READ : PROT_NONE;
    return mmap(0, 1, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) == MAP_FAILED ? errno : 0;
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    int error = 0;
    for (int i = 0; i < atoi(argv[1]) && !error; i++) error = make(!strcmp(argv[2], "threads"), i);
    if (!error) return puts("all") < 0;
    load("/proc/self/maps");
    long count = strstr(text, "[vsyscall]") ? -1 : 0;
    for (char *at = text; *at; at++) count += *at == '\n';
    load("/proc/sys/vm/max_map_count");
    printf("%s %ld\n", error == ENOMEM ? "ENOMEM" : error == EAGAIN ? "EAGAIN" : "other", count - atol(text));
}
