/* What the parser's three files share. Any error jumps back to ptx_parse. */
#ifndef SIMULATED_PARSER_H
#define SIMULATED_PARSER_H

#include "instruction.h"

#include <setjmp.h>

struct token {
    const char *text;
    size_t length;
};

struct symbol {
    struct token name;
    unsigned range; /* %r<8> names eight registers */
    bool is_register;
    struct operand value;
};

struct label {
    struct token name;
    size_t instruction;
};

struct parser {
    const char *text, *cursor;
    struct token token;
    struct ptx_program *program;
    struct ptx_kernel *kernel; /* NULL between kernels */
    size_t module_shared_bytes;
    struct symbol *symbols;
    struct label *labels, *branches;
    size_t symbol_count, label_count, branch_count;
    char *error;
    jmp_buf failure;
};

#define TOKEN_FORMAT "'%.*s'"
#define TOKEN_ARGUMENTS(token) (int)min_u64((token).length, 80), (token).text
/* Adds a zeroed element to a growing array, and gives its address. */
#define APPEND(parser, array, count)                                                                         \
    ((array) = grow(parser, array, (count) + 1, sizeof *(array)), &(array)[(count)++])

/* tokens.c */
__attribute__((noreturn, format(printf, 2, 3))) void reject(struct parser *parser, const char *format, ...);
void *grow(struct parser *parser, void *array, size_t count, size_t element_bytes);
struct token take(struct parser *parser);
struct token take_name(struct parser *parser);
bool take_if(struct parser *parser, const char *text);
void expect(struct parser *parser, const char *text);
void skip_line(struct parser *parser);
bool token_is(struct token token, const char *text);
bool at_number(const struct parser *parser);
uint64_t take_number(struct parser *parser, struct type type);
uint64_t take_count(struct parser *parser, uint64_t most);
bool read_type(struct token name, struct type *type);

/* decode.c */
void parse_instruction(struct parser *parser);

#endif
