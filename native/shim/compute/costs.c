#include "compute/costs.h"

#include <stdlib.h>

#include "core/units.h"

/* Timing a launch costs microseconds. It is done after at most this much work of one kind. */
#define MAX_UNTIMED_NS (16 * MS)
#define TIMING_NOISE_NS (20 * US)
enum { MAX_TIMING_PERIOD = 16384, AGREEMENTS_AFTER_SURPRISE = 8, MAX_SHORTEST_AGE = 16 };

struct cost *cost_claim(struct cost *table, uint64_t key) {
    struct cost *cost = cost_slot(table, key), *first = &table[key >> (64 - COST_BITS)];
    if (PEEK(cost->key) == key)
        return cost;
    if (PEEK(first->first_seen_ns) <= PEEK(cost->first_seen_ns))
        cost = first;
    POKE(cost->untimed_left, 0);
    POKE(cost->timing_period, 0);
    POKE(cost->estimate_ns, 0);
    POKE(cost->surprised, false);
    POKE(cost->shortest_ns, 0);
    POKE(cost->first_seen_ns, now_ns());
    POKE(cost->key, key);
    return cost;
}

/* The gap varies, so that it cannot fall into step with a program's own cycle. */
void cost_schedule_timing(struct cost *cost) {
    int period = MAX(PEEK(cost->timing_period), 0);
    if (PEEK(cost->estimate_ns))
        POKE(cost->untimed_left, (int16_t)(period / 2 + now_ns() / 16 % (period / 2 + 1)));
    else
        POKE(cost->timing_period, 1);
}

bool cost_is_new(const struct cost *cost) {
    return !PEEK(cost->estimate_ns) && !PEEK(cost->timing_period);
}

static bool far_above(int64_t a_ns, int64_t b_ns) {
    return a_ns > 2 * b_ns + TIMING_NOISE_NS;
}

/* A steady kernel takes the same time whenever it has the card to itself. One that varies seldom repeats its
 * shortest timing. */
static void learn_shortest(struct cost *cost, int64_t measured_ns) {
    int64_t shortest_ns = PEEK(cost->shortest_ns);
    bool same = llabs(measured_ns - shortest_ns) <= shortest_ns / 64;
    if (!same && shortest_ns && measured_ns > shortest_ns && cost->shortest_age++ < MAX_SHORTEST_AGE)
        return;
    POKE(cost->shortest_ns, same ? MIN(measured_ns, shortest_ns) : measured_ns);
    POKE(cost->shortest_recurs, same);
    POKE(cost->shortest_age, 0);
}

int64_t cost_steady_ns(const struct cost *cost) {
    return PEEK(cost->shortest_recurs) ? PEEK(cost->shortest_ns) : 0;
}

/* A timing can be too long, when it holds a neighbour's time slice or the launching thread was descheduled,
 * but never too short. So one far below the estimate is believed at once, and one far above only if the
 * next agrees. Either way the kernel may depend on its arguments, and each launch is timed for a while. */
void cost_learn(struct cost *cost, int64_t measured_ns) {
    learn_shortest(cost, measured_ns);
    int64_t estimate_ns = PEEK(cost->estimate_ns), period = PEEK(cost->timing_period);
    bool above = far_above(measured_ns, estimate_ns), below = far_above(estimate_ns, measured_ns);
    bool doubted = estimate_ns && above && !PEEK(cost->surprised);
    POKE(cost->surprised, doubted);
    if (!estimate_ns || above || below) {
        POKE(cost->estimate_ns, doubted ? estimate_ns : MAX(measured_ns, 1));
        POKE(cost->timing_period, estimate_ns ? -AGREEMENTS_AFTER_SURPRISE : 0);
        POKE(cost->untimed_left, 0);
        return;
    }
    estimate_ns += (measured_ns - estimate_ns) / 4;
    period = period < 0 ? period + 1 : MIN(2 * period + 1, MAX_TIMING_PERIOD);
    POKE(cost->estimate_ns, estimate_ns);
    POKE(cost->timing_period, (int16_t)MIN(period, MAX_UNTIMED_NS / estimate_ns));
}
