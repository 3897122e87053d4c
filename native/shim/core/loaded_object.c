#include "core/loaded_object.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

static int match_segment(struct dl_phdr_info *object, size_t size, void *data) {
    (void)size;
    struct segment *wanted = data;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *header = &object->dlpi_phdr[i];
        struct segment segment = {
            .start = object->dlpi_addr + header->p_vaddr,
            .end = object->dlpi_addr + header->p_vaddr + header->p_memsz,
            .protection = (header->p_flags & PF_R ? PROT_READ : 0) |
                          (header->p_flags & PF_W ? PROT_WRITE : 0) |
                          (header->p_flags & PF_X ? PROT_EXEC : 0),
        };
        if (header->p_type == PT_LOAD && segment_holds(segment, (void *)wanted->start)) {
            *wanted = segment;
            return 1;
        }
    }
    return 0;
}

struct segment segment_around(const void *address) {
    struct segment segment = {.start = (uintptr_t)address};
    return dl_iterate_phdr(match_segment, &segment) ? segment : (struct segment){0};
}

void *symbol_entry_of(const void *function) {
    Dl_info found;
    void *entry = NULL;
    return dladdr1(function, &found, &entry, RTLD_DL_SYMENT) && found.dli_saddr == function ? entry : NULL;
}

/* The loader skips a symbol that is not global. The change stays in this process's copy of the page. */
void withdraw_symbols(void *const *entries, size_t count, struct segment table) {
    uintptr_t start = table.start & -(uintptr_t)getpagesize();
    if (!table.end || mprotect((void *)start, table.end - start, table.protection | PROT_WRITE))
        return;
    for (size_t i = 0; i < count; i++)
        ((ElfW(Sym) *)entries[i])->st_info = ELF64_ST_INFO(STB_LOCAL, STT_FUNC);
    mprotect((void *)start, table.end - start, table.protection);
}
