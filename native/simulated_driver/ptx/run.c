/* Runs a launch: block after block, and within a block each thread up to its next barrier. */
#include "instruction.h"

#include <stdlib.h>

enum {
    WINDOWS = 4,
    WARP_SIZE = 32,
    CLOCK_STEP_NS = 32,
    READS_PER_DOUBLING = 256,
    LONGEST_SLEEP_NS = 1000000
};

/* A thread's own time. Sleeping and reading the clock move it on; the host never waits. */
struct thread_clock {
    uint64_t elapsed_ns, reads;
    uint64_t reading, previous_reading, previous_gap;
    bool compared, counts_cycles;
};

struct thread {
    uint64_t *registers;
    char *local;
    const struct instruction *next; /* NULL once it has ended */
    struct thread_clock clock;
};

struct run {
    struct ptx_launch *launch;
    char *shared;
    size_t shared_bytes;
    struct window windows[WINDOWS];
    unsigned oldest_window;
};

static bool covers(uint64_t total, uint64_t offset, uint64_t bytes) {
    return offset < total && bytes <= total - offset;
}

static char *find_global(struct run *run, uint64_t address, size_t bytes, bool writes) {
    struct window *window = run->windows;
    while (window < run->windows + WINDOWS && address - window->address >= window->bytes)
        window++;
    if (window == run->windows + WINDOWS) {
        window = &run->windows[run->oldest_window++ % WINDOWS];
        if (!run->launch->find_window(run->launch->device, address, window))
            return NULL;
    }
    uint64_t offset = address - window->address;
    return covers(window->bytes, offset, bytes) && (window->writable || !writes) ? window->host + offset
                                                                                 : NULL;
}

static CUresult locate(struct run *run, const struct thread *thread, const struct instruction *instruction,
                       uint64_t address, char **host) {
    const struct ptx_kernel *kernel = run->launch->kernel;
    size_t bytes = instruction->type.bits / 8 * instruction->lanes;
    uint64_t space = instruction->space == SPACE_GENERIC ? address >> 60 : instruction->space;
    uint32_t offset = (uint32_t)address;
    if (space == SPACE_PARAM && instruction->opcode == OP_ld)
        *host =
            covers(kernel->parameter_bytes, offset, bytes) ? (char *)run->launch->parameters + offset : NULL;
    else if (space == SPACE_SHARED)
        *host = covers(run->shared_bytes, offset, bytes) ? run->shared + offset : NULL;
    else if (space == SPACE_LOCAL)
        *host = covers(kernel->local_bytes, offset, bytes) ? thread->local + offset : NULL;
    else
        *host = find_global(run, address, bytes, instruction->opcode != OP_ld);
    return !*host                  ? CUDA_ERROR_ILLEGAL_ADDRESS
           : address & (bytes - 1) ? CUDA_ERROR_MISALIGNED_ADDRESS
                                   : CUDA_SUCCESS;
}

static uint64_t value_of(const struct thread *thread, struct operand operand) {
    return thread->registers[operand.base] + operand.offset;
}

static CUresult load_or_store(struct run *run, struct thread *thread, const struct instruction *instruction) {
    char *host;
    size_t bytes = instruction->type.bits / 8;
    TRY(locate(run, thread, instruction, value_of(thread, instruction->operands[0]), &host));
    for (unsigned lane = 1; lane <= instruction->lanes; lane++, host += bytes) {
        uint64_t value = value_of(thread, instruction->operands[lane]);
        if (instruction->opcode == OP_st) {
            memcpy(host, &value, bytes);
        } else {
            memcpy(&value, host, bytes);
            thread->registers[instruction->operands[lane].base] = extend(instruction->type, value);
        }
    }
    return CUDA_SUCCESS;
}

