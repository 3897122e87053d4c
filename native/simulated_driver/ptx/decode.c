/* One instruction. Whatever is not understood is refused here, so that no kernel computes something else. */
#include "parser.h"

#include <stdlib.h>

struct choice {
    const char *name;
    uint8_t value;
};

#define OPCODE_NAME(name, operands) {#name, OP_##name},
#define OPERAND_COUNT(name, operands) operands,
static const struct choice OPCODE_NAMES[] = {OPCODES(OPCODE_NAME){0}};
static const uint8_t OPERAND_COUNTS[] = {OPCODES(OPERAND_COUNT)};

/* clang-format off */
static const struct choice SPACES[] = {
    {".global", SPACE_GLOBAL}, {".const", SPACE_GLOBAL}, {".param", SPACE_PARAM}, {".shared", SPACE_SHARED},
    {".shared::cta", SPACE_SHARED}, {".local", SPACE_LOCAL}, {0}};
static const struct choice ROUNDINGS[] = {
    {".rn", ROUND_NEAREST}, {".rz", ROUND_ZERO}, {".rm", ROUND_DOWN}, {".rp", ROUND_UP}, {0}};
static const struct choice INTEGER_ROUNDINGS[] = {
    {".rni", ROUND_NEAREST}, {".rzi", ROUND_ZERO}, {".rmi", ROUND_DOWN}, {".rpi", ROUND_UP}, {0}};
static const struct choice PRODUCTS[] = {
    {".lo", PRODUCT_LOW}, {".hi", PRODUCT_HIGH}, {".wide", PRODUCT_WIDE}, {0}};
static const struct choice VECTORS[] = {{".v2", 2}, {".v4", 4}, {0}};
static const struct choice COMPARISONS[] = {
    {".eq", EQUAL}, {".ne", LESS | GREATER}, {".lt", LESS}, {".le", LESS | EQUAL}, {".gt", GREATER},
    {".ge", GREATER | EQUAL}, {".lo", LESS}, {".ls", LESS | EQUAL}, {".hi", GREATER}, {".hs", GREATER | EQUAL},
    {".equ", EQUAL | UNORDERED}, {".neu", LESS | GREATER | UNORDERED}, {".ltu", LESS | UNORDERED},
    {".leu", LESS | EQUAL | UNORDERED}, {".gtu", GREATER | UNORDERED}, {".geu", GREATER | EQUAL | UNORDERED},
    {".num", LESS | EQUAL | GREATER}, {".nan", UNORDERED}, {0}};
static const struct choice ATOMICS[] = {
    {".add", OP_add}, {".min", OP_min}, {".max", OP_max}, {".and", OP_and}, {".or", OP_or}, {".xor", OP_xor},
    {".exch", OP_exch}, {".cas", OP_cas}, {".inc", OP_inc}, {0}};
/* Caching, ordering and precision hints. Threads run one at a time, at full precision. */
static const struct choice HINTS[] = {
    {".approx", 0}, {".full", 0}, {".ftz", 0}, {".uni", 0}, {".nc", 0}, {".ca", 0}, {".cg", 0}, {".cs", 0},
    {".cv", 0}, {".wb", 0}, {".wt", 0}, {".volatile", 0}, {".relaxed", 0}, {".acquire", 0}, {".release", 0},
    {".acq_rel", 0}, {".sc", 0}, {".cta", 0}, {".gpu", 0}, {".gl", 0}, {".sys", 0}, {".sync", 0},
    {".aligned", 0}, {0}};
static const struct choice SPECIAL_TRIPLES[] = {
    {"%tid", REGISTER_THREAD}, {"%ntid", REGISTER_BLOCK_SIZE}, {"%ctaid", REGISTER_BLOCK},
    {"%nctaid", REGISTER_GRID_SIZE}, {0}};
static const struct choice AXES[] = {{".x", 0}, {".y", 1}, {".z", 2}, {0}};
static const struct choice CLOCKS[] = {
    {"%globaltimer", OP_timer}, {"%globaltimer_lo", OP_timer}, {"%clock", OP_clock}, {"%clock64", OP_clock}, {0}};
/* clang-format on */

static bool choose(const struct choice *choices, struct token name, uint8_t *value) {
    for (; choices->name; choices++)
        if (token_is(name, choices->name)) {
            *value = choices->value;
            return true;
        }
    return false;
}

