/* ledger_race STAND_IN_PATH: workers race for a limit while they are stopped and killed at random. It is
 * built with the ledger's source and no driver, so that every stop lands inside the ledger's own code. */
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "core/ledger.h"
#include "core/share.h"
#include "core/units.h"

enum { WORKERS = 6, LIMIT = 3, ROUNDS = 150 };

#define CHECK(condition)                                                                                     \
    if (!(condition)) {                                                                                      \
        fprintf(stderr, "line %d: %s\n", __LINE__, #condition);                                              \
        exit(1);                                                                                             \
    }

static struct {
    _Atomic int holding[WORKERS];
    _Atomic long grants;
} *seen;

static pid_t start_worker(int worker) {
    pid_t pid = fork();
    if (pid)
        return pid;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    CHECK(ledger_join());
    for (unsigned turn = 0;; turn++) {
        if (turn % 16 == 0)
            ledger_clear_dead(0);
        if (ledger_add_within(0, 1, LIMIT)) {
            seen->holding[worker] = 1;
            seen->grants++;
            sched_yield();
            seen->holding[worker] = 0;
            ledger_adjust(0, -1);
        }
    }
}

static void signal_and_wait(pid_t pid, int signal) {
    int status;
    CHECK(!kill(pid, signal) && waitpid(pid, &status, WUNTRACED) == pid);
    CHECK(signal == SIGSTOP ? WIFSTOPPED(status) : WIFSIGNALED(status));
}

static void check_while_all_are_stopped(void) {
    uint64_t holding = 0;
    for (int worker = 0; worker < WORKERS; worker++)
        holding += (uint64_t)seen->holding[worker];
    ledger_clear_dead(0);
    CHECK(holding <= LIMIT);
    CHECK(holding <= ledger_total_bytes(0)); /* no living process's charge was cleared */
    CHECK(ledger_add_within(0, 1, 2 * WORKERS));
    ledger_adjust(0, -1);
}

int main(int argc, char **argv) {
    CHECK(argc == 2 && share_open(argv[1]) && ledger_join());
    seen = mmap(NULL, sizeof *seen, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t pids[WORKERS];
    for (int worker = 0; worker < WORKERS; worker++)
        pids[worker] = start_worker(worker);
    for (int round = 0; round < ROUNDS; round++) {
        sleep_ns(rand() % 1000 * US);
        for (int worker = 0; worker < WORKERS; worker++)
            signal_and_wait(pids[worker], SIGSTOP);
        check_while_all_are_stopped();
        int victim = rand() % WORKERS;
        signal_and_wait(pids[victim], SIGKILL);
        seen->holding[victim] = 0;
        pids[victim] = start_worker(victim);
        for (int worker = 0; worker < WORKERS; worker++)
            kill(pids[worker], SIGCONT);
    }
    for (int worker = 0; worker < WORKERS; worker++)
        signal_and_wait(pids[worker], SIGKILL);
    ledger_clear_dead(0);
    CHECK(ledger_total_bytes(0) == 0 && seen->grants > 0);
    return 0;
}
