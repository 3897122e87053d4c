/* Virtual memory management. Memory lives until its last handle is released and its last mapping is gone. */
#include "memory.h"

struct handle {
    struct object object;
    struct memory *memory;
    int handle_types;
    unsigned references, mappings;
};

struct reservation {
    struct object object;
    uint64_t address, bytes;
    struct span *span;
    struct reservation *next;
};

static struct reservation *reservations;

static bool is_whole_pages(uint64_t value) {
    return value % PAGE_BYTES == 0;
}

static CUresult find_handle(CUmemGenericAllocationHandle number, struct handle **handle) {
    *handle = (struct handle *)(uintptr_t)number;
    REQUIRE(is_a(*handle, KIND_HANDLE) && (*handle)->references);
    return CUDA_SUCCESS;
}

static CUmemGenericAllocationHandle handle_new(struct memory *memory, int handle_types) {
    struct handle *handle = NEW_OBJECT(struct handle, KIND_HANDLE, NULL, NULL);
    handle->memory = memory;
    handle->handle_types = handle_types;
    handle->references = 1;
    return (uintptr_t)handle;
}

static void end_if_unused(struct handle *handle) {
    if (handle->references || handle->mappings)
        return;
    memory_release(handle->memory);
    object_free(handle);
}

API CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
                                           unsigned option) {
    ENTER();
    int device;
    REQUIRE(granularity && properties && option <= 1);
    TRY(location_device(properties->location, &device));
    *granularity = PAGE_BYTES;
    return CUDA_SUCCESS;
}

/* Needs no context: the properties name the device. */
API CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t bytes,
                         const CUmemAllocationProp *properties, unsigned long long flags) {
    ENTER();
    int device;
    REQUIRE(handle && bytes && is_whole_pages(bytes) && !flags && properties &&
            properties->type == CU_MEM_ALLOCATION_TYPE_PINNED);
    REQUIRE_OR(!(properties->requestedHandleTypes & ~CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR),
               CUDA_ERROR_NOT_SUPPORTED);
    TRY(location_device(properties->location, &device));
    TRY(charge(device, bytes));
    *handle = handle_new(memory_new(device, bytes, bytes), properties->requestedHandleTypes);
    return CUDA_SUCCESS;
}

API CUresult cuMemRelease(CUmemGenericAllocationHandle number) {
    ENTER();
    struct handle *handle;
    TRY(find_handle(number, &handle));
    handle->references--;
    end_if_unused(handle);
    return CUDA_SUCCESS;
}

API CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *number, void *address) {
    ENTER();
    struct allocation *mapping = allocation_at((uintptr_t)address);
    REQUIRE(number && mapping && mapping->origin == ORIGIN_MAPPED);
    ((struct handle *)mapping->owner)->references++;
    *number = (uintptr_t)mapping->owner;
    return CUDA_SUCCESS;
}

API CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
                                                    CUmemGenericAllocationHandle number) {
    ENTER();
    struct handle *handle;
    TRY(find_handle(number, &handle));
    REQUIRE(properties);
    int device = handle->memory->device;
    *properties = (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                        .requestedHandleTypes = handle->handle_types};
    properties->location = device == HOST ? (CUmemLocation){CU_MEM_LOCATION_TYPE_HOST_NUMA, 0}
                                          : (CUmemLocation){CU_MEM_LOCATION_TYPE_DEVICE, device};
    return CUDA_SUCCESS;
}

API CUresult cuMemAddressReserve(CUdeviceptr *pointer, size_t bytes, size_t alignment, CUdeviceptr hint,
                                 unsigned long long flags) {
    ENTER();
    REQUIRE(pointer && bytes && is_whole_pages(bytes) && is_whole_pages(hint) &&
            !(alignment & (alignment - 1)) && !flags);
    REQUIRE_OR(bytes <= MAX_ALLOCATION_BYTES && alignment <= MAX_ALLOCATION_BYTES, CUDA_ERROR_OUT_OF_MEMORY);
    alignment = max_u64(alignment, PAGE_BYTES);
    struct span *span = address_take(bytes + alignment - PAGE_BYTES);
    REQUIRE_OR(span, CUDA_ERROR_OUT_OF_MEMORY);
    struct reservation *reservation = NEW_OBJECT(struct reservation, KIND_RESERVATION, NULL, NULL);
    *reservation = (struct reservation){reservation->object, round_up(span->address, alignment), bytes, span,
                                        reservations};
    *pointer = (reservations = reservation)->address;
    return CUDA_SUCCESS;
}

