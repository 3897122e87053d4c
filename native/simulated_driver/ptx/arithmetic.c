/* The instructions that only compute a value. */
#include "instruction.h"

#include <fenv.h>
#include <math.h>

static const int HOST_ROUNDINGS[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};

enum ordering order(struct type type, uint64_t a, uint64_t b) {
    if (type.kind == 'f') {
        double x = to_real(type, a), y = to_real(type, b);
        return x < y ? LESS : x > y ? GREATER : x == y ? EQUAL : UNORDERED;
    }
    a = extend(type, a);
    b = extend(type, b);
    return a == b ? EQUAL : (type.kind == 's' ? (int64_t)a < (int64_t)b : a < b) ? LESS : GREATER;
}

static uint64_t multiply(const struct instruction *instruction, uint64_t a, uint64_t b) {
    if (instruction->product != PRODUCT_HIGH)
        return a * b;
    if (instruction->type.kind == 's')
        return (uint64_t)((__int128)(int64_t)a * (int64_t)b >> instruction->type.bits);
    return (uint64_t)((unsigned __int128)a * b >> instruction->type.bits);
}

/* A card does not trap on division by zero; the result is unspecified. */
static uint64_t divide(struct type type, uint64_t a, uint64_t b) {
    if (!b)
        return UINT64_MAX;
    return type.kind != 's' ? a / b : b == UINT64_MAX ? -a : (uint64_t)((int64_t)a / (int64_t)b);
}

static uint64_t insert_bits(uint64_t field, uint64_t base, uint8_t position, uint8_t length) {
    if (position > 63)
        return base;
    uint64_t mask = (length > 63 ? UINT64_MAX : (1ULL << length) - 1) << position;
    return (base & ~mask) | (field << position & mask);
}

static uint64_t compute_integer(const struct instruction *instruction, int opcode,
                                const uint64_t sources[4]) {
    struct type type = instruction->type;
    uint64_t a = extend(type, sources[0]), b = extend(type, sources[1]);
    uint32_t shift = (uint32_t)sources[1];
    switch (opcode) {
    case OP_add:
        return a + b;
    case OP_sub:
        return a - b;
    case OP_mul:
        return multiply(instruction, a, b);
    case OP_mad:
        return multiply(instruction, a, b) + sources[2];
    case OP_div:
        return divide(type, a, b);
    case OP_rem:
        return a - divide(type, a, b) * b;
    case OP_abs:
        return (int64_t)a < 0 ? -a : a;
    case OP_neg:
        return -a;
    case OP_min:
        return order(type, a, b) == LESS ? a : b;
    case OP_max:
        return order(type, a, b) == LESS ? b : a;
    case OP_and:
        return a & b;
    case OP_or:
        return a | b;
    case OP_xor:
        return a ^ b;
    case OP_not:
        return ~a;
    case OP_shl:
        return shift > 63 ? 0 : a << shift;
    case OP_shr:
        return type.kind == 's' ? (uint64_t)((int64_t)a >> min_u64(shift, 63)) : shift > 63 ? 0 : a >> shift;
    case OP_popc:
        return __builtin_popcountll(a);
    case OP_clz:
        return a ? __builtin_clzll(a) - (64 - type.bits) : type.bits;
    case OP_bfi:
        return insert_bits(a, b, (uint8_t)sources[2], (uint8_t)sources[3]);
    case OP_inc:
        return a >= b ? 0 : a + 1;
    case OP_cas:
        return a == b ? sources[2] : a;
    default:
        return b; /* exch */
    }
}

/* A double has over twice a float's digits, so rounding through it is exact for + - * / and sqrt. */
static double compute_real(struct type type, int opcode, const volatile uint64_t sources[4]) {
    double a = to_real(type, sources[0]), b = to_real(type, sources[1]), c = to_real(type, sources[2]);
    switch (opcode) {
    case OP_add:
        return a + b;
    case OP_sub:
        return a - b;
    case OP_mul:
        return a * b;
    case OP_mad:
    case OP_fma:
        return type.bits == 32 ? fmaf((float)a, (float)b, (float)c) : fma(a, b, c);
    case OP_div:
        return a / b;
    case OP_abs:
        return fabs(a);
    case OP_neg:
        return -a;
    case OP_min:
        return fmin(a, b);
    case OP_max:
        return fmax(a, b);
    case OP_sqrt:
        return sqrt(a);
    case OP_rsqrt:
        return 1 / sqrt(a);
    case OP_rcp:
        return 1 / a;
    case OP_ex2:
        return exp2(a);
    case OP_lg2:
        return log2(a);
    case OP_sin:
        return sin(a);
    case OP_cos:
        return cos(a);
    case OP_tanh:
        return tanh(a);
    default:
        return b; /* exch */
    }
}

/* Operands and results pass through volatiles, or the compiler may move the arithmetic past these calls. */
static void set_rounding(const struct instruction *instruction, bool own) {
    if (instruction->rounding != ROUND_NEAREST)
        fesetround(own ? HOST_ROUNDINGS[instruction->rounding] : FE_TONEAREST);
}

uint64_t compute(const struct instruction *instruction, int opcode, const uint64_t sources[4]) {
    struct type type = instruction->type;
    if (type.kind != 'f') {
        type.bits *= instruction->product == PRODUCT_WIDE ? 2 : 1;
        return extend(type, compute_integer(instruction, opcode, sources));
    }
    set_rounding(instruction, true);
    volatile uint64_t result = from_real(type, compute_real(type, opcode, sources));
    set_rounding(instruction, false);
    return result;
}

static uint64_t clamp_to_integer(struct type type, long double value) {
    uint64_t most = UINT64_MAX >> (64 - type.bits) >> (type.kind == 's');
    long double least = type.kind == 's' ? -(long double)most - 1 : 0;
    if (isnan(value))
        return 0;
    return value >= most ? most : value < 0 ? (uint64_t)(int64_t)fmaxl(value, least) : (uint64_t)value;
}

/* A long double holds every source value exactly, so there is one rounding only. */
static uint64_t convert_rounding(const struct instruction *instruction, const volatile uint64_t *source) {
    struct type from = instruction->source_type, to = instruction->type;
    uint64_t bits = extend(from, *source);
    long double value = from.kind == 'f'   ? to_real(from, bits)
                        : from.kind == 's' ? (long double)(int64_t)bits
                                           : (long double)bits;
    if (instruction->rounds_to_integer)
        value = nearbyintl(value);
    if (to.kind != 'f')
        return clamp_to_integer(to, value);
    if (instruction->saturates)
        value = fminl(fmaxl(value, 0), 1);
    return from_real(to, to.bits == 32 ? (double)(float)value : (double)value);
}

uint64_t convert(const struct instruction *instruction, uint64_t source) {
    if (instruction->source_type.kind != 'f' && instruction->type.kind != 'f' && !instruction->saturates)
        return extend(instruction->type, extend(instruction->source_type, source));
    set_rounding(instruction, true);
    volatile uint64_t result = convert_rounding(instruction, &source);
    set_rounding(instruction, false);
    return result;
}
