/* Stands in for a Fast DDS port: a 64 KiB segment that the next participant reuses. It checks the
 * header and trusts the rest. The last KiB holds the offsets of the listeners' records. */
#include <err.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

struct port {
    char magic[8];
    char records[63 * 1024 - 8];
    uint64_t listeners[128];
};

int main(void) {
    int fd = shm_open("/port7411.standin", O_RDWR | O_CREAT, 0600);
    if (fd < 0 || ftruncate(fd, sizeof(struct port))) err(2, "port");
    struct port *port = mmap(NULL, sizeof *port, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (port == MAP_FAILED) err(2, "mmap");
    if (memcmp(port->magic, "PORT v1", sizeof port->magic)) {
        puts("no valid header: setting the port up");
        *port = (struct port){.magic = "PORT v1"};
    }
    for (int i = 0; i < 128; i++) port->records[port->listeners[i]] = 1;
    puts("participant created");
    return 0;
}
