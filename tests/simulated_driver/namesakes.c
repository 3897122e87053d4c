/* Two processes that are each number 1 of a PID namespace. One holds the machine's lock, and the other is
 * killed while it waits for it. Exits with 0 if the lock is still held then. */
#include "machine.c"

#include <sched.h>
#include <signal.h>
#include <sys/wait.h>

enum { NO_NAMESPACES = 77, PAUSE_NS = 200000000 };
static int news[2];

void timeline_rebuild(int card) {
    (void)card;
}

static int take_lock(void) {
    if (unshare(CLONE_NEWUSER | CLONE_NEWPID))
        _exit(NO_NAMESPACES);
    pid_t pid = fork();
    if (pid) {
        write(news[1], &pid, sizeof pid);
        _exit(waitpid(pid, NULL, 0) < 0);
    }
    machine_lock();
    machine->card_count = 1;
    return pause();
}

static pid_t start_namesake(void) {
    pid_t pid = 0;
    if (pipe(news) || !fork())
        _exit(take_lock());
    close(news[1]);
    if (read(news[0], &pid, sizeof pid) <= 0)
        _exit(NO_NAMESPACES);
    return pid;
}

int main(void) {
    machine = mmap(NULL, sizeof *machine, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE,
                   -1, 0);
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
    pthread_mutex_init(&machine->lock, &attributes);
    pid_t holder = start_namesake();
    while (!__atomic_load_n(&machine->card_count, __ATOMIC_ACQUIRE))
        sched_yield();
    pid_t waiter = start_namesake();
    sleep_ns(PAUSE_NS);
    kill(waiter, SIGKILL);
    wait(NULL);
    int result = pthread_mutex_trylock(&machine->lock);
    kill(holder, SIGKILL);
    return result != EBUSY;
}
