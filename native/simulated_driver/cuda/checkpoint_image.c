/* Moves all that a process has on its cards into its own anonymous memory, and back. Addresses, handles and
 * streams are only the library's bookkeeping, which stays as it is. */
#include "checkpoint.h"
#include "memory.h"

#include <sys/mman.h>
#include <time.h>

/* 50 GiB has been reported to take 28 s out and 23 s back (github.com/vllm-project/vllm/pull/52132). */
enum { USUAL_MIB_PER_S = 2048 };

static struct {
    char *start;
    uint64_t bytes;
    uint64_t card_bytes[MAX_CARDS]; /* by the machine's index, as in `struct process` */
    uint32_t contexts[MAX_CARDS];
} image;

static struct process *own_entry(void) {
    return &machine->processes[own_process];
}

static CUresult check_saveable(void) {
    for (const struct memory *memory = all_memory; memory; memory = memory->next)
        REQUIRE_OR(!memory->is_managed && memory->share == NOT_SHARED, CUDA_ERROR_NOT_SUPPORTED);
    for (int card = 0; card < machine->card_count; card++)
        REQUIRE_OR(!image.card_bytes[card] ||
                       !(machine->cards[card].lost || machine->cards[card].checkpoints.fail),
                   CUDA_ERROR_UNKNOWN);
    return CUDA_SUCCESS;
}

static bool has_contents_on_card(const struct memory *memory) {
    return memory->device != HOST && memory->host;
}

static uint64_t image_bytes(const struct memory *memory) {
    return round_up(memory->bytes, HOST_PAGE_BYTES);
}

/* The real driver cannot tell which pages were ever written, so it needs host memory for all of them. */
static uint64_t committed_bytes(void) {
    uint64_t bytes = 0;
    for (int card = 0; card < machine->card_count; card++)
        bytes += machine->cards[card].checkpoints.sparse ? 0 : image.card_bytes[card];
    return bytes;
}

static void commit(char *start, uint64_t bytes) {
    for (volatile char *page = start; page < start + bytes; page += HOST_PAGE_BYTES)
        *page = *page;
}

static void wait_for_transfer(uint64_t start_ns) {
    uint64_t end_ns = start_ns;
    for (int card = 0; card < machine->card_count; card++) {
        uint32_t mib_per_s = machine->cards[card].checkpoints.mib_per_s;
        end_ns += image.card_bytes[card] / MIB * 1000000000 / (mib_per_s ? mib_per_s : USUAL_MIB_PER_S);
    }
    for (uint64_t now_ns; (now_ns = clock_ns(CLOCK_MONOTONIC)) < end_ns;)
        sleep_ns(end_ns - now_ns);
}

static CUresult move_out(void) {
    uint64_t committed = committed_bytes(), contents_bytes = 0;
    for (const struct memory *memory = all_memory; memory; memory = memory->next)
        contents_bytes += has_contents_on_card(memory) ? image_bytes(memory) : 0;
    image.bytes = max_u64(max_u64(committed, contents_bytes), HOST_PAGE_BYTES);
    REQUIRE_OR(image.start = pages_map(image.bytes), CUDA_ERROR_OUT_OF_MEMORY);
    madvise(image.start, committed, MADV_HUGEPAGE); /* only for speed */
    char *place = image.start;
    for (struct memory *memory = all_memory; memory; memory = memory->next) {
        if (!has_contents_on_card(memory))
            continue;
        pages_move(memory->saved = place, memory->host, image_bytes(memory));
        memory_forget_contents(memory);
        place += image_bytes(memory);
    }
    commit(image.start, committed);
    return CUDA_SUCCESS;
}

static CUresult move_in(void) {
    for (struct memory *memory = all_memory; memory; memory = memory->next) {
        if (!memory->saved)
            continue;
        REQUIRE_OR(memory_contents(memory), CUDA_ERROR_OUT_OF_MEMORY);
        pages_move(memory->host, memory->saved, image_bytes(memory));
        memory->saved = NULL;
    }
    munmap(image.start, image.bytes);
    return CUDA_SUCCESS;
}

static void leave_cards(void) {
    machine_lock();
    for (int card = 0; card < machine->card_count; card++) {
        machine->cards[card].used_bytes -= own_entry()->used_bytes[card];
        own_entry()->used_bytes[card] = own_entry()->contexts[card] = 0;
    }
    machine_unlock();
}

static CUresult take_cards(void) {
    for (int card = 0; card < machine->card_count; card++) {
        if (!image.card_bytes[card])
            continue;
        REQUIRE_OR(!machine->cards[card].lost && card_opens(card), CUDA_ERROR_DEVICE_UNAVAILABLE);
        REQUIRE_OR(memory_charge(card, image.card_bytes[card]), CUDA_ERROR_OUT_OF_MEMORY);
    }
    machine_lock();
    memcpy(own_entry()->contexts, image.contexts, sizeof image.contexts);
    machine_unlock();
    return CUDA_SUCCESS;
}

/* The cards are free only at the end. */
CUresult image_save(void) {
    uint64_t start_ns = clock_ns(CLOCK_MONOTONIC);
    memcpy(image.card_bytes, own_entry()->used_bytes, sizeof image.card_bytes);
    memcpy(image.contexts, own_entry()->contexts, sizeof image.contexts);
    TRY(check_saveable());
    TRY(move_out());
    wait_for_transfer(start_ns);
    leave_cards();
    return CUDA_SUCCESS;
}

/* The cards are taken at the start. A failure leaves nothing on them. */
CUresult image_restore(void) {
    uint64_t start_ns = clock_ns(CLOCK_MONOTONIC);
    CUresult result = take_cards();
    if (result || (result = move_in()))
        leave_cards();
    else
        wait_for_transfer(start_ns);
    return result;
}
