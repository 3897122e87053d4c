#include "elastic/exit_watch.h"

#include <stdio.h>
#include <unistd.h>

#include "core/process.h"
#include "core/share.h"
#include "core/units.h"

/* The program's own handlers may be slow too, but they make progress. */
#define STALL_NS (10 * SECOND)
#define WATCH_PERIOD_NS (100 * MS)

static clockid_t exiting_threads_clock = CLOCK_MONOTONIC;
static int exit_status;

/* A driver that polls never stalls, and gets as long as a call would wait for its turn. */
static void *watch(void *unused) {
    int64_t deadline_ns = now_ns() + share.first.wait_ms * MS, ran_at_ns = now_ns(), cpu_ns = 0;
    for (; now_ns() < MIN(deadline_ns, ran_at_ns + STALL_NS); sleep_ns(WATCH_PERIOD_NS)) {
        int64_t before_ns = cpu_ns;
        if ((cpu_ns = clock_ns(exiting_threads_clock)) != before_ns)
            ran_at_ns = now_ns();
    }
    complain("this process got stuck while exiting with its GPU state parked, so its last exit handlers "
             "are skipped.");
    fcloseall(); /* flushes as exit() does */
    _exit(exit_status);
    return unused;
}

void exit_watch_start(int status) {
    exit_status = status;
    pthread_getcpuclockid(pthread_self(), &exiting_threads_clock);
    start_thread(watch);
}