static struct reservation **find_reservation(uint64_t address) {
    struct reservation **link = &reservations;
    while (*link && address - (*link)->address >= (*link)->bytes)
        link = &(*link)->next;
    return link;
}

API CUresult cuMemAddressFree(CUdeviceptr pointer, size_t bytes) {
    ENTER();
    struct reservation **link = find_reservation(pointer), *reservation = *link;
    REQUIRE(reservation && reservation->address == pointer && reservation->bytes == bytes &&
            !allocation_overlapping(pointer, bytes));
    *link = reservation->next;
    address_give(reservation->span);
    object_free(reservation);
    return CUDA_SUCCESS;
}

static void release_mapping(struct allocation *mapping) {
    struct handle *handle = mapping->owner;
    handle->mappings--;
    end_if_unused(handle);
}

API CUresult cuMemMap(CUdeviceptr pointer, size_t bytes, size_t offset, CUmemGenericAllocationHandle number,
                      unsigned long long flags) {
    ENTER();
    struct handle *handle;
    TRY(find_handle(number, &handle));
    const struct reservation *reservation = *find_reservation(pointer);
    REQUIRE(reservation && bytes && bytes <= reservation->address + reservation->bytes - pointer);
    REQUIRE(is_whole_pages(pointer) && !flags && !allocation_overlapping(pointer, bytes));
    REQUIRE_OR(!offset && bytes == handle->memory->bytes, CUDA_ERROR_NOT_SUPPORTED);
    handle->memory->references++;
    handle->mappings++;
    struct allocation *mapping = allocation_new(NULL, ORIGIN_MAPPED, pointer, handle->memory);
    mapping->readers = mapping->writers = 0;
    mapping->owner = handle;
    mapping->release = release_mapping;
    return CUDA_SUCCESS;
}

/* A range may cover several mappings, but only whole ones. */
static CUresult check_mapped(uint64_t address, uint64_t bytes) {
    REQUIRE(bytes);
    while (bytes) {
        const struct allocation *mapping = allocation_starting_at(address);
        REQUIRE(mapping && mapping->origin == ORIGIN_MAPPED && mapping->bytes <= bytes);
        address += mapping->bytes;
        bytes -= mapping->bytes;
    }
    return CUDA_SUCCESS;
}

API CUresult cuMemUnmap(CUdeviceptr pointer, size_t bytes) {
    ENTER();
    TRY(check_mapped(pointer, bytes));
    for (struct allocation *mapping; (mapping = allocation_overlapping(pointer, bytes));)
        object_free(mapping);
    return CUDA_SUCCESS;
}

static void set_access(struct allocation *mapping, int device, int flags) {
    uint32_t bit = 1U << device;
    mapping->readers = (mapping->readers & ~bit) | (flags ? bit : 0);
    mapping->writers = (mapping->writers & ~bit) | (flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE ? bit : 0);
}

API CUresult cuMemSetAccess(CUdeviceptr pointer, size_t bytes, const CUmemAccessDesc *accesses,
                            size_t count) {
    ENTER();
    REQUIRE(accesses && count);
    TRY(check_mapped(pointer, bytes));
    for (const CUmemAccessDesc *access = accesses; access < accesses + count; access++) {
        int device;
        TRY(location_device(access->location, &device));
        REQUIRE_OR(device != HOST, CUDA_ERROR_NOT_SUPPORTED);
        for (uint64_t address = pointer; address < pointer + bytes; address += allocation_at(address)->bytes)
            set_access(allocation_at(address), device, access->flags);
    }
    return CUDA_SUCCESS;
}

API CUresult cuMemExportToShareableHandle(void *descriptor, CUmemGenericAllocationHandle number, int type,
                                          unsigned long long flags) {
    ENTER();
    struct handle *handle;
    TRY(find_handle(number, &handle));
    REQUIRE(descriptor && !flags && type && type == handle->handle_types);
    return export_descriptor(handle->memory, descriptor);
}

API CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *descriptor,
                                            int type) {
    ENTER();
    struct memory *memory;
    REQUIRE(handle);
    REQUIRE_OR(type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, CUDA_ERROR_NOT_SUPPORTED);
    TRY(import_descriptor((int)(intptr_t)descriptor, &memory));
    *handle = handle_new(memory, type);
    return CUDA_SUCCESS;
}
