/* A one-rank job on the real libpsm, over shared memory alone, under a fresh UUID.
 * With an argument it keeps its endpoint open until it is killed. */
#define _GNU_SOURCE
#include <link.h>
#include <psm.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

/* Debian's libpsm makes an aligned SSE store 8 bytes into a block from malloc, and crashes. So the
 * blocks that it asks for are handed out 8 bytes late. */
void *__libc_malloc(size_t size);
void __libc_free(void *block);
static uintptr_t psm_start, psm_end;

void *malloc(size_t size) {
    uintptr_t caller = (uintptr_t)__builtin_return_address(0);
    if (caller < psm_start || caller >= psm_end) return __libc_malloc(size);
    char *block = __libc_malloc(size + 8);
    return block ? block + 8 : NULL;
}

void free(void *block) {
    __libc_free((void *)((uintptr_t)block & ~(uintptr_t)15));
}

static int find_psm(struct dl_phdr_info *library, size_t size, void *unused) {
    (void)size, (void)unused;
    if (!strstr(library->dlpi_name, "libpsm_infinipath")) return 0;
    for (int i = 0; i < library->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &library->dlpi_phdr[i];
        if (segment->p_type != PT_LOAD || !(segment->p_flags & PF_X)) continue;
        psm_start = library->dlpi_addr + segment->p_vaddr;
        psm_end = psm_start + segment->p_memsz;
    }
    return 1;
}

int main(int argc, char **argv) {
    (void)argv;
    int major = PSM_VERNO_MAJOR, minor = PSM_VERNO_MINOR;
    struct psm_ep_open_opts options;
    psm_uuid_t uuid;
    psm_ep_t endpoint;
    psm_epid_t id;

    setenv("PSM_DEVICES", "self,shm", 1);
    setenv("IPATH_NO_CPUAFFINITY", "1", 1);
    setenv("MPI_LOCALRANKID", "0", 1);
    setenv("MPI_LOCALNRANKS", "1", 1);
    dl_iterate_phdr(find_psm, NULL);
    if (getentropy(uuid, sizeof uuid) || psm_init(&major, &minor) != PSM_OK) return 2;
    psm_ep_open_opts_get_defaults(&options);
    if (psm_ep_open(uuid, &options, &endpoint, &id) != PSM_OK) return 1;
    puts("endpoint open");
    fflush(stdout);
    if (argc > 1) pause();
    psm_ep_close(endpoint, PSM_EP_CLOSE_GRACEFUL, 0);
    return psm_finalize() != PSM_OK;
}
