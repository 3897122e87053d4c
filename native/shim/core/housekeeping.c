#include "core/housekeeping.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "compute/meter.h"
#include "core/driver.h"
#include "core/ledger.h"
#include "core/process.h"
#include "core/share.h"
#include "core/units.h"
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

/* Returns how long to sleep, or 0 to end. */
static int64_t work(int64_t *slow_work_due_ns) {
    LOCK_SCOPE(&working);
    if (exiting)
        return 0;
    IGNORE_CAPTURES_IN_SCOPE();
    if (now_ns() >= *slow_work_due_ns) {
        *slow_work_due_ns = now_ns() + SLOW_PERIOD_NS;
        share_refresh();
        for (int card = 0; card < share.first.card_count; card++)
            account_tick(card);
    }
    return meter_tick() ? METERING_PERIOD_NS : SLOW_PERIOD_NS;
}

static void *run(void *unused) {
    pthread_setname_np(pthread_self(), "gpupool");
    int64_t slow_work_due_ns = 0;
    for (int64_t pause_ns = METERING_PERIOD_NS; pause_ns; pause_ns = work(&slow_work_due_ns))
        sleep_ns(pause_ns);
    return unused;
}

/* Registered after the driver's own exit handlers, so it runs before they tear the driver down. */
static void stop(void) {
    exiting = true;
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
    pthread_t thread;
    sigset_t all, before; /* the program's signals must go to its own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, run, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error) {
        COMPLAIN_ONCE("cannot start a thread (%s), so the GPU is refused. Raise the limit on processes.",
                      strerror(error));
        return false;
    }
    pthread_detach(thread);
    atexit(stop);
    return started = true;
}
