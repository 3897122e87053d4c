/* Sizes, times and the arithmetic on them. */
#ifndef GPUPOOL_UNITS_H
#define GPUPOOL_UNITS_H

#include <stdint.h>
#include <sys/param.h>
#include <time.h>

#define KIB UINT64_C(1024)
#define MIB (1024 * KIB)
#define US INT64_C(1000)
#define MS (1000 * US)
#define SECOND (1000 * MS)

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* More than any share. Sizes saturate here, so that a wild argument cannot wrap round to one that fits. */
#define TOO_MANY_BYTES (UINT64_C(1) << 46)

static inline uint64_t saturating_product(uint64_t a, uint64_t b) {
    uint64_t product;
    return __builtin_mul_overflow(a, b, &product) ? TOO_MANY_BYTES : MIN(product, TOO_MANY_BYTES);
}

static inline uint64_t round_up(uint64_t bytes, uint64_t unit) {
    return (MIN(bytes, TOO_MANY_BYTES) + unit - 1) / unit * unit;
}

static inline uint64_t excess(uint64_t amount, uint64_t threshold) {
    return amount > threshold ? amount - threshold : 0;
}

static inline int64_t clock_ns(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * SECOND + time.tv_nsec;
}

static inline int64_t now_ns(void) {
    return clock_ns(CLOCK_MONOTONIC);
}

/* Good to a few milliseconds, and several times cheaper. */
static inline int64_t coarse_now_ns(void) {
    return clock_ns(CLOCK_MONOTONIC_COARSE);
}

/* May return early, on a signal. */
static inline void sleep_ns(int64_t duration) {
    nanosleep(&(struct timespec){duration / SECOND, duration % SECOND}, NULL);
}

#endif
