/* Another process's plain and pool allocations. An import costs the card nothing more. */
#include "memory.h"

/* What the 64 opaque bytes of an exported pointer hold. */
struct exported {
    uint64_t serial;
    int64_t share;
};

static struct allocation *opened[MAX_SHARES];

static CUresult export_pointer(void *opaque, CUdeviceptr pointer, enum origin origin) {
    struct allocation *allocation = allocation_at(pointer);
    REQUIRE(opaque && allocation && allocation->origin == origin);
    REQUIRE(origin != ORIGIN_POOL || is_exportable_pool(allocation->owner));
    TRY(memory_export(allocation->memory));
    struct exported exported = {machine->shares[allocation->memory->share].serial, allocation->memory->share};
    memcpy(memset(opaque, 0, sizeof(CUipcMemHandle)), &exported, sizeof exported);
    return CUDA_SUCCESS;
}

static void release_import(struct allocation *allocation) {
    opened[allocation->memory->share] = NULL;
    give_address_back(allocation);
}

/* Opening the same memory again gives the same pointer. A process cannot open its own. */
static CUresult import_pointer(CUdeviceptr *pointer, const void *opaque, CUcontext context,
                               enum origin origin) {
    REQUIRE(pointer && opaque);
    struct exported exported;
    struct memory *memory;
    memcpy(&exported, opaque, sizeof exported);
    TRY(memory_import((int)exported.share, exported.serial, &memory));
    struct allocation **allocation = &opened[memory->share];
    bool is_own = !*allocation && memory->references > 1;
    struct span *span = *allocation || is_own ? NULL : address_take(round_up(memory->bytes, PAGE_BYTES));
    if (span) {
        *allocation = allocation_new(context, origin, span->address, memory);
        (*allocation)->span = span;
        (*allocation)->release = release_import;
    } else {
        memory_release(memory);
    }
    REQUIRE_OR(*allocation, is_own ? CUDA_ERROR_INVALID_CONTEXT : CUDA_ERROR_OUT_OF_MEMORY);
    (*allocation)->opens++;
    *pointer = (*allocation)->address;
    return CUDA_SUCCESS;
}

ENTRY(cuIpcGetMemHandle, (CUipcMemHandle * handle, CUdeviceptr pointer),
      export_pointer(handle, pointer, ORIGIN_PLAIN))

API CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *pointer, CUipcMemHandle handle, unsigned flags) {
    ENTER_CONTEXT();
    REQUIRE(flags <= 1);
    return import_pointer(pointer, &handle, context, ORIGIN_IPC);
}

API CUresult cuIpcOpenMemHandle(CUdeviceptr *pointer, CUipcMemHandle handle, unsigned flags) {
    return cuIpcOpenMemHandle_v2(pointer, handle, flags);
}

API CUresult cuIpcCloseMemHandle(CUdeviceptr pointer) {
    ENTER();
    struct allocation *allocation = allocation_starting_at(pointer);
    REQUIRE(allocation && allocation->origin == ORIGIN_IPC);
    if (!--allocation->opens)
        object_free(allocation);
    return CUDA_SUCCESS;
}

/* A pool's descriptor is only a permission: each pointer's export names its own memory. */
API CUresult cuMemPoolExportToShareableHandle(void *descriptor, CUmemoryPool pool, int type,
                                              unsigned long long flags) {
    ENTER();
    REQUIRE(descriptor && is_exportable_pool(pool) && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR &&
            !flags);
    struct memory *token = memory_new(HOST, 0, 0);
    CUresult result = export_descriptor(token, descriptor);
    memory_release(token);
    return result;
}

API CUresult cuMemPoolImportFromShareableHandle(CUmemoryPool *pool, void *descriptor, int type,
                                                unsigned long long flags) {
    ENTER();
    REQUIRE(pool && type == CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR && !flags);
    struct memory *token;
    TRY(import_descriptor((int)(intptr_t)descriptor, &token));
    memory_release(token);
    *pool = imported_pool_new();
    return CUDA_SUCCESS;
}

ENTRY(cuMemPoolExportPointer, (CUmemPoolPtrExportData * data, CUdeviceptr pointer),
      export_pointer(data, pointer, ORIGIN_POOL))
ENTRY(cuMemPoolImportPointer, (CUdeviceptr * pointer, CUmemoryPool pool, CUmemPoolPtrExportData *data),
      is_a(pool, KIND_POOL) ? import_pointer(pointer, data, NULL, ORIGIN_IMPORTED_POOL)
                            : CUDA_ERROR_INVALID_VALUE)
