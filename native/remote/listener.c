/* Preloaded into the engine's server: the TCP listener that it asks for becomes a Unix socket. */
#include <errno.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

#include "listener.h"

static bool is_ip(int family) {
    return family == AF_INET || family == AF_INET6;
}

int socket(int family, int type, int protocol) {
    if (is_ip(family) && (type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)) == SOCK_STREAM)
        return (int)syscall(SYS_socket, AF_UNIX, type, 0);
    return (int)syscall(SYS_socket, family, type, protocol);
}

int bind(int descriptor, __CONST_SOCKADDR_ARG wanted, socklen_t length) {
    const char *path = getenv(SOCKET_VARIABLE);
    if (!path || !is_ip(wanted.__sockaddr__->sa_family))
        return (int)syscall(SYS_bind, descriptor, wanted.__sockaddr__, length);
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    if (strlen(path) >= sizeof address.sun_path) {
        errno = ENAMETOOLONG;
        return -1;
    }
    strcpy(address.sun_path, path);
    unlink(path); /* left by the container's last run */
    return (int)syscall(SYS_bind, descriptor, &address, sizeof address);
}

/* TCP's options mean nothing on a Unix socket, and the server may take a failure badly. */
int setsockopt(int descriptor, int level, int option, const void *value, socklen_t length) {
    if (level == IPPROTO_TCP || level == IPPROTO_IP || level == IPPROTO_IPV6)
        return 0;
    return (int)syscall(SYS_setsockopt, descriptor, level, option, value, length);
}