/* Takes the part of a word that comes before its next dot. */
static struct token split(struct token *word) {
    struct token part = {word->text, min_u64(1, word->length)};
    while (part.length < word->length && part.text[part.length] != '.')
        part.length++;
    *word = (struct token){word->text + part.length, word->length - part.length};
    return part;
}

static bool is_atomic(const struct instruction *instruction) {
    return instruction->opcode == OP_atom || instruction->opcode == OP_red;
}

static bool apply_modifier(struct instruction *instruction, struct token name) {
    uint8_t opcode = instruction->opcode, hint;
    if (read_type(name, instruction->type.bits ? &instruction->source_type : &instruction->type))
        return true;
    if (token_is(name, ".sat"))
        return instruction->saturates = instruction->opcode == OP_cvt;
    if (token_is(name, ".to"))
        return instruction->from_generic = opcode == OP_cvta;
    if (choose(INTEGER_ROUNDINGS, name, &instruction->rounding))
        return instruction->rounds_to_integer = opcode == OP_cvt;
    return (opcode == OP_setp && choose(COMPARISONS, name, &instruction->comparison)) ||
           ((opcode == OP_mul || opcode == OP_mad) && choose(PRODUCTS, name, &instruction->product)) ||
           ((opcode == OP_ld || opcode == OP_st) && choose(VECTORS, name, &instruction->lanes)) ||
           (is_atomic(instruction) && choose(ATOMICS, name, &instruction->inner_opcode)) ||
           choose(SPACES, name, &instruction->space) || choose(ROUNDINGS, name, &instruction->rounding) ||
           choose(HINTS, name, &hint);
}

static bool has_valid_types(const struct instruction *instruction) {
    uint8_t opcode = instruction->opcode, bits = instruction->type.bits;
    bool is_real = instruction->type.kind == 'f';
    if (opcode >= OP_bra)
        return true;
    if ((opcode >= OP_sqrt && opcode <= OP_tanh) || opcode == OP_fma)
        return is_real;
    if ((opcode >= OP_and && opcode <= OP_bfi) || opcode == OP_rem)
        return bits && !is_real;
    if (opcode == OP_ld || opcode == OP_st || is_atomic(instruction))
        return bits >= (is_atomic(instruction) ? 32 : 8) &&
               (opcode == OP_ld || instruction->space != SPACE_PARAM);
    return bits && (opcode == OP_cvt) == (instruction->source_type.bits != 0) &&
           (instruction->product != PRODUCT_WIDE || bits <= 32);
}

static void parse_mnemonic(struct parser *parser, struct instruction *instruction) {
    struct token rest = parser->token;
    bool known = choose(OPCODE_NAMES, split(&rest), &instruction->opcode);
    while (known && rest.length)
        known = apply_modifier(instruction, split(&rest));
    if (parser->token.length && (!known || !has_valid_types(instruction)))
        reject(parser, TOKEN_FORMAT " is not supported", TOKEN_ARGUMENTS(parser->token));
    take(parser);
}

static bool matches_symbol(const struct symbol *symbol, struct token name, struct operand *operand) {
    if (name.length < symbol->name.length || memcmp(name.text, symbol->name.text, symbol->name.length) != 0)
        return false;
    *operand = symbol->value;
    if (!symbol->range || name.length == symbol->name.length)
        return !symbol->range && name.length == symbol->name.length;
    char *end;
    unsigned long number = strtoul(name.text + symbol->name.length, &end, 10);
    operand->base += (unsigned)number;
    return end == name.text + name.length && number < symbol->range;
}

static struct operand parse_symbol(struct parser *parser, bool is_written) {
    struct token name = parser->token, axis_name = name;
    struct operand operand;
    for (size_t index = parser->symbol_count; index-- > 0;)
        if (matches_symbol(&parser->symbols[index], name, &operand) &&
            (parser->symbols[index].is_register || !is_written)) {
            take(parser);
            return operand;
        }
    uint8_t triple, axis;
    if (!is_written && choose(SPECIAL_TRIPLES, split(&axis_name), &triple) && choose(AXES, axis_name, &axis))
        operand = (struct operand){triple + axis, 0};
    else if (token_is(name, is_written ? "_" : "%laneid"))
        operand = (struct operand){is_written ? REGISTER_DISCARD : REGISTER_LANE, 0};
    else if (!is_written && token_is(name, "WARP_SZ"))
        operand = (struct operand){REGISTER_ZERO, 32};
    else
        reject(parser, TOKEN_FORMAT " is not a declared %s", TOKEN_ARGUMENTS(name),
               is_written ? "register" : "name");
    take(parser);
    return operand;
}

