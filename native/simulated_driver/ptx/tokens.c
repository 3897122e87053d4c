/* Splits PTX into words, strings and punctuation, and reads numbers and type names. */
#include "parser.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void reject(struct parser *parser, const char *format, ...) {
    int line = 1;
    for (const char *at = parser->text; at < parser->token.text; at++)
        line += *at == '\n';
    int length = snprintf(parser->error, PTX_ERROR_BYTES, "line %d: ", line);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(parser->error + length, PTX_ERROR_BYTES - length, format, arguments);
    va_end(arguments);
    longjmp(parser->failure, 1);
}

/* Arrays double whenever their count reaches a power of two. */
void *grow(struct parser *parser, void *array, size_t count, size_t element_bytes) {
    if (!(count & (count - 1)) && !(array = realloc(array, 2 * count * element_bytes)))
        reject(parser, "out of host memory");
    memset((char *)array + (count - 1) * element_bytes, 0, element_bytes);
    return array;
}

static const char *skip_blanks(const char *at) {
    for (;;) {
        const char *comment_end;
        if (isspace((unsigned char)*at))
            at++;
        else if (at[0] == '/' && at[1] == '/')
            at += strcspn(at, "\n");
        else if (at[0] == '/' && at[1] == '*' && (comment_end = strstr(at + 2, "*/")))
            at = comment_end + 2;
        else
            return at;
    }
}

static bool is_word_character(char character) {
    return character && (isalnum((unsigned char)character) || strchr("_$%.", character));
}

static const char *token_end(const char *at) {
    if (*at == '"') {
        at += 1 + strcspn(at + 1, "\"\n");
        return at + (*at == '"');
    }
    if (!is_word_character(*at))
        return at + (*at != '\0');
    while (is_word_character(*at) || (at[0] == ':' && at[1] == ':'))
        at += *at == ':' ? 2 : 1;
    return at;
}

struct token take(struct parser *parser) {
    struct token taken = parser->token;
    if (taken.text && !taken.length)
        reject(parser, "the text ends too soon");
    const char *start = skip_blanks(parser->cursor);
    parser->cursor = token_end(start);
    parser->token = (struct token){start, parser->cursor - start};
    return taken;
}

struct token take_name(struct parser *parser) {
    if (!is_word_character(*parser->token.text) || *parser->token.text == '.' || at_number(parser))
        reject(parser, "expected a name, not " TOKEN_FORMAT, TOKEN_ARGUMENTS(parser->token));
    return take(parser);
}

bool token_is(struct token token, const char *text) {
    return strlen(text) == token.length && memcmp(token.text, text, token.length) == 0;
}

bool take_if(struct parser *parser, const char *text) {
    bool matches = token_is(parser->token, text);
    if (matches)
        take(parser);
    return matches;
}

void expect(struct parser *parser, const char *text) {
    if (!take_if(parser, text))
        reject(parser, "expected '%s', not " TOKEN_FORMAT, text, TOKEN_ARGUMENTS(parser->token));
}

void skip_line(struct parser *parser) {
    parser->cursor += strcspn(parser->cursor, "\n");
    take(parser);
}

bool at_number(const struct parser *parser) {
    return isdigit((unsigned char)*parser->token.text) || *parser->token.text == '-';
}

/* The bits of a literal, as a value of `type`. 0f and 0d give a float's and a double's bits in hexadecimal.
 */
uint64_t take_number(struct parser *parser, struct type type) {
    bool negative = take_if(parser, "-");
    const char *text = parser->token.text;
    int prefix = text[0] == '0' ? tolower((unsigned char)text[1]) : 0;
    char *end;
    uint64_t bits;
    if (prefix == 'f' || prefix == 'd') {
        struct type written = {'f', prefix == 'f' ? 32 : 64};
        bits = strtoull(text + 2, &end, 16) ^ (uint64_t)negative << (written.bits - 1);
        if (type.kind == 'f' && type.bits != written.bits)
            bits = from_real(type, to_real(written, bits));
    } else if (type.kind == 'f') {
        bits = from_real(type, (negative ? -1 : 1) * strtod(text, &end));
    } else {
        bits = strtoull(text, &end, 0) * (negative ? UINT64_MAX : 1);
        end += *end == 'U';
    }
    if (!isdigit((unsigned char)*text) || end < parser->cursor)
        reject(parser, "expected a number, not " TOKEN_FORMAT, TOKEN_ARGUMENTS(parser->token));
    parser->cursor = end;
    take(parser);
    return bits;
}

uint64_t take_count(struct parser *parser, uint64_t most) {
    uint64_t count = take_number(parser, (struct type){'u', 64});
    if (count > most)
        reject(parser, "%llu is over the limit of %llu", (unsigned long long)count, (unsigned long long)most);
    return count;
}

bool read_type(struct token name, struct type *type) {
    static const char *const names[] = {".b8",  ".b16", ".b32", ".b64", ".u8",  ".u16", ".u32",
                                        ".u64", ".s8",  ".s16", ".s32", ".s64", ".f32", ".f64"};
    for (size_t index = 0; index < COUNT_OF(names); index++)
        if (token_is(name, names[index])) {
            *type = (struct type){names[index][1], (uint8_t)atoi(names[index] + 2)};
            return true;
        }
    if (token_is(name, ".pred"))
        *type = (struct type){'b', 1};
    return token_is(name, ".pred");
}
