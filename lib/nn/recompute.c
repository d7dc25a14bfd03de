/* Stretches begin and end at barriers. The first phase is in none, since it reads the batch, and
 * neither is the end of the forward pass, which the backward pass needs at once. */
#include "nn/recompute.h"

#include <stdlib.h>

#include "base/memory.h"

enum {
    /* A stretch ends at the first barrier where it has made this many times as much for the
     * backward pass as would cross the cut. In a transformer, that is after every block or two. */
    SAVING_MIN = 12
};

/* The instructions that use a buffer. */
struct buffer_uses {
    size_t first, last;
    size_t last_forward; /* if it is after `first` */
};

struct stretch {
    size_t first, end;
    bool is_repeated;
};

struct recomputation {
    struct program *program;
    const struct instruction *old;
    size_t old_count, old_buffers;
    struct buffer_uses *uses; /* by old buffer */
    /* By old buffer: the stretch that makes it, unless a later one needs it and so it is held. */
    struct stretch **makers;
    struct program_buffer **twins; /* by old buffer: what its stretch makes the second time */
};

static bool starts_phase(const struct recomputation *r, size_t index) {
    return index == 0 || instructions_are_apart(&r->old[index - 1], &r->old[index]);
}

static size_t next_phase(const struct recomputation *r, size_t index) {
    do
        index++;
    while (index < r->old_count && !starts_phase(r, index));
    return index;
}

/* A buffer that several phases use stays one of the whole batch, which keeps their groups. */
static void find_uses(const struct recomputation *r) {
    for (size_t i = 0; i < r->old_buffers; i++)
        r->uses[i].first = SIZE_MAX;
    for (size_t i = 0, phase = 0; i < r->old_count; i++) {
        phase = starts_phase(r, i) ? i : phase;
        for (size_t j = 0; j < OPERAND_COUNT; j++) {
            struct program_buffer *buffer = r->old[i].operands[j];
            if (!buffer)
                continue;
            struct buffer_uses *uses = &r->uses[buffer->index];
            uses->first = size_min(uses->first, i);
            uses->last = i;
            uses->last_forward = r->old[i].backward ? uses->last_forward : i;
            buffer->spans_batch = buffer->kept || uses->first < phase;
        }
    }
}

static bool is_worth_cutting(const struct recomputation *r, size_t first, size_t end) {
    size_t crossing = 0, freed = 0;
    for (size_t i = 0; i < r->old_buffers; i++) {
        const struct buffer_uses *uses = &r->uses[i];
        if (uses->first >= first && uses->first < end && uses->last >= end)
            *(uses->last_forward >= end ? &crossing : &freed) += r->program->buffers[i]->row_bytes;
    }
    return freed > 0 && freed / SAVING_MIN >= crossing;
}

static void cut_stretches(const struct recomputation *r, struct stretch *stretches) {
    size_t first = next_phase(r, 0);
    for (size_t end = next_phase(r, first); end < r->old_count && !r->old[end].backward;
         end = next_phase(r, end)) {
        if (!is_worth_cutting(r, first, end))
            continue;
        *stretches = (struct stretch){first, end};
        for (size_t i = 0; i < r->old_buffers; i++)
            if (r->uses[i].first >= first && r->uses[i].last_forward < end &&
                r->uses[i].first < end)
                r->makers[i] = stretches;
        stretches++;
        first = end;
    }
}

static void end_phase(struct program *program) {
    if (program->instructions)
        program->instructions[program->instruction_count - 1].ends_phase = true;
}

/* It writes twins of all that it made, so that what crosses its end stays as it is. */
static void repeat(const struct recomputation *r, struct stretch *stretch) {
    stretch->is_repeated = true;
    end_phase(r->program);
    for (size_t i = stretch->first; i < stretch->end; i++) {
        struct instruction again = r->old[i];
        for (size_t j = 0; j < OPERAND_COUNT; j++) {
            const struct program_buffer *buffer = again.operands[j];
            if (!buffer || r->uses[buffer->index].first < stretch->first)
                continue;
            if (!r->twins[buffer->index])
                r->twins[buffer->index] = program_add_twin(r->program, buffer);
            again.operands[j] = r->twins[buffer->index];
        }
        program_append(r->program, &again)->backward = true;
    }
    end_phase(r->program);
}

/* The stretch whose second run an operand comes from, or NULL. */
static struct stretch *source_of(const struct recomputation *r, size_t index, size_t operand) {
    const struct program_buffer *buffer = r->old[index].operands[operand];
    return buffer && r->old[index].backward ? r->makers[buffer->index] : NULL;
}

static void rewrite_phase(const struct recomputation *r, size_t first, size_t end) {
    for (size_t i = first; i < end; i++)
        for (size_t j = 0; j < OPERAND_COUNT; j++)
            if (source_of(r, i, j) && !source_of(r, i, j)->is_repeated)
                repeat(r, source_of(r, i, j));
    for (size_t i = first; i < end; i++) {
        struct instruction instruction = r->old[i];
        for (size_t j = 0; j < OPERAND_COUNT; j++)
            if (source_of(r, i, j))
                instruction.operands[j] = r->twins[instruction.operands[j]->index];
        program_append(r->program, &instruction)->backward = instruction.backward;
    }
}

static bool changes_state(const struct program *program) {
    for (size_t i = 0; i < program->instruction_count; i++)
        if (program->instructions[i].reduces || program->instructions[i].schedule->mixes_rows)
            return true;
    return false;
}

void recompute_apply(struct program *program) {
    if (changes_state(program))
        return;
    struct instruction *old = program->instructions;
    const size_t buffers = program->buffer_count;
    const struct recomputation r = {
        .program = program,
        .old = old,
        .old_count = program->instruction_count,
        .old_buffers = buffers,
        .uses = memory_new(buffers, sizeof *r.uses),
        .makers = memory_new(buffers, sizeof(struct stretch *)),
        .twins = memory_new(buffers, sizeof(struct program_buffer *)),
    };
    struct stretch *stretches = memory_new(r.old_count, sizeof *stretches);
    find_uses(&r);
    cut_stretches(&r, stretches);
    program->instructions = NULL;
    program->instruction_count = 0;
    for (size_t first = 0; first < r.old_count; first = next_phase(&r, first))
        rewrite_phase(&r, first, next_phase(&r, first));
    free(stretches);
    free(r.twins);
    free(r.makers);
    free(r.uses);
    free(old);
}
