/* Does things that a supervisor can lose track of.
 *
 *     count          prints a segment's attach count
 *     hidden-count   the same, as a process whose memory others may not read
 *     links          makes a file in /dev/shm, and 1,100 hard links to it
 *     symlinks       the same, with symbolic links
 *     busy           makes and removes a file in /dev/shm 3,000 times
 */
#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <unistd.h>

static void print_count(void) {
    struct shmid_ds status;
    int id = shmget(IPC_PRIVATE, 4096, 0600);
    if (shmat(id, NULL, 0) == (void *)-1 || shmctl(id, IPC_STAT, &status) != 0) err(2, "segment");
    shmctl(id, IPC_RMID, NULL);
    printf("count %lu\n", status.shm_nattch);
}

static void make_links(int (*make)(const char *, const char *)) {
    if (creat("/dev/shm/linked", 0600) < 0) err(2, "creat");
    for (int i = 0; i < 1100; i++) {
        char path[32];
        snprintf(path, sizeof path, "/dev/shm/linked.%d", i);
        if (make("/dev/shm/linked", path) != 0) err(2, "link");
    }
}

static void keep_busy(void) {
    for (int i = 0; i < 3000; i++) {
        int fd = shm_open("/busy", O_RDWR | O_CREAT, 0600);
        if (fd < 0 || close(fd) != 0 || shm_unlink("/busy") != 0) err(2, "/busy");
    }
    puts("done");
}

int main(int argc, char **argv) {
    const char *what = argc == 2 ? argv[1] : "";
    if (strcmp(what, "hidden-count") == 0) {
        prctl(PR_SET_DUMPABLE, 0);
        print_count();
    } else if (strcmp(what, "count") == 0) {
        print_count();
    } else if (strcmp(what, "links") == 0) {
        make_links(link);
    } else if (strcmp(what, "symlinks") == 0) {
        make_links(symlink);
    } else if (strcmp(what, "busy") == 0) {
        keep_busy();
    } else {
        errx(2, "usage: hard_to_follow count|hidden-count|links|symlinks|busy");
    }
    return 0;
}
