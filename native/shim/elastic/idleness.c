#include "elastic/idleness.h"

#include "core/ledger.h"
#include "core/share.h"
#include "core/units.h"
#include "elastic/gate.h"
#include "elastic/hazards.h"
#include "nvml/activity.h"

/* Shorter pauses count as work. NVML's samples are up to a second apart. */
#define SHORTEST_REST_NS (1500 * MS)
#define WATCH_PERIOD_NS (500 * MS)
/* With no call and no kernel for this long, only a call can start another. */
#define WATCH_FOR_NS (10 * SECOND)

static _Atomic int64_t used_at_ns;

void idleness_end(void) {
    used_at_ns = now_ns();
}

int64_t idleness_ns(void) {
    static uint64_t begun_before;
    struct gate_traffic traffic = gate_traffic();
    if (traffic.begun != begun_before || traffic.under_way)
        idleness_end();
    begun_before = traffic.begun;
    int64_t rested_ns = now_ns() - used_at_ns;
    return rested_ns < SHORTEST_REST_NS ? 0 : rested_ns;
}

void idleness_watch_cards(void) {
    static int64_t watched_at_ns, sampled_until_ns[MAX_CARDS];
    int64_t now = now_ns(), rested_ns = now - used_at_ns;
    bool sees_calls = hazard_now() != HAZARD_UNGATED;
    if (!share.first.elastic || now - watched_at_ns < WATCH_PERIOD_NS || rested_ns < WATCH_PERIOD_NS ||
        (sees_calls && rested_ns > WATCH_FOR_NS))
        return;
    watched_at_ns = now;
    for (int card = 0; card < share.first.card_count; card++) {
        struct activity activity;
        int64_t since_ns = MAX(sampled_until_ns[card], clock_ns(CLOCK_REALTIME) - MIN(rested_ns, SECOND));
        if (!ledger_own_bytes(card) || !activity_since(card, since_ns, &activity))
            continue;
        sampled_until_ns[card] = activity.until_ns;
        if (activity.own_ns)
            idleness_end();
    }
}
