#include "compute/lending.h"

#include <string.h>

#include "compute/contention.h"
#include "core/process.h"
#include "core/share.h"
#include "core/units.h"

/* A neighbour that was seen this recently may just be between two launches. */
#define NEIGHBOUR_MEMORY_NS (2 * SECOND)
/* Beside a neighbour, borrowers leave part of the card idle. That is how a rise in its demand can show. */
enum { TARGET_BUSY_PERCENT = 90 };

static _Atomic int loan_percent[MAX_CARDS];

IN_FORKED_CHILD() {
    memset(loan_percent, 0, sizeof loan_percent);
}

int percent_allowed(int card) {
    int cap = share.compute_percent[card], loan = share.lend_compute ? loan_percent[card] : 0;
    return MAX(cap, loan);
}

/* A loan grows by half of the idle time each period, and ends at once when the card is full. */
void lending_observe(int card, const struct activity *activity) {
    int idle_percent = TARGET_BUSY_PERCENT - (int)(activity->busy_ns * 100 / activity->length_ns);
    int next_percent = percent_allowed(card) + idle_percent / 2;
    if (!contention_has_neighbour(card, NEIGHBOUR_MEMORY_NS))
        loan_percent[card] = UNCAPPED;
    else
        loan_percent[card] = is_saturated(activity) ? 0 : MIN(next_percent, TARGET_BUSY_PERCENT);
}

void lending_end(int card) {
    loan_percent[card] = 0;
}
