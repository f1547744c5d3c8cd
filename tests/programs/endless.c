/* endless calls|files|reused COUNT: makes that many calls, or files with the longest names, which it
 * keeps or removes. A count of 0 has no end. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    int creates = strcmp(argv[1], "calls"), removes = !strcmp(argv[1], "reused");
    for (long made = 0, count = atol(argv[2]); !count || made < count; made++) {
        char name[256];
        sprintf(name, "/%0250ld", made);
        close(shm_open(name, creates ? O_RDWR | O_CREAT : O_RDWR, 0600));
        if (removes) shm_unlink(name);
    }
}
