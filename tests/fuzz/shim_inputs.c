/* Gives any bytes to the shim as its limits file, and as an order from the agent. Built with sanitizers.
 *
 * It takes inputs from stdin, each after its length. With GUIDED, libFuzzer makes them. */
#include <assert.h>
#include <sys/mman.h>

/* Included, for their static parts. Both have a `parse`. */
#define parse parse_limits
#include "core/limits_file.c"
#undef parse
#include "elastic/link.c"

struct share share;
static unsigned usable_files, orders;

static void as_limits(const uint8_t *data, size_t size) {
    char path[32];
    struct limits limits;
    int file = memfd_create("limits", 0);
    assert(write(file, data, size) == (ssize_t)size);
    snprintf(path, sizeof path, "/proc/self/fd/%d", file);
    if (!limits_read(path, &limits)) {
        usable_files++;
        assert(1 <= limits.card_count && limits.card_count <= MAX_CARDS);
        assert(1 <= limits.driver_dir_count && limits.driver_dir_count <= MAX_DRIVER_DIRS);
        assert(strlen(limits.agent_address) < sizeof((struct sockaddr_un){0}).sun_path);
        assert(0 <= limits.wait_ms && limits.wait_ms <= MAX_WAIT_MS);
        for (struct card_limits *card = limits.cards; card < limits.cards + limits.card_count; card++) {
            assert(strlen(card->uuid) == UUID_LENGTH && card->memory_bytes < TOO_MANY_BYTES);
            assert(1 <= card->compute_percent && card->compute_percent <= UNCAPPED);
        }
    }
    close(file);
}

/* The answer has the widest figures, so that it would overrun its buffer if any could. */
static void as_order(const uint8_t *data, size_t size) {
    int ends[2];
    char answer[1024];
    struct report report = {.phase = "restoring", .hazard = "managed", .memory_mib = UINT64_MAX};
    report.waited_ns = report.rested_ns = INT64_MIN;
    memset(report.memory_variable, '9', VARIABLE_BYTES - 1);
    memset(report.compute_variable, '9', VARIABLE_BYTES - 1);
    assert(!socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends));
    agent = ends[0];
    assert(send(ends[1], data, MIN(size, 4096), 0) >= 0);
    struct order order = link_await_order(0);
    orders += order.kind != NO_ORDER;
    assert(order.kind == NO_ORDER || !memcmp(data, order.kind == ORDER_GO ? "go" : "pa", 2));
    if (agent >= 0) {
        link_report(&report);
        ssize_t length = recv(ends[1], answer, sizeof answer, 0);
        assert(length > 0 && answer[length - 1] == '}');
    }
    hang_up();
    close(ends[1]);
}

static int try_input(const uint8_t *data, size_t size) {
    as_limits(data, size);
    as_order(data, size);
    return 0;
}

#ifdef GUIDED
int LLVMFuzzerRunDriver(int *argc, char ***argv, int (*run)(const uint8_t *, size_t));

int main(int argc, char **argv) {
    return LLVMFuzzerRunDriver(&argc, &argv, try_input);
}
#else
int main(void) {
    for (uint32_t size; fread(&size, sizeof size, 1, stdin) == 1;) {
        uint8_t *data = malloc(size);
        assert(fread(data, 1, size, stdin) == size);
        try_input(data, size);
        free(data);
    }
    printf("%u %u\n", usable_files, orders);
}
#endif
