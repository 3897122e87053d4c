/* confine SOCKET PROGRAM [ARGUMENT...]
 *
 * Runs a server that has no authentication so that it can be reached only at the Unix socket SOCKET. A
 * private network namespace would need privilege; a seccomp filter that denies it IP sockets needs none.
 * listener.c then moves its listener. Should that fail, the server cannot listen at all.
 */
#include <errno.h>
#include <limits.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "listener.h"

#ifdef __x86_64__
#define THIS_ARCHITECTURE AUDIT_ARCH_X86_64
#else
#define THIS_ARCHITECTURE AUDIT_ARCH_AARCH64
#endif
enum { FIRST_X32_CALL = 0x40000000, IO_URING_SETUP = 425, SIGNALLED = 128 };

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, action)
#define RETURN_IF(test, value, action) BPF_JUMP(BPF_JMP | test | BPF_K, value, 0, 1), RETURN(action)
#define RETURN_UNLESS(value, action) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 1, 0), RETURN(action)

static _Noreturn void fail(const char *action, const char *subject) {
    fprintf(stderr, "gpupool: cannot %s %s: %s\n", action, subject, strerror(errno));
    _exit(1);
}

static void deny_network(void) {
    struct sock_filter rules[] = {
        LOAD(arch),
        RETURN_UNLESS(THIS_ARCHITECTURE, SECCOMP_RET_ERRNO | ENOSYS),
        LOAD(nr),
        RETURN_IF(BPF_JGE, FIRST_X32_CALL, SECCOMP_RET_ERRNO | ENOSYS),
        RETURN_IF(BPF_JEQ, IO_URING_SETUP, SECCOMP_RET_ERRNO | ENOSYS), /* a ring can make sockets too */
        RETURN_UNLESS(SYS_socket, SECCOMP_RET_ALLOW),
        LOAD(args[0]),
        RETURN_IF(BPF_JEQ, AF_UNIX, SECCOMP_RET_ALLOW),
        RETURN_IF(BPF_JEQ, AF_NETLINK, SECCOMP_RET_ALLOW),
        RETURN(SECCOMP_RET_ERRNO | EACCES),
    };
    struct sock_fprog filter = {.len = sizeof rules / sizeof *rules, .filter = rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        fail("install", "the seccomp filter that keeps the engine off the network");
}

static void preload_listener(const char *socket_path) {
    char self[PATH_MAX], *preload;
    if (!realpath("/proc/self/exe", self))
        fail("find", "/proc/self/exe");
    *strrchr(self, '/') = '\0';
    const char *inherited = getenv("LD_PRELOAD");
    if (asprintf(&preload, "%s/" LISTENER_LIBRARY ":%s", self, inherited ? inherited : "") < 0 ||
        setenv("LD_PRELOAD", preload, 1) || setenv(SOCKET_VARIABLE, socket_path, 1))
        fail("set", "LD_PRELOAD");
    free(preload);
}

/* The server's children hold the cards, and would outlive it. */
static int supervise(pid_t server, const sigset_t *signals) {
    int status = 0;
    for (;;) {
        int received = sigwaitinfo(signals, NULL), ended_status;
        pid_t ended = 0;
        while (received == SIGCHLD && (ended = waitpid(-1, &ended_status, WNOHANG)) > 0 && ended != server)
            continue;
        if (ended == server)
            status = WIFEXITED(ended_status) ? WEXITSTATUS(ended_status) : SIGNALLED + WTERMSIG(ended_status);
        if (ended == server || (received > 0 && received != SIGCHLD))
            break;
    }
    kill(-server, SIGKILL);
    return status;
}

int main(int count, char **arguments) {
    if (count < 3) {
        fputs("usage: confine SOCKET PROGRAM [ARGUMENT...]\n", stderr);
        return 2;
    }
    sigset_t signals, before;
    sigemptyset(&signals);
    for (const int *number = (const int[]){SIGCHLD, SIGTERM, SIGINT, SIGHUP, 0}; *number; number++)
        sigaddset(&signals, *number);
    sigprocmask(SIG_BLOCK, &signals, &before);
    preload_listener(arguments[1]);
    deny_network();

    pid_t server = fork();
    if (server < 0)
        fail("start", arguments[2]);
    setpgid(server, server); /* by both, so that it is done whichever runs first */
    if (server)
        return supervise(server, &signals);
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigprocmask(SIG_SETMASK, &before, NULL);
    execvp(arguments[2], arguments + 2);
    fail("run", arguments[2]);
}
