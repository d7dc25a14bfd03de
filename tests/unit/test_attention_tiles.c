/* How attention is cut into tiles, and that the cut changes no result. */
#include <criterion/criterion.h>
#include <math.h>
#include <stdlib.h>

#include "base/random.h"
#include "nn/layers/attention_tiles.h"
#include "rig.h"

TestSuite(attention_tiles, .timeout = 120);

enum {
    ROWS_MAX = 64
};

/* A packed batch, with what its pieces have been seen to do. */
struct survey {
    struct call call; /* first, so that a piece can find the rest */
    struct attention shape;
    enum pass pass;
    size_t starts[ROWS_MAX + 1];
    unsigned char *visits; /* [positions of the batch, heads] */
    unsigned char *slots;  /* [slots, heads] */
    size_t slot_count;
    double pairs; /* of a query and a key that it sees */
};

static void note_piece(const struct node *node, const struct call *call, size_t row,
                       const struct attention_piece *piece, float *slot) {
    (void)node;
    struct survey *s = (struct survey *)call;
    const size_t positions = s->starts[row + 1] - s->starts[row], heads = s->shape.heads;
    cr_assert(piece->first % ATTENTION_GRAIN == 0 || piece->first == positions);
    cr_assert(positions > ATTENTION_TILE || piece->end - piece->first == positions);
    for (size_t head = piece->first_head; head < piece->end_head; head++) {
        for (size_t i = piece->first; i < piece->end; i++) {
            s->visits[(s->starts[row] + i) * heads + head]++;
            const size_t causal = s->pass == PASS_FORWARD ? i + 1 : positions - i;
            s->pairs += (double)(s->shape.causal ? causal : positions);
        }
        if (!slot)
            continue;
        const size_t index =
            (size_t)(slot - (float *)call->workspace) / (s->shape.positions * heads);
        cr_assert_lt(index, s->slot_count);
        cr_assert_eq(s->slots[index * heads + head]++, 0);
    }
}

/* Checks that each position of each head is computed once, and returns the heaviest tile's share of
 * the work. Rows after the first `count` repeat the last length. */
static double survey_pass(struct attention shape, enum pass pass, size_t rows,
                          const size_t *lengths, size_t count) {
    struct survey s = {{.rows = rows, .x_packing = {shape.positions, s.starts}}, shape, pass};
    for (size_t row = 0; row < rows; row++)
        s.starts[row + 1] = s.starts[row] + lengths[size_min(row, count - 1)];
    const size_t bytes = attention_workspace_bytes(&shape), units = s.starts[rows] * shape.heads;
    s.slot_count = bytes / sizeof(float) / (shape.positions * shape.heads);
    s.call.workspace = malloc(bytes + 1);
    s.visits = calloc(units + 1, 1);
    s.slots = calloc(s.slot_count + 1, shape.heads);
    double most = 0;
    for (; s.call.tile < attention_count_tiles(&shape, &s.call); s.call.tile++) {
        const double before = s.pairs;
        attention_run_tile(&shape, pass, note_piece, NULL, &s.call);
        most = fmax(most, s.pairs - before);
    }
    size_t wrong = 0;
    for (size_t i = 0; i < units; i++)
        wrong += s.visits[i] != 1;
    cr_expect_eq(wrong, 0);
    free(s.call.workspace);
    free(s.visits);
    free(s.slots);
    return most / s.pairs;
}

Test(attention_tiles, no_tile_has_much_more_than_its_share) {
    static const struct {
        size_t rows, heads, lengths[2];
    } cases[] = {
        {2, 4, {2048, 2048}}, {2, 4, {512, 512}}, {1, 1, {4096, 4096}}, {4, 6, {500, 500}},
        {32, 12, {16, 16}},   {64, 12, {512, 9}}, {3, 4, {1024, 0}},
    };
    for (size_t i = 0; i < 4 * COUNT_OF(cases); i++) {
        const size_t *lengths = cases[i / 4].lengths;
        const struct attention shape = {lengths[0], cases[i / 4].heads, 1, .causal = i & 1};
        const double share =
            survey_pass(shape, i & 2 ? PASS_BACKWARD : PASS_FORWARD, cases[i / 4].rows, lengths, 2);
        cr_expect_lt(share, 1.25 / WIDE_TILES, "case %zu has a tile of %g", i, share);
    }
}

