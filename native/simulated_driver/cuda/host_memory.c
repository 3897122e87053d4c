/* Memory that the host can use too: pinned, registered and managed. */
#include "memory.h"
#include "work.h"

static void count_resident(int device, int64_t bytes) {
    if (device == HOST)
        return;
    machine_lock();
    machine->processes[own_process].managed_bytes[devices[device].card] += bytes;
    machine_unlock();
}

/* Managed memory takes no room on a card until a kernel touches it or it is prefetched. It moves whole. */
void migrate(struct allocation *managed, int device) {
    if (managed->resident_device == device)
        return;
    int64_t bytes = (int64_t)round_up(managed->bytes, PAGE_BYTES);
    count_resident(managed->resident_device, -bytes);
    count_resident(managed->resident_device = device, bytes);
}

static void release_managed(struct allocation *managed) {
    migrate(managed, HOST);
}

CUresult allocate_for_both(CUcontext context, enum origin origin, uint64_t bytes,
                           struct allocation **allocation) {
    struct memory *memory = memory_new(HOST, bytes, 0);
    memory->is_managed = origin == ORIGIN_MANAGED;
    if (!memory_contents(memory)) {
        memory_release(memory);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *allocation = allocation_new(context, origin, (uintptr_t)memory->host, memory);
    (*allocation)->release = release_managed;
    return CUDA_SUCCESS;
}

static CUresult allocate_on_host(void *pointer, size_t bytes, enum origin origin, uint8_t flags) {
    CUcontext context;
    struct allocation *allocation;
    TRY(current_context(&context));
    REQUIRE(pointer && bytes);
    TRY(check_capture_safety());
    TRY(allocate_for_both(context, origin, bytes, &allocation));
    allocation->host_flags = flags;
    memcpy(pointer, &allocation->address, sizeof allocation->address);
    return CUDA_SUCCESS;
}

ENTRY(cuMemAllocManaged, (CUdeviceptr * pointer, size_t bytes, unsigned flags),
      flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST
          ? allocate_on_host(pointer, bytes, ORIGIN_MANAGED, 0)
          : CUDA_ERROR_INVALID_VALUE)
ENTRY(cuMemAllocHost_v2, (void **pointer, size_t bytes), allocate_on_host(pointer, bytes, ORIGIN_PINNED, 0))
ENTRY(cuMemHostAlloc, (void **pointer, size_t bytes, unsigned flags),
      flags < 8 ? allocate_on_host(pointer, bytes, ORIGIN_PINNED, flags) : CUDA_ERROR_INVALID_VALUE)

static CUresult free_on_host(void *pointer, enum origin origin, CUresult otherwise) {
    struct allocation *allocation = allocation_starting_at((uintptr_t)pointer);
    REQUIRE_OR(allocation && allocation->origin == origin, otherwise);
    object_free(allocation);
    return CUDA_SUCCESS;
}

ENTRY(cuMemFreeHost, (void *pointer), free_on_host(pointer, ORIGIN_PINNED, CUDA_ERROR_INVALID_VALUE))
ENTRY(cuMemHostUnregister, (void *pointer),
      free_on_host(pointer, ORIGIN_REGISTERED, CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED))

API CUresult cuMemHostRegister_v2(void *pointer, size_t bytes, unsigned flags) {
    ENTER_CONTEXT();
    REQUIRE(pointer && bytes && flags < 16 && !is_device_address((uintptr_t)pointer));
    REQUIRE_OR(!allocation_overlapping((uintptr_t)pointer, bytes), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    struct memory *memory = memory_new(HOST, bytes, 0);
    memory->host = pointer;
    memory->is_borrowed = true;
    allocation_new(context, ORIGIN_REGISTERED, (uintptr_t)pointer, memory);
    return CUDA_SUCCESS;
}

API CUresult cuMemHostRegister(void *pointer, size_t bytes, unsigned flags) {
    return cuMemHostRegister_v2(pointer, bytes, flags);
}

API CUresult cuMemHostGetDevicePointer_v2(CUdeviceptr *pointer, void *host, unsigned flags) {
    ENTER_CONTEXT();
    REQUIRE(pointer && !flags && !is_device_address((uintptr_t)host) && allocation_at((uintptr_t)host));
    *pointer = (uintptr_t)host;
    return CUDA_SUCCESS;
}

API CUresult cuMemHostGetFlags(unsigned *flags, void *host) {
    ENTER_CONTEXT();
    const struct allocation *allocation = allocation_at((uintptr_t)host);
    REQUIRE(allocation && allocation->origin == ORIGIN_PINNED);
    return TELL(flags, allocation->host_flags | CU_MEMHOSTALLOC_DEVICEMAP); /* all of it is mapped */
}
