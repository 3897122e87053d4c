#include "core/housekeeping.h"

#include <stdlib.h>
#include <string.h>

#include "compute/meter.h"
#include "core/driver.h"
#include "core/ledger.h"
#include "core/process.h"
#include "core/share.h"
#include "core/units.h"
#include "elastic/gate.h"
#include "elastic/idleness.h"
#include "elastic/turn.h"
#include "memory/account.h"

#define SLOW_PERIOD_NS (100 * MS)
#define METERING_PERIOD_NS (10 * MS)

static pthread_mutex_t working = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool exiting;
static bool started;

IN_FORKED_CHILD() {
    pthread_mutex_init(&working, NULL);
    started = false;
}

static int64_t tick(int64_t *slow_work_due_ns) {
    IGNORE_CAPTURES_IN_SCOPE();
    if (now_ns() >= *slow_work_due_ns) {
        *slow_work_due_ns = now_ns() + SLOW_PERIOD_NS;
        share_refresh();
        for (int card = 0; card < share.first.card_count; card++)
            account_tick(card);
        idleness_watch_cards();
    }
    return meter_tick() ? METERING_PERIOD_NS : SLOW_PERIOD_NS;
}

/* Returns how long to sleep, or 0 to end. */
static int64_t work(int64_t *slow_work_due_ns) {
    LOCK_SCOPE(&working);
    if (exiting)
        return 0;
    if (!gate_try_to_enter())
        return SLOW_PERIOD_NS;
    int64_t pause_ns = tick(slow_work_due_ns);
    gate_leave();
    return pause_ns;
}

static void *run(void *unused) {
    int64_t slow_work_due_ns = 0;
    for (int64_t pause_ns = METERING_PERIOD_NS; pause_ns; pause_ns = work(&slow_work_due_ns))
        sleep_ns(pause_ns);
    return unused;
}

/* Registered after the driver's own exit handlers, so it runs before they tear the driver down. */
static void stop(int status, void *unused) {
    (void)unused;
    exiting = true;
    turn_end_for_good(status);
    struct timespec deadline = {.tv_sec = time(NULL) + 2}; /* a hung driver must not hang the exit */
    if (!pthread_mutex_timedlock(&working, &deadline))
        pthread_mutex_unlock(&working);
}

bool housekeeping_start(void) {
    if (started)
        return true;
    if (!ledger_join())
        return false;
    share_refresh();
    meter_follow_limits();
    int error = start_thread(run);
    if (error) {
        COMPLAIN_ONCE("cannot start a thread (%s), so the GPU is refused. Raise the limit on processes.",
                      strerror(error));
        return false;
    }
    on_exit(stop, NULL);
    return started = true;
}
