/* The limits now in force.
 *
 * Throughout the shim, a "card" is a position in the limits that this process first read. Figures change
 * while it runs; its cards and its driver do not. */
#ifndef GPUPOOL_SHARE_H
#define GPUPOOL_SHARE_H

#include <stdatomic.h>

#include "core/limits_file.h"

enum { NO_CARD = -1 };

struct share {
    struct limits first;
    _Atomic uint64_t memory_bytes[MAX_CARDS]; /* 0 while the file is unusable */
    _Atomic int compute_percent[MAX_CARDS];
    atomic_bool lend_compute;
};

extern struct share share;

/* Reads the limits beside a stand-in, once. False if there are none to hold the process to. */
bool share_open(const char *stand_in_path);
const char *share_ledger_path(void);

void share_refresh(void);
/* A shrink counts on the lower limit holding soon, even if the housekeeping thread is held up. */
void share_refresh_if_overdue(void);
int share_card_of_uuid(const char *uuid);

#endif
