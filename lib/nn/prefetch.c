/* Chooses what each long instruction prefetches. */
#include "nn/prefetch.h"

#include "base/memory.h"

enum {
    /* A buffer of the batch that is smaller than this stays in cache anyway, */
    BATCH_BYTES_MIN = 64 << 10,
    /* and more than this at once would push out what is in use. */
    PREFETCH_BYTES_MAX = 256 << 10,
};

static bool can_prefetch(const struct instruction *instruction) {
    pass_function *const *passes = instruction->node->type->cpu.passes;
    bool is_main = instruction->run == passes[PASS_BACKWARD] ||
                   (instruction->run == passes[PASS_FORWARD] && instruction->operands[OPERAND_X]);
    return instruction->schedule->prefetches && is_main;
}

static bool is_far(const struct plan *plan, const struct program_buffer *buffer) {
    return buffer && !buffer->local && size_mul(buffer->row_bytes, plan->rows) >= BATCH_BYTES_MIN;
}

static bool uses(const struct instruction *instruction, const struct program_buffer *buffer) {
    for (size_t i = 0; i < OPERAND_COUNT; i++)
        if (instruction->operands[i] == buffer)
            return true;
    return false;
}

/* Each buffer counts twice: for the current group and for the next. */
size_t prefetch_row_bytes(const struct plan *plan, const struct phase *phase) {
    size_t bytes = 0;
    bool prefetches = false;
    for (const struct instruction *at = phase->first; at < phase->end; at++) {
        prefetches |= can_prefetch(at);
        for (size_t i = 0; i < OPERAND_COUNT; i++) {
            bool counts = is_far(plan, at->operands[i]);
            for (const struct instruction *before = phase->first; counts && before < at; before++)
                counts = !uses(before, at->operands[i]);
            bytes = size_add(bytes, counts ? size_mul(at->operands[i]->row_bytes, 2) : 0);
        }
    }
    return prefetches ? bytes : 0;
}

static void add_prefetch(struct instruction *host, struct prefetch prefetch) {
    for (size_t i = 0; i < host->prefetch_count; i++)
        if (host->prefetches[i].buffer == prefetch.buffer &&
            host->prefetches[i].next_group == prefetch.next_group)
            return;
    if (host->prefetch_count < PREFETCH_RANGES_MAX &&
        (prefetch.next_group || !uses(host, prefetch.buffer)))
        host->prefetches[host->prefetch_count++] = prefetch;
}

/* Lists what the instructions after `host` use, up to the next one that can prefetch. At the
 * phase's end it goes on from its start, with the next group. */
static void plan_host(struct instruction *host, const struct plan *plan, const struct phase *phase,
                      bool overflow) {
    bool wrapped = false;
    const struct instruction *at = host;
    do {
        if (++at == phase->end) {
            at = phase->first;
            wrapped = true;
        }
        for (size_t i = 0; i < OPERAND_COUNT; i++) {
            const struct program_buffer *buffer = at->operands[i];
            if (buffer && (buffer->local ? overflow : is_far(plan, buffer)) &&
                size_mul(buffer->row_bytes, phase->group_units) <= PREFETCH_BYTES_MAX)
                add_prefetch(host, (struct prefetch){buffer, wrapped && !buffer->local});
        }
    } while (!can_prefetch(at));
}

void prefetch_plan(struct plan *plan, const struct phase *phase, bool overflow) {
    struct instruction *all = plan->program.instructions;
    for (struct instruction *at = all + (phase->first - all); at < phase->end; at++)
        if (can_prefetch(at))
            plan_host(at, plan, phase, overflow);
}
