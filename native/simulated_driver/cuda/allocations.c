/* The map from addresses to allocations, and plain allocation. */
#include "memory.h"
#include "work.h"

#include <search.h>

static void *by_address;

/* Allocations never overlap, so a range that touches one compares equal to it. */
static int compare_ranges(const void *left, const void *right) {
    const struct allocation *a = left, *b = right;
    return a->address < b->address ? -(b->address - a->address >= a->bytes)
                                   : a->address - b->address >= b->bytes;
}

struct allocation *allocation_overlapping(uint64_t address, uint64_t bytes) {
    struct allocation **found =
        tfind(&(struct allocation){.address = address, .bytes = bytes}, &by_address, compare_ranges);
    return found ? *found : NULL;
}

struct allocation *allocation_at(uint64_t address) {
    return allocation_overlapping(address, 1);
}

struct allocation *allocation_starting_at(uint64_t address) {
    struct allocation *allocation = allocation_at(address);
    return allocation && allocation->address == address ? allocation : NULL;
}

static void destroy_allocation(void *object) {
    struct allocation *allocation = object;
    tdelete(allocation, &by_address, compare_ranges);
    if (allocation->release)
        allocation->release(allocation);
    memory_release(allocation->memory);
}

/* Takes over one reference to `memory`. There is no peer access: a card's memory is for that card alone. */
struct allocation *allocation_new(CUcontext context, enum origin origin, uint64_t address,
                                  struct memory *memory) {
    struct allocation *allocation =
        NEW_OBJECT(struct allocation, KIND_ALLOCATION, context, destroy_allocation);
    allocation->address = address;
    allocation->bytes = memory->bytes;
    allocation->origin = origin;
    allocation->device = memory->device == HOST && context ? context->device : memory->device;
    allocation->readers = allocation->writers = memory->device == HOST ? UINT32_MAX : 1U << memory->device;
    allocation->memory = memory;
    allocation->resident_device = HOST;
    tsearch(allocation, &by_address, compare_ranges);
    return allocation;
}

void give_address_back(struct allocation *allocation) {
    address_give(allocation->span);
}

bool find_window(int device, uint64_t address, struct window *window) {
    struct allocation *allocation = allocation_at(address);
    if (!allocation || !(allocation->readers >> device & 1) || !memory_contents(allocation->memory))
        return false;
    if (allocation->origin == ORIGIN_MANAGED)
        migrate(allocation, device);
    *window = (struct window){allocation->address, allocation->bytes, allocation->memory->host,
                              allocation->writers >> device & 1};
    return true;
}

static void release_small(struct allocation *allocation) {
    struct heap *heap = &allocation->object.context->small_allocations;
    heap_give(heap, allocation->span);
    refund(allocation->device, heap_shrink(heap, PAGE_BYTES, PAGE_BYTES));
}

/* Up to half a page, allocations share pages, and a page is charged while any of them lives. */
static CUresult take_small(CUcontext context, uint64_t bytes, struct span **span) {
    struct heap *heap = &context->small_allocations;
    if ((*span = heap_take(heap, bytes)))
        return CUDA_SUCCESS;
    TRY(charge(context->device, PAGE_BYTES));
    if (heap_grow(heap, PAGE_BYTES) && (*span = heap_take(heap, bytes)))
        return CUDA_SUCCESS;
    refund(context->device, PAGE_BYTES);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult take_pages(int device, uint64_t bytes, struct span **span) {
    TRY(charge(device, bytes));
    if ((*span = address_take(bytes)))
        return CUDA_SUCCESS;
    refund(device, bytes);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult allocate(CUcontext context, enum origin origin, uint64_t bytes, struct allocation **allocation) {
    REQUIRE(bytes);
    REQUIRE_OR(bytes <= MAX_ALLOCATION_BYTES, CUDA_ERROR_OUT_OF_MEMORY);
    struct span *span;
    bool is_small = bytes <= PAGE_BYTES / 2;
    TRY(is_small ? take_small(context, round_up(bytes, ALIGNMENT_BYTES), &span)
                 : take_pages(context->device, round_up(bytes, PAGE_BYTES), &span));
    *allocation = allocation_new(context, origin, span->address,
                                 memory_new(context->device, bytes, is_small ? 0 : span->bytes));
    (*allocation)->span = span;
    (*allocation)->release = is_small ? release_small : give_address_back;
    return CUDA_SUCCESS;
}

API CUresult cuMemAlloc_v2(CUdeviceptr *pointer, size_t bytes) {
    ENTER_CONTEXT();
    REQUIRE(pointer);
    TRY(check_capture_safety());
    struct allocation *allocation;
    TRY(allocate(context, ORIGIN_PLAIN, bytes, &allocation));
    *pointer = allocation->address;
    return CUDA_SUCCESS;
}

API CUresult cuMemAllocPitch_v2(CUdeviceptr *pointer, size_t *pitch, size_t width_bytes, size_t height,
                                unsigned element_bytes) {
    REQUIRE(pitch && width_bytes <= INT32_MAX &&
            (element_bytes == 4 || element_bytes == 8 || element_bytes == 16));
    size_t rounded = round_up(width_bytes, ALIGNMENT_BYTES), bytes;
    TRY(cuMemAlloc_v2(pointer, __builtin_mul_overflow(rounded, height, &bytes) ? SIZE_MAX : bytes));
    *pitch = rounded;
    return CUDA_SUCCESS;
}

/* Freeing waits for the card, unless the memory came from a stream-ordered call. */
API CUresult cuMemFree_v2(CUdeviceptr pointer) {
    ENTER();
    if (!pointer)
        return CUDA_SUCCESS;
    TRY(check_capture_safety());
    struct allocation *allocation = allocation_starting_at(pointer);
    REQUIRE(allocation && allocation->origin <= ORIGIN_IMPORTED_POOL);
    uint64_t serial = allocation->object.serial;
    if (allocation->object.context)
        wait_for_ticket(allocation->device, allocation->object.context->last_ticket);
    REQUIRE(allocation->object.serial == serial);
    object_free(allocation);
    return CUDA_SUCCESS;
}

API CUresult cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
    ENTER_CONTEXT();
    struct memory_view view = memory_view(devices[context->device].card);
    if (free_bytes)
        *free_bytes = view.total_bytes - view.used_bytes;
    if (total_bytes)
        *total_bytes = view.total_bytes;
    return CUDA_SUCCESS;
}

API CUresult cuMemGetAddressRange_v2(CUdeviceptr *base, size_t *bytes, CUdeviceptr pointer) {
    ENTER_CONTEXT();
    const struct allocation *allocation = allocation_at(pointer);
    REQUIRE_OR(allocation, CUDA_ERROR_NOT_FOUND);
    if (base)
        *base = allocation->address;
    if (bytes)
        *bytes = allocation->bytes;
    return CUDA_SUCCESS;
}
