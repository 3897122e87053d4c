/* A program's structure: its header, its variables and its kernels. */
#include "parser.h"

#include <stdio.h>
#include <stdlib.h>

enum { MAX_REGISTERS = 1 << 16, MAX_ALIGNMENT = 1 << 20, MAX_NESTING = 64, DYNAMIC_SHARED_ALIGNMENT = 16 };
static const uint64_t MAX_VARIABLE_BYTES = 1ULL << 40;

struct declaration {
    struct token name;
    struct type type;
    size_t alignment, bytes; /* no bytes: an array of unstated size */
};

static char *copy_name(struct parser *parser, struct token name) {
    char *copy = strndup(name.text, name.length);
    if (!copy)
        reject(parser, "out of host memory");
    return copy;
}

static void define(struct parser *parser, struct symbol symbol) {
    *APPEND(parser, parser->symbols, parser->symbol_count) = symbol;
}

static struct declaration parse_declaration(struct parser *parser) {
    struct declaration declared = {0};
    bool describes_pointee = false;
    while (*parser->token.text == '.') {
        if (take_if(parser, ".align")) {
            uint64_t alignment = take_count(parser, MAX_ALIGNMENT);
            declared.alignment = describes_pointee ? declared.alignment : alignment;
        } else if (take_if(parser, ".ptr") || (describes_pointee && take_if(parser, ".global"))) {
            describes_pointee = true;
        } else if (read_type(parser->token, &declared.type)) {
            take(parser);
        } else {
            reject(parser, TOKEN_FORMAT " is not supported in a declaration", TOKEN_ARGUMENTS(parser->token));
        }
    }
    if (declared.type.bits < 8)
        reject(parser, "a variable needs a type");
    declared.name = take_name(parser);
    declared.bytes = declared.type.bits / 8;
    declared.alignment = max_u64(declared.alignment, declared.bytes);
    while (take_if(parser, "[")) {
        declared.bytes *=
            at_number(parser) ? take_count(parser, MAX_VARIABLE_BYTES / max_u64(declared.bytes, 1)) : 0;
        expect(parser, "]");
    }
    return declared;
}

/* Gives the variable the next free offset in a space whose size so far is `*space_bytes`. */
static size_t place(struct parser *parser, struct declaration declared, size_t *space_bytes, unsigned base) {
    size_t offset = round_up(*space_bytes, declared.alignment);
    *space_bytes = offset + declared.bytes;
    define(parser, (struct symbol){.name = declared.name, .value = {base, offset}});
    return offset;
}

static void parse_shared(struct parser *parser) {
    struct declaration declared = parse_declaration(parser);
    if (declared.bytes)
        place(parser, declared, parser->kernel ? &parser->kernel->shared_bytes : &parser->module_shared_bytes,
              REGISTER_ZERO);
    else
        define(parser, (struct symbol){.name = declared.name, .value = {REGISTER_DYNAMIC_SHARED, 0}});
    expect(parser, ";");
}

static void parse_initializer(struct parser *parser, struct ptx_variable *variable, struct type type) {
    bool is_list = take_if(parser, "{");
    do {
        uint64_t value = take_number(parser, type);
        for (unsigned shift = 0; shift < type.bits; shift += 8)
            *APPEND(parser, variable->initial, variable->initial_bytes) = (char)(value >> shift);
    } while (is_list && take_if(parser, ","));
    if (is_list)
        expect(parser, "}");
}

static void parse_variable(struct parser *parser) {
    struct ptx_program *program = parser->program;
    if (take_if(parser, ".attribute")) {
        expect(parser, "(");
        expect(parser, ".managed");
        expect(parser, ")");
        program->has_managed_variables = true;
    }
    struct declaration declared = parse_declaration(parser);
    struct ptx_variable *variable = APPEND(parser, program->variables, program->variable_count);
    variable->name = copy_name(parser, declared.name);
    if (take_if(parser, "="))
        parse_initializer(parser, variable, declared.type);
    variable->bytes = declared.bytes = declared.bytes ? declared.bytes : variable->initial_bytes;
    if (variable->initial_bytes > variable->bytes)
        reject(parser, "too many initial values for '%.80s'", variable->name);
    variable->offset = place(parser, declared, &program->variable_bytes, REGISTER_VARIABLES);
    expect(parser, ";");
}

static void parse_registers(struct parser *parser) {
    struct type type;
    if (!read_type(parser->token, &type))
        reject(parser, "registers of type " TOKEN_FORMAT " are not supported",
               TOKEN_ARGUMENTS(parser->token));
    take(parser);
    do {
        struct symbol symbol = {take_name(parser), 0, true, {parser->kernel->register_count, 0}};
        if (take_if(parser, "<")) {
            symbol.range = (unsigned)take_count(parser, MAX_REGISTERS);
            expect(parser, ">");
        }
        if ((parser->kernel->register_count += (unsigned)max_u64(symbol.range, 1)) > MAX_REGISTERS)
            reject(parser, "more than %d registers", MAX_REGISTERS);
        define(parser, symbol);
    } while (take_if(parser, ","));
    expect(parser, ";");
}

static bool at_label(const struct parser *parser) {
    return parser->cursor[strspn(parser->cursor, " \t")] == ':';
}

