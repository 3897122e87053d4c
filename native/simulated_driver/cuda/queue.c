/* This process's queue on a card's timeline: adding to it and waiting for it. All streams share it. */
#include "work.h"

#include <time.h>

/* A sleep overshoots by tens of microseconds, so the end of a wait is spun, as the real driver spins. */
enum { SPIN_NS = 70000, LONGEST_PAUSE_NS = 20000000 };

static struct queue *lock_queue(int device) {
    int card = devices[device].card;
    machine_lock();
    timeline_advance(card, clock_ns(CLOCK_MONOTONIC));
    struct queue *queue = &machine->queues[own_process][card];
    devices[device].finished_ticket = queue->finished;
    return queue;
}

/* Returns the new item's ticket. A full queue makes the caller wait. */
uint64_t enqueue(int device, uint64_t duration_ns, CUevent event) {
    struct queue *queue;
    while (queue = lock_queue(device), queue->submitted - queue->finished == QUEUE_DEPTH) {
        uint64_t wait_ns = timeline_least_wait_ns(devices[device].card, queue->finished + 1);
        machine_unlock();
        driver_pause(min_u64(wait_ns, LONGEST_PAUSE_NS));
    }
    size_t place = queue->submitted % QUEUE_DEPTH;
    CUevent displaced = devices[device].events[place];
    if (is_a(displaced, KIND_EVENT) && displaced->object.context->device == device &&
        displaced->ticket + QUEUE_DEPTH == queue->submitted + 1)
        displaced->finished_ns = queue->items[place];
    devices[device].events[place] = event;
    timeline_push(devices[device].card, duration_ns);
    uint64_t ticket = queue->submitted;
    machine_unlock();
    return ticket;
}

bool ticket_finished(int device, uint64_t ticket) {
    if (ticket > devices[device].finished_ticket) {
        lock_queue(device);
        machine_unlock();
    }
    return ticket <= devices[device].finished_ticket;
}

void wait_for_ticket(int device, uint64_t ticket) {
    while (ticket > devices[device].finished_ticket) {
        bool finished = lock_queue(device)->finished >= ticket;
        uint64_t wait_ns = finished ? 0 : timeline_least_wait_ns(devices[device].card, ticket);
        machine_unlock();
        if (!finished)
            driver_pause(min_u64(wait_ns - min_u64(wait_ns, SPIN_NS), LONGEST_PAUSE_NS));
    }
}

/* When a finished event's item ended. */
uint64_t event_time_ns(CUevent event) {
    const struct queue *queue = lock_queue(event->object.context->device);
    bool is_queued = queue->submitted - event->ticket < QUEUE_DEPTH;
    uint64_t time_ns = is_queued ? queue->items[(event->ticket - 1) % QUEUE_DEPTH] : event->finished_ns;
    machine_unlock();
    return time_ns;
}
