/* cuInit: shows CUDA the granted cards only, in the order of the limits.
 *
 * The driver reads CUDA_VISIBLE_DEVICES during cuInit. For that moment it gets a list of UUIDs, made from
 * the program's own value with numbers read as positions in the share. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "core/driver.h"
#include "core/housekeeping.h"
#include "core/process.h"
#include "core/share.h"

#define VARIABLE "CUDA_VISIBLE_DEVICES"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool initialised;
static char setting[sizeof VARIABLE "=" + MAX_CARDS * (UUID_LENGTH + 1)];
/* Never freed: another thread may still be walking it in getenv. */
static char **lent_environment;

IN_FORKED_CHILD() {
    pthread_mutex_init(&mutex, NULL);
    initialised = false;
}

static int card_named(const char *entry) {
    char *end;
    long position = strtol(entry, &end, 10);
    if (end != entry)
        return 0 <= position && position < share.first.card_count ? (int)position : NO_CARD;
    entry += strspn(entry, " ");
    size_t length = strcspn(entry, ", ");
    for (int card = 0; length > strlen("GPU-") && card < share.first.card_count; card++)
        if (!strncasecmp(share.first.cards[card].uuid, entry, length))
            return card;
    return NO_CARD;
}

/* As in the driver, the list ends at the first entry that names no card. */
static int choose_cards(const char *wanted, int *cards) {
    int count = 0;
    for (; count < share.first.card_count; count++) {
        cards[count] = wanted ? card_named(wanted) : count;
        if (cards[count] == NO_CARD)
            break;
        if (wanted) {
            wanted = strchrnul(wanted, ',');
            wanted += *wanted == ',';
        }
    }
    return count;
}

static void write_setting(void) {
    int cards[MAX_CARDS], count = choose_cards(getenv(VARIABLE), cards);
    char *end = stpcpy(setting, VARIABLE "=");
    for (int i = 0; i < count; i++)
        end = stpcpy(stpcpy(end, i ? "," : ""), share.first.cards[cards[i]].uuid);
}

/* Swaps the whole array, because setenv may free the one that another thread is reading. */
static bool lend_environment(void) {
    size_t count = 0;
    while (environ && environ[count])
        count++;
    char **copy = calloc(count + 2, sizeof *copy);
    if (!copy)
        return false;
    copy[0] = setting; /* getenv takes the first match */
    for (size_t i = 0; i < count; i++)
        copy[i + 1] = environ[i];
    environ = lent_environment = copy;
    return true;
}

static bool differs(char **copy, char **original) {
    for (; original && *original; copy++, original++)
        if (*copy != *original)
            return true;
    return false;
}

static void restore_environment(char **original) {
    if (environ == lent_environment && !differs(lent_environment + 1, original)) {
        environ = original;
        return;
    }
    char **entry = environ; /* the driver or the program has changed a variable meanwhile; keep that */
    while (entry && *entry && *entry != setting)
        entry++;
    for (; entry && *entry; entry++)
        entry[0] = entry[1];
}

HOOK(cuInit, unsigned flags) {
    static _Thread_local bool inside; /* a profiler that the driver loads may call back in */
    if (initialised || inside)
        return REAL(cuInit)(flags);
    LOCK_SCOPE(&mutex);
    char **original = environ;
    write_setting();
    if (!lend_environment())
        return CUDA_ERROR_OUT_OF_MEMORY;
    inside = true;
    CUresult result = REAL(cuInit)(flags);
    inside = false;
    restore_environment(original);
    if (result == CUDA_SUCCESS && !housekeeping_start())
        return CUDA_ERROR_OPERATING_SYSTEM;
    initialised = result == CUDA_SUCCESS;
    return result;
}
