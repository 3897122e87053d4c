/* Prefetches and advice for managed memory. Each applies to the whole allocation that the range is in. */
#include "memory.h"
#include "work.h"

static CUresult find_managed(CUdeviceptr pointer, size_t bytes, struct allocation **found) {
    struct allocation *managed = *found = allocation_at(pointer);
    REQUIRE(managed && managed->origin == ORIGIN_MANAGED &&
            bytes <= managed->address + managed->bytes - pointer);
    return CUDA_SUCCESS;
}

static CUmemLocation location_of(CUdevice device) {
    return (CUmemLocation){device == CU_DEVICE_CPU ? CU_MEM_LOCATION_TYPE_HOST : CU_MEM_LOCATION_TYPE_DEVICE,
                           device};
}

static CUdevice device_of(CUmemLocation location) {
    if (!location.type)
        return CU_DEVICE_INVALID;
    return location.type == CU_MEM_LOCATION_TYPE_DEVICE ? location.id : CU_DEVICE_CPU;
}

static CUresult prefetch(CUdeviceptr pointer, size_t bytes, CUmemLocation location, CUstream stream) {
    int device;
    struct allocation *managed;
    TRY(resolve_stream(&stream));
    TRY(location_device(location, &device));
    TRY(find_managed(pointer, bytes, &managed));
    migrate(managed, device);
    managed->advice.last_prefetch = location;
    return CUDA_SUCCESS;
}

STREAM_ENTRY(cuMemPrefetchAsync, (CUdeviceptr pointer, size_t bytes, CUdevice device, CUstream stream),
             prefetch(pointer, bytes, location_of(device), stream))
STREAM_ENTRY(cuMemPrefetchAsync_v2,
             (CUdeviceptr pointer, size_t bytes, CUmemLocation location, unsigned flags, CUstream stream),
             flags ? CUDA_ERROR_INVALID_VALUE : prefetch(pointer, bytes, location, stream))

/* Managed memory is always open to the host and to every stream, so attaching it changes nothing. */
static CUresult attach(CUstream stream, CUdeviceptr pointer, size_t bytes, unsigned flags) {
    struct allocation *managed;
    REQUIRE(flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST || flags == CU_MEM_ATTACH_SINGLE);
    TRY(resolve_stream(&stream));
    TRY(find_managed(pointer, bytes, &managed));
    REQUIRE(pointer == managed->address && (!bytes || bytes == managed->bytes));
    return CUDA_SUCCESS;
}

STREAM_ENTRY(cuStreamAttachMemAsync, (CUstream stream, CUdeviceptr pointer, size_t bytes, unsigned flags),
             attach(stream, pointer, bytes, flags))

static uint32_t accessor_bit(int device) {
    return 1U << (device - HOST);
}

static CUresult advise(CUdeviceptr pointer, size_t bytes, int kind, CUmemLocation location) {
    int device;
    struct allocation *managed;
    REQUIRE(bytes);
    TRY(find_managed(pointer, bytes, &managed));
    struct advice *advice = &managed->advice;
    switch (kind) {
    case CU_MEM_ADVISE_SET_READ_MOSTLY:
    case CU_MEM_ADVISE_UNSET_READ_MOSTLY:
        advice->is_read_mostly = kind == CU_MEM_ADVISE_SET_READ_MOSTLY;
        return CUDA_SUCCESS;
    case CU_MEM_ADVISE_SET_PREFERRED_LOCATION:
        TRY(location_device(location, &device));
        advice->preferred = location;
        return CUDA_SUCCESS;
    case CU_MEM_ADVISE_UNSET_PREFERRED_LOCATION:
        advice->preferred = (CUmemLocation){0};
        return CUDA_SUCCESS;
    case CU_MEM_ADVISE_SET_ACCESSED_BY:
        TRY(location_device(location, &device));
        advice->accessors |= accessor_bit(device);
        return CUDA_SUCCESS;
    case CU_MEM_ADVISE_UNSET_ACCESSED_BY:
        TRY(location_device(location, &device));
        advice->accessors &= ~accessor_bit(device);
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

ENTRY(cuMemAdvise, (CUdeviceptr pointer, size_t bytes, int kind, CUdevice device),
      advise(pointer, bytes, kind, location_of(device)))
ENTRY(cuMemAdvise_v2, (CUdeviceptr pointer, size_t bytes, int kind, CUmemLocation location),
      advise(pointer, bytes, kind, location))

static CUresult list_accessors(const struct advice *advice, int *answer, size_t room) {
    size_t count = 0;
    for (int device = HOST; device < device_count && count < room; device++)
        if (advice->accessors & accessor_bit(device))
            answer[count++] = device;
    while (count < room)
        answer[count++] = CU_DEVICE_INVALID;
    return CUDA_SUCCESS;
}

static CUresult describe_range(int *answer, size_t answer_bytes, unsigned attribute, CUdeviceptr pointer,
                               size_t bytes) {
    struct allocation *managed;
    REQUIRE(answer && bytes && answer_bytes && answer_bytes % sizeof *answer == 0);
    TRY(find_managed(pointer, bytes, &managed));
    const struct advice *advice = &managed->advice;
    if (attribute == CU_MEM_RANGE_ATTRIBUTE_ACCESSED_BY)
        return list_accessors(advice, answer, answer_bytes / sizeof *answer);
    const int attributes[] = {
        [CU_MEM_RANGE_ATTRIBUTE_READ_MOSTLY] = advice->is_read_mostly,
        [CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION] = device_of(advice->preferred),
        [CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_TYPE] = advice->preferred.type,
        [CU_MEM_RANGE_ATTRIBUTE_PREFERRED_LOCATION_ID] = advice->preferred.id,
        [CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION] = device_of(advice->last_prefetch),
        [CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_TYPE] = advice->last_prefetch.type,
        [CU_MEM_RANGE_ATTRIBUTE_LAST_PREFETCH_LOCATION_ID] = advice->last_prefetch.id,
    };
    REQUIRE(attribute && attribute < COUNT_OF(attributes) && answer_bytes == sizeof *answer);
    *answer = attributes[attribute];
    return CUDA_SUCCESS;
}

ENTRY(cuMemRangeGetAttribute,
      (void *answer, size_t answer_bytes, int attribute, CUdeviceptr pointer, size_t bytes),
      describe_range(answer, answer_bytes, attribute, pointer, bytes))

API CUresult cuMemRangeGetAttributes(void **answers, const size_t *answer_bytes, const int *attributes,
                                     size_t count, CUdeviceptr pointer, size_t bytes) {
    ENTER();
    REQUIRE(answers && answer_bytes && attributes && count);
    for (size_t index = 0; index < count; index++)
        TRY(describe_range(answers[index], answer_bytes[index], attributes[index], pointer, bytes));
    return CUDA_SUCCESS;
}
