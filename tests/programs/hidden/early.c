/* A preload whose constructor, which runs before the shim's, looks into libc. */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <sys/shm.h>

__attribute__((constructor)) static void start(void) {
    int (*get)(key_t, size_t, int) = dlsym(dlopen("libc.so.6", RTLD_NOW), "shmget");
    puts(get(IPC_PRIVATE, 1, 0600) >= 0 ? "ok" : errno == EIO ? "EIO" : "other");
}
