/* Arrays and mipmaps. Their rows are padded, as tiled memory's are, so they cost more than their elements. */
#include "memory.h"
#include "work.h"

enum { ROW_ALIGNMENT_BYTES = 64, TILE_ROWS = 8, MAX_LEVELS = 18, MAX_EXTENT = 131072, MAX_DEPTH = 16384 };

struct CUarray_st {
    struct object object;
    CUDA_ARRAY3D_DESCRIPTOR shape;
    struct allocation *storage; /* none for a mipmap's level, or when the memory is to be mapped later */
    uint64_t address;
    bool is_level;
};

struct CUmipmappedArray_st {
    struct object object;
    struct allocation *storage;
    uint64_t bytes;
    bool is_deferred;
    unsigned level_count;
    CUarray levels[MAX_LEVELS];
};

static unsigned element_bytes(const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    static const uint8_t channel_bytes[] = {
        [CU_AD_FORMAT_UNSIGNED_INT8] = 1, [CU_AD_FORMAT_SIGNED_INT8] = 1, [CU_AD_FORMAT_UNSIGNED_INT16] = 2,
        [CU_AD_FORMAT_SIGNED_INT16] = 2,  [CU_AD_FORMAT_HALF] = 2,        [CU_AD_FORMAT_UNSIGNED_INT32] = 4,
        [CU_AD_FORMAT_SIGNED_INT32] = 4,  [CU_AD_FORMAT_FLOAT] = 4,
    };
    return (unsigned)shape->Format < sizeof channel_bytes ? channel_bytes[shape->Format] * shape->NumChannels
                                                          : 0;
}

static uint64_t pitch_of(const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    return round_up(shape->Width * element_bytes(shape), ROW_ALIGNMENT_BYTES);
}

static uint64_t bytes_of(const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    return pitch_of(shape) * max_u64(round_up(shape->Height, TILE_ROWS), 1) * max_u64(shape->Depth, 1);
}

static CUresult check_shape(const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    REQUIRE(shape && (shape->NumChannels == 1 || shape->NumChannels == 2 || shape->NumChannels == 4) &&
            element_bytes(shape));
    REQUIRE(shape->Width && shape->Width <= MAX_EXTENT && shape->Height <= MAX_EXTENT &&
            shape->Depth <= MAX_DEPTH);
    REQUIRE(shape->Height || !shape->Depth || shape->Flags & CUDA_ARRAY3D_LAYERED);
    return check_capture_safety();
}

static CUresult allocate_storage(CUcontext context, unsigned flags, uint64_t bytes,
                                 struct allocation **storage) {
    *storage = NULL;
    bool is_mapped_later = flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING);
    return is_mapped_later ? CUDA_SUCCESS : allocate(context, ORIGIN_INTERNAL, bytes, storage);
}

static void destroy_array(void *object) {
    CUarray array = object;
    if (array->storage)
        object_free(array->storage);
}

API CUresult cuArray3DCreate_v2(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    ENTER_CONTEXT();
    struct allocation *storage;
    REQUIRE(array);
    TRY(check_shape(shape));
    TRY(allocate_storage(context, shape->Flags, bytes_of(shape), &storage));
    *array = NEW_OBJECT(struct CUarray_st, KIND_ARRAY, context, destroy_array);
    **array = (struct CUarray_st){(*array)->object, *shape, storage, storage ? storage->address : 0, false};
    return CUDA_SUCCESS;
}

API CUresult cuArrayCreate_v2(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *shape) {
    REQUIRE(shape);
    return cuArray3DCreate_v2(array, &(CUDA_ARRAY3D_DESCRIPTOR){shape->Width, shape->Height, 0, shape->Format,
                                                                shape->NumChannels, 0});
}

API CUresult cuArrayDestroy(CUarray array) {
    ENTER();
    REQUIRE_OR(is_a(array, KIND_ARRAY) && !array->is_level, CUDA_ERROR_INVALID_HANDLE);
    object_free(array);
    return CUDA_SUCCESS;
}

API CUresult cuArray3DGetDescriptor_v2(CUDA_ARRAY3D_DESCRIPTOR *shape, CUarray array) {
    ENTER();
    REQUIRE_HANDLE(array, KIND_ARRAY);
    REQUIRE(shape);
    *shape = array->shape;
    return CUDA_SUCCESS;
}

API CUresult cuArrayGetDescriptor_v2(CUDA_ARRAY_DESCRIPTOR *flat, CUarray array) {
    CUDA_ARRAY3D_DESCRIPTOR shape;
    TRY(cuArray3DGetDescriptor_v2(&shape, array));
    REQUIRE(flat && !shape.Depth);
    *flat = (CUDA_ARRAY_DESCRIPTOR){shape.Width, shape.Height, shape.Format, shape.NumChannels};
    return CUDA_SUCCESS;
}

