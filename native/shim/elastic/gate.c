#include "elastic/gate.h"

#include <stddef.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "core/process.h"
#include "core/share.h"
#include "core/units.h"
#include "elastic/hazards.h"
#include "elastic/turn.h"

#define UNDER_WAY_MASK UINT64_C(0xffff)
#define DRAIN_POLL_NS MS
/* A store is seen by other processors within microseconds, barrier or none. */
#define STORES_SETTLE_NS (20 * MS)

/* gate_thunks.S has these layouts. */
struct door {
    void *function;
    enum hazard hazard;
} gate_doors[GATE_DOORS];

struct slot {
    _Alignas(64) _Atomic uintptr_t thread;
    _Atomic uint64_t calls;
} gate_slots[1 << GATE_SLOT_BITS];

_Atomic int gate_closed;

_Static_assert(sizeof(struct door) == 16 && offsetof(struct door, hazard) == 8 && sizeof(struct slot) == 64,
               "gate_thunks.S has these");

/* For threads that have no slot. */
static _Atomic uint64_t shared_calls;
/* These hold up a closing too, but are no sign of work. */
static _Atomic uint64_t shims_calls;
static _Thread_local bool is_keeper;
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

IN_FORKED_CHILD() {
    pthread_mutex_init(&mutex, NULL);
    if (share.first.elastic)
        memset(gate_slots, 0, sizeof gate_slots);
    shared_calls = shims_calls = gate_closed = 0;
}

static bool enter(_Atomic uint64_t *calls) {
    *calls += GATE_ONE_CALL;
    if (!gate_closed || is_keeper)
        return true;
    --*calls;
    return false;
}

bool gate_try_to_enter(void) {
    return enter(&shims_calls);
}

void gate_leave(void) {
    shims_calls--;
}

struct gate_traffic gate_traffic(void) {
    uint64_t calls = shared_calls, begun = calls & ~UNDER_WAY_MASK, under_way = calls & UNDER_WAY_MASK;
    for (size_t i = 0; i < COUNT_OF(gate_slots); i++) {
        calls = gate_slots[i].calls;
        begun += calls & ~UNDER_WAY_MASK;
        under_way |= calls & UNDER_WAY_MASK;
    }
    return (struct gate_traffic){begun, under_way != 0};
}

static void see_other_threads_stores(void) {
    enum { MEMBARRIER = 324, PRIVATE_EXPEDITED = 8, REGISTER = 16 }; /* Linux 4.14; only x86-64 parks */
    if (syscall(MEMBARRIER, REGISTER, 0) || syscall(MEMBARRIER, PRIVATE_EXPEDITED, 0))
        sleep_ns(STORES_SETTLE_NS);
}

bool gate_close(int64_t patience_ns) {
    is_keeper = true;
    gate_closed = 1;
    see_other_threads_stores();
    for (int64_t deadline_ns = now_ns() + patience_ns;
         gate_traffic().under_way || shims_calls & UNDER_WAY_MASK; sleep_ns(DRAIN_POLL_NS))
        if (now_ns() > deadline_ns)
            return false;
    return true;
}

void gate_open(void) {
    gate_closed = 0;
}

bool gate_is_closed(void) {
    return gate_closed;
}

#if defined(__x86_64__)

extern const char gate_thunks[] __attribute__((visibility("hidden")));

struct stack_arguments {
    uint64_t words[GATE_STACK_WORDS];
};

#define ANY_PARAMETERS                                                                                       \
    uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f, double x, double y,              \
        struct stack_arguments stack

/* A slot is never given up: a later thread usually gets the same address, and so the slot. */
static bool claim_slot_and_see_if_inside(void) {
    uintptr_t thread, nobody = 0;
    __asm__("movq %%fs:0, %0" : "=r"(thread));
    struct slot *slot = &gate_slots[(uint32_t)thread * (uint32_t)GATE_SLOT_HASH >> (32 - GATE_SLOT_BITS)];
    if (!slot->thread)
        atomic_compare_exchange_strong(&slot->thread, &nobody, thread);
    return slot->thread == thread && slot->calls & UNDER_WAY_MASK;
}

/* A call from inside another, as a profiler makes, goes on: the outer one cannot end without it. */
uint64_t gate_pass_slowly(ANY_PARAMETERS, const struct door *door) {
    if (claim_slot_and_see_if_inside())
        shared_calls += GATE_ONE_CALL;
    else
        while (!enter(&shared_calls)) {
            CUresult refusal = turn_wake();
            if (refusal != CUDA_SUCCESS)
                return refusal;
        }
    hazard_note(door->hazard);
    uint64_t result = ((uint64_t (*)(ANY_PARAMETERS))door->function)(a, b, c, d, e, f, x, y, stack);
    shared_calls--;
    return result;
}

/* A program that was refused its turn asks for the error's name next, and prints it without a check. */
static bool passes_freely(const char *name) {
    return !strncmp(name, "cuGetError", strlen("cuGetError")) || !strncmp(name, "cudbg", strlen("cudbg"));
}

void *gate_in_front_of(void *function, const char *name) {
    if (!share.first.elastic || passes_freely(name))
        return function;
    LOCK_SCOPE(&mutex);
    for (int i = 0; i < GATE_DOORS; i++) {
        if (!gate_doors[i].function)
            gate_doors[i] = (struct door){function, hazard_of_call(name)};
        if (gate_doors[i].function == function)
            return (void *)(gate_thunks + i * GATE_THUNK_BYTES);
    }
    hazard_note(HAZARD_UNGATED);
    return function;
}

#else

void *gate_in_front_of(void *function, const char *name) {
    (void)name;
    hazard_note(HAZARD_UNGATED);
    return function;
}

#endif
