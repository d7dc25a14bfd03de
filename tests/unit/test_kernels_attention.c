/* Tiled attention against its definition. */
#include "test_kernels.h"

TestSuite(kernels_attention, .timeout = 120);

/* None, scattered, or a run at each end, which may cover whole tiles or everything. */
static int32_t *draw_ids(struct trial *t, size_t positions) {
    const size_t kind = t->seed % 3, first = draw(t, 0, positions), end = draw(t, first, positions);
    int32_t *ids = (int32_t *)new_floats(t, positions);
    for (size_t i = 0; i < positions; i++)
        ids[i] = (kind == 1 ? one_in(t, 2) : i < first || i >= end) ? -1 : (int32_t)draw(t, 0, 2);
    return kind == 0 ? NULL : ids;
}

/* Returns y, and after it dqkv. */
static float *run_both_ways(struct trial *t, const struct kernels *kernels,
                            const struct attention *shape, const float *qkv, const float *dy) {
    const struct attention_piece whole = {.end_head = shape->heads, .end = shape->positions};
    const size_t size = shape->positions * shape->heads * shape->depth;
    float *y = new_floats(t, size), *saved = new_floats(t, attention_saved_floats(shape));
    float *results = new_floats(t, (1 + ATTENTION_PARTS) * size);
    float *scratch = new_scratch(t, attention_scratch_floats(shape));
    kernels->attention_forward(y, saved, qkv, shape, &whole, scratch);
    memset(scratch, 0xff, attention_scratch_floats(shape) * sizeof *scratch);
    kernels->attention_backward(&(struct attention_gradients){results + size, dy, qkv, y, saved},
                                shape, &whole, scratch);
    kernels->attention_forward(results, NULL, qkv, shape, &whole, scratch);
    expect_same_bytes(t, "y with and without saved state", results, y, size * sizeof *y);
    return results;
}

static void expect_definition(struct trial *t, const struct attention *shape) {
    const size_t size = shape->positions * shape->heads * shape->depth;
    const float *qkv = new_reals(t, ATTENTION_PARTS * size, 2), *dy = new_reals(t, size, 1);
    const float *actual = run_both_ways(t, t->kernels, shape, qkv, dy);
    const float *expected = run_both_ways(t, &kernels_plain, shape, qkv, dy);
    expect_close(t, "y", actual, expected, size, 5e-6F);
    expect_close(t, "dqkv", actual + size, expected + size, ATTENTION_PARTS * size, 2e-5F);
}

static void check_attention(struct trial *t) {
    static const size_t edges[] = {
        1, ATTENTION_TILE, ATTENTION_TILE + 1, 2 * ATTENTION_TILE + 19, ATTENTION_SPAN + 21,
    };
    const bool at_edge = t->seed < 6 * COUNT_OF(edges);
    struct attention shape = {.causal = t->seed % 2};
    shape.positions = at_edge ? edges[t->seed / 6] : draw(t, 2, 40);
    shape.heads = draw(t, 1, at_edge ? 2 : 3);
    shape.depth = draw(t, 1, at_edge ? 18 : 70);
    shape.ids = draw_ids(t, shape.positions);
    expect_definition(t, &shape);
}

Test(kernels_attention, tiles_and_masks_match_the_definition) {
    run_trials(check_attention, 66);
}

/* These are computed in place, several heads at once. */
static void check_short(struct trial *t) {
    struct attention shape = {.causal = t->seed % 2};
    shape.positions = t->seed < 6 ? ATTENTION_TILE : draw(t, 0, t->seed % 4 ? 20 : ATTENTION_TILE);
    shape.heads = draw(t, 1, 5);
    shape.depth = 16 * draw(t, 1, 5);
    shape.ids = draw_ids(t, shape.positions);
    expect_definition(t, &shape);
}

Test(kernels_attention, short_sequences_of_whole_vectors_match_the_definition) {
    run_trials(check_short, 60);
}

Test(kernels_attention, memory_for_a_sequence_holds_any_shorter_one) {
    for (size_t positions = 0; positions < 4096; positions++) {
        const struct attention shorter = {positions, 3, 32}, longer = {positions + 1, 3, 32};
        cr_assert_leq(attention_saved_floats(&shorter), attention_saved_floats(&longer));
        cr_assert_leq(attention_scratch_floats(&shorter), attention_scratch_floats(&longer));
    }
}

