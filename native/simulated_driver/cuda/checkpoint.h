/* Checkpoints. As with the real driver, a thread in the target does the work, and a caller reaches it through
 * /proc: the thread's name says which two of the process's descriptors are its pipes. So Linux decides who
 * may checkpoint whom, and what a PID means. */
#ifndef SIMULATED_CHECKPOINT_H
#define SIMULATED_CHECKPOINT_H

#include "driver.h"

/* With the request pipe's descriptor, then the reply pipe's. */
#define RESTORE_THREAD_NAME "cuda%06x%05x"
#define RESTORE_THREAD_PATTERN "cuda%6x%5x%n"

enum checkpoint_action { ACTION_GET_STATE, ACTION_LOCK, ACTION_CHECKPOINT, ACTION_RESTORE, ACTION_UNLOCK };

/* A reply repeats its request's tag, because a killed caller leaves its reply in the pipe. */
struct checkpoint_request {
    uint64_t tag;
    enum checkpoint_action action;
    unsigned timeout_ms;
};

struct checkpoint_reply {
    uint64_t tag;
    CUresult result;
    int state;
};

/* restore_thread.c */
CUresult restore_thread_start(void);
void restore_thread_forget(void);

/* checkpoint_image.c. Only while the library's calls are locked out. */
CUresult image_save(void);
CUresult image_restore(void);

#endif
