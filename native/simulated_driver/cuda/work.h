/* Work for a card. Its results are computed in the call that submits it; its time then passes on the card's
 * timeline, and that is what waits, queries and events see. */
#ifndef SIMULATED_WORK_H
#define SIMULATED_WORK_H

#include "../ptx/ptx.h"
#include "driver.h"

enum { MAX_BLOCK_THREADS = 1024, MAX_SHARED_BYTES = 48 << 10, BLOCKS_PER_MULTIPROCESSOR = 16 };

struct CUstream_st {
    struct object object;
    unsigned flags;
    uint64_t last_ticket;
    struct capture *capture;
    bool is_per_thread;
    pthread_t thread;
};

struct CUevent_st {
    struct object object;
    unsigned flags;
    uint64_t ticket, finished_ns; /* the time is saved here when the queue reuses the item */
    uint64_t capture_id;          /* if last recorded in a capture */
};

struct function_settings {
    int64_t max_dynamic_shared_bytes; /* negative if the kernel's own shared memory is too large */
    int carveout_percent;
};

struct CUfunc_st {
    struct object object;
    const struct ptx_kernel *kernel;
    const struct ptx_program *program;
    CUmodule module;
    uint64_t variables_address;
    struct function_settings settings;
    /* Set by the calls that came before cuLaunchKernel, and used by cuLaunchGrid. */
    struct ptx_shape legacy_shape;
    char *legacy_parameters;
};

struct copy_side {
    uint64_t address, pitch;
    int memory_type;
};

/* One piece of work, to do now or to keep in a graph. */
struct operation {
    int type; /* CU_GRAPH_NODE_TYPE_... */
    union {
        struct {
            CUfunction function;
            uint64_t function_serial;
            struct ptx_shape shape;
            char *parameters;
            size_t parameter_bytes;
        } kernel;
        struct {
            struct copy_side to, from;
            size_t width_bytes, height;
        } copy;
        CUDA_MEMSET_NODE_PARAMS fill;
        struct {
            CUhostFn function;
            void *data;
        } host;
        struct {
            uint64_t address, bytes;
            int device;
        } memory;
        CUgraph child;
    };
};

/* queue.c. These may let go of the library's lock. */
uint64_t enqueue(int device, uint64_t duration_ns, CUevent event);
bool ticket_finished(int device, uint64_t ticket);
void wait_for_ticket(int device, uint64_t ticket);
uint64_t event_time_ns(CUevent event);

/* streams.c */
CUstream stream_new(CUcontext context, unsigned flags);
CUresult resolve_stream(CUstream *stream);
void occupy(CUstream stream, uint64_t duration_ns, CUevent event);
CUresult perform(CUstream stream, const struct operation *operation, uint64_t *duration_ns);
CUresult submit(CUstream stream, const struct operation *operation);
CUresult finish_waiting(CUcontext context, uint64_t ticket);
CUresult report_fault(CUcontext context);
CUresult synchronize_context(CUcontext context);

/* capture.c */
CUresult check_capture_safety(void);
CUresult check_not_capturing(CUstream stream);
CUresult check_legacy_stream(CUcontext context);
CUresult check_context_not_capturing(CUcontext context);
CUresult capture_operation(CUstream stream, const struct operation *operation);
uint64_t capture_id(CUstream stream);
CUresult capture_join(CUstream stream, uint64_t id);
void capture_leave(CUstream stream);

/* copies.c, arrays.c */
CUresult perform_copy(int device, const struct operation *operation, uint64_t *duration_ns);
CUresult perform_fill(const CUDA_MEMSET_NODE_PARAMS *fill, uint64_t *duration_ns);
CUresult locate_in_array(CUarray array, size_t x_bytes, size_t y, size_t width_bytes, size_t height,
                         struct copy_side *side);

/* launches.c, modules.c */
CUresult plan_kernel(CUcontext context, const CUDA_KERNEL_NODE_PARAMS *launch,
                     char parameters[PTX_MAX_PARAMETER_BYTES], struct operation *operation);
CUresult perform_kernel(CUcontext context, const struct operation *operation, uint64_t *duration_ns);
CUresult resolve_function(CUcontext context, CUfunction *function);

#endif