/* What a piece must leave alone stays NaN, so the whole arrays are compared. */
static void check_piece(struct trial *t) {
    struct attention shape = {.heads = 2, .causal = t->seed % 2};
    const size_t most = t->seed < 6 ? ATTENTION_SPAN + ATTENTION_TILE : 3 * ATTENTION_TILE;
    shape.positions = draw(t, t->seed < 6 ? most - 20 : ATTENTION_TILE + 1, most);
    shape.depth = draw(t, 1, 17);
    shape.ids = draw_ids(t, shape.positions);
    const size_t head = draw(t, 0, 1), grains = size_div_up(shape.positions, ATTENTION_GRAIN);
    const size_t first = draw(t, 0, t->seed < 6 ? 2 : grains - 1);
    const size_t end = t->seed < 6 ? grains : draw(t, first, grains);
    const struct attention_piece whole = {.end_head = shape.heads, .end = shape.positions};
    const struct attention_piece piece = {head, head + 1, first * ATTENTION_GRAIN,
                                          size_min(end * ATTENTION_GRAIN, shape.positions)};
    const size_t width = shape.heads * shape.depth, size = shape.positions * width;
    const float *qkv = new_reals(t, ATTENTION_PARTS * size, 2), *dy = new_reals(t, size, 1);
    float *y = new_floats(t, size), *saved = new_floats(t, attention_saved_floats(&shape));
    float *scratch = new_scratch(t, attention_scratch_floats(&shape));
    t->kernels->attention_forward(y, saved, qkv, &shape, &whole, scratch);

    const size_t total = (2 + ATTENTION_PARTS) * size;
    float *results[2]; /* y, dqueries and dqkv */
    for (size_t i = 0; i < 2; i++) {
        const struct kernels *k = i == 0 ? t->kernels : &kernels_plain;
        results[i] = new_floats(t, total);
        k->attention_forward(results[i], saved, qkv, &shape, &piece, scratch);
        const struct attention_gradients gradients = {
            results[i] + 2 * size, dy, qkv, y, saved, t->seed & 2 ? results[i] + size : NULL};
        k->attention_backward(&gradients, &shape, &piece, scratch);
    }
    expect_close(t, "results", results[0], results[1], total, 2e-5F);
    for (size_t i = piece.first; i < piece.end; i++) {
        const size_t at = i * width + head * shape.depth;
        expect_same_bytes(t, "y of the piece and of the whole", results[0] + at, y + at,
                          shape.depth * sizeof *y);
    }
}

Test(kernels_attention, a_piece_computes_its_own_part_and_no_other) {
    run_trials(check_piece, 42);
}

/* Scores climb by some bits in each tile, so a peak now rises and now lags behind. */
static void check_rising_scores(struct trial *t) {
    const struct attention shape = {4 * ATTENTION_TILE, 1, 1, .causal = t->seed % 2};
    float *qkv = new_reals(t, ATTENTION_PARTS * shape.positions, 1);
    const float *dy = new_reals(t, shape.positions, 0.1F);
    for (size_t i = 0; i < shape.positions; i++)
        qkv[ATTENTION_PARTS * i + ATTENTION_KEY] = 6 * ((float)i / ATTENTION_TILE - 2);
    const float *actual = run_both_ways(t, t->kernels, &shape, qkv, dy);
    const float *expected = run_both_ways(t, &kernels_plain, &shape, qkv, dy);
    expect_close(t, "results", actual, expected, (1 + ATTENTION_PARTS) * shape.positions, 5e-6F);
}

Test(kernels_attention, sums_are_rescaled_when_a_peak_rises) {
    run_trials(check_rising_scores, 2);
}

/* Each key scores far above the one before, so a causal query gets its own value. */
static void check_steep_scores(struct trial *t) {
    const struct attention shape = {t->seed ? 19 : 2 * ATTENTION_TILE + 3, 1, t->seed ? 16 : 1,
                                    .causal = true};
    const size_t size = shape.positions * shape.depth;
    float *qkv = new_reals(t, ATTENTION_PARTS * size, 1), *values = new_floats(t, size);
    for (size_t i = 0; i < shape.positions; i++) {
        float *row = qkv + ATTENTION_PARTS * shape.depth * i;
        row[ATTENTION_QUERY * shape.depth] = 1e6F;
        row[ATTENTION_KEY * shape.depth] = 1e6F * ((float)i - ATTENTION_TILE);
        memcpy(values + i * shape.depth, row + ATTENTION_VALUE * shape.depth,
               shape.depth * sizeof *row);
    }
    const float *results = run_both_ways(t, t->kernels, &shape, qkv, values);
    expect_equal(t, "y", results, values, size);
    cr_expect(kernels_plain.all_finite(results, (1 + ATTENTION_PARTS) * size));

    qkv[ATTENTION_KEY * shape.depth] = NAN;
    cr_expect(isnan(run_both_ways(t, t->kernels, &shape, qkv, values)[size - 1]));
}

Test(kernels_attention, huge_scores_do_not_overflow_and_nan_shows) {
    run_trials(check_steep_scores, 2);
}

static void check_rotation(struct trial *t) {
    const size_t heads = draw(t, 1, 5), pairs = draw(t, 1, 70), count = 2 * heads * pairs;
    float *frequencies = new_floats(t, pairs), *expected = new_floats(t, count);
    const size_t place = draw(t, 0, ((size_t)1 << t->seed % 21) - 1);
    const struct rotation rotation = {heads, pairs, frequencies,
                                      one_in(t, 2) ? (float)place : -(float)place};
    const float *x = new_reals(t, count, 1);
    for (size_t i = 0; i < pairs; i++) {
        frequencies[i] = powf(100, -(float)i / (float)pairs);
        const double angle = rotation.position * frequencies[i];
        for (size_t at = i; at < count; at += 2 * pairs) {
            expected[at] = (float)(x[at] * cos(angle) - x[at + pairs] * sin(angle));
            expected[at + pairs] = (float)(x[at] * sin(angle) + x[at + pairs] * cos(angle));
        }
    }
    const struct kernels *tables[] = {&kernels_plain, t->kernels};
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        float *y = new_floats(t, count), *in_place = new_copy(t, x, count);
        tables[i]->rotate(y, x, &rotation);
        tables[i]->rotate(in_place, in_place, &rotation);
        expect_close(t, "y", y, expected, count, 3e-7F + 3e-12F * (float)place);
        expect_same_bytes(t, "results", in_place, y, count * sizeof *y);
    }
}

Test(kernels_attention, a_rotation_is_accurate_at_any_position_and_in_either_direction) {
    run_trials(check_rotation, 420);
}
