#include "elastic/checkpoint.h"

#include <unistd.h>

#include "core/driver.h"
#include "core/ledger.h"
#include "core/process.h"
#include "core/units.h"
#include "elastic/hazards.h"
#include "nvml/self.h"

/* Only a share of one card is parked. */
enum { CARD = 0 };

static uint64_t saved_bytes;

static enum checkpoint_outcome ruined(const char *step, CUresult result) {
    complain("the driver failed to %s this process (CUDA error %d), and its GPU state is lost. Start the "
             "program again, in a reserved share if this recurs.",
             step, result);
    hazard_note(HAZARD_LOST);
    return CHECKPOINT_RUINED;
}

static enum checkpoint_outcome unlock(enum checkpoint_outcome outcome) {
    CUresult result = driver.cuCheckpointProcessUnlock(getpid(), &(CUcheckpointUnlockArgs){0});
    return result == CUDA_SUCCESS ? outcome : ruined("unlock", result);
}

static bool is_still_locked(void) {
    int state;
    return driver.cuCheckpointProcessGetState(getpid(), &state) == CUDA_SUCCESS &&
           state == CU_PROCESS_STATE_LOCKED;
}

enum checkpoint_outcome checkpoint_save(int64_t patience_ns) {
    CUcheckpointLockArgs lock = {.timeoutMs = (unsigned)(patience_ns / MS)};
    CUresult result = driver.cuCheckpointProcessLock(getpid(), &lock);
    if (result != CUDA_SUCCESS) {
        hazard_note(result == CUDA_ERROR_NOT_READY ? HAZARD_NONE : HAZARD_DRIVER);
        return CHECKPOINT_DECLINED;
    }
    if (!self_used_bytes(CARD, &saved_bytes) || !saved_bytes)
        saved_bytes = ledger_own_bytes(CARD);
    if ((result = driver.cuCheckpointProcessCheckpoint(getpid(), &(CUcheckpointCheckpointArgs){0})) ==
        CUDA_SUCCESS)
        return CHECKPOINT_DONE;
    hazard_note(HAZARD_DRIVER);
    return is_still_locked() ? unlock(CHECKPOINT_DECLINED) : ruined("park", result);
}

/* A restore that meets a full card can never be tried again, and the agent's figures may be a moment old. */
static bool card_has_room(void) {
    nvmlMemory_t memory;
    return !self_device(CARD) || driver.nvmlDeviceGetMemoryInfo(self_device(CARD), &memory) != NVML_SUCCESS ||
           memory.free >= saved_bytes;
}

enum checkpoint_outcome checkpoint_restore(void) {
    if (!card_has_room())
        return CHECKPOINT_DECLINED;
    CUresult result = driver.cuCheckpointProcessRestore(getpid(), &(CUcheckpointRestoreArgs){0});
    return result == CUDA_SUCCESS ? unlock(CHECKPOINT_DONE) : ruined("restore", result);
}
