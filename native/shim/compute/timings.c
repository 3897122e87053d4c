#include "compute/timings.h"

#include <string.h>

#include "compute/contention.h"
#include "core/cards.h"
#include "core/process.h"
#include "core/units.h"

/* Far longer than an event takes on an idle card, and far shorter than a time slice. */
#define PROBE_NS (100 * US)
enum { MAX_TIMINGS = 512 };

struct timing {
    enum { IDLE, RECORDING, PENDING } state;
    struct timed_launch launch;
    CUcontext context; /* of the events, which are kept for the next timing; NULL if there are none */
    CUevent start, stop;
    CUstream stream;
    int64_t started_ns;
    struct timing *next;
};

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static struct timing timings[MAX_TIMINGS];
static struct timing *oldest, **after_newest = &oldest; /* the pending ones */
static int pauses;

IN_FORKED_CHILD() {
    pthread_mutex_init(&mutex, NULL);
    memset(timings, 0, sizeof timings);
    oldest = NULL;
    after_newest = &oldest;
    pauses = 0;
}

/* Prefers one that has events in this context, then one that has none. */
static struct timing *claim(CUcontext context) {
    LOCK_SCOPE(&mutex);
    struct timing *chosen = NULL;
    for (struct timing *timing = timings; timing < timings + MAX_TIMINGS; timing++) {
        if (timing->state != IDLE)
            continue;
        chosen = timing;
        if (timing->context == context || !timing->context)
            break;
    }
    if (!chosen || (chosen->context && chosen->context != context && pauses))
        return NULL;
    if (chosen->context && chosen->context != context) {
        driver.cuEventDestroy_v2(chosen->start);
        driver.cuEventDestroy_v2(chosen->stop);
    }
    if (chosen->context != context)
        chosen->start = chosen->stop = NULL;
    chosen->context = context;
    chosen->state = RECORDING;
    return chosen;
}

static bool create_events(struct timing *timing, CUcontext context) {
    if (driver.cuCtxPushCurrent_v2(context) != CUDA_SUCCESS)
        return false;
    bool created =
        (timing->start || driver.cuEventCreate(&timing->start, CU_EVENT_DEFAULT) == CUDA_SUCCESS) &&
        driver.cuEventCreate(&timing->stop, CU_EVENT_DEFAULT) == CUDA_SUCCESS;
    driver.cuCtxPopCurrent_v2(&context);
    return created;
}

/* An event with nothing of ours ahead of it is late only if another process has the card. */
static void probe_card(const struct timing *timing) {
    int card = timing->launch.card;
    if (!contention_wants_probe(card) || timings_backlog(card).exists ||
        driver.cuStreamQuery(timing->stream) != CUDA_SUCCESS ||
        driver.cuEventRecord(timing->start, timing->stream) != CUDA_SUCCESS)
        return;
    bool late = false, waiting = true;
    for (int64_t deadline_ns = now_ns() + PROBE_NS; waiting && !late;) {
        late = now_ns() > deadline_ns; /* read first, in case this thread is descheduled */
        waiting = driver.cuEventQuery(timing->start) == CUDA_ERROR_NOT_READY;
    }
    contention_count_probe(card, waiting);
}

struct timing *timing_start(struct timed_launch launch, CUstream stream) {
    IGNORE_CAPTURES_IN_SCOPE();
    CUcontext context = place_of_stream(stream).context;
    struct timing *timing = context ? claim(context) : NULL;
    if (!timing)
        return NULL;
    timing->launch = launch;
    timing->stream = stream;
    bool has_events = timing->stop || create_events(timing, context);
    if (has_events)
        probe_card(timing);
    timing->started_ns = now_ns();
    if (has_events && driver.cuEventRecord(timing->start, stream) == CUDA_SUCCESS)
        return timing;
    timing_stop(timing, false);
    return NULL;
}

void timing_stop(struct timing *timing, bool launched) {
    IGNORE_CAPTURES_IN_SCOPE();
    bool recorded = launched && driver.cuEventRecord(timing->stop, timing->stream) == CUDA_SUCCESS;
    timing->launch.call_ns = now_ns() - timing->started_ns;
    LOCK_SCOPE(&mutex);
    timing->state = recorded && timing->context ? PENDING : IDLE;
    if (timing->state == PENDING) {
        timing->next = NULL;
        *after_newest = timing;
        after_newest = &timing->next;
    }
}

static void retire(struct timing **link) {
    struct timing *timing = *link;
    timing->state = IDLE;
    if (!(*link = timing->next))
        after_newest = link;
}

void timings_collect(void (*report)(const struct timed_launch *launch, int64_t measured_ns)) {
    IGNORE_CAPTURES_IN_SCOPE();
    LOCK_SCOPE(&mutex);
    const struct timing *unfinished = NULL; /* what follows it in its stream needs no query */
    for (struct timing **link = &oldest, *timing; !pauses && (timing = *link);) {
        bool behind = unfinished && unfinished->stream == timing->stream &&
                      unfinished->context == timing->context && timing->stream != CU_STREAM_PER_THREAD;
        CUresult result = behind ? CUDA_ERROR_NOT_READY : driver.cuEventQuery(timing->stop);
        if (result == CUDA_ERROR_NOT_READY) {
            unfinished = timing;
            link = &timing->next;
            continue;
        }
        float elapsed_ms;
        if (result == CUDA_SUCCESS &&
            driver.cuEventElapsedTime(&elapsed_ms, timing->start, timing->stop) == CUDA_SUCCESS)
            report(&timing->launch, (int64_t)((double)elapsed_ms * MS));
        retire(link);
    }
}

struct backlog timings_backlog(int card) {
    LOCK_SCOPE(&mutex);
    struct backlog backlog = {.billed_before_ns = INT64_MAX};
    int64_t now = now_ns();
    for (const struct timing *timing = oldest; timing; timing = timing->next) {
        if (timing->launch.card == card) {
            backlog.exists = true;
            if (!timing->launch.estimate_ns && !backlog.unestimated++)
                backlog.oldest_unestimated_age_ns = now - timing->started_ns;
            backlog.billed_before_ns = MIN(backlog.billed_before_ns, timing->launch.billed_before_ns);
        }
    }
    return backlog;
}

void timings_pause(void) {
    LOCK_SCOPE(&mutex);
    pauses++;
}

void timings_resume(CUcontext destroyed) {
    LOCK_SCOPE(&mutex);
    pauses--;
    if (!destroyed)
        return;
    for (struct timing **link = &oldest; *link;) {
        if ((*link)->context == destroyed)
            retire(link);
        else
            link = &(*link)->next;
    }
    for (struct timing *timing = timings; timing < timings + MAX_TIMINGS; timing++)
        if (timing->context == destroyed)
            timing->context = NULL;
}
