/* Questions about a pointer. */
#include "memory.h"

#define ANSWER(type, value) (*(type *)answer = (type)(value), CUDA_SUCCESS)

static int memory_type(const struct allocation *allocation) {
    if (!allocation->memory)
        return 0;
    return allocation->memory->device == HOST && allocation->origin != ORIGIN_MANAGED ? CU_MEMORYTYPE_HOST
                                                                                      : CU_MEMORYTYPE_DEVICE;
}

static CUresult describe(void *answer, int attribute, const struct allocation *allocation,
                         CUdeviceptr pointer) {
    REQUIRE(answer);
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        return ANSWER(CUcontext, allocation->object.context);
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        return ANSWER(int, memory_type(allocation));
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        return ANSWER(CUdeviceptr, is_device_address(pointer) ? 0 : pointer);
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        return ANSWER(CUdeviceptr, pointer);
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        return ANSWER(bool, allocation->synchronizes_copies);
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        return ANSWER(uint64_t, allocation->object.serial);
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        return ANSWER(int, allocation->origin == ORIGIN_MANAGED);
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        return ANSWER(int, allocation->device);
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        return ANSWER(bool, allocation->memory && allocation->origin == ORIGIN_PLAIN);
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        return ANSWER(CUdeviceptr, allocation->address);
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        return ANSWER(size_t, allocation->bytes);
    case CU_POINTER_ATTRIBUTE_MAPPED:
        return ANSWER(bool, allocation->memory);
    case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
        return ANSWER(bool, false);
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return ANSWER(void *, allocation->origin == ORIGIN_POOL ? allocation->owner : NULL);
    default:
        return CUDA_ERROR_NOT_SUPPORTED;
    }
}

API CUresult cuPointerGetAttribute(void *answer, int attribute, CUdeviceptr pointer) {
    ENTER();
    const struct allocation *allocation = allocation_at(pointer);
    REQUIRE(allocation && !(attribute == CU_POINTER_ATTRIBUTE_HOST_POINTER && is_device_address(pointer)));
    return describe(answer, attribute, allocation, pointer);
}

/* Unlike the call for one attribute, this takes any pointer, and gives empty answers for an unknown one. */
API CUresult cuPointerGetAttributes(unsigned count, const int *attributes, void **answers,
                                    CUdeviceptr pointer) {
    static const struct allocation UNKNOWN = {.device = CU_DEVICE_INVALID};
    ENTER();
    REQUIRE(count && attributes && answers);
    const struct allocation *allocation = allocation_at(pointer);
    for (unsigned index = 0; index < count; index++)
        TRY(describe(answers[index], attributes[index], allocation ? allocation : &UNKNOWN,
                     allocation ? pointer : 0));
    return CUDA_SUCCESS;
}

API CUresult cuPointerSetAttribute(const unsigned char *value, int attribute, CUdeviceptr pointer) {
    ENTER();
    struct allocation *allocation = allocation_at(pointer);
    REQUIRE(value && allocation && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
    allocation->synchronizes_copies = *value;
    return CUDA_SUCCESS;
}
