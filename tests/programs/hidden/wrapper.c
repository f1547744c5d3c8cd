/* A user's own preload, which looks for the real shmget anew at each call. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <sys/shm.h>

int shmget(key_t key, size_t size, int flags) {
    int (*next)(key_t, size_t, int) = dlsym(RTLD_NEXT, "shmget");
    puts("wrapped");
    return next(key, size, flags);
}
