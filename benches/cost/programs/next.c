/* A library that stands after every preloaded one, and so finds libc's own functions. */
#define _GNU_SOURCE
#include <dlfcn.h>

void *in_libc(const char *name) {
    /* A jump would make the caller the one that asks. */
    void *volatile found = dlsym(RTLD_NEXT, name);
    return found;
}
