/* Preloaded into mpirun, which listens on every address whatever it is told: makes that loopback. */
#define _GNU_SOURCE
#include <netinet/in.h>
#include <sys/syscall.h>
#include <unistd.h>

int bind(int fd, __CONST_SOCKADDR_ARG address, socklen_t length) {
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
    const void *chosen = address.__sockaddr__;
    if (address.__sockaddr__->sa_family == AF_INET) {
        v4 = *address.__sockaddr_in__;
        v4.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
        chosen = &v4;
    } else if (address.__sockaddr__->sa_family == AF_INET6) {
        v6 = *address.__sockaddr_in6__;
        v6.sin6_addr = in6addr_loopback;
        chosen = &v6;
    }
    return syscall(SYS_bind, fd, chosen, length);
}
