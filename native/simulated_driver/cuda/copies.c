/* Copies and fills. They take time on the timeline, like kernels. */
#include "memory.h"
#include "work.h"

enum { SETUP_NS = 1500, BUS_BYTES_PER_NS = 12 };

/* Two transfers a cycle. */
static uint64_t card_bytes_per_ns(int device) {
    return (uint64_t)card_of(device)->spec.memory_clock_mhz * card_of(device)->spec.memory_bus_bits / 4000;
}

static bool is_on_card(struct copy_side side) {
    return side.memory_type == CU_MEMORYTYPE_DEVICE || is_device_address(side.address);
}

/* Finds the contents at `address`, and shortens `bytes` to what is in one piece there. */
static CUresult locate(struct copy_side side, uint64_t address, bool writes, char **host, size_t *bytes) {
    if (!is_on_card(side)) {
        REQUIRE(side.address);
        *host = (char *)(uintptr_t)address;
        return CUDA_SUCCESS;
    }
    struct allocation *allocation = allocation_at(address);
    REQUIRE(allocation && (writes ? allocation->writers : allocation->readers));
    uint64_t offset = address - allocation->address;
    REQUIRE(*bytes <= allocation->bytes - offset || allocation->origin == ORIGIN_MAPPED);
    REQUIRE_OR(memory_contents(allocation->memory), CUDA_ERROR_OUT_OF_MEMORY);
    *host = allocation->memory->host + offset;
    *bytes = min_u64(*bytes, allocation->bytes - offset);
    return CUDA_SUCCESS;
}

CUresult perform_copy(int device, const struct operation *operation, uint64_t *duration_ns) {
    struct copy_side to = operation->copy.to, from = operation->copy.from;
    size_t width_bytes = operation->copy.width_bytes;
    for (size_t row = 0; row < operation->copy.height; row++)
        for (size_t done = 0, bytes; (bytes = width_bytes - done); done += bytes) {
            char *target, *source;
            TRY(locate(to, to.address + row * to.pitch + done, true, &target, &bytes));
            TRY(locate(from, from.address + row * from.pitch + done, false, &source, &bytes));
            memmove(target, source, bytes);
        }
    uint64_t bytes_per_ns =
        is_on_card(to) && is_on_card(from) ? card_bytes_per_ns(device) / 2 : BUS_BYTES_PER_NS;
    *duration_ns += SETUP_NS + width_bytes * operation->copy.height / bytes_per_ns;
    return CUDA_SUCCESS;
}

static CUresult fill_row(uint64_t address, size_t row_bytes, const CUDA_MEMSET_NODE_PARAMS *fill) {
    for (size_t done = 0, bytes; (bytes = row_bytes - done); done += bytes) {
        /* Untouched memory is zero already, and clearing gigabytes of it must not cost the host that much. */
        const struct allocation *allocation = allocation_at(address + done);
        struct memory *memory = allocation ? allocation->memory : NULL;
        bool is_clear = memory && !memory->host && memory->share == NOT_SHARED && !fill->value;
        char *target;
        TRY(locate((struct copy_side){.memory_type = CU_MEMORYTYPE_DEVICE}, address + done, true, &target,
                   &bytes));
        if (is_clear)
            memory_forget_contents(memory);
        else if (fill->elementSize == 1)
            memset(target, (int)fill->value, bytes);
        else
            for (size_t offset = 0; offset < bytes; offset += fill->elementSize)
                memcpy(target + offset, &fill->value, min_u64(fill->elementSize, bytes - offset));
    }
    return CUDA_SUCCESS;
}

CUresult perform_fill(const CUDA_MEMSET_NODE_PARAMS *fill, uint64_t *duration_ns) {
    REQUIRE((fill->elementSize == 1 || fill->elementSize == 2 || fill->elementSize == 4) &&
            fill->dst % fill->elementSize == 0);
    REQUIRE(fill->width <= MAX_ALLOCATION_BYTES &&
            (fill->height <= 1 || fill->pitch >= fill->width * fill->elementSize));
    if (!fill->width || !fill->height)
        return CUDA_SUCCESS;
    for (size_t row = 0; row < fill->height; row++)
        TRY(fill_row(fill->dst + row * fill->pitch, fill->width * fill->elementSize, fill));
    int device = allocation_at(fill->dst)->memory->device;
    *duration_ns += SETUP_NS + fill->width * fill->elementSize * fill->height /
                                   (device == HOST ? BUS_BYTES_PER_NS : card_bytes_per_ns(device));
    return CUDA_SUCCESS;
}

static bool is_pageable(struct copy_side side) {
    return !is_on_card(side) && !allocation_at(side.address);
}

/* A synchronous copy waits unless both ends are on the card. So does any copy into pageable memory. */
static CUresult copy(struct copy_side to, struct copy_side from, size_t width_bytes, size_t height,
                     CUstream stream, bool is_async) {
    TRY(resolve_stream(&stream));
    if (!width_bytes || !height)
        return CUDA_SUCCESS;
    TRY(submit(stream, &(struct operation){.type = CU_GRAPH_NODE_TYPE_MEMCPY,
                                           .copy = {to, from, width_bytes, height}}));
    if (stream->capture || (is_async ? !is_pageable(to) : is_on_card(to) && is_on_card(from)))
        return CUDA_SUCCESS;
    CUcontext context = stream->object.context;
    wait_for_ticket(context->device, stream->last_ticket);
    return report_fault(context);
}

