#include "compute/billing.h"

#include <string.h>

#include "compute/contention.h"
#include "compute/lending.h"
#include "compute/pacing.h"
#include "compute/timings.h"
#include "core/process.h"
#include "core/share.h"
#include "core/units.h"

#define POLL_PERIOD_NS (50 * MS)
#define QUIET_AFTER_NS (3 * SECOND)
/* How long NVML's naming of a process counts as recent. */
#define SEEN_FOR_NS (10 * SECOND)
#define MAX_DOUBT_NS (250 * MS)

/* The scale is the ratio over about this much work, and starts at 1 with the weight of a little. */
#define SCALE_WINDOW_NS (2.0 * SECOND)
#define SCALE_PRIOR_NS (50.0 * MS)
/* While NVML is too noisy to confirm a scale, it fades back to 1 over this time. */
#define SCALE_MEMORY_NS (20.0 * SECOND)
#define MIN_SCALE (1.0 / 64)
#define MAX_SCALE 8.0

/* Noisy errors are paid in parts, so that one misattributed sample does not stop a tenant for seconds. */
enum { NOISY_ERROR_DIVISOR = 4 };
enum { HISTORY = 64 }; /* polls: longer than a sample can be late */

static struct bill {
    _Atomic int64_t estimated_ns, billed_ns; /* running totals, before and after scaling */
    _Atomic double scale_minus_one;
    _Atomic int64_t active_since_ns, last_work_ns, amended_at_ns; /* wall clock; the first is 0 while quiet */

    /* The rest is the housekeeping thread's. */
    int64_t polled_at_ns, sampled_until_ns, own_seen_ns;
    int64_t due_ns;   /* where `billed_ns` should be by NVML, after the corrections made so far */
    int64_t doubt_ns; /* busy time that NVML put down to nobody, and may be ours */
    int64_t peers_slept_ns, peers_slept_at_ns;
    int64_t learnt_estimated_ns, learnt_billed_ns;
    double true_weight, estimated_weight;
    struct {
        int64_t time_ns, finished_ns; /* how much of `billed_ns` had run by then */
    } history[HISTORY];
    unsigned polls;
} bills[MAX_CARDS];

IN_FORKED_CHILD() {
    memset(bills, 0, sizeof bills);
}

static int64_t scaled(const struct bill *bill, int64_t estimate_ns) {
    return estimate_ns + (int64_t)((double)estimate_ns * bill->scale_minus_one);
}

int64_t billing_admit(int card, int64_t estimate_ns) {
    struct bill *bill = &bills[card];
    int64_t gpu_ns = scaled(bill, estimate_ns);
    pacing_charge_and_wait(card, gpu_ns);
    bill->last_work_ns = clock_ns(CLOCK_REALTIME);
    if (!bill->active_since_ns)
        bill->active_since_ns = bill->last_work_ns;
    bill->estimated_ns += estimate_ns;
    return atomic_fetch_add(&bill->billed_ns, gpu_ns);
}

void billing_amend(int card, int64_t difference_ns) {
    struct bill *bill = &bills[card];
    /* A timing is never too short, so an overrun is not scaled up. */
    int64_t gpu_ns = scaled(bill, difference_ns);
    gpu_ns = difference_ns > 0 ? MIN(gpu_ns, difference_ns) : gpu_ns;
    pacing_adjust(card, gpu_ns);
    bill->last_work_ns = bill->amended_at_ns = clock_ns(CLOCK_REALTIME);
    bill->estimated_ns += difference_ns;
    bill->billed_ns += gpu_ns;
}

static int64_t finished_by(const struct bill *bill, int64_t time_ns) {
    for (unsigned age = 1; age <= MIN(bill->polls, (unsigned)HISTORY); age++)
        if (bill->history[(bill->polls - age) % HISTORY].time_ns <= time_ns)
            return bill->history[(bill->polls - age) % HISTORY].finished_ns;
    return bill->due_ns; /* unknown, so no error is found */
}

/* Time that is nobody's may be ours, unless the card was full: then it is that of a neighbour whom NVML
 * does not show here. That holds only as long as NVML is known to name this process. */
static void add_sample(struct bill *bill, const struct activity *activity) {
    int64_t others_ns = activity->siblings_ns + activity->neighbours_ns;
    int64_t nobodys_ns = MAX(activity->busy_ns - activity->own_ns - others_ns, 0);
    if (activity->own_ns)
        bill->own_seen_ns = activity->until_ns;
    bool named = activity->until_ns - bill->own_seen_ns < SEEN_FOR_NS;
    bill->due_ns += activity->own_ns;
    bill->doubt_ns = MIN(bill->doubt_ns, MAX_DOUBT_NS) + (named && is_saturated(activity) ? 0 : nobodys_ns);
    bill->sampled_until_ns = activity->until_ns;
}

/* Work is billed before it runs, so NVML's figure may lie anywhere between what had finished and what was
 * launched, give or take its noise. Only the part outside that range is an error. */
