#include "compute/lending.h"

#include <string.h>

#include "core/process.h"
#include "core/share.h"
#include "core/units.h"

/* A neighbour that was seen this recently may just be between two launches. */
#define NEIGHBOUR_MEMORY_NS (2 * SECOND)
/* Beside a neighbour, borrowers leave part of the card idle. That is how a rise in its demand can show. */
enum { TARGET_BUSY_PERCENT = 90 };

static struct loan {
    _Atomic int percent;
    int64_t neighbour_seen_ns;
} loans[MAX_CARDS];

IN_FORKED_CHILD() {
    memset(loans, 0, sizeof loans);
}

int percent_allowed(int card) {
    int cap = share.compute_percent[card], loan = share.lend_compute ? loans[card].percent : 0;
    return MAX(cap, loan);
}

/* A loan grows by half of the idle time each period, and ends at once when the card is full. */
void lending_observe(int card, const struct activity *activity) {
    struct loan *loan = &loans[card];
    int64_t unexplained_ns = activity->busy_ns - activity->own_ns - activity->siblings_ns;
    bool unlisted_neighbour = is_saturated(activity) && unexplained_ns > activity->length_ns / 10;
    if (activity->neighbours_ns || unlisted_neighbour)
        loan->neighbour_seen_ns = activity->until_ns;
    int idle_percent = TARGET_BUSY_PERCENT - (int)(activity->busy_ns * 100 / activity->length_ns);
    int next_percent = percent_allowed(card) + idle_percent / 2;
    if (activity->until_ns - loan->neighbour_seen_ns > NEIGHBOUR_MEMORY_NS)
        loan->percent = UNCAPPED;
    else
        loan->percent = is_saturated(activity) ? 0 : MIN(next_percent, TARGET_BUSY_PERCENT);
}

void lending_end(int card) {
    loans[card].percent = 0;
}