/* Really atomic, because another process may have imported the memory. */
static CUresult update_atomically(struct run *run, struct thread *thread,
                                  const struct instruction *instruction) {
    char *host;
    TRY(locate(run, thread, instruction, value_of(thread, instruction->operands[1]), &host));
    uint64_t sources[4] = {0, value_of(thread, instruction->operands[2]),
                           value_of(thread, instruction->operands[3])};
    for (bool stored = false; !stored;) {
        uint64_t old = sources[0], new = compute(instruction, instruction->inner_opcode, sources);
        sources[0] = instruction->type.bits == 32
                         ? __sync_val_compare_and_swap((uint32_t *)host, (uint32_t)old, (uint32_t)new)
                         : __sync_val_compare_and_swap((uint64_t *)host, old, new);
        stored = sources[0] == old;
    }
    thread->registers[instruction->operands[0].base] = sources[0];
    return CUDA_SUCCESS;
}

/* The step grows, so that any loop on the clock ends soon, even one that skip_spinning cannot follow. */
static uint64_t read_clock(struct thread_clock *clock, const struct ptx_launch *launch, bool counts_cycles) {
    clock->elapsed_ns += (uint64_t)CLOCK_STEP_NS << min_u64(clock->reads++ / READS_PER_DOUBLING, 20);
    clock->previous_reading = clock->reading;
    clock->compared = false;
    clock->counts_cycles = counts_cycles;
    return clock->reading = counts_cycles ? clock->elapsed_ns * launch->clock_mhz / 1000
                                          : launch->start_ns + clock->elapsed_ns;
}

/* If the two sides of the first comparison after each clock reading close in at the clock's own pace, the
 * thread is spinning until they meet: go straight to that moment. */
static void skip_spinning(struct thread_clock *clock, const struct ptx_launch *launch, struct type type,
                          const uint64_t sides[2]) {
    int64_t difference = (int64_t)extend((struct type){'s', type.bits}, sides[0] - sides[1]);
    uint64_t gap = difference < 0 ? -(uint64_t)difference : (uint64_t)difference;
    if (clock->previous_gap > gap && clock->previous_gap - gap == clock->reading - clock->previous_reading)
        clock->elapsed_ns += clock->counts_cycles ? gap * 1000 / launch->clock_mhz : gap;
    clock->previous_gap = gap;
    clock->compared = true;
}

static uint64_t evaluate(struct run *run, struct thread *thread, const struct instruction *instruction) {
    const struct operand *operands = instruction->operands;
    uint64_t sources[4] = {value_of(thread, operands[1]), value_of(thread, operands[2]),
                           value_of(thread, operands[3]), value_of(thread, operands[4])};
    struct type half = {'b', instruction->type.bits / 2 + instruction->type.bits % 2};
    switch (instruction->opcode) {
    case OP_mov:
        return extend(instruction->type, sources[0]);
    case OP_selp:
        return sources[2] ? sources[0] : sources[1];
    case OP_cvt:
        return convert(instruction, sources[0]);
    case OP_cvta:
        return instruction->from_generic ? sources[0] - SPACE_BASE(instruction->space)
                                         : sources[0] + SPACE_BASE(instruction->space);
    case OP_pack:
        return extend(half, sources[0]) | extend(half, sources[1]) << half.bits;
    case OP_unpack:
        thread->registers[operands[1].base] = extend(half, sources[1] >> half.bits);
        return extend(half, sources[1]);
    case OP_timer:
    case OP_clock:
        return extend(instruction->type,
                      read_clock(&thread->clock, run->launch, instruction->opcode == OP_clock));
    case OP_setp:
        if (thread->clock.reads && !thread->clock.compared)
            skip_spinning(&thread->clock, run->launch, instruction->type, sources);
        return (instruction->comparison & order(instruction->type, sources[0], sources[1])) != 0;
    default:
        return compute(instruction, instruction->opcode, sources);
    }
}

