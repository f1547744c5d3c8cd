/* A target that does what a script says: see main.c. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

/* A command gets its words, which are empty past the last. It returns a negative number and sets
 * errno if it failed. */
struct command {
    const char *name;
    long (*run)(char **words);
};
extern const struct command system_v_commands[], file_commands[], cpu_commands[];

/* The last mapping or attach. */
extern char *base;
extern size_t length;

/* Prints one word of output, in one write. */
long say(const char *format, ...) __attribute__((format(printf, 1, 2)));
/* Reads a number. The suffix p counts pages, and M mebibytes. */
size_t amount(const char *word);
/* The text of a file, until the next call; or null. */
char *contents(const char *path);
/* An address at which nothing is mapped. */
void *free_address(size_t size);
long milliseconds(void);

#define IS(word, text) (strcmp(word, text) == 0)
/* Prints `value` if the command's first word is `name`. */
#define FIELD(name, format, value) \
    if (IS(words[0], name)) return say(format, value)
#define NUMBER(name, value) FIELD(name, "%llu", (unsigned long long)(value))