static int64_t find_error_ns(int card, const struct activity *activity, struct backlog backlog) {
    struct bill *bill = &bills[card];
    int64_t noise_ns = contention_noise_ns(card);
    int64_t overpaid_ns = finished_by(bill, activity->until_ns) - bill->due_ns;
    if (overpaid_ns > 0) {
        int64_t explained_ns = MIN(overpaid_ns, bill->doubt_ns);
        bill->doubt_ns -= explained_ns;
        bill->due_ns += explained_ns;
        return -MAX(overpaid_ns - explained_ns - noise_ns, 0);
    }
    int64_t owed_ns = bill->due_ns - bill->billed_ns - noise_ns;
    bool overrunning = backlog.exists && activity->until_ns - bill->amended_at_ns > activity->length_ns;
    if (owed_ns <= 0 || backlog.unestimated || overrunning)
        return 0; /* a timing that is still to come will bill it */
    if (activity->until_ns - bill->peers_slept_at_ns > QUIET_AFTER_NS)
        return owed_ns;
    bill->due_ns -= owed_ns; /* probably a collective's wait for a delayed peer; see meter.c */
    return 0;
}

static void learn_scale(struct bill *bill, int64_t error_ns, double trust) {
    int64_t estimated_ns = bill->estimated_ns, billed_ns = bill->billed_ns;
    double work_ns = (double)(estimated_ns - bill->learnt_estimated_ns);
    error_ns = MIN(error_ns, (int64_t)(MAX(work_ns, 0) + SCALE_PRIOR_NS)); /* one stray launch is no trend */
    double kept = SCALE_WINDOW_NS / (SCALE_WINDOW_NS + MAX(work_ns, 0));
    bill->estimated_weight = MAX(bill->estimated_weight * kept + work_ns, 0);
    bill->true_weight =
        MAX(bill->true_weight * kept + (double)(billed_ns - bill->learnt_billed_ns + error_ns), 0);
    bill->true_weight = bill->true_weight * trust + bill->estimated_weight * (1 - trust);
    bill->learnt_estimated_ns = estimated_ns;
    bill->learnt_billed_ns = billed_ns;
    double scale = (bill->true_weight + SCALE_PRIOR_NS) / (bill->estimated_weight + SCALE_PRIOR_NS);
    bill->scale_minus_one = MIN(MAX(scale, MIN_SCALE), MAX_SCALE) - 1;
}

static void poll_nvml(int card, int64_t now, struct backlog backlog) {
    struct bill *bill = &bills[card];
    int64_t billed_ns = bill->billed_ns;
    bill->polled_at_ns = now;
    int64_t peers_slept_ns = pacing_peers_slept_ns(card);
    if (peers_slept_ns != bill->peers_slept_ns)
        bill->peers_slept_at_ns = now;
    bill->peers_slept_ns = peers_slept_ns;
    bill->history[bill->polls % HISTORY].time_ns = now;
    bill->history[bill->polls++ % HISTORY].finished_ns = MIN(billed_ns, backlog.billed_before_ns);
    struct activity activity;
    if (!activity_since(card, bill->sampled_until_ns, &activity)) {
        contention_observe_probes(card);
        return;
    }
    contention_observe(card, &activity);
    add_sample(bill, &activity);
    int64_t error_ns = find_error_ns(card, &activity, backlog);
    bool noisy = contention_noise_ns(card) > 0;
    error_ns /= noisy ? NOISY_ERROR_DIVISOR : 1;
    bill->due_ns -= error_ns;
    pacing_adjust(card, error_ns);
    learn_scale(bill, contention_is_steady(card) ? error_ns : 0,
                noisy ? SCALE_MEMORY_NS / (SCALE_MEMORY_NS + (double)activity.length_ns) : 1);
    if (percent_allowed(card) == UNCAPPED) /* nothing was paid for this work, so none of it is refunded */
        bill->due_ns = MAX(bill->due_ns, finished_by(bill, now));
    lending_observe(card, &activity);
}

static void start_afresh(int card, int64_t since_ns) {
    struct bill *bill = &bills[card];
    bill->active_since_ns = since_ns;
    bill->due_ns = bill->billed_ns;
    bill->sampled_until_ns = bill->doubt_ns = bill->polls = 0;
    lending_end(card);
    contention_forget(card);
}

bool billing_tick(int card) {
    struct bill *bill = &bills[card];
    int64_t now = clock_ns(CLOCK_REALTIME);
    if (!bill->active_since_ns)
        return false;
    if (bill->polled_at_ns <= now && now < bill->polled_at_ns + POLL_PERIOD_NS)
        return true;
    struct backlog backlog = timings_backlog(card);
    if (!backlog.exists && !pacing_in_debt(card) && now - bill->last_work_ns > QUIET_AFTER_NS) {
        start_afresh(card, 0);
        return false;
    }
    /* The process was stopped, the wall clock was set, or NVML gives no samples. */
    bool lost_track = now < bill->polled_at_ns || now - bill->sampled_until_ns > QUIET_AFTER_NS;
    if (bill->sampled_until_ns && lost_track)
        start_afresh(card, now);
    if (!bill->sampled_until_ns)
        bill->sampled_until_ns = activity_period_start_ns(card, bill->active_since_ns);
    poll_nvml(card, now, backlog);
    return true;
}