static void parse_statement(struct parser *parser) {
    if (take_if(parser, ".reg")) {
        parse_registers(parser);
    } else if (take_if(parser, ".shared")) {
        parse_shared(parser);
    } else if (take_if(parser, ".local")) {
        place(parser, parse_declaration(parser), &parser->kernel->local_bytes, REGISTER_ZERO);
        expect(parser, ";");
    } else if (token_is(parser->token, ".loc") || token_is(parser->token, ".pragma")) {
        skip_line(parser);
    } else if (at_label(parser)) {
        struct label label = {take_name(parser), parser->kernel->instruction_count};
        *APPEND(parser, parser->labels, parser->label_count) = label;
        expect(parser, ":");
    } else {
        parse_instruction(parser);
    }
}

static void parse_block(struct parser *parser, int depth) {
    if (depth > MAX_NESTING)
        reject(parser, "blocks are nested too deeply");
    size_t outer_symbols = parser->symbol_count;
    while (!take_if(parser, "}")) {
        if (take_if(parser, "{"))
            parse_block(parser, depth + 1);
        else
            parse_statement(parser);
    }
    parser->symbol_count = outer_symbols;
}

static size_t find_label(struct parser *parser, struct token name) {
    for (size_t index = 0; index < parser->label_count; index++) {
        const struct label *label = &parser->labels[index];
        if (label->name.length == name.length && memcmp(label->name.text, name.text, name.length) == 0)
            return label->instruction;
    }
    parser->token = name;
    reject(parser, "there is no label " TOKEN_FORMAT, TOKEN_ARGUMENTS(name));
}

static void parse_parameters(struct parser *parser) {
    struct ptx_kernel *kernel = parser->kernel;
    if (!take_if(parser, "(") || take_if(parser, ")"))
        return;
    do {
        expect(parser, ".param");
        struct declaration declared = parse_declaration(parser);
        size_t offset = place(parser, declared, &kernel->parameter_bytes, REGISTER_ZERO);
        *APPEND(parser, kernel->parameters, kernel->parameter_count) =
            (struct ptx_parameter){offset, declared.bytes};
    } while (take_if(parser, ","));
    if (kernel->parameter_bytes > PTX_MAX_PARAMETER_BYTES)
        reject(parser, "more than %d bytes of parameters", PTX_MAX_PARAMETER_BYTES);
    expect(parser, ")");
}

static void parse_kernel(struct parser *parser) {
    struct ptx_kernel *kernel = parser->kernel =
        APPEND(parser, parser->program->kernels, parser->program->kernel_count);
    size_t module_symbols = parser->symbol_count;
    kernel->name = copy_name(parser, take_name(parser));
    kernel->register_count = FIRST_DECLARED_REGISTER;
    kernel->shared_bytes = parser->module_shared_bytes;
    parse_parameters(parser);
    while (!take_if(parser, "{")) /* tuning hints, such as .maxntid */
        take(parser);
    parse_block(parser, 0);
    APPEND(parser, kernel->instructions, kernel->instruction_count)->opcode = OP_ret;
    for (size_t index = 0; index < parser->branch_count; index++)
        kernel->instructions[parser->branches[index].instruction].target =
            find_label(parser, parser->branches[index].name);
    kernel->shared_bytes = round_up(kernel->shared_bytes, DYNAMIC_SHARED_ALIGNMENT);
    kernel->is_empty = kernel->instructions->opcode == OP_ret && !kernel->instructions->guard;
    parser->symbol_count = module_symbols;
    parser->label_count = parser->branch_count = 0;
    parser->kernel = NULL;
}

static void parse_header(struct parser *parser) {
    unsigned major, minor;
    expect(parser, ".version");
    if (sscanf(parser->token.text, "%3u.%1u", &major, &minor) != 2)
        reject(parser, "expected a version, such as 8.0");
    parser->program->version = major * 10 + minor;
    take(parser);
    expect(parser, ".target");
    if (sscanf(parser->token.text, "sm_%3u", &parser->program->target) != 1)
        reject(parser, "expected a target, such as sm_75");
    do
        take(parser);
    while (take_if(parser, ","));
    expect(parser, ".address_size");
    expect(parser, "64");
}

static bool parse_program(struct parser *parser) {
    if (setjmp(parser->failure))
        return false;
    take(parser);
    parse_header(parser);
    while (parser->token.length) {
        if (take_if(parser, ".entry"))
            parse_kernel(parser);
        else if (take_if(parser, ".global") || take_if(parser, ".const"))
            parse_variable(parser);
        else if (take_if(parser, ".shared"))
            parse_shared(parser);
        else if (token_is(parser->token, ".file"))
            skip_line(parser);
        else if (!take_if(parser, ".visible") && !take_if(parser, ".weak") && !take_if(parser, ".extern"))
            reject(parser, TOKEN_FORMAT " is not supported", TOKEN_ARGUMENTS(parser->token));
    }
    return true;
}

struct ptx_program *ptx_parse(const char *text, char error[PTX_ERROR_BYTES]) {
    struct parser parser = {
        .text = text, .cursor = text, .error = error, .program = calloc(1, sizeof *parser.program)};
    snprintf(error, PTX_ERROR_BYTES, "out of host memory");
    if (parser.program && !parse_program(&parser)) {
        ptx_free(parser.program);
        parser.program = NULL;
    }
    free(parser.symbols);
    free(parser.labels);
    free(parser.branches);
    return parser.program;
}

void ptx_free(struct ptx_program *program) {
    for (size_t index = 0; index < program->kernel_count; index++) {
        free(program->kernels[index].name);
        free(program->kernels[index].parameters);
        free(program->kernels[index].instructions);
    }
    for (size_t index = 0; index < program->variable_count; index++) {
        free(program->variables[index].name);
        free(program->variables[index].initial);
    }
    free(program->kernels);
    free(program->variables);
    free(program);
}