Test(attention_tiles, any_batch_is_covered_once_within_the_workspace) {
    for (uint64_t seed = 0; seed < 300; seed++) {
        const struct attention shape = {300, 1 + random_bits(1, seed) % 13, 1, .causal = seed & 1};
        const size_t rows = 1 + random_bits(2, seed) % (seed % 3 ? 5 : ROWS_MAX);
        size_t lengths[ROWS_MAX];
        for (size_t row = 0; row < rows; row++)
            lengths[row] = random_bits(3 + seed, row) % 301 >> random_bits(seed, ~row) % 4 * 3 / 2;
        survey_pass(shape, seed & 2 ? PASS_BACKWARD : PASS_FORWARD, rows, lengths, rows);
    }
}

Test(attention_tiles, many_heads_share_tiles_and_need_no_sums) {
    const struct attention shape = {512, 12, 64};
    const struct call call = {.rows = 32, .x_packing = {shape.positions}};
    cr_expect_eq(attention_count_tiles(&shape, &call), (size_t)2 * WIDE_TILES);
    cr_expect_eq(attention_count_sum_tiles(&shape, &call), 0);
}

enum {
    LENGTH = 300,
    IDS = 11,
};

/* Two long rows that are cut into parts, a short one and an empty one. One id in ten is hidden. */
static void start_ragged(struct rig *rig, float *ids, bool causal, struct rig_options options) {
    static const size_t lengths[] = {LENGTH, 21, 0, 130};
    static const float labels[COUNT_OF(lengths)] = {0, 1, 1, 2};
    options.inputs = (struct shape){1, {LENGTH}};
    options.rows = COUNT_OF(lengths);
    rig_init(rig,
             parse_json("{'loss': 'softmax_cross_entropy', 'model': {'layers': [{'type': "
                        "'embedding', 'vocabulary': %d, 'width': 32, 'deviation': 1}, {'type': "
                        "'attention', 'heads': 2, 'causal': %s, 'mask_padding': true}, {'type': "
                        "'sequence_mean', 'mask_padding': true}, {'type': 'dense', 'units': 3}]}}",
                        IDS, causal ? "true" : "false"),
             &options);
    rig_start(rig, &options);
    for (size_t i = 0; i < options.rows * LENGTH; i++) {
        const bool hidden = i % LENGTH >= lengths[i / LENGTH] || random_uniform(1, i) < 0.1F;
        ids[i] = hidden ? NO_ID : (float)(random_bits(2, i) % IDS);
    }
    rig->fields[0] = ids;
    rig->fields[1] = labels;
}

Test(attention_tiles, a_ragged_batch_has_the_gradients_of_its_whole_rows) {
    for (int causal = 0; causal < 2; causal++) {
        float ids[4 * LENGTH];
        struct rig wide, plain;
        start_ragged(
            &wide, ids, causal,
            (struct rig_options){.threads = 3, .kernels = kernels_best(), .way = WAY_WIDE});
        start_ragged(&plain, ids, causal,
                     (struct rig_options){.threads = 1, .kernels = &kernels_plain});
        cr_expect_float_eq(rig_differentiate(&wide), rig_differentiate(&plain), 1e-6);
        const struct param_list *params = &wide.graph->params;
        for (size_t i = 0; i < params->count; i++) {
            size_t wrong = 0;
            for (size_t j = 0; j < params->items[i]->size; j++)
                wrong += !(fabsf(wide.gradients[i][j] - plain.gradients[i][j]) <= 1e-6F);
            cr_expect_eq(wrong, 0, "%s", params->items[i]->name);
        }
        rig_done(&wide);
        rig_done(&plain);
    }
}
