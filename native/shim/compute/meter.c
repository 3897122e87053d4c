#include "compute/meter.h"

#include <stdlib.h>
#include <string.h>

#include "compute/billing.h"
#include "compute/contention.h"
#include "compute/pacing.h"
#include "core/cards.h"
#include "core/ledger.h"
#include "core/process.h"
#include "core/units.h"
#include "memory/account.h"

/* Short launches are billed together, this much at a time. */
#define BATCH_NS (1 * MS)
#define SLOW_FIRST_CALL_NS (200 * US)
#define STALLED_CALL_NS SECOND
#define FIRST_ESTIMATE_POLL_NS (50 * US)
#define LAST_ESTIMATE_POLL_NS (2 * MS)

#define LONGEST_WAIT_FOR_ESTIMATE_NS SECOND
enum { LAUNCHES_ON_TRUST = 3 };

enum { WATCHING = 1, CAPPED = 2 };

_Atomic unsigned meter_attention;

static struct meter {
    _Alignas(64) _Atomic int64_t unbilled_ns;
    struct cost *_Atomic costs;
    /* Set on a timer. It finds a kernel whose arguments have made it far longer than it was. */
    atomic_bool time_next_launch;
} meters[MAX_CARDS];

IN_FORKED_CHILD() {
    memset(meters, 0, sizeof meters);
    meter_attention = 0;
}

void meter_watch_for_launch(void) {
    meter_attention |= WATCHING;
}

void meter_follow_limits(void) {
    bool capped = false;
    for (int card = 0; card < share.first.card_count; card++)
        capped |= share.compute_percent[card] != UNCAPPED;
    if (capped)
        meter_attention |= CAPPED;
    else
        meter_attention &= ~(unsigned)CAPPED;
}

/* On an idle stream, time that the host spends inside the call lands between the events. A first launch
 * spends it loading or compiling code, and any launch if the process is stopped there. */
static bool is_spoilt(const struct timed_launch *launch) {
    return launch->call_ns > (launch->first_of_its_kind ? SLOW_FIRST_CALL_NS : STALLED_CALL_NS);
}

/* Shorter host time shows only in a steady kernel, as an excess that the call is long enough to explain. */
static int64_t host_time_ns(const struct timed_launch *launch, int64_t measured_ns) {
    int64_t steady_ns = cost_steady_ns(launch->cost), excess_ns = measured_ns - steady_ns;
    return steady_ns && excess_ns > 0 && excess_ns <= launch->call_ns ? excess_ns : 0;
}

/* A collective's kernel spins until its peers on the share's other cards have launched theirs. Charged for a
 * peer's delay, this card would be delayed for longer in turn, and so on without end. */
static int64_t wait_for_peers_ns(const struct timed_launch *launch, int64_t measured_ns) {
    int64_t overrun_ns = measured_ns - launch->estimate_ns;
    if (!launch->estimate_ns || overrun_ns < SHORTEST_SLEEP_NS)
        return 0;
    int64_t slept_ns = pacing_peers_slept_ns(launch->card) - launch->peers_slept_ns;
    return MIN(overrun_ns, slept_ns);
}

static void take_timing(const struct timed_launch *launch, int64_t measured_ns) {
    if (is_spoilt(launch)) {
        if (!launch->estimate_ns)
            billing_amend(launch->card, MAX(measured_ns - launch->call_ns, 0));
        return;
    }
    measured_ns -= wait_for_peers_ns(launch, measured_ns);
    measured_ns -= host_time_ns(launch, measured_ns);
    if (PEEK(launch->cost->key) == launch->key)
        cost_learn(launch->cost, measured_ns);
    int64_t own_ns = contention_own_part_ns(launch->card, launch->cost, measured_ns);
    billing_amend(launch->card, own_ns - launch->estimate_ns);
}

/* Without a wait, a program could queue minutes of work before the first timing came back. The wait is
 * bounded, since the launches in the queue may themselves be waiting for a later one. */
static void await_estimates(int card, const struct cost *cost) {
    for (int64_t pause_ns = FIRST_ESTIMATE_POLL_NS; !PEEK(cost->estimate_ns); pause_ns *= 2) {
        timings_collect(take_timing);
        struct backlog backlog = timings_backlog(card);
        if (backlog.unestimated < LAUNCHES_ON_TRUST ||
            backlog.oldest_unestimated_age_ns > LONGEST_WAIT_FOR_ESTIMATE_NS)
            return;
        sleep_ns(pause_ns = MIN(pause_ns, LAST_ESTIMATE_POLL_NS));
    }
}

static struct cost *costs_of(struct meter *meter) {
    struct cost *none = NULL, *table = meter->costs ? NULL : calloc(COST_ENTRIES, sizeof *table);
    if (table && !atomic_compare_exchange_strong(&meter->costs, &none, table))
        free(table);
    return meter->costs;
}

/* A captured launch runs only with its graph, which is charged then. */
__attribute__((noinline)) static struct timing *admit_slowly(int card, uint64_t key, CUstream stream) {
    struct meter *meter = &meters[card];
    if (stream_is_capturing(stream) || !ledger_open() || !costs_of(meter))
        return NULL;
    struct cost *cost = cost_claim(meter->costs, key);
    await_estimates(card, cost);
    struct timed_launch launch = {.card = card,
                                  .cost = cost,
                                  .key = key,
                                  .first_of_its_kind = cost_is_new(cost),
                                  .estimate_ns = contention_own_part_ns(card, cost, PEEK(cost->estimate_ns))};
    launch.billed_before_ns =
        billing_admit(card, atomic_exchange(&meter->unbilled_ns, 0) + launch.estimate_ns);
    int16_t untimed_left = PEEK(cost->untimed_left);
    if (untimed_left > 0 && !PEEK(meter->time_next_launch)) {
        POKE(cost->untimed_left, untimed_left - 1);
        return NULL;
    }
    POKE(meter->time_next_launch, false);
    cost_schedule_timing(cost);
    launch.peers_slept_ns = pacing_peers_slept_ns(card);
    return timing_start(launch, stream);
}

static bool admit_quickly(struct meter *meter, uint64_t key) {
    struct cost *table = meter->costs, *cost = table ? cost_slot(table, key) : NULL;
    if (!cost || PEEK(cost->key) != key || PEEK(meter->time_next_launch))
        return false;
    int64_t estimate_ns = PEEK(cost->estimate_ns);
    int16_t untimed_left = PEEK(cost->untimed_left);
    if (untimed_left <= 0 || PEEK(meter->unbilled_ns) + estimate_ns >= BATCH_NS)
        return false;
    POKE(cost->untimed_left, untimed_left - 1);
    atomic_fetch_add_explicit(&meter->unbilled_ns, estimate_ns, memory_order_relaxed);
    return true;
}

struct timing *meter_admit(uint64_t key, CUstream stream) {
    if (PEEK(meter_attention) & WATCHING) { /* a launch loads code, and grows local memory */
        meter_attention &= ~(unsigned)WATCHING;
        account_suspect_growth();
    }
    int card = share.first.card_count == 1 ? 0 : current_place().card;
    if (card == NO_CARD || PEEK(share.compute_percent[card]) == UNCAPPED || admit_quickly(&meters[card], key))
        return NULL;
    return admit_slowly(card, key, stream);
}

bool meter_tick(void) {
    meter_follow_limits();
    timings_collect(take_timing);
    bool metering = false;
    for (int card = 0; card < share.first.card_count; card++) {
        POKE(meters[card].time_next_launch, true);
        metering |= billing_tick(card);
    }
    return metering;
}
