/* Mixed precision as a rewriting of the program, so that no layer knows of it.
 *
 * Barriers cut a program into segments. A buffer that is rounded becomes 16-bit storage, and in
 * each segment that touches it the instructions get a float32 copy instead, which the plan will
 * find to be local. A tiled instruction takes its operands from the segment before it and
 * leaves its results to the one after: those copies span the batch, but not for long. */
#include "nn/precision.h"

#include <stdlib.h>

#include "base/memory.h"
#include "nn/program.h"

/* Where an instruction stands among the segments, which count from 1. */
struct segments {
    size_t entry, exit;         /* the segments of its operands and of its results */
    bool stores[OPERAND_COUNT]; /* a later segment reads this result */
};

struct copy {
    struct program_buffer *buffer;
    size_t segment; /* in which it is good */
};

struct conversions {
    pass_function *narrow, *widen;
};

struct rewriter {
    struct program *program;
    const struct conversions *conversions;
    struct copy *copies; /* by buffer */
};

/* A conversion gets the float32 copy as its y, and the 16-bit storage as its `saved`. */
static void narrow_float16(const struct node *node, const struct call *call) {
    call->kernels->narrow(call->saved, call->y, call_size(call, node), HALF_FLOAT16);
}

static void widen_float16(const struct node *node, const struct call *call) {
    call->kernels->widen(call->y, call->saved, call_size(call, node), HALF_FLOAT16);
}

static void narrow_bfloat16(const struct node *node, const struct call *call) {
    call->kernels->narrow(call->saved, call->y, call_size(call, node), HALF_BFLOAT16);
}

static void widen_bfloat16(const struct node *node, const struct call *call) {
    call->kernels->widen(call->y, call->saved, call_size(call, node), HALF_BFLOAT16);
}

static const struct conversions conversions[] = {
    [PRECISION_MIXED_FLOAT16] = {narrow_float16, widen_float16},
    [PRECISION_MIXED_BFLOAT16] = {narrow_bfloat16, widen_bfloat16},
};

static bool is_rounded(const struct program_buffer *buffer) {
    return buffer && buffer->node && buffer->node->input_count > 0 && !buffer->exact;
}

static bool reads(const struct instruction *instruction, size_t operand) {
    bool result =
        operand >= OPERAND_DX || (operand == OPERAND_Y && instruction->pass == PASS_FORWARD);
    return !result && is_rounded(instruction->operands[operand]);
}

static bool writes(const struct instruction *instruction, size_t operand) {
    bool changed = operand == OPERAND_DY && instruction->pass == PASS_BACKWARD_ROWS;
    return is_rounded(instruction->operands[operand]) && (changed || !reads(instruction, operand));
}

static struct segments *find_segments(const struct program *program) {
    struct segments *segments = memory_new(program->instruction_count, sizeof *segments);
    for (size_t i = 0, segment = 1; i < program->instruction_count; i++) {
        const struct instruction *at = &program->instructions[i];
        bool beside_tiles = at->cut == CUT_TILES || (i > 0 && at[-1].cut == CUT_TILES);
        segment += i > 0 && (beside_tiles ? at[-1].ends_phase : instructions_are_apart(at - 1, at));
        segments[i].entry = segment;
        segment += at->cut == CUT_TILES;
        segments[i].exit = segment;
    }
    size_t *read_until = memory_new(program->buffer_count, sizeof *read_until);
    for (size_t i = program->instruction_count; i-- > 0;) {
        const struct instruction *at = &program->instructions[i];
        for (size_t j = 0; j < OPERAND_COUNT; j++) {
            if (writes(at, j)) {
                segments[i].stores[j] = read_until[at->operands[j]->index] > segments[i].exit;
                read_until[at->operands[j]->index] = 0;
            }
        }
        for (size_t j = 0; j < OPERAND_COUNT; j++)
            if (reads(at, j) && !read_until[at->operands[j]->index])
                read_until[at->operands[j]->index] = segments[i].entry;
    }
    free(read_until);
    return segments;
}

/* A conversion is cut like the instruction that it serves, if it can be, to share its phase. */
static void convert(struct program *program, pass_function *run, struct program_buffer *copy,
                    struct program_buffer *storage, enum cut cut) {
    struct instruction conversion = program_elementwise(program, copy, run);
    if (cut == CUT_ROWS)
        conversion.cut = CUT_ROWS;
    conversion.operands[OPERAND_Y] = copy;
    conversion.operands[OPERAND_SAVED] = storage;
    program_append(program, &conversion);
}

/* The copy of `storage` in `segment`. A new one is filled from it for a `reader`. */
static struct program_buffer *copy_of(const struct rewriter *rewriter,
                                      struct program_buffer *storage, size_t segment,
                                      const struct instruction *reader) {
    struct copy *copy = &rewriter->copies[storage->index];
    if (copy->segment != segment) {
        *copy = (struct copy){
            program_add_values(rewriter->program, storage->node, storage->coverage), segment};
        storage->row_bytes = copy->buffer->row_bytes / sizeof(float) * sizeof(uint16_t);
        if (reader)
            convert(rewriter->program, rewriter->conversions->widen, copy->buffer, storage,
                    reader->cut);
    }
    return copy->buffer;
}

static void rewrite(const struct rewriter *rewriter, const struct instruction *old,
                    const struct segments *segments) {
    struct program *program = rewriter->program;
    struct instruction instruction = *old;
    instruction.ends_phase = false;
    for (size_t i = 0; i < OPERAND_COUNT; i++)
        if (reads(old, i))
            instruction.operands[i] = copy_of(rewriter, old->operands[i], segments->entry, old);
    for (size_t i = 0; i < OPERAND_COUNT; i++)
        if (writes(old, i))
            instruction.operands[i] = copy_of(rewriter, old->operands[i], segments->exit, NULL);
    program_append(program, &instruction);

    for (size_t i = 0; i < OPERAND_COUNT; i++)
        if (writes(old, i))
            convert(program, rewriter->conversions->narrow, instruction.operands[i],
                    segments->stores[i] ? old->operands[i] : NULL, old->cut);
    program->instructions[program->instruction_count - 1].ends_phase = old->ends_phase;
}

void precision_apply(struct program *program, enum precision precision) {
    if (precision == PRECISION_FLOAT32)
        return;
    struct segments *segments = find_segments(program);
    struct rewriter rewriter = {program, &conversions[precision],
                                memory_new(program->buffer_count, sizeof(struct copy))};
    struct instruction *old = program->instructions;
    size_t count = program->instruction_count;
    program->instructions = NULL;
    program->instruction_count = 0;
    for (size_t i = 0; i < count; i++)
        rewrite(&rewriter, &old[i], &segments[i]);
    free(old);
    free(rewriter.copies);
    free(segments);
}
