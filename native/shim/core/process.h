/* Living in somebody else's process: messages, locks and forks. */
#ifndef GPUPOOL_PROCESS_H
#define GPUPOOL_PROCESS_H

#include <pthread.h>
#include <stdatomic.h>

/* Writes one line to stderr. */
__attribute__((format(printf, 1, 2))) void complain(const char *format, ...);

/* Starts a detached thread that takes none of the program's signals. Returns 0, or an errno. */
int start_thread(void *(*run)(void *));

#define COMPLAIN_ONCE(...)                                                                                   \
    do {                                                                                                     \
        static atomic_flag complained = ATOMIC_FLAG_INIT;                                                    \
        if (!atomic_flag_test_and_set(&complained))                                                          \
            complain(__VA_ARGS__);                                                                           \
    } while (0)

/* Holds a mutex to the end of the block. Every mutex in the shim is private to one process. */
#define LOCK_SCOPE(mutex)                                                                                    \
    __attribute__((cleanup(unlock_scope))) pthread_mutex_t *scope_mutex = (mutex);                           \
    pthread_mutex_lock(scope_mutex)

static inline void unlock_scope(pthread_mutex_t **mutex) {
    pthread_mutex_unlock(*mutex);
}

/* Defines what a forked child does to a file's state. The child owns none of its parent's GPU resources,
 * and another thread may have been half-way through a change, so it drops that state without reading it. */
#define IN_FORKED_CHILD()                                                                                    \
    static void in_forked_child(void);                                                                       \
    __attribute__((constructor)) static void watch_forks(void) {                                             \
        pthread_atfork(NULL, NULL, in_forked_child);                                                         \
    }                                                                                                        \
    static void in_forked_child(void)

#endif
