/* A PTX interpreter for simple kernels: scalar arithmetic, branches, atomics, shared memory and barriers. */
#ifndef SIMULATED_PTX_H
#define SIMULATED_PTX_H

#include "cuda_abi.h"

#include <stdbool.h>

enum { PTX_MAX_PARAMETER_BYTES = 4096, PTX_ERROR_BYTES = 256 };

struct ptx_parameter {
    size_t offset, bytes;
};

struct ptx_kernel {
    char *name;
    struct ptx_parameter *parameters;
    struct instruction *instructions;
    size_t parameter_count, instruction_count;
    size_t parameter_bytes, shared_bytes, local_bytes;
    unsigned register_count;
    bool has_barrier, is_empty;
};

/* A .global or .const variable. All of a program's lie in one block of device memory. */
struct ptx_variable {
    char *name;
    size_t offset, bytes;
    char *initial;
    size_t initial_bytes;
};

struct ptx_program {
    unsigned version, target; /* 90 for PTX 9.0; 75 for sm_75 */
    struct ptx_kernel *kernels;
    struct ptx_variable *variables;
    size_t kernel_count, variable_count, variable_bytes;
    bool has_managed_variables;
};

/* A run of device addresses and where their contents are. */
struct window {
    uint64_t address, bytes;
    char *host;
    bool writable;
};

struct ptx_shape {
    unsigned grid[3], block[3], dynamic_shared_bytes;
};

struct ptx_launch {
    const struct ptx_kernel *kernel;
    struct ptx_shape shape;
    const char *parameters;
    uint64_t variables_address, start_ns;
    unsigned clock_mhz;
    int device;
    bool (*find_window)(int device, uint64_t address, struct window *window);

    uint64_t executed_instructions, longest_wait_ns; /* what the run cost */
};

/* NULL, with the line and the cause in `error`, if the text is malformed or beyond this interpreter. */
struct ptx_program *ptx_parse(const char *text, char error[PTX_ERROR_BYTES]);
void ptx_free(struct ptx_program *program);
CUresult ptx_run(struct ptx_launch *launch);

#endif
