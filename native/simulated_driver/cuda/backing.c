/* The contents of device memory. They cost the host nothing until they are touched. */
#include "memory.h"

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

struct memory *all_memory;

/* Each share has one `struct memory` in a process, however often it is imported. */
static struct memory *shared[MAX_SHARES];

/* Like the real driver, takes back what the process's pools do not use before it gives up. */
CUresult charge(int device, uint64_t bytes) {
    if (device == HOST || memory_charge(devices[device].card, bytes))
        return CUDA_SUCCESS;
    pools_trim(device, false);
    return memory_charge(devices[device].card, bytes) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void refund(int device, uint64_t bytes) {
    if (device != HOST && bytes)
        memory_refund(devices[device].card, bytes);
}

struct memory *memory_new(int device, uint64_t bytes, uint64_t charged_bytes) {
    struct memory *memory = host_resize(NULL, sizeof *memory);
    *memory = (struct memory){.bytes = bytes,
                              .charged_bytes = charged_bytes,
                              .device = device,
                              .share = NOT_SHARED,
                              .references = 1,
                              .next = all_memory};
    if (all_memory)
        all_memory->previous = memory;
    return all_memory = memory;
}

/* Managed memory is a shared mapping, as the real one is. */
static char *map(const struct memory *memory) {
    if (memory->share == NOT_SHARED && !memory->is_managed)
        return pages_map(memory->bytes);
    int access = PROT_READ | PROT_WRITE;
    void *host =
        memory->is_managed
            ? mmap(NULL, memory->bytes, access, MAP_SHARED | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)
            : mmap(NULL, memory->bytes, access, MAP_SHARED, machine_file, SHARE_OFFSET(memory->share));
    return host == MAP_FAILED ? NULL : host;
}

char *memory_contents(struct memory *memory) {
    if (!memory->host)
        memory->host = map(memory);
    return memory->host;
}

void memory_forget_contents(struct memory *memory) {
    if (memory->host && !memory->is_borrowed)
        munmap(memory->host, memory->bytes);
    memory->host = NULL;
}

void memory_release(struct memory *memory) {
    if (--memory->references)
        return;
    memory_forget_contents(memory);
    if (memory->share == NOT_SHARED) {
        refund(memory->device, memory->charged_bytes);
    } else {
        shared[memory->share] = NULL;
        share_leave(memory->share);
    }
    *(memory->previous ? &memory->previous->next : &all_memory) = memory->next;
    if (memory->next)
        memory->next->previous = memory->previous;
    free(memory);
}

/* Moves the contents into the machine's file, where other processes can map them. */
CUresult memory_export(struct memory *memory) {
    if (memory->share != NOT_SHARED)
        return CUDA_SUCCESS;
    int share = share_create(memory->device == HOST ? -1 : devices[memory->device].card, memory->bytes,
                             memory->charged_bytes);
    REQUIRE_OR(share >= 0, CUDA_ERROR_OUT_OF_MEMORY);
    shared[memory->share = share] = memory;
    char *private = memory->host;
    memory->host = NULL;
    if (!private)
        return CUDA_SUCCESS;
    if (memory_contents(memory))
        pages_move(memory->host, private, memory->bytes);
    munmap(private, memory->bytes);
    return memory->host ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult memory_import(int share, uint64_t serial, struct memory **memory) {
    REQUIRE_OR(share_join(share, serial), CUDA_ERROR_INVALID_HANDLE);
    if ((*memory = shared[share])) {
        (*memory)->references++;
        return CUDA_SUCCESS;
    }
    int card = machine->shares[share].card, device = device_count - 1;
    while (device != HOST && devices[device].card != card)
        device--;
    if (card >= 0 && device == HOST) {
        share_leave(share);
        return CUDA_ERROR_INVALID_DEVICE;
    }
    *memory = shared[share] = memory_new(device, machine->shares[share].bytes, 0);
    (*memory)->share = share;
    return CUDA_SUCCESS;
}

/* The descriptor holds the share's lock, so it keeps the memory alive wherever it is sent, as a real one
 * does. Its file position says which share it is. */
CUresult export_descriptor(struct memory *memory, int *descriptor) {
    TRY(memory_export(memory));
    REQUIRE_OR((*descriptor = machine_reopen()) >= 0, CUDA_ERROR_OPERATING_SYSTEM);
    if (hold_byte(*descriptor, SHARE_LOCK_BYTE(memory->share), true) &&
        lseek(*descriptor, SHARE_OFFSET(memory->share), SEEK_SET) >= 0)
        return CUDA_SUCCESS;
    close(*descriptor);
    return CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult import_descriptor(int descriptor, struct memory **memory) {
    struct stat given, own;
    REQUIRE(fstat(descriptor, &given) == 0 && fstat(machine_file, &own) == 0);
    REQUIRE(given.st_dev == own.st_dev && given.st_ino == own.st_ino);
    uint64_t share = lseek(descriptor, 0, SEEK_CUR) / SHARE_STRIDE - 1;
    REQUIRE(share < MAX_SHARES);
    return memory_import((int)share, machine->shares[share].serial, memory);
}
