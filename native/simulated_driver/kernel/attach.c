/* How a library reaches the machine: the daemon's socket, then the device nodes. */
#include "mig.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/capability.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <unistd.h>

enum { REPLY_TIMEOUT_S = 60 };

/* The nearest run/nvidia-persistenced above this library. The search ends there even if its daemon is down,
 * so that a machine in a folder never talks to its host's real driver. */
static int open_socket_folder(void) {
    Dl_info library;
    char path[PATH_MAX], folder[PATH_MAX + 32];
    if (!dladdr((void *)open_socket_folder, &library) || !realpath(library.dli_fname, path))
        return -1;
    for (char *slash; (slash = strrchr(path, '/'));) {
        *slash = '\0';
        snprintf(folder, sizeof folder, "%s/run/nvidia-persistenced", path);
        int file = open(folder, O_PATH | O_DIRECTORY | O_CLOEXEC);
        if (file >= 0)
            return file;
    }
    return -1;
}

static int connect_to_daemon(void) {
    int folder = open_socket_folder();
    if (folder < 0)
        return -1;
    /* Through the descriptor, because a socket's path may have only 107 bytes. */
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "/proc/self/fd/%d/socket", folder);
    int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (connection >= 0 && TEMP_FAILURE_RETRY(connect(connection, (void *)&address, sizeof address)) != 0) {
        close(connection);
        connection = -1;
    }
    close(folder);
    return connection;
}

static bool receive_files(int connection) {
    struct {
        uint64_t state_bytes, process;
    } reply;
    int files[2];
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof files)];
    } control = {0};
    struct iovec part = {&reply, sizeof reply};
    struct msghdr message = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    if (TEMP_FAILURE_RETRY(recvmsg(connection, &message, MSG_CMSG_CLOEXEC)) != sizeof reply ||
        control.header.cmsg_len != CMSG_LEN(sizeof files))
        return false;
    memcpy(files, control.space + CMSG_LEN(0), sizeof files);
    /* The daemon hangs up once it has closed its copy of our liveness file. */
    char nothing;
    bool hung_up = TEMP_FAILURE_RETRY(recv(connection, &nothing, 1, 0)) == 0;
    if (!hung_up || reply.state_bytes != sizeof(struct machine) || !machine_map(files[0])) {
        close(files[0]);
        close(files[1]);
        return false;
    }
    liveness_file = files[1];
    own_process = (int)reply.process;
    machine_lock();
    machine->processes[own_process].inner_pid = (uint32_t)getpid();
    machine->processes[own_process].pid_namespace = own_pid_namespace();
    machine_unlock();
    return true;
}

bool machine_attach(void) {
    if (machine)
        return true;
    int connection = connect_to_daemon();
    if (connection < 0)
        return false;
    struct timeval timeout = {.tv_sec = REPLY_TIMEOUT_S};
    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    bool attached = send(connection, "attach", 6, MSG_NOSIGNAL) == 6 && receive_files(connection);
    close(connection);
    return attached;
}

/* No driver stands behind the nodes. Linux asks the device cgroup first, so ENXIO means that it said yes. */
enum node_access open_node(const char *name, unsigned major, unsigned minor) {
    char path[sizeof machine->device_folder + 32];
    snprintf(path, sizeof path, "%s/%s", machine->device_folder, name);
    struct stat node;
    if (stat(path, &node) != 0)
        return NODE_MISSING;
    if (machine->device_nodes && (!S_ISCHR(node.st_mode) || node.st_rdev != makedev(major, minor)))
        return NODE_MISSING;
    int file = open(path, (major == CAPABILITY_MAJOR ? O_RDONLY : O_RDWR) | O_CLOEXEC);
    if (file < 0)
        return errno == ENXIO ? NODE_OPENS : NODE_DENIED;
    close(file);
    return NODE_OPENS;
}

static bool capability_opens(unsigned minor) {
    char name[32];
    snprintf(name, sizeof name, "nvidia-caps/nvidia-cap%u", minor);
    return open_node(name, CAPABILITY_MAJOR, minor) == NODE_OPENS;
}

/* An instance needs its card's node, and one for each of its two levels. */
bool card_opens(int index) {
    const struct card *card = &machine->cards[index];
    char name[24];
    snprintf(name, sizeof name, "nvidia%u", card->spec.minor);
    if (open_node(name, CARD_MAJOR, card->spec.minor) != NODE_OPENS)
        return false;
    return index < machine->physical_count ||
           (card->instance.exists && capability_opens(compute_instance_minor(card)) &&
            capability_opens(gpu_instance_minor(parent_of(card), card->instance.gpu_id)));
}

/* Where plain files stand for the nodes, they alone decide. */
bool has_capability(unsigned minor) {
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2];
    bool administers = machine->device_nodes && syscall(SYS_capget, &header, sets) == 0 &&
                       sets[0].effective & 1U << CAP_SYS_ADMIN;
    return administers || capability_opens(minor);
}

/* In the caller's /dev, so the node's own lacks those of instances that a container has made. */
void make_capability_node(unsigned minor) {
    char path[sizeof machine->device_folder + 40];
    int length = snprintf(path, sizeof path, "%s/nvidia-caps", machine->device_folder);
    mkdir(path, 0755);
    snprintf(path + length, sizeof path - length, "/nvidia-cap%u", minor);
    mknod(path, (machine->device_nodes ? S_IFCHR : S_IFREG) | 0444, makedev(CAPABILITY_MAJOR, minor));
}
