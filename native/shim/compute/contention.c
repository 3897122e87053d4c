#include "compute/contention.h"

#include <math.h>
#include <string.h>

#include "compute/lending.h"
#include "core/process.h"
#include "core/share.h"
#include "core/units.h"
#include "nvml/self.h"

/* A shorter timing cannot hold anyone's whole time slice. */
#define SHORTEST_SLICE_NS MS
#define SEEN_FOR_NS (10 * SECOND)
/* The first few samples may all have gone to this process by chance. The proof takes twice as long if the
 * card is busier than the cap explains. */
#define PROOF_OF_SOLITUDE_NS (2 * SECOND)
#define OVERUSE 0.05
#define BUSY_WINDOW_NS (1.0 * SECOND)
#define NOISE_WINDOW_NS (60.0 * SECOND)
#define STANDARD_DEVIATIONS 2.5
#define SETTLING_NS (700 * MS)
#define STEADY_STRETCH 0.1
/* Probes fade against a little evidence of an idle card, so a discount that is not renewed ends. */
#define PROBE_WINDOW_NS (1.0 * SECOND)
#define IDLE_PROBES_ASSUMED 0.05
/* A probe misses a time slice that is about to end. */
#define PROBE_SENSITIVITY 0.95

/* All but the atomics is the housekeeping thread's. */
static struct contention {
    _Atomic double stretch; /* others' time within a long launch, for each unit of its own */
    atomic_bool guessing;   /* there are others, and NVML does not say exactly what they use */
    atomic_bool wants_probe;
    _Atomic int new_probes, new_taken;
    double probes, taken; /* fading sums */
    int64_t probes_faded_ns, split_hinted_ns;
    int64_t observed_ns, observed_until_ns, neighbour_seen_ns, others_seen_ns, split_seen_ns, moved_ns;
    double busy_ns, length_ns; /* fading sums */
    double variance;           /* of NVML's running total, in square nanoseconds */
} cards[MAX_CARDS];

IN_FORKED_CHILD() {
    memset(cards, 0, sizeof cards);
}

void contention_forget(int card) {
    cards[card].busy_ns = cards[card].length_ns = cards[card].variance = 0;
    cards[card].observed_ns = 0;
}

bool contention_has_neighbour(int card, int64_t within_ns) {
    return cards[card].observed_until_ns - cards[card].neighbour_seen_ns <= within_ns;
}

/* The card's busy time is exact, and a tenant that the cap matters to uses its cap; the rest is the others'.
 * On a full card the lighter user always shares its turns, and on an idle one the two meet by chance. This
 * joins those two cases. NVML corrects what it misses, such as several busy neighbours. */
static double estimate_stretch(double busy, double own) {
    double others = MAX(busy - own, 0);
    return others / (1 - MIN(own, others));
}

/* A sample that goes to one process by chance is a coin toss for all of its busy time. */
static void add_noise(struct contention *state, const struct activity *activity, double own) {
    int64_t now = activity->until_ns, rounding_ns = activity->length_ns / 50;
    if (activity->periods == 1 && activity->own_ns && activity->own_ns < activity->busy_ns - rounding_ns) {
        if (now - state->split_hinted_ns < SEEN_FOR_NS) /* a single sample can look split by accident */
            state->split_seen_ns = now;
        state->split_hinted_ns = now;
    }
    double busy_ns = (double)activity->busy_ns;
    state->variance *= NOISE_WINDOW_NS / (NOISE_WINDOW_NS + (double)activity->length_ns);
    state->variance += busy_ns * busy_ns * own * (1 - own) / activity->periods;
    bool overused = state->busy_ns > state->length_ns * (own + OVERUSE);
    bool alone = now - state->others_seen_ns > SEEN_FOR_NS &&
                 state->observed_ns > PROOF_OF_SOLITUDE_NS * (overused ? 2 : 1);
    if (alone || now - state->split_seen_ns < SEEN_FOR_NS)
        state->variance = 0;
}

