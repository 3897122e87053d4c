/* cuCheckpointProcess*: the caller's side. It needs neither cuInit nor a context. */
#include "checkpoint.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/file.h>
#include <time.h>
#include <unistd.h>

enum { THREAD_NAME_LENGTH = 15 };

struct restore_thread {
    int id;
    unsigned request_pipe, reply_pipe;
};

static bool is_restore_thread(int pid, struct restore_thread *thread) {
    char path[64], name[THREAD_NAME_LENGTH + 1] = "";
    snprintf(path, sizeof path, "/proc/%d/task/%d/comm", pid, thread->id);
    int file = open(path, O_RDONLY | O_CLOEXEC), length = 0;
    if (file < 0)
        return false;
    if (read(file, name, THREAD_NAME_LENGTH) > 0)
        sscanf(name, RESTORE_THREAD_PATTERN, &thread->request_pipe, &thread->reply_pipe, &length);
    close(file);
    return length == THREAD_NAME_LENGTH;
}

static CUresult find_restore_thread(int pid, struct restore_thread *thread) {
    char path[32];
    snprintf(path, sizeof path, "/proc/%d/task", pid);
    DIR *threads = opendir(path);
    REQUIRE_OR(threads, CUDA_ERROR_OPERATING_SYSTEM);
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(threads));)
        found = (thread->id = atoi(entry->d_name)) && is_restore_thread(pid, thread);
    closedir(threads);
    return found ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

static int open_pipe(int pid, unsigned descriptor, int access) {
    char path[48];
    snprintf(path, sizeof path, "/proc/%d/fd/%u", pid, descriptor);
    return open(path, access | O_CLOEXEC);
}

/* Callers take turns, so that none reads another's reply. The reply pipe ends when the target does. */
static bool exchange(int requests, int replies, struct checkpoint_request request,
                     struct checkpoint_reply *reply) {
    if (TEMP_FAILURE_RETRY(flock(requests, LOCK_EX)) != 0)
        return false;
    request.tag = clock_ns(CLOCK_MONOTONIC);
    bool is_open = TEMP_FAILURE_RETRY(write(requests, &request, sizeof request)) == sizeof request;
    do
        is_open = is_open && TEMP_FAILURE_RETRY(read(replies, reply, sizeof *reply)) == sizeof *reply;
    while (is_open && reply->tag != request.tag);
    flock(requests, LOCK_UN); /* closing would not do it if another thread has forked meanwhile */
    return is_open;
}

static CUresult ask(int pid, enum checkpoint_action action, unsigned timeout_ms, int *state) {
    struct restore_thread thread;
    struct checkpoint_reply reply;
    TRY(find_restore_thread(pid, &thread));
    /* Open for reading too, so that the target's death raises no SIGPIPE here. */
    int requests = open_pipe(pid, thread.request_pipe, O_RDWR);
    REQUIRE_OR(requests >= 0, CUDA_ERROR_OPERATING_SYSTEM);
    int replies = open_pipe(pid, thread.reply_pipe, O_RDONLY);
    bool answered = replies >= 0 &&
                    exchange(requests, replies, (struct checkpoint_request){0, action, timeout_ms}, &reply);
    close(requests);
    if (replies >= 0)
        close(replies);
    REQUIRE_OR(answered, CUDA_ERROR_OPERATING_SYSTEM);
    if (state)
        *state = reply.state;
    return reply.result;
}

/* Whether the optional arguments are zero from `offset` on. All four kinds have the same size. */
static bool is_zero_from(const void *arguments, size_t offset) {
    static const char zeros[sizeof(CUcheckpointUnlockArgs)];
    return !arguments || memcmp((const char *)arguments + offset, zeros, sizeof zeros - offset) == 0;
}

API CUresult cuCheckpointProcessGetRestoreThreadId(int pid, int *id) {
    struct restore_thread thread;
    REQUIRE(id);
    TRY(find_restore_thread(pid, &thread));
    *id = thread.id;
    return CUDA_SUCCESS;
}

API CUresult cuCheckpointProcessGetState(int pid, int *state) {
    REQUIRE(state);
    return ask(pid, ACTION_GET_STATE, 0, state);
}

API CUresult cuCheckpointProcessLock(int pid, const CUcheckpointLockArgs *arguments) {
    REQUIRE(is_zero_from(arguments, offsetof(CUcheckpointLockArgs, reserved0)));
    return ask(pid, ACTION_LOCK, arguments ? arguments->timeoutMs : 0, NULL);
}

API CUresult cuCheckpointProcessCheckpoint(int pid, const CUcheckpointCheckpointArgs *arguments) {
    REQUIRE(is_zero_from(arguments, 0));
    return ask(pid, ACTION_CHECKPOINT, 0, NULL);
}

/* Moving to another card is not simulated. */
API CUresult cuCheckpointProcessRestore(int pid, const CUcheckpointRestoreArgs *arguments) {
    REQUIRE(is_zero_from(arguments, offsetof(CUcheckpointRestoreArgs, unused)));
    REQUIRE_OR(!arguments || !arguments->gpuPairsCount, CUDA_ERROR_NOT_SUPPORTED);
    return ask(pid, ACTION_RESTORE, 0, NULL);
}

API CUresult cuCheckpointProcessUnlock(int pid, const CUcheckpointUnlockArgs *arguments) {
    REQUIRE(is_zero_from(arguments, 0));
    return ask(pid, ACTION_UNLOCK, 0, NULL);
}
