/* Mixed precision as a rewriting of the program, so that no layer knows of it.
 *
 * Barriers cut a program into segments. A buffer that is rounded becomes 16-bit storage, and in
 * each segment that touches it the instructions get a float32 copy instead, which the plan will
 * find to be local. A weight-tiled instruction takes its operands from the segment before it and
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
    struct buffer *buffer;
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

static size_t value_count(const struct call *call) {
    return call->rows * call->schedule->output_size;
}

/* A conversion gets the float32 copy as its y, and the 16-bit storage as its `saved`. */
static void narrow_float16(const struct node *node, const struct call *call) {
    (void)node;
    call->kernels->narrow(call->saved, call->y, value_count(call), HALF_FLOAT16);
}

static void widen_float16(const struct node *node, const struct call *call) {
    (void)node;
    call->kernels->widen(call->y, call->saved, value_count(call), HALF_FLOAT16);
}

static void narrow_bfloat16(const struct node *node, const struct call *call) {
    (void)node;
    call->kernels->narrow(call->saved, call->y, value_count(call), HALF_BFLOAT16);
}

static void widen_bfloat16(const struct node *node, const struct call *call) {
    (void)node;
    call->kernels->widen(call->y, call->saved, value_count(call), HALF_BFLOAT16);
}

static const struct conversions conversions[] = {
    [PRECISION_MIXED_FLOAT16] = {narrow_float16, widen_float16},
    [PRECISION_MIXED_BFLOAT16] = {narrow_bfloat16, widen_bfloat16},
};

static bool is_rounded(const struct buffer *buffer) {
    return buffer && buffer->node && buffer->node->input_count > 0 && !buffer->kept;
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
        segments[i].entry = segment;
        segments[i].exit = segment + program->instructions[i].weight_tiled;
        segment = segments[i].exit + program->instructions[i].ends_phase;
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

static void convert(struct program *program, pass_function *run, struct buffer *copy,
                    struct buffer *storage) {
    struct instruction conversion = {
        .node = copy->node,
        .pass = PASS_FORWARD,
        .run = run,
        .operands = {[OPERAND_Y] = copy, [OPERAND_SAVED] = storage},
    };
    program_append(program, &conversion);
}

/* The copy of `storage` in `segment`. A new one is filled from it if `loads`. */
static struct buffer *copy_of(const struct rewriter *rewriter, struct buffer *storage,
                              size_t segment, bool loads) {
    struct copy *copy = &rewriter->copies[storage->index];
    if (copy->segment != segment) {
        *copy = (struct copy){program_add_values(rewriter->program, storage->node), segment};
        storage->row_bytes = copy->buffer->row_bytes / sizeof(float) * sizeof(uint16_t);
        if (loads)
            convert(rewriter->program, rewriter->conversions->widen, copy->buffer, storage);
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
            instruction.operands[i] = copy_of(rewriter, old->operands[i], segments->entry, true);
    for (size_t i = 0; i < OPERAND_COUNT; i++)
        if (writes(old, i))
            instruction.operands[i] = copy_of(rewriter, old->operands[i], segments->exit, false);
    program_append(program, &instruction);

    for (size_t i = 0; i < OPERAND_COUNT; i++)
        if (writes(old, i))
            convert(program, rewriter->conversions->narrow, instruction.operands[i],
                    segments->stores[i] ? old->operands[i] : NULL);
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
