#include "memory/account.h"

#include <string.h>

#include "compute/meter.h"
#include "core/cards.h"
#include "core/ledger.h"
#include "core/process.h"
#include "elastic/gate.h"
#include "memory/pools.h"
#include "nvml/self.h"

/* Asking NVML takes far longer than a small allocation, so those ask only so often. */
#define LARGE_BYTES (16 * MIB)
#define SMALL_CHECK_PERIOD_NS (100 * MS)
#define BACKGROUND_CHECK_PERIOD_NS (500 * MS)
#define TRUSTED_FOR_NS SECOND

/* `calls` counts those ever begun, above those in progress. */
#define ONE_BEGUN (UINT64_C(1) << 32)
#define IN_PROGRESS_MASK (ONE_BEGUN - 1)

/* The call that raised a suspicion may still be running during the next check, so one more follows. */
enum suspicion { NOT_SUSPECT, CHECKED_ONCE, SUSPECT };

static struct account {
    _Atomic uint64_t calls;
    _Atomic int64_t expected_difference_bytes, checked_at_ns;
    _Atomic int suspicion;
    pthread_mutex_t checking;
    int64_t implicit_bytes; /* under `checking` */
} accounts[MAX_CARDS];

IN_FORKED_CHILD() {
    memset(accounts, 0, sizeof accounts);
}

void account_suspect_growth(void) {
    for (int card = 0; card < share.first.card_count; card++)
        atomic_store_explicit(&accounts[card].suspicion, SUSPECT, memory_order_relaxed);
}

void account_expect_in_nvml(int card, int64_t bytes) {
    accounts[card].expected_difference_bytes += bytes;
}

bool account_uncharged_bytes(int card, int64_t *bytes) {
    uint64_t used_bytes;
    if (!self_used_bytes(card, &used_bytes))
        return false;
    *bytes = (int64_t)used_bytes - (int64_t)ledger_own_bytes(card) - accounts[card].expected_difference_bytes;
    return true;
}

struct import_watch account_watch_import(void) {
    struct import_watch watch = {.card = current_place().card};
    watch.known = account_begin(watch.card, 0);
    if (watch.known && !(watch.known = account_uncharged_bytes(watch.card, &watch.uncharged_bytes)))
        account_end(watch.card, 0, 0);
    return watch;
}

uint64_t account_excuse_import(struct import_watch watch) {
    if (!watch.known)
        return 0;
    int64_t after_bytes = watch.uncharged_bytes;
    account_uncharged_bytes(watch.card, &after_bytes);
    int64_t added_bytes = MAX(after_bytes - watch.uncharged_bytes, 0);
    account_expect_in_nvml(watch.card, added_bytes);
    account_end(watch.card, 0, 0);
    return (uint64_t)added_bytes;
}

/* The two figures can be compared only if no other thread changed either in between. */
static bool measure_undisturbed(int card, int64_t *uncharged_bytes) {
    for (int tries = 0; tries < 3; tries++) {
        uint64_t calls = accounts[card].calls;
        if (calls & IN_PROGRESS_MASK || !account_uncharged_bytes(card, uncharged_bytes))
            return false;
        if (accounts[card].calls == calls)
            return true;
    }
    return false;
}

/* Returns by how much the implicit memory grew. */
static int64_t check_with_nvml(int card) {
    struct account *account = &accounts[card];
    pools_follow_driver(card);
    LOCK_SCOPE(&account->checking);
    account->checked_at_ns = coarse_now_ns();
    account->suspicion = account->suspicion == SUSPECT ? CHECKED_ONCE : NOT_SUSPECT;
    meter_watch_for_launch();
    int64_t uncharged_bytes;
    if (!self_nvml_pid() || !account->calls)
        return 0;
    if (!measure_undisturbed(card, &uncharged_bytes)) {
        account->suspicion = SUSPECT;
        return 0;
    }
    int64_t growth = MAX(uncharged_bytes, -account->implicit_bytes);
    account->implicit_bytes += growth;
    ledger_adjust(card, growth);
    return growth;
}

static void check_if_stale(int card, int64_t min_period_ns) {
    int64_t age_ns = coarse_now_ns() - accounts[card].checked_at_ns;
    if (age_ns >= (accounts[card].suspicion == SUSPECT ? min_period_ns : TRUSTED_FOR_NS))
        check_with_nvml(card);
}

/* Before any refusal: the limit may have risen, a sibling died, or a pool hold memory that nothing uses. */
static void reclaim(int card) {
    share_refresh();
    ledger_clear_dead(card);
    pools_trim(card);
    check_with_nvml(card);
}

static bool try_to_begin(int card, uint64_t bytes) {
    accounts[card].calls += ONE_BEGUN + 1;
    if (!bytes || ledger_add_within(card, bytes, share.memory_bytes[card]))
        return true;
    accounts[card].calls--;
    return false;
}

bool account_begin(int card, uint64_t reserved_bytes) {
    if (card == NO_CARD || !ledger_join())
        return false;
    if (reserved_bytes) {
        share_refresh_if_overdue();
        check_if_stale(card, reserved_bytes >= LARGE_BYTES ? 0 : SMALL_CHECK_PERIOD_NS);
    }
    reserved_bytes = MIN(reserved_bytes, TOO_MANY_BYTES);
    if (try_to_begin(card, reserved_bytes))
        return true;
    reclaim(card);
    return try_to_begin(card, reserved_bytes);
}

void account_end(int card, uint64_t reserved_bytes, int64_t changed_bytes) {
    ledger_adjust(card, changed_bytes - (int64_t)reserved_bytes);
    accounts[card].calls--;
}

bool account_within_limit(int card) {
    if (ledger_total_bytes(card) > share.memory_bytes[card])
        reclaim(card);
    return ledger_total_bytes(card) <= share.memory_bytes[card];
}

CUresult account_refuse(int card) {
    ledger_count_refusal(card);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

bool account_growth_fits(int card) {
    account_suspect_growth();
    return card == NO_CARD || check_with_nvml(card) <= 0 || account_within_limit(card);
}

void account_update(int card) {
    share_refresh();
    ledger_clear_dead(card);
    if (!gate_try_to_enter()) /* asked through NVML, which does not wake a parked process */
        return;
    pools_follow_driver(card);
    check_if_stale(card, 0);
    gate_leave();
}

struct usage account_usage(int card, uint64_t card_bytes) {
    if (card == NO_CARD || !ledger_open())
        return (struct usage){0};
    account_update(card);
    uint64_t total_bytes = share.memory_bytes[card];
    total_bytes = MIN(total_bytes, card_bytes);
    return (struct usage){total_bytes, excess(total_bytes, ledger_total_bytes(card))};
}

void account_tick(int card) {
    pools_follow_driver(card);
    if (accounts[card].suspicion != NOT_SUSPECT &&
        coarse_now_ns() - accounts[card].checked_at_ns >= BACKGROUND_CHECK_PERIOD_NS)
        check_with_nvml(card);
}
