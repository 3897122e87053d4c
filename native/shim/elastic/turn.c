/* Three kinds of thread meet here: the program's, which wait; one that talks to the agent; and, from a
 * parking until its restore, one that makes the driver's slow calls. */
#include "elastic/turn.h"

#include <stdlib.h>
#include <string.h>

#include "core/ledger.h"
#include "core/process.h"
#include "core/share.h"
#include "core/units.h"
#include "elastic/checkpoint.h"
#include "elastic/exit_watch.h"
#include "elastic/gate.h"
#include "elastic/hazards.h"
#include "elastic/idleness.h"
#include "elastic/link.h"

#define REPORT_PERIOD_NS (100 * MS)
#define TELL_OF_WAIT_NS (10 * SECOND)
/* The agent's own deadline comes first, so that it can tell of it. */
#define AGENT_MARGIN_NS (250 * MS)
/* For calls and kernels under way, when the process seemed idle and when it must go anyway. */
#define IDLE_PATIENCE_NS (250 * MS)
#define BUSY_PATIENCE_NS (10 * SECOND)
#define FULL_CARD_PAUSE_NS (250 * MS)
#define EXIT_PATIENCE_NS (30 * SECOND)

enum phase { OFF_CARD, HOLDING, PARKING, PARKED, RESTORING, RUINED };
static const char *const PHASE_NAMES[] = {"off", "holding", "parking", "parked", "restoring", "holding"};

static struct {
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    enum phase phase;
    bool linked, exiting;
    int waiters, takers;
    int64_t asked_at_ns;
    struct order parking;
    char memory_variable[VARIABLE_BYTES], compute_variable[VARIABLE_BYTES];
} turn;

__attribute__((constructor)) static void start_afresh(void) {
    pthread_condattr_t monotonic;
    memset(&turn, 0, sizeof turn);
    pthread_mutex_init(&turn.mutex, NULL);
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&turn.changed, &monotonic);
}

IN_FORKED_CHILD() {
    start_afresh();
}

/* These two need the mutex. */
static void enter_phase(enum phase phase) {
    turn.phase = phase;
    pthread_cond_broadcast(&turn.changed);
    link_interrupt();
}

static void await_change(int64_t deadline_ns) {
    int cancellation; /* a cancelled thread would take the mutex with it */
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    pthread_cond_timedwait(&turn.changed, &turn.mutex,
                           &(struct timespec){deadline_ns / SECOND, deadline_ns % SECOND});
    pthread_setcancelstate(cancellation, NULL);
}

static uint64_t own_mib(void) {
    uint64_t bytes = 0;
    for (int card = 0; card < share.first.card_count; card++)
        bytes += ledger_own_bytes(card);
    return round_up(bytes, MIB) / MIB;
}

static bool is_wanted(void) {
    LOCK_SCOPE(&turn.mutex);
    return turn.waiters > 0;
}

/* Nothing changes behind the closed gate, so what is checked here still holds at the checkpoint. */
static enum checkpoint_outcome park(struct order order) {
    int64_t patience_ns = order.kind == ORDER_PARK_NOW ? BUSY_PATIENCE_NS : IDLE_PATIENCE_NS;
    if (!gate_close(patience_ns) || hazard_after_search() != HAZARD_NONE || own_mib() > order.most_mib ||
        (order.kind == ORDER_PARK && is_wanted()))
        return CHECKPOINT_DECLINED;
    return checkpoint_save(patience_ns);
}

static enum checkpoint_outcome stay_parked_until_restored(void) {
    for (;; sleep_ns(FULL_CARD_PAUSE_NS)) {
        pthread_mutex_lock(&turn.mutex);
        for (enter_phase(PARKED); turn.phase == PARKED;)
            pthread_cond_wait(&turn.changed, &turn.mutex);
        pthread_mutex_unlock(&turn.mutex);
        enum checkpoint_outcome outcome = checkpoint_restore();
        if (outcome != CHECKPOINT_DECLINED)
            return outcome;
    }
}

static void *park_and_restore(void *unused) {
    enum checkpoint_outcome outcome = park(turn.parking);
    if (outcome == CHECKPOINT_DONE)
        outcome = stay_parked_until_restored();
    idleness_end();
    LOCK_SCOPE(&turn.mutex);
    if (outcome != CHECKPOINT_RUINED) /* or every call would block in the driver */
        gate_open();
    enter_phase(outcome == CHECKPOINT_RUINED ? RUINED : HOLDING);
    return unused;
}

/* Another thread may still be waiting while the exit handlers take the driver apart. */
static bool can_go_on_card(void) {
    return !turn.exiting && (turn.phase == OFF_CARD || turn.phase == PARKED);
}

/* A parked process is restored unasked when its host memory runs low. */
static void obey(struct order order) {
    if (order.kind == ORDER_GO && can_go_on_card() && (turn.waiters || turn.phase == PARKED)) {
        share_refresh(); /* it may have been resized for this turn */
        idleness_end();
        enter_phase(turn.phase == PARKED ? RESTORING : HOLDING);
    }
    bool may_park = order.kind == ORDER_PARK_NOW || (order.kind == ORDER_PARK && idleness_ns());
    if (may_park && turn.phase == HOLDING && !turn.exiting && share.first.card_count == 1) {
        turn.parking = order;
        if (!start_thread(park_and_restore))
            enter_phase(PARKING);
    }
}

