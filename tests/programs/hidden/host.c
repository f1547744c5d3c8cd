/* Calls shmget by lookups that skip LD_PRELOAD. It finds its plugin by its own RUNPATH. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/shm.h>

const char *whose(void) { return "host's"; }

static void get(void *found) {
    int (*function)(key_t, size_t, int) = found;
    puts(function(IPC_PRIVATE, 1, 0600) >= 0 ? "ok" : errno == EIO ? "EIO" : "other");
}

static void *by_handle(void *unused) {
    get(dlsym(dlopen("libc.so.6", RTLD_NOW), "shmget"));
    return NULL;
}

int main(int count, char **arguments) {
    const char *way = arguments[1];
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (!strcmp(way, "handle")) by_handle(NULL);
    if (!strcmp(way, "both")) by_handle(NULL), get(shmget), get(shmget);
    if (!strcmp(way, "threads")) {
        pthread_t threads[4];
        for (int i = 0; i < 4; i++) pthread_create(&threads[i], NULL, by_handle, NULL);
        for (int i = 0; i < 4; i++) pthread_join(threads[i], NULL);
    }
    if (!strcmp(way, "errors")) {
        if (dlopen("libabsent.so", RTLD_NOW) || !strstr(dlerror(), "libabsent.so")) return 1;
        if (dlsym(dlopen("libc.so.6", RTLD_NOW), "shmget") != (void *)shmget || dlerror()) return 2;
        get(dlsym(RTLD_NEXT, "shmget"));
    }
#ifdef __GLIBC__
#ifdef __x86_64__
    if (!strcmp(way, "version")) get(dlvsym(RTLD_DEFAULT, "shmget", "GLIBC_2.2.5"));
#else
    if (!strcmp(way, "version")) get(dlvsym(RTLD_DEFAULT, "shmget", "GLIBC_2.17"));
#endif
    if (!strcmp(way, "lazy") || !strcmp(way, "now")) {
        void *plugin = dlopen("libplugin.so", RTLD_DEEPBIND | (*way == 'l' ? RTLD_LAZY : RTLD_NOW));
        if (!plugin) return puts(dlerror()), 1;
        ((void (*)(void))dlsym(plugin, "work"))();
    }
#endif
    return 0;
}
