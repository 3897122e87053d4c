/* How many blocks fit on a multiprocessor, by threads and shared memory. Registers are no limit here. */
#include "modules.h"

enum { WARP_THREADS = 32 };
typedef size_t (*shared_bytes_of_block)(int block_threads);

static const struct card_spec *spec_of(CUfunction function) {
    return &card_of(function->module->object.context->device)->spec;
}

static int active_blocks(CUfunction function, int block_threads, size_t dynamic_bytes) {
    if (block_threads > MAX_BLOCK_THREADS || dynamic_bytes > MAX_SHARED_BYTES ||
        (int64_t)dynamic_bytes > function->settings.max_dynamic_shared_bytes)
        return 0;
    uint64_t by_threads =
        spec_of(function)->threads_per_multiprocessor / round_up(block_threads, WARP_THREADS);
    uint64_t by_memory = MAX_SHARED_BYTES / max_u64(1, function->kernel->shared_bytes + dynamic_bytes);
    return (int)min_u64(BLOCKS_PER_MULTIPROCESSOR, min_u64(by_threads, by_memory));
}

API CUresult cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks, CUfunction function,
                                                                  int block_threads, size_t dynamic_bytes,
                                                                  unsigned flags) {
    ENTER_CONTEXT();
    TRY(resolve_function(context, &function));
    REQUIRE(blocks && block_threads > 0 && flags <= CU_OCCUPANCY_DISABLE_CACHING_OVERRIDE);
    *blocks = active_blocks(function, block_threads, dynamic_bytes);
    return CUDA_SUCCESS;
}

API CUresult cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, CUfunction function, int block_threads,
                                                         size_t dynamic_bytes) {
    return cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function, block_threads,
                                                                dynamic_bytes, 0);
}

static CUresult count_multiprocessors(int *count) {
    ENTER_CONTEXT();
    *count = (int)card_of(context->device)->spec.multiprocessors;
    return CUDA_SUCCESS;
}

/* The largest block that keeps the most threads resident. `bytes_of` is the program's, so it runs unlocked.
 */
API CUresult cuOccupancyMaxPotentialBlockSizeWithFlags(int *grid_blocks, int *block_threads,
                                                       CUfunction function, shared_bytes_of_block bytes_of,
                                                       size_t dynamic_bytes, int thread_limit,
                                                       unsigned flags) {
    int multiprocessors, best_blocks = 0, best_threads = 0;
    TRY(count_multiprocessors(&multiprocessors));
    REQUIRE(grid_blocks && block_threads && thread_limit >= 0);
    int threads = thread_limit && thread_limit < MAX_BLOCK_THREADS ? thread_limit : MAX_BLOCK_THREADS;
    for (int blocks; threads; threads = (threads - 1) / WARP_THREADS * WARP_THREADS) {
        TRY(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
            &blocks, function, threads, bytes_of ? bytes_of(threads) : dynamic_bytes, flags));
        if (blocks * threads > best_blocks * best_threads) {
            best_blocks = blocks;
            best_threads = threads;
        }
    }
    *grid_blocks = best_blocks * multiprocessors;
    *block_threads = best_threads;
    return CUDA_SUCCESS;
}

API CUresult cuOccupancyMaxPotentialBlockSize(int *grid_blocks, int *block_threads, CUfunction function,
                                              shared_bytes_of_block bytes_of, size_t dynamic_bytes,
                                              int thread_limit) {
    return cuOccupancyMaxPotentialBlockSizeWithFlags(grid_blocks, block_threads, function, bytes_of,
                                                     dynamic_bytes, thread_limit, 0);
}

API CUresult cuOccupancyAvailableDynamicSMemPerBlock(size_t *bytes, CUfunction function, int blocks,
                                                     int block_threads) {
    ENTER_CONTEXT();
    TRY(resolve_function(context, &function));
    REQUIRE(bytes && blocks > 0 && block_threads > 0 && blocks <= active_blocks(function, block_threads, 0));
    *bytes = min_u64(MAX_SHARED_BYTES / blocks - function->kernel->shared_bytes,
                     function->settings.max_dynamic_shared_bytes);
    return CUDA_SUCCESS;
}
