/* The machine's lock, and the clean-up after processes that have gone. */
#include "machine.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Linux's values, which glibc 2.17 does not name. */
enum { GET_DESCRIPTION_LOCK = 36, SET_DESCRIPTION_LOCK = 37, PUNCH_HOLE_KEEPING_SIZE = 3 };

enum { LOCK_RETRY_NS = 20000 };

struct machine *machine;
int machine_file = -1, liveness_file = -1, own_process = -1;

uint64_t clock_ns(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000ULL + now.tv_nsec;
}

void sleep_ns(uint64_t duration_ns) {
    nanosleep(&(struct timespec){duration_ns / 1000000000, duration_ns % 1000000000}, NULL);
}

bool machine_map(int file) {
    void *mapped = mmap(NULL, sizeof(struct machine), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    if (mapped == MAP_FAILED)
        return false;
    machine = mapped;
    machine_file = file;
    return true;
}

/* A new description of the machine's file, whose locks are its own. */
int machine_reopen(void) {
    char path[40];
    snprintf(path, sizeof path, "/proc/self/fd/%d", machine_file);
    return open(path, O_RDWR | O_CLOEXEC);
}

bool hold_byte(int file, off_t byte, bool held) {
    struct flock lock = {.l_type = held ? F_RDLCK : F_UNLCK, .l_start = byte, .l_len = 1};
    return fcntl(file, SET_DESCRIPTION_LOCK, &lock) == 0;
}

static bool is_held(off_t byte) {
    struct flock lock = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
    return fcntl(machine_file, GET_DESCRIPTION_LOCK, &lock) != 0 || lock.l_type != F_UNLCK;
}

/* Works each card's totals out again from what the processes and shares hold. */
static void recount(void) {
    for (int card = 0; card < machine->card_count; card++) {
        uint64_t used_bytes = 0;
        for (int process = 0; process < machine->process_end; process++)
            if (machine->processes[process].attached)
                used_bytes += machine->processes[process].used_bytes[card];
        for (struct share *share = machine->shares; share < machine->shares + machine->share_end; share++)
            if (share->serial && share->card == card && share->exporter < 0)
                used_bytes += share->charged_bytes;
        machine->cards[card].used_bytes = used_bytes;
        timeline_rebuild(card);
    }
}

/* The mutex names its owner by thread ID, and those repeat across PID namespaces. If a process died while it
 * slept in pthread_mutex_lock, Linux would take it for its namesake, and free the lock under that one. */
void machine_lock(void) {
    int result;
    while ((result = pthread_mutex_trylock(&machine->lock)) == EBUSY)
        sleep_ns(LOCK_RETRY_NS);
    if (result == EOWNERDEAD) {
        recount();
        pthread_mutex_consistent(&machine->lock);
    }
}

void machine_unlock(void) {
    pthread_mutex_unlock(&machine->lock);
}

static bool sweep_processes(void) {
    bool changed = false;
    for (int process = 0; process < machine->process_end; process++) {
        if (!machine->processes[process].attached || is_held(process))
            continue;
        for (int share = 0; share < machine->share_end; share++)
            if (machine->shares[share].exporter == process)
                machine->shares[share].exporter = -1;
        machine->processes[process].attached = false;
        changed = true;
    }
    while (machine->process_end && !machine->processes[machine->process_end - 1].attached)
        machine->process_end--;
    return changed;
}

static bool sweep_shares(void) {
    bool changed = false;
    for (int index = 0; index < machine->share_end; index++) {
        struct share *share = &machine->shares[index];
        if (!share->serial || share->exporter >= 0 || is_held(SHARE_LOCK_BYTE(index)))
            continue;
        syscall(SYS_fallocate, machine_file, PUNCH_HOLE_KEEPING_SIZE, SHARE_OFFSET(index), SHARE_STRIDE);
        share->serial = 0;
        changed = true;
    }
    return changed;
}

void machine_sweep(void) {
    bool processes_changed = sweep_processes();
    if (sweep_shares() || processes_changed)
        recount();
}

uint64_t own_pid_namespace(void) {
    struct stat link;
    return stat("/proc/self/ns/pid", &link) ? 0 : link.st_ino;
}
