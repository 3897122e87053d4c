/* Moves this process's GPU state to host memory and back, with the driver's checkpoint calls.
 *
 * The process does it to itself. So nobody needs the right to trace it, a call that hangs holds up nobody
 * else, and no step is left half done by the death of another process. */
#ifndef GPUPOOL_CHECKPOINT_H
#define GPUPOOL_CHECKPOINT_H

#include <stdint.h>

enum checkpoint_outcome {
    CHECKPOINT_DONE,
    CHECKPOINT_DECLINED, /* nothing has changed */
    CHECKPOINT_RUINED,   /* the driver has lost the process's state */
};

/* With the gate closed. Work that is queued on the card gets `patience_ns` to end. */
enum checkpoint_outcome checkpoint_save(int64_t patience_ns);
enum checkpoint_outcome checkpoint_restore(void);

#endif
