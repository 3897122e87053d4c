/* The thread that takes its process through the checkpoint states, one request at a time. It finishes a step
 * whatever becomes of the caller, and never undoes one by itself. */
#include "checkpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { READ_END, WRITE_END, LOOK_PERIOD_NS = 200000 };

static int requests[2] = {-1, -1}, replies[2] = {-1, -1};
static int state = CU_PROCESS_STATE_RUNNING;
static bool restore_failed;
static sem_t named;

static bool has_queued_work(void) {
    bool queued = false;
    machine_lock();
    for (int device = 0; device < device_count; device++) {
        const struct queue *queue = &machine->queues[own_process][devices[device].card];
        timeline_advance(devices[device].card, clock_ns(CLOCK_MONOTONIC));
        queued |= queue->finished < queue->submitted;
    }
    machine_unlock();
    return queued;
}

static CUresult lock(unsigned timeout_ms) {
    REQUIRE_OR(state == CU_PROCESS_STATE_RUNNING, CUDA_ERROR_ILLEGAL_STATE);
    uint64_t deadline_ns = timeout_ms ? clock_ns(CLOCK_MONOTONIC) + timeout_ms * 1000000ULL : UINT64_MAX;
    driver_lock_out_calls(true);
    while (driver_has_calls_under_way() || has_queued_work()) {
        if (clock_ns(CLOCK_MONOTONIC) >= deadline_ns) {
            driver_lock_out_calls(false);
            return CUDA_ERROR_NOT_READY;
        }
        sleep_ns(LOOK_PERIOD_NS);
    }
    state = CU_PROCESS_STATE_LOCKED;
    return CUDA_SUCCESS;
}

/* NVIDIA promises nothing after a failure, so this assumes the worst: the calls stay blocked for good. */
static CUresult checkpoint(void) {
    REQUIRE_OR(state == CU_PROCESS_STATE_LOCKED, CUDA_ERROR_ILLEGAL_STATE);
    CUresult result = image_save();
    state = result ? CU_PROCESS_STATE_FAILED : CU_PROCESS_STATE_CHECKPOINTED;
    return result;
}

/* There is one try, as reported of driver 580 (github.com/NVIDIA/cuda-checkpoint/issues/44). */
static CUresult restore(void) {
    REQUIRE_OR(state == CU_PROCESS_STATE_CHECKPOINTED, CUDA_ERROR_ILLEGAL_STATE);
    REQUIRE_OR(!restore_failed, CUDA_ERROR_OPERATING_SYSTEM);
    CUresult result = image_restore();
    restore_failed = result != CUDA_SUCCESS;
    if (!restore_failed)
        state = CU_PROCESS_STATE_LOCKED;
    return result;
}

static CUresult unlock(void) {
    REQUIRE_OR(state == CU_PROCESS_STATE_LOCKED, CUDA_ERROR_ILLEGAL_STATE);
    state = CU_PROCESS_STATE_RUNNING;
    driver_lock_out_calls(false);
    return CUDA_SUCCESS;
}

static CUresult act(const struct checkpoint_request *request) {
    switch (request->action) {
    case ACTION_GET_STATE:
        return CUDA_SUCCESS;
    case ACTION_LOCK:
        return lock(request->timeout_ms);
    case ACTION_CHECKPOINT:
        return checkpoint();
    case ACTION_RESTORE:
        return restore();
    case ACTION_UNLOCK:
        return unlock();
    }
    return CUDA_ERROR_INVALID_VALUE;
}

static void *serve(void *unused) {
    char name[24];
    snprintf(name, sizeof name, RESTORE_THREAD_NAME, requests[WRITE_END], replies[READ_END]);
    prctl(PR_SET_NAME, name);
    sem_post(&named);
    struct checkpoint_request request;
    while (TEMP_FAILURE_RETRY(read(requests[READ_END], &request, sizeof request)) == sizeof request) {
        CUresult result = act(&request);
        struct checkpoint_reply reply = {request.tag, result, state};
        if (TEMP_FAILURE_RETRY(write(replies[WRITE_END], &reply, sizeof reply)) != sizeof reply)
            break;
    }
    return unused;
}

CUresult restore_thread_start(void) {
    REQUIRE_OR(pipe2(requests, O_CLOEXEC) == 0 && pipe2(replies, O_CLOEXEC) == 0,
               CUDA_ERROR_OPERATING_SYSTEM);
    sem_init(&named, 0, 0);
    pthread_t thread;
    sigset_t all, before; /* the program's signals are for its own threads */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int failure = pthread_create(&thread, NULL, serve, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    REQUIRE_OR(!failure, CUDA_ERROR_OPERATING_SYSTEM);
    TEMP_FAILURE_RETRY(sem_wait(&named)); /* a caller may come as soon as cuInit has returned */
    pthread_detach(thread);
    return CUDA_SUCCESS;
}

/* In a forked child, whose copy of the reply pipe would keep a caller waiting for a dead parent. */
void restore_thread_forget(void) {
    if (replies[WRITE_END] >= 0)
        close(replies[WRITE_END]);
    replies[WRITE_END] = -1;
}
