/* Start-up, the library's lock, and the names of results. */
#include "checkpoint.h"

#include <ctype.h>
#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdio.h>
#include <strings.h>
#include <sys/syscall.h>
#include <unistd.h>

struct device devices[MAX_CARDS];
int device_count;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic enum { NOT_STARTED, STARTED, FAILED, FORKED } state;
static CUresult start_result;
static __thread bool in_host_function;
static _Atomic uint32_t calls_locked_out; /* a futex, set by a checkpoint's Lock */
static unsigned paused_calls;             /* under way, but without the lock for now */

static void start_call(void) {
    pthread_mutex_lock(&lock);
    while (calls_locked_out) {
        pthread_mutex_unlock(&lock);
        syscall(SYS_futex, &calls_locked_out, FUTEX_WAIT_PRIVATE, true, NULL, NULL, 0);
        pthread_mutex_lock(&lock);
    }
}

CUresult driver_enter(void) {
    REQUIRE_OR(state == STARTED, CUDA_ERROR_NOT_INITIALIZED);
    REQUIRE_OR(!in_host_function, CUDA_ERROR_NOT_PERMITTED);
    start_call();
    return CUDA_SUCCESS;
}

void driver_leave(const char *entered) {
    (void)entered;
    pthread_mutex_unlock(&lock);
}

/* Calls that are under way go on. Neither of these two waits, since a kernel may hold the lock for long. */
void driver_lock_out_calls(bool locked_out) {
    calls_locked_out = locked_out;
    syscall(SYS_futex, &calls_locked_out, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

bool driver_has_calls_under_way(void) {
    if (pthread_mutex_trylock(&lock) != 0)
        return true;
    bool any = paused_calls;
    pthread_mutex_unlock(&lock);
    return any;
}

static void pause_call(void) {
    paused_calls++;
    pthread_mutex_unlock(&lock);
}

static void resume_call(void) {
    pthread_mutex_lock(&lock);
    paused_calls--;
}

/* Lets other threads in meanwhile. No duration only yields the processor. */
void driver_pause(uint64_t duration_ns) {
    pause_call();
    if (duration_ns)
        sleep_ns(duration_ns);
    else
        sched_yield();
    resume_call();
}

void driver_call_host(CUhostFn function, void *data) {
    pause_call();
    in_host_function = true;
    function(data);
    in_host_function = false;
    resume_call();
}

/* An entry of CUDA_VISIBLE_DEVICES is a position among the cards that open, or the start of one's UUID. */
static int named_card(const char *entry, size_t length, const int *cards, int count) {
    if (isdigit((unsigned char)*entry)) {
        unsigned long position = strtoul(entry, NULL, 10);
        return position < (unsigned long)count ? cards[position] : -1;
    }
    int found = -1, matches = 0;
    for (int index = 0; index < count && length > strlen("GPU-"); index++)
        if (strncasecmp(entry, machine->cards[cards[index]].spec.uuid, length) == 0 && !matches++)
            found = cards[index];
    return matches == 1 ? found : -1;
}

/* The list ends at its first entry that names no card. Naming one twice is an error. */
static CUresult select_devices(const char *list, const int *cards, int count) {
    for (;; list++) {
        list += strspn(list, " ");
        size_t length = strcspn(list, ",");
        int card = named_card(list, length, cards, count);
        if (card < 0)
            return CUDA_SUCCESS;
        for (int device = 0; device < device_count; device++)
            REQUIRE_OR(devices[device].card != card, CUDA_ERROR_INVALID_DEVICE);
        devices[device_count++].card = card;
        if (!*(list += length))
            return CUDA_SUCCESS;
    }
}

/* A process that sees an instance gets the first one, and nothing else. */
static void hold_devices(void) {
    for (int device = 0; device < device_count; device++)
        if (card_of(device)->instance.exists) {
            devices[0].card = devices[device].card;
            device_count = 1;
        }
    machine_lock();
    for (int device = 0; device < device_count; device++)
        machine->processes[own_process].holds[devices[device].card] = true;
    machine_unlock();
}

static CUresult find_devices(void) {
    REQUIRE_OR(machine_attach() && open_node("nvidiactl", CARD_MAJOR, CONTROL_MINOR) == NODE_OPENS,
               CUDA_ERROR_NO_DEVICE);
    int cards[MAX_CARDS], count = 0;
    for (int card = 0; card < machine->card_count; card++)
        if (!machine->cards[card].lost && !machine->cards[card].mig.enabled && card_opens(card))
            cards[count++] = card;
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible)
        TRY(select_devices(visible, cards, count));
    for (; !visible && device_count < count; device_count++)
        devices[device_count].card = cards[device_count];
    REQUIRE_OR(device_count, CUDA_ERROR_NO_DEVICE);
    REQUIRE_OR(open_node("nvidia-uvm", UVM_MAJOR, 0) == NODE_OPENS, CUDA_ERROR_UNKNOWN);
    hold_devices();
    return CUDA_SUCCESS;
}

/* As with the real driver, a child forked after cuInit cannot use CUDA, and the descriptors that it inherits
 * keep its parent's memory on the card until it ends or calls exec. */
static void disable_in_child(void) {
    state = FORKED;
    restore_thread_forget();
}

API CUresult cuInit(unsigned flags) {
    REQUIRE(flags == 0);
    REQUIRE_OR(state != FORKED, CUDA_ERROR_NOT_INITIALIZED);
    REQUIRE_OR(!in_host_function, CUDA_ERROR_NOT_PERMITTED);
    start_call();
    if (state == NOT_STARTED) {
        pthread_atfork(NULL, NULL, disable_in_child);
        start_result = find_devices();
        start_result = start_result ? start_result : restore_thread_start();
        state = start_result ? FAILED : STARTED;
    }
    pthread_mutex_unlock(&lock);
    return start_result;
}

API CUresult cuDriverGetVersion(int *version) {
    REQUIRE(version);
    *version = release_cuda_version;
    return CUDA_SUCCESS;
}

/* The private tables, with the CUDA runtime's check that the driver is genuine, are not simulated. */
API CUresult cuGetExportTable(const void **table, const CUuuid *id) {
    REQUIRE(table && id);
    *table = NULL;
    return CUDA_ERROR_NOT_SUPPORTED;
}

#define RESULT_NAME(name, value) {value, #name},
static const struct {
    CUresult result;
    const char *name;
} RESULTS[] = {CUDA_RESULTS(RESULT_NAME)};
static char result_texts[COUNT_OF(RESULTS)][48];

/* CUDA_ERROR_OUT_OF_MEMORY reads "out of memory". */
__attribute__((constructor)) static void spell_results(void) {
    for (size_t index = 0; index < COUNT_OF(RESULTS); index++) {
        const char *name = RESULTS[index].result ? RESULTS[index].name + strlen("CUDA_ERROR_") : "NO_ERROR";
        for (char *text = result_texts[index]; *name; name++)
            *text++ = *name == '_' ? ' ' : (char)(*name | 0x20);
    }
}

static CUresult describe(CUresult result, bool by_name, const char **text) {
    REQUIRE(text);
    *text = NULL;
    for (size_t index = 0; index < COUNT_OF(RESULTS); index++)
        if (RESULTS[index].result == result)
            *text = by_name ? RESULTS[index].name : result_texts[index];
    return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

API CUresult cuGetErrorName(CUresult result, const char **name) {
    return describe(result, true, name);
}
API CUresult cuGetErrorString(CUresult result, const char **text) {
    return describe(result, false, text);
}
