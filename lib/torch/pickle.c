/* A pickle is a program for a stack machine, which Python's Lib/pickletools.py describes. Python's
 * machine imports the globals that the program names and calls them. This one only writes down that
 * it was asked to, so a pickle can cost time and memory and nothing else, and both are limited.
 *
 * The memo shares values and never copies them, and no opcode looks deeper than its operands. Any
 * thread may run a machine. */
#include "torch/pickle.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/meter.h"
#include "base/text.h"

enum {
    PICKLE_MIB_MAX = 256,
    OPCODES_MAX = 1 << 24,
    STACK_MAX = 1 << 20,
    MEMO_MAX = 1 << 21,
    VALUES_MIB_MAX = 128,
    BLOCK_BYTES = 64 << 10,

    PROTOCOL_MIN = 2,
    PROTOCOL_MAX = 5,
    OPCODE_PROTO = 0x80,
    OPCODE_STOP = '.',
};

struct value_block {
    struct value_block *next;
    size_t used_bytes;
    unsigned char bytes[BLOCK_BYTES];
};

/* NULL stands for a mark on the stack, and for a gap in the memo. */
struct value_array {
    struct pickle_value **values;
    size_t count, capacity;
};

struct machine {
    struct pickle *pickle;
    struct cursor *cursor;
    uint64_t start;
    struct value_array stack, memo;
    struct error *error;

    /* Of the opcode that is running. */
    const struct opcode *opcode;
    uint64_t operand;
};

struct opcode {
    bool (*run)(struct machine *machine);
    unsigned char operand_bytes; /* of the number that follows it */
    enum value_kind kind;        /* of what it makes or fills */
    int count;                   /* of the values that it takes from the stack, or TO_MARK */
};

enum {
    TO_MARK = -1
};

static bool refuse(const struct machine *machine, const char *what) {
    char why[128];
    text_format(why, sizeof why, "its pickle has %s, before byte %zu", what,
                (size_t)machine->cursor->position);
    return fail_invalid(machine->error, machine->cursor, why);
}

static bool check_limit(const struct machine *machine, size_t used, size_t limit,
                        const char *what) {
    return used < limit || fail_beyond(machine->error, machine->cursor, limit, what);
}

/* Values */

static void *allocate(struct machine *machine, size_t size) {
    struct pickle *pickle = machine->pickle;
    size = size_round_up(size, _Alignof(struct pickle_value));
    if (!pickle->blocks || pickle->blocks->used_bytes + size > BLOCK_BYTES) {
        if (!check_limit(machine, pickle->block_count * BLOCK_BYTES >> 20, VALUES_MIB_MAX,
                         "MiB for the values of a pickle") ||
            !meter_check(machine->error))
            return NULL;
        struct value_block *block = memory_new(1, sizeof *block);
        block->next = pickle->blocks;
        pickle->blocks = block;
        pickle->block_count++;
    }
    pickle->blocks->used_bytes += size;
    return pickle->blocks->bytes + pickle->blocks->used_bytes - size;
}

