/* Calls any libc function by name. Calls are parted by `;`:
 *
 *     call 'f=open /dev/shm/a 2; int ftruncate f 7'        0/0
 *
 * `int` or `long` before a call prints its result and errno, and `f=` keeps the result. An argument
 * is a number, a kept result, `buf` (zeroes at first), `buf0` or `buf1` (its first two ints), a list
 * `[a,b` or else a string, in which `~` is a space.
 */
#define _GNU_SOURCE
#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static long kept[128];
static char is_kept[128];
static _Alignas(16) int buffer[1024];

static long string(const char *word) {
    char *copy = strdup(word);
    for (char *at = copy; (at = strchr(at, '~'));) *at = ' ';
    return (long)copy;
}

static long argument(char *word) {
    if (isdigit(*word) || (*word == '-' && isdigit(word[1]))) return strtol(word, NULL, 0);
    if (isalpha(*word) && !word[1] && is_kept[(int)*word]) return kept[(int)*word];
    if (!strncmp(word, "buf", 3)) return word[3] ? buffer[word[3] - '0'] : (long)buffer;
    if (*word != '[') return string(word);
    long *list = calloc(8, sizeof *list), *next = list;
    for (char *rest = word + 1; rest && *rest;) *next++ = string(strsep(&rest, ","));
    return (long)list;
}

int main(int count, char **arguments) {
    setvbuf(stdout, NULL, _IONBF, 0);
    for (char *line; (line = strsep(&arguments[1], ";"));) {
        char *name = strtok(line, " "), *type = "", variable = 0;
        if (!strcmp(name, "int") || !strcmp(name, "long")) type = name, name = strtok(NULL, " ");
        if (name[1] == '=') variable = *name, name += 2;
        long a[6] = {0}, *next = a;
        for (char *word; (word = strtok(NULL, " "));) *next++ = argument(word);

        long (*function)(long, ...) = dlsym(RTLD_DEFAULT, name);
        if (!function) return printf("no-%s\n", name), 1;
        is_kept[(int)variable] = 1;
        errno = 0;
        long result = kept[(int)variable] = function(a[0], a[1], a[2], a[3], a[4], a[5]);
        if (*type) printf("%ld/%d\n", *type == 'i' ? (int)result : result, errno);
    }
    return 0;
}
