/* The gate in front of every CUDA call of an elastic process. It knows which calls are under way, and holds
 * new ones back while the process is parked. Other processes never pass through it.
 *
 * A thread counts its calls in a slot of its own, with plain stores, and then reads whether the gate is
 * closed. Whoever closes the gate pays for the barrier between the two. */
#ifndef GPUPOOL_GATE_H
#define GPUPOOL_GATE_H

#define GATE_DOORS 2048
#define GATE_THUNK_BYTES 16
#define GATE_SLOT_BITS 8
#define GATE_SLOT_HASH 0x61c88647
/* Calls ever begun, above those under way. */
#define GATE_ONE_CALL 0x10001
/* The longest call has nine arguments on the stack. */
#define GATE_STACK_WORDS 12

#ifndef __ASSEMBLER__
#include <stdbool.h>
#include <stdint.h>

/* What to hand to the program in place of `function`. */
void *gate_in_front_of(void *function, const char *name);

/* Brackets the shim's own CUDA calls outside a hook. False, with nothing to leave, if they would block. */
bool gate_try_to_enter(void);
void gate_leave(void);

/* The program's calls alone. */
struct gate_traffic {
    uint64_t begun;
    bool under_way;
};
struct gate_traffic gate_traffic(void);

/* From here on only the calling thread passes. False if calls are still under way after `patience_ns`. */
bool gate_close(int64_t patience_ns);
void gate_open(void);
bool gate_is_closed(void);
#endif

#endif
