/* Cutting a batch into waves. It depends on the plan and on the batch's ids, and on nothing else.
 */
#include "nn/wave.h"

#include "base/abandon.h"
#include "nn/profile.h"

enum {
    /* The positions that are worth a tile, in marking them. */
    TILE_POSITIONS = 2048
};

static uint8_t *marks_of(const struct wave *wave, size_t row) {
    const struct plan *plan = &wave->executor->plan;
    return wave->executor->memory + plan->marks_offset + row * plan->program.coverage_rule.length;
}

static size_t tile_rows(const struct plan *plan) {
    return size_div_up(TILE_POSITIONS, plan->program.coverage_rule.length);
}

static void mark_rows(void *context, size_t tile, size_t thread) {
    const struct wave *wave = context;
    const struct plan *plan = &wave->executor->plan;
    int32_t *ids = (int32_t *)(wave->executor->memory + plan->thread_offsets[thread]);
    const size_t end = size_min((tile + 1) * tile_rows(plan), wave->whole->rows);
    for (size_t row = tile * tile_rows(plan); row < end; row++)
        coverage_mark(marks_of(wave, row), &plan->program.coverage_rule, &wave->whole->feed, row,
                      ids);
}

static void read_rows(void *context, size_t field, size_t first_row, size_t rows,
                      struct field_values out) {
    const struct wave *wave = context;
    const struct feed *feed = &wave->whole->feed;
    feed->read(feed->context, field, wave->first_row + first_row, rows, out);
}

static size_t list_excluded(void *context, size_t row, const uint32_t **ids) {
    const struct wave *wave = context;
    const struct feed *feed = &wave->whole->feed;
    return feed->excluded ? feed->excluded(feed->context, wave->first_row + row, ids) : 0;
}

void wave_begin(struct wave *wave, const struct executor *executor, const struct batch *batch,
                struct team *team) {
    const struct plan *plan = &executor->plan;
    *wave = (struct wave){*batch, .executor = executor, .whole = batch};
    wave->batch.rows = 0;
    if (plan_has_waves(plan))
        wave->batch.feed = (struct feed){batch->feed.fields, read_rows, wave, list_excluded};
    const size_t tiles =
        plan->program.coverage_rule.length ? size_div_up(batch->rows, tile_rows(plan)) : 0;
    team_run_on(team, executor->threads, tiles, mark_rows, wave);
    profile_end_chore(batch->profile, CHORE_MARK, tiles);
}

/* As many rows as the plan has room for. */
static size_t count_rows(const struct wave *wave) {
    const struct plan *plan = &wave->executor->plan;
    const size_t length = plan->program.coverage_rule.length;
    const size_t most = size_min(plan->rows, wave->whole->rows - wave->first_row);
    if (most <= plan->packed_rows)
        return most;
    for (size_t rows = 0, positions = 0; rows < most; rows++) {
        const uint8_t *marks = marks_of(wave, wave->first_row + rows);
        for (size_t i = 0; i < length; i++)
            positions += marks[i] != COVERS_ALL;
        if (positions > plan->packed_rows * length)
            return rows;
    }
    return most;
}

static void pack(struct wave *wave, enum coverage coverage) {
    const struct plan *plan = &wave->executor->plan;
    const size_t length = plan->program.coverage_rule.length;
    size_t *starts = (size_t *)(wave->executor->memory + plan->lists_offsets[coverage]);
    size_t *places = starts + plan->rows + 1;
    coverage_list(starts, places, marks_of(wave, wave->first_row), wave->batch.rows, length,
                  coverage);
    wave->packings[coverage] = (struct packing){length, starts, places};
}

bool wave_next(struct wave *wave) {
    const struct plan *plan = &wave->executor->plan;
    const struct batch *whole = wave->whole;
    wave->first_row += wave->batch.rows;
    if (wave->first_row == whole->rows || (wave->first_row > 0 && abandon_has_begun()))
        return false;
    if (wave->first_row > 0 && whole->sink.next_wave)
        whole->sink.next_wave(whole->sink.context, wave->first_row);
    wave->batch.rows = count_rows(wave);
    wave->batch.first_row = whole->first_row + wave->first_row;
    wave->batch.row_weights = whole->row_weights ? whole->row_weights + wave->first_row : NULL;
    if (whole->frozen_outputs)
        wave->batch.frozen_outputs = whole->frozen_outputs + wave->first_row;
    for (enum coverage i = COVERS_NEEDED; plan->program.coverage_rule.length && i < COVERAGE_COUNT;
         i++)
        pack(wave, i);
    return true;
}
