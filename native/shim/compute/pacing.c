#include "compute/pacing.h"

#include "compute/lending.h"
#include "core/ledger.h"
#include "core/process.h"
#include "core/share.h"
#include "core/units.h"
#include "elastic/gate.h"

/* Unused time is kept this long, plus the length of the launch, so that a tenant which was held up by a
 * neighbour or by its own CPU can catch up. */
#define SAVINGS_NS (100 * MS)
/* A sleeper looks up this often, for a refund or a lifted cap. */
#define LONGEST_SLEEP_NS (20 * MS)
/* The debt outlives the process, and a hung kernel must not stall its successor for hours. */
#define MAX_DEBT_NS (60 * SECOND)
#define MAX_CREDIT_NS (500 * MS)

/* Refunds that found no debt to pay. They are spent on this process's next launches. */
static _Atomic int64_t credit_ns[MAX_CARDS];

IN_FORKED_CHILD() {
    for (int card = 0; card < MAX_CARDS; card++)
        credit_ns[card] = 0;
}

static int64_t spend_credit(int card, int64_t gpu_ns) {
    int64_t credit = credit_ns[card];
    while (credit && !atomic_compare_exchange_weak(&credit_ns[card], &credit, MAX(credit - gpu_ns, 0)))
        continue;
    return MAX(gpu_ns - credit, 0);
}

/* Returns when the earlier charges will have been earned. */
static int64_t charge(int card, int64_t gpu_ns, int64_t price_ns) {
    struct tenant_card *tenant = ledger_card(card);
    int64_t charged_at_ns = tenant->charged_at_ns, now = now_ns(), start_ns;
    if (charged_at_ns > now) /* the node has rebooted, and its clock restarted */
        tenant->paid_until_ns = 0;
    tenant->charged_at_ns = now;
    int64_t paid_until_ns = tenant->paid_until_ns;
    do
        start_ns = MAX(paid_until_ns, now - SAVINGS_NS - MIN(gpu_ns, SECOND));
    while (!atomic_compare_exchange_weak(&tenant->paid_until_ns, &paid_until_ns,
                                         MIN(start_ns + price_ns, now + MAX_DEBT_NS)));
    return start_ns;
}

static void refund(int card, int64_t gpu_ns, int percent) {
    struct tenant_card *tenant = ledger_card(card);
    int64_t paid_until_ns = tenant->paid_until_ns, now = now_ns(), repaid_ns;
    do
        repaid_ns = MIN(gpu_ns * 100 / percent, MAX(paid_until_ns - now, 0));
    while (!atomic_compare_exchange_weak(&tenant->paid_until_ns, &paid_until_ns, paid_until_ns - repaid_ns));
    int64_t room_ns = MAX_CREDIT_NS - credit_ns[card];
    credit_ns[card] += MIN(gpu_ns - repaid_ns * percent / 100, room_ns);
}

void pacing_adjust(int card, int64_t gpu_ns) {
    int percent = percent_allowed(card);
    if (percent == UNCAPPED || !gpu_ns)
        return;
    if (gpu_ns < 0)
        refund(card, -gpu_ns, percent);
    else
        charge(card, gpu_ns, spend_credit(card, gpu_ns) * 100 / percent);
}

void pacing_charge_and_wait(int card, int64_t gpu_ns) {
    int percent = percent_allowed(card);
    if (percent == UNCAPPED)
        return;
    int64_t price_ns = spend_credit(card, gpu_ns) * 100 / percent, start_ns = charge(card, gpu_ns, price_ns);
    if (start_ns - now_ns() < SHORTEST_SLEEP_NS)
        return;
    int64_t paid_until_ns = ledger_card(card)->paid_until_ns;
    /* A parking waits for this call to end. The debt stays, for the next launch. */
    while (percent_allowed(card) != UNCAPPED && !gate_is_closed()) {
        int64_t refunded_ns = paid_until_ns - ledger_card(card)->paid_until_ns, now = now_ns();
        int64_t wait_ns = start_ns - MAX(refunded_ns, 0) - now;
        if (wait_ns <= 0)
            return;
        sleep_ns(MIN(wait_ns, LONGEST_SLEEP_NS));
        int64_t woke_ns = now_ns();
        ledger_card(card)->slept_ns += woke_ns - now;
        ledger_count_delay(card, now, woke_ns);
    }
}

bool pacing_in_debt(int card) {
    return ledger_card(card)->paid_until_ns > now_ns();
}

int64_t pacing_peers_slept_ns(int card) {
    int64_t slept_ns = 0;
    for (int peer = 0; peer < share.first.card_count; peer++)
        slept_ns += peer == card ? 0 : ledger_card(peer)->slept_ns;
    return slept_ns;
}