static CUresult run_to_barrier(struct run *run, struct thread *thread) {
    struct ptx_launch *launch = run->launch;
    while (thread->next) {
        const struct instruction *instruction = thread->next++;
        launch->executed_instructions++;
        if ((thread->registers[instruction->guard] != 0) != instruction->guard_value)
            continue;
        switch (instruction->opcode) {
        case OP_ld:
        case OP_st:
            TRY(load_or_store(run, thread, instruction));
            break;
        case OP_atom:
        case OP_red:
            TRY(update_atomically(run, thread, instruction));
            break;
        case OP_bra:
            thread->next = &launch->kernel->instructions[instruction->target];
            break;
        case OP_ret:
        case OP_exit:
            thread->next = NULL;
            break;
        case OP_bar:
        case OP_barrier:
            return CUDA_SUCCESS;
        case OP_membar:
        case OP_fence:
            break;
        case OP_nanosleep:
            thread->clock.elapsed_ns +=
                min_u64((uint32_t)value_of(thread, instruction->operands[0]), LONGEST_SLEEP_NS);
            break;
        case OP_trap:
            return CUDA_ERROR_LAUNCH_FAILED;
        default:
            thread->registers[instruction->operands[0].base] = evaluate(run, thread, instruction);
        }
    }
    launch->longest_wait_ns = max_u64(launch->longest_wait_ns, thread->clock.elapsed_ns);
    return CUDA_SUCCESS;
}

static void set_position(uint64_t *position, uint64_t *size, const unsigned extent[3], uint64_t index) {
    for (int axis = 0; axis < 3; index /= extent[axis++]) {
        position[axis] = index % extent[axis];
        size[axis] = extent[axis];
    }
}

static void start_thread(const struct ptx_launch *launch, struct thread *thread, uint64_t block,
                         unsigned index) {
    uint64_t *registers = thread->registers;
    *thread = (struct thread){registers, thread->local, launch->kernel->instructions, {0}};
    registers[REGISTER_VARIABLES] = launch->variables_address;
    registers[REGISTER_DYNAMIC_SHARED] = launch->kernel->shared_bytes;
    registers[REGISTER_LANE] = index % WARP_SIZE;
    set_position(registers + REGISTER_THREAD, registers + REGISTER_BLOCK_SIZE, launch->shape.block, index);
    set_position(registers + REGISTER_BLOCK, registers + REGISTER_GRID_SIZE, launch->shape.grid, block);
}

/* Without barriers, each thread ends before the next starts, and they all use the first one's storage. */
static CUresult run_block(struct run *run, struct thread *threads, unsigned count, uint64_t block) {
    bool has_barrier = run->launch->kernel->has_barrier;
    for (unsigned index = 0; index < count; index++) {
        struct thread *thread = &threads[has_barrier ? index : 0];
        start_thread(run->launch, thread, block, index);
        TRY(run_to_barrier(run, thread));
    }
    for (bool waiting = has_barrier; waiting;) {
        waiting = false;
        for (unsigned index = 0; index < count; index++) {
            TRY(run_to_barrier(run, &threads[index]));
            waiting |= threads[index].next != NULL;
        }
    }
    return CUDA_SUCCESS;
}

CUresult ptx_run(struct ptx_launch *launch) {
    const struct ptx_kernel *kernel = launch->kernel;
    const struct ptx_shape *shape = &launch->shape;
    unsigned count = shape->block[0] * shape->block[1] * shape->block[2],
             stored = kernel->has_barrier ? count : 1;
    size_t register_bytes = kernel->register_count * sizeof(uint64_t),
           thread_bytes = register_bytes + round_up(kernel->local_bytes, 16);
    struct run run = {.launch = launch, .shared_bytes = kernel->shared_bytes + shape->dynamic_shared_bytes};
    struct thread *threads = calloc(1, stored * (sizeof *threads + thread_bytes) + run.shared_bytes);
    if (!threads)
        return CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES;
    char *storage = (char *)(threads + stored);
    for (unsigned index = 0; index < stored; index++, storage += thread_bytes)
        threads[index] = (struct thread){.registers = (uint64_t *)storage, .local = storage + register_bytes};
    run.shared = storage;
    CUresult result = CUDA_SUCCESS;
    uint64_t blocks = (uint64_t)shape->grid[0] * shape->grid[1] * shape->grid[2];
    for (uint64_t block = 0; block < blocks && !result; block++)
        result = run_block(&run, threads, count, block);
    free(threads);
    return result;
}