void pickle_done(struct pickle *pickle) {
    for (struct value_block *block = pickle->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    *pickle = (struct pickle){0};
}

static bool add_item(struct machine *machine, struct pickle_value *container,
                     const struct pickle_value *value) {
    struct value_item *item = allocate(machine, sizeof *item);
    if (!item)
        return false;
    item->value = value;
    *(container->last ? &container->last->next : &container->first) = item;
    container->last = item;
    container->count++;
    return true;
}

/* The stack */

static void array_add(struct value_array *array, struct pickle_value *value) {
    if (array->count == array->capacity)
        array->values =
            memory_grow(array->values, array->capacity++, sizeof(struct pickle_value *));
    array->values[array->count++] = value;
}

static bool push(struct machine *machine, struct pickle_value *value) {
    if (!check_limit(machine, machine->stack.count, STACK_MAX, "values on a pickle's stack"))
        return false;
    array_add(&machine->stack, value);
    return true;
}

static struct pickle_value *push_new(struct machine *machine, struct pickle_value contents) {
    struct pickle_value *value = allocate(machine, sizeof *value);
    if (!value || !push(machine, value))
        return NULL;
    *value = contents;
    return value;
}

static struct pickle_value *top(const struct machine *machine) {
    const struct value_array *stack = &machine->stack;
    struct pickle_value *value = stack->count ? stack->values[stack->count - 1] : NULL;
    if (!value)
        (void)refuse(machine, "an opcode that lacks a value");
    return value;
}

static struct pickle_value *pop(struct machine *machine) {
    struct pickle_value *value = top(machine);
    machine->stack.count -= value != NULL;
    return value;
}

/* Takes the values that the opcode asks for. They stay in place until the next push. */
static bool pop_values(struct machine *machine, struct value_array *taken) {
    struct value_array *stack = &machine->stack;
    const bool to_mark = machine->opcode->count == TO_MARK;
    const size_t wanted = to_mark ? stack->count : (size_t)machine->opcode->count;
    size_t count = 0;
    while (count < size_min(wanted, stack->count) && stack->values[stack->count - 1 - count])
        count++;
    if (to_mark ? count == wanted : count < wanted)
        return refuse(machine, "an opcode that lacks a value or a mark");
    *taken = (struct value_array){count ? stack->values + stack->count - count : NULL, count};
    stack->count -= count + to_mark;
    return true;
}

static bool run_mark(struct machine *machine) {
    return push(machine, NULL);
}

static bool run_pop(struct machine *machine) {
    struct value_array taken;
    return pop_values(machine, &taken);
}

static bool run_dup(struct machine *machine) {
    struct pickle_value *value = top(machine);
    return value && push(machine, value);
}

/* The memo */

static bool run_put(struct machine *machine) {
    struct pickle_value *value = top(machine);
    const uint64_t index = machine->operand;
    if (!value)
        return false;
    /* Picklers count upwards, so a few bytes cannot rightly ask for a large memo. */
    if (index > machine->cursor->position - machine->start)
        return refuse(machine, "a memo index that is out of order");
    if (!check_limit(machine, index, MEMO_MAX, "values in a pickle's memo"))
        return false;
    while (machine->memo.count <= index)
        array_add(&machine->memo, NULL);
    machine->memo.values[index] = value;
    return true;
}

static bool run_memoize(struct machine *machine) {
    machine->operand = machine->memo.count;
    return run_put(machine);
}

static bool run_get(struct machine *machine) {
    const struct value_array *memo = &machine->memo;
    struct pickle_value *value =
        machine->operand < memo->count ? memo->values[machine->operand] : NULL;
    return value ? push(machine, value) : refuse(machine, "a memo index that was never set");
}

/* Numbers and strings */

static bool push_integer(struct machine *machine, int64_t integer) {
    return push_new(machine, (struct pickle_value){VALUE_INTEGER, .integer = integer});
}

static bool push_text(struct machine *machine, enum value_kind kind, const char *text) {
    const size_t size = strlen(text) + 1;
    char *copy = allocate(machine, size);
    return copy && push_new(machine, (struct pickle_value){kind, .text = memcpy(copy, text, size)});
}

static bool read_line(struct machine *machine, char line[VALUE_TEXT_MAX_BYTES]) {
    for (size_t i = 0; i < VALUE_TEXT_MAX_BYTES; i++) {
        if (!cursor_read(machine->cursor, &line[i], 1, machine->error))
            return false;
        if (line[i] == '\n') {
            line[i] = '\0';
            return true;
        }
    }
    return refuse(machine, "a line without an end");
}

static bool run_nothing(struct machine *machine) {
    (void)machine;
    return true;
}

static bool run_constant(struct machine *machine) {
    return push_new(machine, (struct pickle_value){machine->opcode->kind});
}

static bool run_true(struct machine *machine) {
    return push_integer(machine, 1);
}

/* Only the form of four bytes has a sign. */
static bool run_int(struct machine *machine) {
    return push_integer(machine, (int32_t)machine->operand);
}

/* Python 2 wrote the integers beyond 32 bits so. */
static bool run_decimal(struct machine *machine) {
    char line[VALUE_TEXT_MAX_BYTES];
    return read_line(machine, line) && push_integer(machine, strtoll(line, NULL, 10));
}

static bool run_bytes(struct machine *machine) {
    return cursor_skip(machine->cursor, machine->operand, machine->error) && run_constant(machine);
}

static bool run_long(struct machine *machine) {
    unsigned char bytes[sizeof(int64_t)];
    const size_t size = machine->operand;
    if (size > sizeof bytes)
        return run_bytes(machine);
    if (!cursor_read(machine->cursor, bytes, size, machine->error))
        return false;
    memset(bytes + size, size > 0 && bytes[size - 1] >= 0x80 ? 0xff : 0, sizeof bytes - size);
    return push_integer(machine, (int64_t)little_endian(bytes, sizeof bytes));
}

static bool run_text(struct machine *machine) {
    char text[VALUE_TEXT_MAX_BYTES + 1];
    const size_t size = machine->operand;
    if (size > VALUE_TEXT_MAX_BYTES)
        return run_bytes(machine);
    if (!cursor_read(machine->cursor, text, size, machine->error))
        return false;
    text[size] = '\0';
    return strlen(text) == size ? push_text(machine, VALUE_TEXT, text) : run_constant(machine);
}

/* Containers */

static bool add_items(struct machine *machine, struct pickle_value *container,
                      const struct value_array *items) {
    const enum value_kind kind = machine->opcode->kind;
    if (container->kind != kind && container->kind != VALUE_OBJECT)
        return refuse(machine, "items for something that holds none");
    if (kind == VALUE_DICT && items->count % 2 != 0)
        return refuse(machine, "a key without a value");
    for (size_t i = 0; i < items->count; i++)
        if (!add_item(machine, container, items->values[i]))
            return false;
    return true;
}

static bool run_container(struct machine *machine) {
    struct pickle_value container = {machine->opcode->kind};
    struct value_array items;
    return pop_values(machine, &items) && add_items(machine, &container, &items) &&
           push_new(machine, container);
}

static bool run_fill(struct machine *machine) {
    struct value_array items;
    struct pickle_value *container = pop_values(machine, &items) ? top(machine) : NULL;
    return container && add_items(machine, container, &items);
}

/* Globals and objects */

/* The name will be shown to users, so all but printable ASCII is replaced. */
static bool push_global(struct machine *machine, const char *module, const char *name) {
    char text[VALUE_TEXT_MAX_BYTES + 1];
    text_format(text, sizeof text, "%s.%s", module, name);
    for (char *at = text; *at; at++)
        if (*at < ' ' || *at > '~')
            *at = '?';
    return push_text(machine, VALUE_GLOBAL, text) &&
           add_item(machine, &machine->pickle->globals, top(machine));
}

static bool run_global(struct machine *machine) {
    char module[VALUE_TEXT_MAX_BYTES], name[VALUE_TEXT_MAX_BYTES];
    return read_line(machine, module) && read_line(machine, name) &&
           push_global(machine, module, name);
}

static bool run_stack_global(struct machine *machine) {
    struct value_array taken;
    if (!pop_values(machine, &taken))
        return false;
    const char *module = value_text(taken.values[0]), *name = value_text(taken.values[1]);
    return module && name ? push_global(machine, module, name)
                          : refuse(machine, "a global without a name");
}

/* A global that goes by a number, which only the program that wrote it knows. */
static bool run_extension(struct machine *machine) {
    return push_global(machine, "copyreg", "extension");
}

/* Python 3 fills an OrderedDict afterwards, and Python 2 gave it a list of `pairs`. */
static bool push_ordered_dict(struct machine *machine, const struct pickle_value *pairs) {
    struct pickle_value dict = {VALUE_DICT};
    const struct value_item *item = value_is(pairs, VALUE_LIST) ? pairs->first : NULL;
    for (; item; item = item->next) {
        const struct pickle_value *key = value_at(item->value, 0),
                                  *value = value_at(item->value, 1);
        if (!value)
            return refuse(machine, "a key without a value");
        if (!add_item(machine, &dict, key) || !add_item(machine, &dict, value))
            return false;
    }
    return push_new(machine, dict);
}

static bool run_call(struct machine *machine) {
    struct value_array taken;
    if (!pop_values(machine, &taken))
        return false;
    const struct pickle_value *callable = taken.values[0], *arguments = taken.values[1];
    const char *name = value_global(callable);
    if (name && strcmp(name, "collections.OrderedDict") == 0)
        return push_ordered_dict(machine, value_at(arguments, 0));
    return push_new(
        machine, (struct pickle_value){VALUE_OBJECT, .callable = callable, .arguments = arguments});
}

/* An instance of one of Python 2's old-style classes. */
static bool run_instance(struct machine *machine) {
    struct value_array taken;
    if (!pop_values(machine, &taken))
        return false;
    if (taken.count == 0)
        return refuse(machine, "an object without a class");
    return push_new(machine, (struct pickle_value){VALUE_OBJECT, .callable = taken.values[0]});
}

static bool run_build(struct machine *machine) {
    const struct pickle_value *state = pop(machine);
    struct pickle_value *object = state ? top(machine) : NULL;
    if (object && object->kind == VALUE_OBJECT)
        object->state = state;
    return object != NULL;
}

static bool run_persistent(struct machine *machine) {
    const struct pickle_value *id = pop(machine);
    return id && push_new(machine, (struct pickle_value){VALUE_PERSISTENT, .arguments = id}) &&
           add_item(machine, &machine->pickle->persistents, top(machine));
}

/* Running */

static const struct opcode opcodes[256] = {
    [0x95] = {run_nothing, 8},                        /* FRAME */
    ['('] = {run_mark},                               /* MARK */
    ['0'] = {run_pop, .count = 1},                    /* POP */
    ['1'] = {run_pop, .count = TO_MARK},              /* POP_MARK */
    ['2'] = {run_dup},                                /* DUP */
    ['q'] = {run_put, 1},                             /* BINPUT */
    ['r'] = {run_put, 4},                             /* LONG_BINPUT */
    [0x94] = {run_memoize},                           /* MEMOIZE */
    ['h'] = {run_get, 1},                             /* BINGET */
    ['j'] = {run_get, 4},                             /* LONG_BINGET */
    ['N'] = {run_constant, 0, VALUE_NONE},            /* NONE */
    [0x88] = {run_true},                              /* NEWTRUE */
    [0x89] = {run_constant, 0, VALUE_INTEGER},        /* NEWFALSE */
    ['K'] = {run_int, 1},                             /* BININT1 */
    ['M'] = {run_int, 2},                             /* BININT2 */
    ['J'] = {run_int, 4},                             /* BININT */
    ['I'] = {run_decimal},                            /* INT */
    [0x8a] = {run_long, 1, VALUE_DATA},               /* LONG1 */
    [0x8b] = {run_long, 4, VALUE_DATA},               /* LONG4 */
    ['G'] = {run_constant, 8, VALUE_DATA},            /* BINFLOAT */
    ['C'] = {run_bytes, 1, VALUE_DATA},               /* SHORT_BINBYTES */
    ['B'] = {run_bytes, 4, VALUE_DATA},               /* BINBYTES */
    [0x8e] = {run_bytes, 8, VALUE_DATA},              /* BINBYTES8 */
    [0x96] = {run_bytes, 8, VALUE_DATA},              /* BYTEARRAY8 */
    ['U'] = {run_text, 1, VALUE_LONG_TEXT},           /* SHORT_BINSTRING */
    ['T'] = {run_text, 4, VALUE_LONG_TEXT},           /* BINSTRING */
    [0x8c] = {run_text, 1, VALUE_LONG_TEXT},          /* SHORT_BINUNICODE */
    ['X'] = {run_text, 4, VALUE_LONG_TEXT},           /* BINUNICODE */
    [0x8d] = {run_text, 8, VALUE_LONG_TEXT},          /* BINUNICODE8 */
    [')'] = {run_constant, 0, VALUE_LIST},            /* EMPTY_TUPLE */
    [']'] = {run_constant, 0, VALUE_LIST},            /* EMPTY_LIST */
    [0x8f] = {run_constant, 0, VALUE_LIST},           /* EMPTY_SET */
    ['}'] = {run_constant, 0, VALUE_DICT},            /* EMPTY_DICT */
    [0x85] = {run_container, 0, VALUE_LIST, 1},       /* TUPLE1 */
    [0x86] = {run_container, 0, VALUE_LIST, 2},       /* TUPLE2 */
    [0x87] = {run_container, 0, VALUE_LIST, 3},       /* TUPLE3 */
    ['t'] = {run_container, 0, VALUE_LIST, TO_MARK},  /* TUPLE */
    ['l'] = {run_container, 0, VALUE_LIST, TO_MARK},  /* LIST */
    [0x91] = {run_container, 0, VALUE_LIST, TO_MARK}, /* FROZENSET */
    ['d'] = {run_container, 0, VALUE_DICT, TO_MARK},  /* DICT */
    ['a'] = {run_fill, 0, VALUE_LIST, 1},             /* APPEND */
    ['e'] = {run_fill, 0, VALUE_LIST, TO_MARK},       /* APPENDS */
    [0x90] = {run_fill, 0, VALUE_LIST, TO_MARK},      /* ADDITEMS */
    ['s'] = {run_fill, 0, VALUE_DICT, 2},             /* SETITEM */
    ['u'] = {run_fill, 0, VALUE_DICT, TO_MARK},       /* SETITEMS */
    ['c'] = {run_global},                             /* GLOBAL */
    [0x93] = {run_stack_global, .count = 2},          /* STACK_GLOBAL */
    [0x82] = {run_extension, 1},                      /* EXT1 */
    [0x83] = {run_extension, 2},                      /* EXT2 */
    [0x84] = {run_extension, 4},                      /* EXT4 */
    ['R'] = {run_call, .count = 2},                   /* REDUCE */
    [0x81] = {run_call, .count = 2},                  /* NEWOBJ */
    [0x92] = {run_call, .count = 3},                  /* NEWOBJ_EX */
    ['o'] = {run_instance, .count = TO_MARK},         /* OBJ */
    ['b'] = {run_build},                              /* BUILD */
    ['Q'] = {run_persistent},                         /* BINPERSID */
};

static bool run_opcode(struct machine *machine, const struct opcode *opcode) {
    unsigned char operand[sizeof machine->operand];
    if (!opcode->run)
        return refuse(machine, "an unknown opcode");
    if (!cursor_read(machine->cursor, operand, opcode->operand_bytes, machine->error))
        return false;
    machine->opcode = opcode;
    machine->operand = little_endian(operand, opcode->operand_bytes);
    return opcode->run(machine) &&
           check_limit(machine, (machine->cursor->position - machine->start) >> 20, PICKLE_MIB_MAX,
                       "MiB for a pickle");
}

static bool read_protocol(struct machine *machine) {
    unsigned char start[2];
    if (!cursor_read(machine->cursor, start, sizeof start, machine->error))
        return false;
    if (start[0] == OPCODE_PROTO && start[1] >= PROTOCOL_MIN && start[1] <= PROTOCOL_MAX)
        return true;
    error_set(machine->error, ERROR_UNSUPPORTED, "%s has no pickle of protocol %d to %d",
              machine->cursor->name, PROTOCOL_MIN, PROTOCOL_MAX);
    return fail_hint(machine->error, "call torch.save without pickle_protocol");
}

static const struct pickle_value *run(struct machine *machine) {
    for (size_t count = 0; check_limit(machine, count, OPCODES_MAX, "opcodes in a pickle");
         count++) {
        unsigned char code;
        if (!cursor_read(machine->cursor, &code, 1, machine->error))
            break;
        if (code == OPCODE_STOP)
            return top(machine);
        if (!run_opcode(machine, &opcodes[code]))
            break;
    }
    return NULL;
}

const struct pickle_value *pickle_load(struct pickle *pickle, struct cursor *cursor,
                                       struct error *error) {
    struct machine machine = {pickle, cursor, cursor->position, .error = error};
    const struct pickle_value *result = read_protocol(&machine) ? run(&machine) : NULL;
    free(machine.stack.values);
    free(machine.memo.values);
    return result;
}
