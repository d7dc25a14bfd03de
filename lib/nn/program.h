/* A program is the work on one batch as a straight list of instructions on buffers: forward, and
 * for training backward too. An instruction calls one pass of one node. The program says what runs
 * in which order; plan.h says where and on which rows. */
#pragma once

#include "nn/coverage.h"
#include "nn/precision.h"

struct program_buffer {
    size_t index;
    const struct node *node; /* whose output, or its gradient, it holds; NULL for `saved` */
    size_t row_bytes;        /* of a padded row */
    enum coverage coverage;
    bool kept;        /* the caller reads it after the pass */
    bool exact;       /* mixed precision does not round it */
    bool spans_batch; /* even if it lives within one phase */

    /* Set by the plan. */
    size_t first_use, last_use; /* instructions; the first is SIZE_MAX if there is none */
    bool local;                 /* holds one group, in each thread's own memory */
    size_t offset, bytes; /* among the batch's buffers; if local, to be scaled by the group size */
};

/* An instruction's operands, as in struct call. */
enum {
    OPERAND_Y,
    OPERAND_DY,
    OPERAND_SAVED,
    OPERAND_X,
    OPERAND_DX = OPERAND_X + INPUTS_MAX,
    OPERAND_COUNT = OPERAND_DX + INPUTS_MAX,
};

/* How an instruction's work is shared among threads; see pass.h. */
enum cut {
    CUT_ROWS,
    CUT_POSITIONS,
    CUT_TILES,
};

struct instruction {
    const struct node *node;
    const struct node_schedule *schedule; /* the node's; set by program_append */
    enum pass pass;
    pass_function *run;
    struct program_buffer *operands[OPERAND_COUNT]; /* NULL where there is none */
    size_t input_count;
    bool backward; /* it comes after the loss */
    enum cut cut;
    size_t length, x_length;            /* the positions in a padded row of y, and of x[0] */
    enum coverage coverage, x_coverage; /* as in a schedule */
    bool reduces; /* it gathers sums over the batch; at most one in a phase does */
    bool ends_phase;
    unsigned uses_gradients;   /* a bit for each of the node's parameters */
    unsigned starts_gradients; /* a bit for each of those that it is the first to use */

    /* Set by the plan: what it prefetches for the instructions after it, most urgent first. */
    struct prefetch {
        const struct program_buffer *buffer;
        bool next_group; /* the rows after its own */
    } prefetches[PREFETCH_RANGES_MAX];
    size_t prefetch_count;
};

struct program {
    struct node_schedule *schedules; /* by node */
    struct coverage_rule coverage_rule;
    struct instruction *instructions;
    size_t instruction_count;
    struct program_buffer **buffers;
    size_t buffer_count;

    /* What the caller reads; `inputs`, `embeddings`, and the `outputs` of a model of tokens, only
     * if it asked for them. */
    struct program_buffer *inputs, *labels, *outputs, *embeddings, *losses;
};

struct program_options {
    struct schedule_options schedule;
    bool keep_inputs;
    enum precision precision;
    bool recomputes; /* see recompute.h */
};

/* The graph's parameters must have their final roles. The program borrows the graph. */
void program_init(struct program *program, const struct graph *graph,
                  const struct program_options *options);
void program_done(struct program *program);

/* Whether a barrier comes between two instructions that follow one another. */
bool instructions_are_apart(const struct instruction *before, const struct instruction *after);

/* These are for code that rewrites a program. The pointer to the appended copy of the instruction
 * is good until the next is appended. */
struct instruction *program_append(struct program *program, const struct instruction *instruction);
struct program_buffer *program_add_values(struct program *program, const struct node *node,
                                          enum coverage coverage);
struct program_buffer *program_add_twin(struct program *program,
                                        const struct program_buffer *buffer);
/* An instruction, without operands, that treats each value of `buffer` by itself. */
struct instruction program_elementwise(const struct program *program,
                                       const struct program_buffer *buffer, pass_function *run);