#define SIDE(pointer, type) ((struct copy_side){(uintptr_t)(pointer), 0, CU_MEMORYTYPE_##type})
#define COPIES(name, async_name, To, to_type, From, from_type)                                               \
    DEFAULT_STREAM_ENTRY(name, (To to, From from, size_t bytes),                                             \
                         copy(SIDE(to, to_type), SIDE(from, from_type), bytes, 1, stream, false))            \
    STREAM_ENTRY(async_name, (To to, From from, size_t bytes, CUstream stream),                              \
                 copy(SIDE(to, to_type), SIDE(from, from_type), bytes, 1, stream, true))

COPIES(cuMemcpy, cuMemcpyAsync, CUdeviceptr, UNIFIED, CUdeviceptr, UNIFIED)
COPIES(cuMemcpyHtoD_v2, cuMemcpyHtoDAsync_v2, CUdeviceptr, DEVICE, const void *, HOST)
COPIES(cuMemcpyDtoH_v2, cuMemcpyDtoHAsync_v2, void *, HOST, CUdeviceptr, DEVICE)
COPIES(cuMemcpyDtoD_v2, cuMemcpyDtoDAsync_v2, CUdeviceptr, DEVICE, CUdeviceptr, DEVICE)

/* A copy between cards needs no peer access. */
static CUresult copy_between(CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                             size_t bytes, CUstream stream) {
    REQUIRE_OR(is_a(to_context, KIND_CONTEXT) && is_a(from_context, KIND_CONTEXT),
               CUDA_ERROR_INVALID_CONTEXT);
    return copy(SIDE(to, DEVICE), SIDE(from, DEVICE), bytes, 1, stream, true);
}

DEFAULT_STREAM_ENTRY(cuMemcpyPeer,
                     (CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context,
                      size_t bytes),
                     copy_between(to, to_context, from, from_context, bytes, stream))
STREAM_ENTRY(cuMemcpyPeerAsync,
             (CUdeviceptr to, CUcontext to_context, CUdeviceptr from, CUcontext from_context, size_t bytes,
              CUstream stream),
             copy_between(to, to_context, from, from_context, bytes, stream))

static CUresult locate_rectangle(const CUDA_MEMCPY2D *shape, int type, uint64_t address, CUarray array,
                                 size_t x_bytes, size_t y, size_t pitch, struct copy_side *side) {
    if (type == CU_MEMORYTYPE_ARRAY)
        return locate_in_array(array, x_bytes, y, shape->WidthInBytes, shape->Height, side);
    REQUIRE(type >= CU_MEMORYTYPE_HOST && type <= CU_MEMORYTYPE_UNIFIED &&
            (shape->Height <= 1 || pitch >= shape->WidthInBytes));
    *side = (struct copy_side){address + y * pitch + x_bytes, pitch, type};
    return CUDA_SUCCESS;
}

#define LOCATE_END(shape, end, side)                                                                         \
    locate_rectangle(shape, shape->end##MemoryType,                                                          \
                     shape->end##MemoryType == CU_MEMORYTYPE_HOST ? (uintptr_t)shape->end##Host              \
                                                                  : shape->end##Device,                      \
                     shape->end##Array, shape->end##XInBytes, shape->end##Y, shape->end##Pitch, side)

static CUresult copy_rectangle(const CUDA_MEMCPY2D *shape, CUstream stream, bool is_async) {
    struct copy_side to, from;
    REQUIRE(shape);
    TRY(LOCATE_END(shape, dst, &to));
    TRY(LOCATE_END(shape, src, &from));
    return copy(to, from, shape->WidthInBytes, shape->Height, stream, is_async);
}

DEFAULT_STREAM_ENTRY(cuMemcpy2D_v2, (const CUDA_MEMCPY2D *shape), copy_rectangle(shape, stream, false))
DEFAULT_STREAM_ENTRY(cuMemcpy2DUnaligned_v2, (const CUDA_MEMCPY2D *shape),
                     copy_rectangle(shape, stream, false))
STREAM_ENTRY(cuMemcpy2DAsync_v2, (const CUDA_MEMCPY2D *shape, CUstream stream),
             copy_rectangle(shape, stream, true))

static CUresult fill(CUdeviceptr to, size_t pitch, unsigned value, unsigned element_bytes, size_t width,
                     size_t height, CUstream stream) {
    TRY(resolve_stream(&stream));
    return submit(stream, &(struct operation){.type = CU_GRAPH_NODE_TYPE_MEMSET,
                                              .fill = {to, pitch, value, element_bytes, width, height}});
}

#define FILLS(bits)                                                                                          \
    DEFAULT_STREAM_ENTRY(cuMemsetD##bits##_v2, (CUdeviceptr to, uint##bits##_t value, size_t count),         \
                         fill(to, 0, value, sizeof value, count, 1, stream))                                 \
    STREAM_ENTRY(cuMemsetD##bits##Async,                                                                     \
                 (CUdeviceptr to, uint##bits##_t value, size_t count, CUstream stream),                      \
                 fill(to, 0, value, sizeof value, count, 1, stream))                                         \
    DEFAULT_STREAM_ENTRY(cuMemsetD2D##bits##_v2,                                                             \
                         (CUdeviceptr to, size_t pitch, uint##bits##_t value, size_t width, size_t height),  \
                         fill(to, pitch, value, sizeof value, width, height, stream))                        \
    STREAM_ENTRY(                                                                                            \
        cuMemsetD2D##bits##Async,                                                                            \
        (CUdeviceptr to, size_t pitch, uint##bits##_t value, size_t width, size_t height, CUstream stream),  \
        fill(to, pitch, value, sizeof value, width, height, stream))

FILLS(8)
FILLS(16)
FILLS(32)
