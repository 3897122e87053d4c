/* The host pages behind device memory. One that nothing has written stays untouched, and costs nothing. */
#include "memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { PAGES_AT_ONCE = 512 };
static const uint64_t PRESENT_OR_SWAPPED = 3ULL << 62; /* in an entry of /proc/PID/pagemap */

char *pages_map(uint64_t bytes) {
    void *start =
        mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return start == MAP_FAILED ? NULL : start;
}

/* The page map only saves reading gigabytes of zeros. Without it, every page is looked at. */
static void copy_written(char *to, const char *from, size_t count, int page_map) {
    static const char zeros[HOST_PAGE_BYTES];
    uint64_t entries[PAGES_AT_ONCE];
    ssize_t entry_bytes = (ssize_t)(count * sizeof *entries);
    off_t position = (off_t)((uintptr_t)from / HOST_PAGE_BYTES * sizeof *entries);
    bool is_known = pread(page_map, entries, entry_bytes, position) == entry_bytes;
    for (size_t page = 0; page < count; page++, to += HOST_PAGE_BYTES, from += HOST_PAGE_BYTES)
        if ((!is_known || entries[page] & PRESENT_OR_SWAPPED) && memcmp(from, zeros, HOST_PAGE_BYTES) != 0)
            memcpy(to, from, HOST_PAGE_BYTES);
}

/* `to` reads as zero, and `from` is from `pages_map`. It is given up bit by bit, so nothing is held twice. */
void pages_move(char *to, char *from, uint64_t bytes) {
    bool has_small_pages = getpagesize() == HOST_PAGE_BYTES; /* not on every aarch64 host */
    int page_map = has_small_pages ? open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC) : -1;
    for (uint64_t done = 0, step; (step = min_u64(bytes - done, PAGES_AT_ONCE * HOST_PAGE_BYTES));
         done += step) {
        copy_written(to + done, from + done, round_up(step, HOST_PAGE_BYTES) / HOST_PAGE_BYTES, page_map);
        if (has_small_pages)
            madvise(from + done, step, MADV_DONTNEED);
    }
    if (page_map >= 0)
        close(page_map);
}
