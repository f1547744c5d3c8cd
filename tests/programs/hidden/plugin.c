/* A plugin, or with -DDEPENDENCY the library that it needs. Each call prints its outcome. */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <sys/shm.h>

static void get(const char *who) {
    printf("%s:%s\n", who, shmget(IPC_PRIVATE, 1, 0600) >= 0 ? "ok" : errno == EIO ? "EIO" : "other");
}

#ifdef DEPENDENCY
void in_dependency(void) { get("dependency"); }
#else
void in_dependency(void);

/* The host has a function of this name too. */
const char *whose(void) { return "plugin's"; }

__attribute__((constructor)) static void start(void) { get("constructor"); }

void work(void) {
    get("plugin");
    in_dependency();
    puts(whose());
}
#endif