void contention_observe(int card, const struct activity *activity) {
    struct contention *state = &cards[card];
    int64_t unexplained_ns = activity->busy_ns - activity->own_ns - activity->siblings_ns;
    bool unlisted_neighbour =
        activity->hides_neighbour || (is_saturated(activity) && unexplained_ns > activity->length_ns / 10);
    state->observed_ns += activity->length_ns;
    state->observed_until_ns = activity->until_ns;
    if (activity->neighbours_ns || unlisted_neighbour)
        state->neighbour_seen_ns = activity->until_ns;
    if (activity->neighbours_ns || activity->siblings_ns || unlisted_neighbour)
        state->others_seen_ns = activity->until_ns;

    double kept = BUSY_WINDOW_NS / (BUSY_WINDOW_NS + (double)activity->length_ns);
    state->busy_ns = state->busy_ns * kept + (double)activity->busy_ns;
    state->length_ns = state->length_ns * kept + (double)activity->length_ns;
    double own = percent_allowed(card) / 100.0, busy = state->busy_ns / state->length_ns;
    double stretch = contention_has_neighbour(card, SEEN_FOR_NS) ? estimate_stretch(busy, own) : 0;
    if (fabs(stretch - state->stretch) > STEADY_STRETCH)
        state->moved_ns = activity->until_ns;
    state->stretch = stretch;
    add_noise(state, activity, share.compute_percent[card] / 100.0);
    state->guessing = state->variance > 0 && contention_has_neighbour(card, SEEN_FOR_NS);
    state->wants_probe = false;
}

bool contention_wants_probe(int card) {
    return cards[card].wants_probe;
}

void contention_count_probe(int card, bool taken) {
    cards[card].wants_probe = false;
    cards[card].new_probes++;
    cards[card].new_taken += taken;
}

/* The chance of finding the card taken is also the chance that a turn of ours is followed by another's. */
void contention_observe_probes(int card) {
    struct contention *state = &cards[card];
    if (state->observed_ns)
        return;
    int64_t now = now_ns();
    double kept = PROBE_WINDOW_NS / (PROBE_WINDOW_NS + (double)(now - state->probes_faded_ns));
    state->probes_faded_ns = now;
    state->taken = state->taken * kept + atomic_exchange(&state->new_taken, 0);
    state->probes = state->probes * kept + atomic_exchange(&state->new_probes, 0);
    double own = percent_allowed(card) / 100.0, used = state->taken / (state->probes + IDLE_PROBES_ASSUMED);
    /* A driver that is merely slow with events must not earn a lone process a discount. */
    state->guessing = state->taken > IDLE_PROBES_ASSUMED && self_company(card) >= COMPANY_LISTED;
    state->stretch = state->guessing ? MIN(used / PROBE_SENSITIVITY, estimate_stretch(1, own)) : 0;
    state->wants_probe = true;
}

/* Two capped tenants fall into step, and meet more often than by chance. Both are then overcharged, and the
 * card, being less busy, seems to confirm it. A steady kernel's shortest timing breaks that circle. */
int64_t contention_own_part_ns(int card, const struct cost *cost, int64_t elapsed_ns) {
    if (elapsed_ns < SHORTEST_SLICE_NS)
        return elapsed_ns;
    double part = 1 / (1 + cards[card].stretch);
    int64_t steady_ns = cards[card].guessing ? cost_steady_ns(cost) : 0;
    if (steady_ns < SHORTEST_SLICE_NS || elapsed_ns > 2 * steady_ns + SHORTEST_SLICE_NS)
        return (int64_t)((double)elapsed_ns * part);
    return MIN(steady_ns, (int64_t)((double)PEEK(cost->estimate_ns) * part));
}

bool contention_is_steady(int card) {
    return cards[card].observed_until_ns - cards[card].moved_ns > SETTLING_NS;
}

int64_t contention_noise_ns(int card) {
    return (int64_t)(STANDARD_DEVIATIONS * sqrt(cards[card].variance));
}
