/* Opens /proc/stat once, reads it twice in the given way, and says whether the counters moved. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

/* Unknown to the compiler, so that it has libc check it. */
static volatile size_t len = 100;

int main(int count, char **arguments) {
    char texts[2][128] = {0};
    FILE *stream = fopen("/proc/stat", "r");
    fpos_t start;
    setvbuf(stream, NULL, _IONBF, 0);
    fgetpos(stream, &start);
    for (int round = 0; round < 2; round++) {
        char text[128] = {0};
        long got = 0;
        if (!strcmp(arguments[1], "pread")) got = pread(fileno(stream), text, len, 0);
        if (!strcmp(arguments[1], "preadv")) got = preadv(fileno(stream), &(struct iovec){text, len}, 1, 0);
        if (!strcmp(arguments[1], "fsetpos")) fsetpos(stream, &start), got = fread(text, 1, len, stream);
        if (got <= 0) return 1;
        memcpy(texts[round], text, strcspn(text, "\n"));
        usleep(100000);
    }
    puts(strcmp(texts[0], texts[1]) ? "moved" : "frozen");
    return 0;
}