static struct report obey_and_describe(struct order order) {
    LOCK_SCOPE(&turn.mutex);
    obey(order);
    if (turn.phase == HOLDING && !turn.takers && !turn.waiters && !own_mib())
        turn.phase = OFF_CARD;
    bool asks = turn.waiters && can_go_on_card();
    struct report report = {.phase = PHASE_NAMES[turn.phase],
                            .hazard = hazard_name(hazard_now()),
                            .asks = asks,
                            .waited_ns = asks ? now_ns() - turn.asked_at_ns : 0,
                            .rested_ns = turn.phase == RESTORING ? 0 : idleness_ns(),
                            .memory_mib = own_mib()};
    strcpy(report.memory_variable, turn.memory_variable);
    strcpy(report.compute_variable, turn.compute_variable);
    return report;
}

static void *talk_to_agent(void *unused) {
    for (struct order order = {.kind = NO_ORDER};; order = link_await_order(REPORT_PERIOD_NS)) {
        struct report report = obey_and_describe(order);
        link_report(&report);
    }
    return unused;
}

/* A call that takes a turn is inside the gate, so a parking that follows at once waits for it. */
static bool has_turn(bool inside_gate) {
    return turn.phase == HOLDING || (inside_gate && turn.phase == PARKING);
}

/* With the mutex. A restore that has begun is waited for, however long it takes. */
static bool wait_for_turn(bool inside_gate) {
    int64_t since_ns = now_ns(), limit_ns = share.first.wait_ms * MS + AGENT_MARGIN_NS;
    bool first = !turn.waiters++, told = !first;
    if (first)
        turn.asked_at_ns = since_ns;
    link_interrupt();
    for (int64_t waited_ns = 0; !has_turn(inside_gate) && turn.phase != RUINED;
         waited_ns = now_ns() - since_ns) {
        if (waited_ns >= limit_ns && turn.phase != RESTORING)
            break;
        if (!told && (told = waited_ns >= TELL_OF_WAIT_NS) && turn.phase != RESTORING)
            complain("waiting for this elastic share's turn on the GPU.");
        await_change(now_ns() + REPORT_PERIOD_NS);
    }
    turn.waiters--;
    link_interrupt();
    if (first && !has_turn(inside_gate) && turn.phase != RUINED)
        complain("this elastic share got no turn on the GPU in %g s, so the call fails with out of memory. "
                 "Nothing is lost: try again, or see `gpupool status`.",
                 (double)share.first.wait_ms / 1000);
    return has_turn(inside_gate);
}

/* What cannot be a size is not sent, so that the report needs no escapes. */
static void copy_variable(char *copy, const char *name) {
    const char *value = getenv(name) ?: "";
    bool plain = strlen(value) < VARIABLE_BYTES && !value[strspn(value, "0123456789.kKMGTi")];
    if (!plain)
        complain("%s is not a number, so it asks for no resize.", name);
    strcpy(copy, plain ? value : "");
}

static bool link_up(void) {
    if (!turn.linked && !(turn.linked = ledger_join() && link_open() && !start_thread(talk_to_agent)))
        COMPLAIN_ONCE("cannot start talking to the agent, so the GPU is refused. Raise the limits on "
                      "processes and open files.");
    return turn.linked;
}

bool turn_take(void) {
    if (!share.first.elastic)
        return true;
    LOCK_SCOPE(&turn.mutex);
    if (turn.phase == OFF_CARD) {
        copy_variable(turn.memory_variable, "ORION_GMEM");
        copy_variable(turn.compute_variable, "ORION_RATIO");
        if (!link_up() || !wait_for_turn(true))
            return false;
    }
    turn.takers++;
    return true;
}

void turn_let_go(const bool *taken) {
    if (share.first.elastic && *taken) {
        LOCK_SCOPE(&turn.mutex);
        turn.takers--;
    }
}

CUresult turn_wake(void) {
    LOCK_SCOPE(&turn.mutex);
    if (turn.phase == HOLDING || turn.phase == OFF_CARD)
        return CUDA_SUCCESS;
    if (turn.exiting)
        return CUDA_ERROR_DEINITIALIZED;
    if (wait_for_turn(false))
        return CUDA_SUCCESS;
    return turn.phase == RUINED ? CUDA_ERROR_ILLEGAL_STATE : CUDA_ERROR_OUT_OF_MEMORY;
}

/* The driver's exit handlers come next, and must not pull it from under a step. */
void turn_end_for_good(int exit_status) {
    LOCK_SCOPE(&turn.mutex);
    turn.exiting = true;
    int64_t deadline_ns = now_ns() + EXIT_PATIENCE_NS;
    while ((turn.phase == PARKING || turn.phase == RESTORING) && now_ns() < deadline_ns)
        await_change(deadline_ns);
    if (turn.phase != OFF_CARD && turn.phase != HOLDING)
        exit_watch_start(exit_status);
}
