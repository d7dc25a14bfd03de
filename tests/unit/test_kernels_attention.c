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
    const size_t size = shape->positions * shape->heads * shape->depth;
    float *y = new_floats(t, size), *saved = new_floats(t, attention_saved_floats(shape));
    float *results = new_floats(t, (1 + ATTENTION_PARTS) * size);
    float *scratch = new_scratch(t, attention_scratch_floats(shape));
    kernels->attention_forward(y, saved, qkv, shape, scratch);
    memset(scratch, 0xff, attention_scratch_floats(shape) * sizeof *scratch);
    kernels->attention_backward(&(struct attention_gradients){results + size, dy, qkv, y, saved},
                                shape, scratch);
    kernels->attention_forward(results, NULL, qkv, shape, scratch);
    expect_same_bytes(t, "y with and without saved state", results, y, size * sizeof *y);
    return results;
}

static void check_attention(struct trial *t) {
    static const size_t edges[] = {1, ATTENTION_TILE, ATTENTION_TILE + 1, 2 * ATTENTION_TILE + 19};
    const bool at_edge = t->seed < 6 * COUNT_OF(edges);
    struct attention shape = {.causal = t->seed % 2};
    shape.positions = at_edge ? edges[t->seed / 6] : draw(t, 2, 40);
    shape.heads = draw(t, 1, at_edge ? 2 : 3);
    shape.depth = draw(t, 1, at_edge ? 18 : 70);
    shape.ids = draw_ids(t, shape.positions);
    const size_t size = shape.positions * shape.heads * shape.depth;
    const float *qkv = new_reals(t, ATTENTION_PARTS * size, 2), *dy = new_reals(t, size, 1);
    const float *actual = run_both_ways(t, t->kernels, &shape, qkv, dy);
    const float *expected = run_both_ways(t, &kernels_plain, &shape, qkv, dy);
    expect_close(t, "y", actual, expected, size, 5e-6F);
    expect_close(t, "dqkv", actual + size, expected + size, ATTENTION_PARTS * size, 2e-5F);
}

Test(kernels_attention, tiles_and_masks_match_the_definition) {
    run_trials(check_attention, 60);
}

/* Each key scores far above the one before, so a causal query gets its own value. */
static void check_steep_scores(struct trial *t) {
    const struct attention shape = {2 * ATTENTION_TILE + 3, 1, 1, .causal = true};
    float *qkv = new_reals(t, ATTENTION_PARTS * shape.positions, 1);
    float *values = new_floats(t, shape.positions);
    for (size_t i = 0; i < shape.positions; i++) {
        float *row = qkv + ATTENTION_PARTS * i;
        row[ATTENTION_QUERY] = 1e6F;
        row[ATTENTION_KEY] = 1e6F * ((float)i - ATTENTION_TILE);
        values[i] = row[ATTENTION_VALUE];
    }
    const float *results = run_both_ways(t, t->kernels, &shape, qkv, values);
    expect_equal(t, "y", results, values, shape.positions);
    cr_expect(kernels_plain.all_finite(results, (1 + ATTENTION_PARTS) * shape.positions));

    qkv[ATTENTION_KEY] = NAN;
    cr_expect(isnan(run_both_ways(t, t->kernels, &shape, qkv, values)[shape.positions - 1]));
}

Test(kernels_attention, huge_scores_do_not_overflow_and_nan_shows) {
    run_trials(check_steep_scores, 1);
}
