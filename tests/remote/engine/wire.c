/* A library of its own, so that both ends link against something that no image has. */
#include "wire.h"

#include <sys/socket.h>

bool send_all(int connection, const void *bytes, size_t size) {
    for (ssize_t sent; size; size -= sent, bytes += sent)
        if ((sent = send(connection, bytes, size, MSG_NOSIGNAL)) <= 0)
            return false;
    return true;
}

bool receive_all(int connection, void *bytes, size_t size) {
    for (ssize_t received; size; size -= received, bytes += received)
        if ((received = recv(connection, bytes, size, 0)) <= 0)
            return false;
    return true;
}