static struct operand parse_value(struct parser *parser, struct type type) {
    if (at_number(parser))
        return (struct operand){REGISTER_ZERO, take_number(parser, type)};
    struct operand operand = parse_symbol(parser, false);
    if (take_if(parser, "+") || token_is(parser->token, "-"))
        operand.offset += take_number(parser, (struct type){'s', 64});
    return operand;
}

static struct operand parse_address(struct parser *parser) {
    expect(parser, "[");
    struct operand address = parse_value(parser, (struct type){'u', 64});
    expect(parser, "]");
    return address;
}

static void parse_lanes(struct parser *parser, struct operand *operands, unsigned lanes, struct type type,
                        bool are_written) {
    bool is_list = take_if(parser, "{");
    for (unsigned lane = 0; lane < lanes; lane++) {
        if (lane)
            expect(parser, ",");
        operands[lane] = are_written ? parse_symbol(parser, true) : parse_value(parser, type);
    }
    if (is_list)
        expect(parser, "}");
}

/* Loads and stores keep the address first, and atomics second. */
static void parse_memory_operands(struct parser *parser, struct instruction *instruction) {
    struct operand *operands = instruction->operands;
    if (instruction->opcode == OP_ld) {
        parse_lanes(parser, operands + 1, instruction->lanes, instruction->type, true);
        expect(parser, ",");
        operands[0] = parse_address(parser);
        return;
    }
    if (instruction->opcode == OP_atom) {
        *operands++ = parse_symbol(parser, true);
        expect(parser, ",");
    } else if (instruction->opcode == OP_red) {
        *operands++ = (struct operand){REGISTER_DISCARD, 0};
    }
    *operands++ = parse_address(parser);
    expect(parser, ",");
    parse_lanes(parser, operands, instruction->inner_opcode == OP_cas ? 2 : instruction->lanes,
                instruction->type, false);
}

static void parse_move(struct parser *parser, struct instruction *instruction) {
    bool unpacks = token_is(parser->token, "{");
    parse_lanes(parser, instruction->operands, unpacks ? 2 : 1, instruction->type, true);
    expect(parser, ",");
    if (unpacks) {
        instruction->opcode = OP_unpack;
        instruction->operands[2] = parse_value(parser, instruction->type);
    } else if (choose(CLOCKS, parser->token, &instruction->opcode)) {
        take(parser);
    } else {
        bool packs = token_is(parser->token, "{");
        instruction->opcode = packs ? OP_pack : OP_mov;
        parse_lanes(parser, instruction->operands + 1, packs ? 2 : 1, instruction->type, false);
    }
}

static void parse_operands(struct parser *parser, struct instruction *instruction) {
    uint8_t opcode = instruction->opcode;
    if (opcode == OP_bra) {
        struct label branch = {take_name(parser), parser->kernel->instruction_count};
        *APPEND(parser, parser->branches, parser->branch_count) = branch;
    } else if (opcode >= OP_ld && opcode <= OP_red) {
        parse_memory_operands(parser, instruction);
    } else if (opcode == OP_mov) {
        parse_move(parser, instruction);
    } else if (OPERAND_COUNTS[opcode] == 1) {
        instruction->operands[0] = parse_value(parser, (struct type){'u', 32});
    } else if (OPERAND_COUNTS[opcode]) {
        instruction->operands[0] = parse_symbol(parser, true);
        expect(parser, ",");
        parse_lanes(parser, instruction->operands + 1, OPERAND_COUNTS[opcode] - 1,
                    opcode == OP_cvt ? instruction->source_type : instruction->type, false);
    }
}

void parse_instruction(struct parser *parser) {
    struct instruction instruction = {.lanes = 1};
    if (take_if(parser, "@")) {
        instruction.guard_value = !take_if(parser, "!");
        instruction.guard = parse_symbol(parser, true).base;
    }
    parse_mnemonic(parser, &instruction);
    parse_operands(parser, &instruction);
    expect(parser, ";");
    parser->kernel->has_barrier |= instruction.opcode == OP_bar || instruction.opcode == OP_barrier;
    *APPEND(parser, parser->kernel->instructions, parser->kernel->instruction_count) = instruction;
}
