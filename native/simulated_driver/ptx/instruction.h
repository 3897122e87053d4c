/* A decoded instruction: what the parser makes and the interpreter runs. */
#ifndef SIMULATED_INSTRUCTION_H
#define SIMULATED_INSTRUCTION_H

#include "../kernel/machine.h"
#include "ptx.h"

#include <string.h>

/* Each name with its count of operands. */
/* clang-format off */
#define OPCODES(X) \
    X(add, 3) X(sub, 3) X(mul, 3) X(mad, 4) X(fma, 4) X(div, 3) X(rem, 3) X(abs, 2) X(neg, 2) X(min, 3) \
    X(max, 3) X(and, 3) X(or, 3) X(xor, 3) X(not, 2) X(shl, 3) X(shr, 3) X(popc, 2) X(clz, 2) X(bfi, 5) \
    X(sqrt, 2) X(rsqrt, 2) X(rcp, 2) X(ex2, 2) X(lg2, 2) X(sin, 2) X(cos, 2) X(tanh, 2) X(setp, 3) \
    X(selp, 4) X(mov, 2) X(cvt, 2) X(cvta, 2) X(ld, 2) X(st, 2) X(atom, 3) X(red, 2) X(bra, 0) X(ret, 0) \
    X(exit, 0) X(bar, 1) X(barrier, 1) X(membar, 0) X(fence, 0) X(nanosleep, 1) X(trap, 0)
/* clang-format on */
#define OPCODE_ENUMERATOR(name, operands) OP_##name,
/* The last ones have no name of their own: three are forms of atom, and the rest are forms of mov. */
enum opcode { OPCODES(OPCODE_ENUMERATOR) OP_exch, OP_cas, OP_inc, OP_timer, OP_clock, OP_pack, OP_unpack };

enum space { SPACE_GENERIC, SPACE_GLOBAL, SPACE_PARAM, SPACE_SHARED, SPACE_LOCAL };
enum rounding { ROUND_NEAREST, ROUND_ZERO, ROUND_DOWN, ROUND_UP };
enum product { PRODUCT_LOW, PRODUCT_HIGH, PRODUCT_WIDE };
/* A comparison is the set of orderings that make it true. */
enum ordering { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

/* Where shared and local memory lie among generic addresses. */
#define SPACE_BASE(space) ((space) >= SPACE_PARAM ? (uint64_t)(space) << 60 : 0)

/* Every thread's first registers. The four triples are x, y and z. */
enum {
    REGISTER_ZERO,
    REGISTER_DISCARD,
    REGISTER_VARIABLES,
    REGISTER_DYNAMIC_SHARED,
    REGISTER_LANE,
    REGISTER_THREAD,
    REGISTER_BLOCK_SIZE = REGISTER_THREAD + 3,
    REGISTER_BLOCK = REGISTER_BLOCK_SIZE + 3,
    REGISTER_GRID_SIZE = REGISTER_BLOCK + 3,
    FIRST_DECLARED_REGISTER = REGISTER_GRID_SIZE + 3,
};

struct type {
    char kind; /* 'b', 'u', 's' or 'f'; a predicate is one untyped bit */
    uint8_t bits;
};

/* Its value is a register plus a constant, which covers immediates, variables and addresses alike. */
struct operand {
    unsigned base;
    uint64_t offset;
};

enum { MAX_OPERANDS = 5 };

struct instruction {
    uint8_t opcode, inner_opcode; /* the inner one is an atomic's operation */
    struct type type, source_type;
    uint8_t space, rounding, product, comparison, lanes;
    bool saturates, rounds_to_integer, from_generic;
    bool guard_value; /* runs when the guard register has this value; no guard is register zero being false */
    unsigned guard;
    size_t target;
    struct operand operands[MAX_OPERANDS];
};

/* arithmetic.c */
uint64_t compute(const struct instruction *instruction, int opcode, const uint64_t sources[4]);
uint64_t convert(const struct instruction *instruction, uint64_t source);
enum ordering order(struct type type, uint64_t a, uint64_t b);

/* The low bits of a value, extended as its type says. */
static inline uint64_t extend(struct type type, uint64_t value) {
    unsigned spare = 64 - type.bits;
    return type.kind == 's' ? (uint64_t)((int64_t)(value << spare) >> spare) : value << spare >> spare;
}

static inline double to_real(struct type type, uint64_t bits) {
    union {
        uint64_t bits;
        float single;
        double wide;
    } value = {bits};
    return type.bits == 32 ? value.single : value.wide;
}

static inline uint64_t from_real(struct type type, double real) {
    union {
        uint64_t bits;
        float single;
        double wide;
    } value = {0};
    if (type.bits == 32)
        value.single = (float)real;
    else
        value.wide = real;
    return extend(type, value.bits);
}

#endif