/* As on a real card, only an array whose memory is to be mapped later tells its size. */
static CUresult tell_size(CUDA_ARRAY_MEMORY_REQUIREMENTS *answer, bool is_deferred, uint64_t bytes,
                          CUdevice device) {
    REQUIRE_DEVICE(device);
    REQUIRE(answer && is_deferred);
    *answer = (CUDA_ARRAY_MEMORY_REQUIREMENTS){.size = round_up(bytes, 65536), .alignment = 65536};
    return CUDA_SUCCESS;
}

API CUresult cuArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS *answer, CUarray array,
                                          CUdevice device) {
    ENTER();
    REQUIRE_HANDLE(array, KIND_ARRAY);
    return tell_size(answer, array->shape.Flags & CUDA_ARRAY3D_DEFERRED_MAPPING, bytes_of(&array->shape),
                     device);
}

API CUresult cuMipmappedArrayGetMemoryRequirements(CUDA_ARRAY_MEMORY_REQUIREMENTS *answer,
                                                   CUmipmappedArray mipmap, CUdevice device) {
    ENTER();
    REQUIRE_HANDLE(mipmap, KIND_MIPMAP);
    return tell_size(answer, mipmap->is_deferred, mipmap->bytes, device);
}

CUresult locate_in_array(CUarray array, size_t x_bytes, size_t y, size_t width_bytes, size_t height,
                         struct copy_side *side) {
    REQUIRE_HANDLE(array, KIND_ARRAY);
    size_t row_bytes = array->shape.Width * element_bytes(&array->shape),
           rows = max_u64(array->shape.Height, 1);
    REQUIRE(array->address && x_bytes <= row_bytes && width_bytes <= row_bytes - x_bytes && y <= rows &&
            height <= rows - y);
    uint64_t pitch = pitch_of(&array->shape);
    *side = (struct copy_side){array->address + y * pitch + x_bytes, pitch, CU_MEMORYTYPE_DEVICE};
    return CUDA_SUCCESS;
}

static size_t halve(size_t extent, unsigned times) {
    return extent ? max_u64(extent >> times, 1) : 0;
}

static CUDA_ARRAY3D_DESCRIPTOR level_shape(CUDA_ARRAY3D_DESCRIPTOR shape, unsigned level) {
    shape.Width = halve(shape.Width, level);
    shape.Height = halve(shape.Height, level);
    shape.Depth = halve(shape.Depth, shape.Flags & (CUDA_ARRAY3D_LAYERED | CUDA_ARRAY3D_CUBEMAP) ? 0 : level);
    return shape;
}

static void destroy_mipmap(void *object) {
    CUmipmappedArray mipmap = object;
    for (unsigned level = 0; level < mipmap->level_count; level++)
        object_free(mipmap->levels[level]);
    if (mipmap->storage)
        object_free(mipmap->storage);
}

API CUresult cuMipmappedArrayCreate(CUmipmappedArray *created, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                                    unsigned levels) {
    ENTER_CONTEXT();
    REQUIRE(created);
    TRY(check_shape(shape));
    levels = (unsigned)min_u64(max_u64(levels, 1),
                               64 - __builtin_clzll(shape->Width | shape->Height | shape->Depth));
    uint64_t offsets[MAX_LEVELS + 1] = {0};
    CUDA_ARRAY3D_DESCRIPTOR shapes[MAX_LEVELS];
    for (unsigned level = 0; level < levels; level++) {
        shapes[level] = level_shape(*shape, level);
        offsets[level + 1] = offsets[level] + bytes_of(&shapes[level]);
    }
    struct allocation *storage;
    TRY(allocate_storage(context, shape->Flags, offsets[levels], &storage));
    CUmipmappedArray mipmap = *created =
        NEW_OBJECT(struct CUmipmappedArray_st, KIND_MIPMAP, context, destroy_mipmap);
    *mipmap = (struct CUmipmappedArray_st){
        mipmap->object, storage, offsets[levels], shape->Flags & CUDA_ARRAY3D_DEFERRED_MAPPING, levels, {0}};
    for (unsigned level = 0; level < levels; level++) {
        CUarray array = mipmap->levels[level] = NEW_OBJECT(struct CUarray_st, KIND_ARRAY, NULL, NULL);
        *array = (struct CUarray_st){array->object, shapes[level], NULL,
                                     storage ? storage->address + offsets[level] : 0, true};
    }
    return CUDA_SUCCESS;
}

API CUresult cuMipmappedArrayGetLevel(CUarray *array, CUmipmappedArray mipmap, unsigned level) {
    ENTER();
    REQUIRE_HANDLE(mipmap, KIND_MIPMAP);
    REQUIRE(array && level < mipmap->level_count);
    *array = mipmap->levels[level];
    return CUDA_SUCCESS;
}

API CUresult cuMipmappedArrayDestroy(CUmipmappedArray mipmap) {
    ENTER();
    REQUIRE_HANDLE(mipmap, KIND_MIPMAP);
    object_free(mipmap);
    return CUDA_SUCCESS;
}
