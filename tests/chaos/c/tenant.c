/* tenant SECONDS [REST_SECONDS]: fills every card that it sees, and keeps checking what it wrote there.
 * With 0 SECONDS it stays. It rests between checks, so that an elastic share can be parked.
 * What happens to it goes into the node's journal, which needs neither the kubelet nor the API server. */
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { MOST_CARDS = 8, OUT_OF_MEMORY = 2, FAILED = 3, SIGN_OF_LIFE_S = 8 };
#define MIB (1ULL << 20)
#define LARGEST_CONTEXT_BYTES (416 * MIB)
#define SPARE_BYTES (32 * MIB)

typedef unsigned long long word;
static void *driver;
static struct card {
    word context, address;
} cards[MOST_CARDS];

static double now_s(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec / 1e9;
}

static void note(const char *event, const char *detail, int code) {
    int journal = open("/journal/tenants", O_WRONLY | O_APPEND | O_CREAT, 0666);
    dprintf(journal, "%.3f %s %s %s %s %d\n", now_s(), getenv("POD_UID"), getenv("CONTAINER"), event, detail,
            code);
    close(journal);
}

static void expect(int wanted, const char *what, int result) {
    if (result == wanted)
        return;
    note("failed", what, result);
    _exit(FAILED);
}

static int call(const char *name, const word *arguments) {
    int (*function)(word, word, word) = dlsym(driver, name);
    return function ? function(arguments[0], arguments[1], arguments[2]) : -1;
}

#define CALL(name, ...) call(name, (word[3]){__VA_ARGS__})
#define MUST(name, ...) expect(0, name, CALL(name, __VA_ARGS__))
#define AT(variable) ((word) & (variable))

static void fill(struct card *card, int ordinal) {
    int device;
    word free_bytes, total_bytes, beyond, mark = AT(*card);
    MUST("cuDeviceGet", AT(device), ordinal);
    MUST("cuDevicePrimaryCtxRetain", AT(card->context), device);
    MUST("cuCtxSetCurrent", card->context);
    MUST("cuMemGetInfo_v2", AT(free_bytes), AT(total_bytes));
    /* By the share's size and not by what is free, so that a neighbour in its room makes this fail. */
    MUST("cuMemAlloc_v2", AT(card->address), total_bytes - LARGEST_CONTEXT_BYTES - SPARE_BYTES);
    expect(OUT_OF_MEMORY, "past-its-limit", CALL("cuMemAlloc_v2", AT(beyond), 512 * MIB));
    MUST("cuMemcpyHtoD_v2", card->address, AT(mark), sizeof mark);
}

static void check(struct card *card) {
    word mark, spare;
    MUST("cuCtxSetCurrent", card->context);
    MUST("cuMemAlloc_v2", AT(spare), SPARE_BYTES / 2);
    MUST("cuMemFree_v2", spare);
    MUST("cuMemcpyDtoH_v2", AT(mark), card->address, sizeof mark);
    expect(0, "memory-changed", mark != AT(*card));
}

/* Also while a call waits for its turn. A process 1 ignores SIGTERM unless it has a handler. */
static void stop(int number) {
    (void)number;
    note("stopped", "-", 0);
    _exit(0);
}

int main(int count, char **arguments) {
    double stay_s = atof(arguments[1]);
    int rest_s = count > 2 ? atoi(arguments[2]) : 1, card_count = 0;
    signal(SIGTERM, getenv("IGNORE_SIGTERM") ? SIG_IGN : stop);
    note("started", "-", 0);
    expect(0, "dlopen", !(driver = dlopen("libcuda.so.1", RTLD_NOW)));
    MUST("cuInit", 0);
    MUST("cuDeviceGetCount", AT(card_count));
    expect(atoi(getenv("ASKED_CARDS")), "card-count", card_count);
    for (int card = 0; card < card_count; card++)
        fill(cards + card, card);
    note("holding", "-", 0);
    for (double noted_s = now_s(), end_s = noted_s + stay_s; !stay_s || now_s() < end_s;) {
        sleep(rest_s);
        for (int card = 0; card < card_count; card++)
            check(cards + card);
        if (now_s() > noted_s + SIGN_OF_LIFE_S) {
            note("holding", "-", 0);
            noted_s = now_s();
        }
    }
    note("ended", "-", 0);
    return 0;
}
