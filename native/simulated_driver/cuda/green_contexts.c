/* Green contexts. One keeps its device's primary context alive, and works in it. The multiprocessors are
 * split in the real steps, but kernels take as long as on the whole card. */
#include "memory.h"
#include "work.h"

#define GREEN_CONTEXT_BYTES (2 * PAGE_BYTES)

static CUdevResource multiprocessors(unsigned count, unsigned least, unsigned step) {
    return (CUdevResource){.type = count ? CU_DEV_RESOURCE_TYPE_SM : CU_DEV_RESOURCE_TYPE_INVALID,
                           .sm = {count, least, step}};
}

API CUresult cuDeviceGetDevResource(CUdevice device, CUdevResource *resource, int type) {
    ENTER();
    REQUIRE_DEVICE(device);
    REQUIRE(resource && type == CU_DEV_RESOURCE_TYPE_SM);
    const struct card_spec *spec = &card_of(device)->spec;
    unsigned step = spec->capability_major >= 9 ? 8 : 2;
    *resource = multiprocessors(spec->multiprocessors, step, step);
    return CUDA_SUCCESS;
}

API CUresult cuDevSmResourceSplitByCount(CUdevResource *groups, unsigned *count, const CUdevResource *input,
                                         CUdevResource *remainder, unsigned flags, unsigned least) {
    ENTER();
    REQUIRE(count && input && input->type == CU_DEV_RESOURCE_TYPE_SM && input->sm.smCoscheduledAlignment &&
            input->sm.minSmPartitionSize && flags < 4 && least <= input->sm.smCount);
    unsigned total = input->sm.smCount, smallest = input->sm.minSmPartitionSize,
             step = input->sm.smCoscheduledAlignment;
    unsigned size = (unsigned)round_up(max_u64(least, smallest), step);
    *count = groups ? (unsigned)min_u64(*count, total / size) : total / size;
    for (unsigned group = 0; groups && group < *count; group++)
        groups[group] = multiprocessors(size, smallest, step);
    if (remainder)
        *remainder = multiprocessors(total - *count * size, smallest, step);
    return CUDA_SUCCESS;
}

/* The descriptor is the count of multiprocessors itself. */
API CUresult cuDevResourceGenerateDesc(uintptr_t *descriptor, const CUdevResource *resources,
                                       unsigned count) {
    ENTER();
    REQUIRE(descriptor && resources && count);
    *descriptor = 0;
    for (unsigned index = 0; index < count; index++) {
        REQUIRE(resources[index].type == CU_DEV_RESOURCE_TYPE_SM);
        *descriptor += resources[index].sm.smCount;
    }
    return CUDA_SUCCESS;
}

API CUresult cuGreenCtxCreate(CUgreenCtx *created, uintptr_t descriptor, CUdevice device, unsigned flags) {
    ENTER();
    REQUIRE_DEVICE(device);
    REQUIRE(created && descriptor && descriptor <= card_of(device)->spec.multiprocessors &&
            flags <= CU_GREEN_CTX_DEFAULT_STREAM);
    CUcontext primary;
    TRY(retain_primary(&primary, device));
    if (charge(device, GREEN_CONTEXT_BYTES) != CUDA_SUCCESS) {
        release_primary(device);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    CUcontext green = NEW_OBJECT(struct CUctx_st, KIND_CONTEXT, NULL, NULL);
    green->device = device;
    green->parent = primary;
    *created = (CUgreenCtx)green;
    return CUDA_SUCCESS;
}

/* Declares `green`. */
#define ENTER_GREEN(handle)                                                                                  \
    ENTER();                                                                                                 \
    CUcontext green = (CUcontext)(handle);                                                                   \
    REQUIRE_OR(is_a(green, KIND_CONTEXT) && green->parent, CUDA_ERROR_INVALID_CONTEXT)

API CUresult cuGreenCtxDestroy(CUgreenCtx handle) {
    ENTER_GREEN(handle);
    int device = green->device;
    object_free(green);
    refund(device, GREEN_CONTEXT_BYTES);
    return release_primary(device);
}

API CUresult cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx handle) {
    ENTER_GREEN(handle);
    REQUIRE(context);
    *context = green;
    return CUDA_SUCCESS;
}

API CUresult cuGreenCtxStreamCreate(CUstream *stream, CUgreenCtx handle, unsigned flags) {
    ENTER_GREEN(handle);
    REQUIRE(stream && flags == CU_STREAM_NON_BLOCKING);
    TRY(check_context(green->parent));
    *stream = stream_new(green->parent, flags);
    return CUDA_SUCCESS;
}
