#include "core/share.h"

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <time.h>

#include "core/process.h"
#include "core/units.h"

#define OVERDUE_NS (150 * MS)

struct share share;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static char limits_path[PATH_MAX], ledger_path[PATH_MAX];
static struct stat last_read;
static bool usable;
static _Atomic int64_t refreshed_at_ns;

IN_FORKED_CHILD() {
    pthread_mutex_init(&mutex, NULL);
}

int share_card_of_uuid(const char *uuid) {
    for (int card = 0; card < share.first.card_count; card++)
        if (!strcasecmp(share.first.cards[card].uuid, uuid))
            return card;
    return NO_CARD;
}

/* A card that the file no longer names gets no memory, and keeps its last compute cap. */
static void apply(const struct limits *limits) {
    uint64_t memory_bytes[MAX_CARDS] = {0};
    for (int i = 0; i < limits->card_count; i++) {
        int card = share_card_of_uuid(limits->cards[i].uuid);
        if (card != NO_CARD) {
            memory_bytes[card] = limits->cards[i].memory_bytes;
            share.compute_percent[card] = limits->cards[i].compute_percent;
        }
    }
    for (int card = 0; card < share.first.card_count; card++)
        share.memory_bytes[card] = memory_bytes[card];
    share.lend_compute = limits->lend_compute;
}

/* By name alone: outside a container, lib/ is a link to a folder that all tenants share. */
static void locate_files(const char *stand_in_path) {
    int length = (int)strlen(stand_in_path);
    for (int slashes = 0; length > 0 && slashes < 2;)
        slashes += stand_in_path[--length] == '/';
    snprintf(limits_path, sizeof limits_path, "%.*s/limits/limits", length, stand_in_path);
    snprintf(ledger_path, sizeof ledger_path, "%.*s/usage/ledger", length, stand_in_path);
}

bool share_open(const char *stand_in_path) {
    LOCK_SCOPE(&mutex);
    if (!*limits_path) {
        locate_files(stand_in_path);
        const char *problem = limits_read(limits_path, &share.first);
        usable = !problem;
        if (problem) {
            share.first.card_count = 0;
            complain("cannot use the limits in %s (%s), so the GPU is refused. Recreate the pod, or start "
                     "`gpupool run` again.",
                     limits_path, problem);
        }
        apply(&share.first);
    }
    return share.first.card_count > 0;
}

const char *share_ledger_path(void) {
    return ledger_path;
}

static bool same_file(const struct stat *a, const struct stat *b) {
    return a->st_ino == b->st_ino && a->st_size == b->st_size && a->st_ctim.tv_sec == b->st_ctim.tv_sec &&
           a->st_ctim.tv_nsec == b->st_ctim.tv_nsec;
}

void share_refresh(void) {
    static struct limits limits; /* too large for a small thread's stack */
    LOCK_SCOPE(&mutex);
    refreshed_at_ns = coarse_now_ns();
    struct stat current = {0};
    if (!stat(limits_path, &current) && usable && same_file(&current, &last_read))
        return;
    const char *problem = limits_read(limits_path, &limits);
    if (problem && usable)
        complain("cannot use the limits in %s (%s), so new GPU memory is refused until they are restored.",
                 limits_path, problem);
    if (problem)
        limits = (struct limits){0};
    apply(&limits);
    usable = !problem;
    /* Two rewrites within one clock tick can share an inode, a size and a time, so a fresh file is read
     * again. */
    last_read = time(NULL) - current.st_ctim.tv_sec > 1 ? current : (struct stat){0};
}

void share_refresh_if_overdue(void) {
    if (coarse_now_ns() - refreshed_at_ns > OVERDUE_NS)
        share_refresh();
}
