/* The work that a model leaves out: padding, positions that nothing reads, and the rearranging of
 * frozen weights. It is counted by kernels that keep a tally, and leaving it out changes no result.
 */
#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"
#include "rig.h"

TestSuite(less_work, .timeout = 120);

enum {
    ROWS = 9,
    LENGTH = 11,
    POSITIONS = ROWS * LENGTH,
    IDS = 13,
    WIDTH = 8,
    MLP_WIDTH = 20,
    CLASSES = 3,
    /* The multiplications for one position. */
    QKV = 3 * WIDTH * WIDTH,
    BLOCK = QKV + WIDTH * WIDTH + 2 * WIDTH * MLP_WIDTH,
};

static size_t multiplications, packings;

static void tally_matmul(const struct matmul *product, float *scratch) {
    multiplications += product->m * product->n * product->k;
    kernels_best()->matmul(product, scratch);
}

static void tally_pack(float *packed, const struct matmul *product) {
    packings++;
    kernels_best()->matmul_pack(packed, product);
}

static const struct kernels *tallying_kernels(void) {
    static struct kernels kernels;
    kernels = *kernels_best();
    kernels.matmul = tally_matmul;
    kernels.matmul_pack = tally_pack;
    return &kernels;
}

#define MEAN "{'type': 'sequence_mean', 'mask_padding': true}, {'type': 'dense', 'units': 3}"
#define TIED "{'type': 'layer_norm'}, {'type': 'unembedding', 'tied': 'e', 'use_bias': true}"
#define MASKED "'mask_padding': true"
#define CAUSAL "'causal': true"
#define ROTARY "'rotary': {'theta': 9}, 'kv_heads': 1, 'qk_norm': true, 'gated': true"

/* Two blocks with their own settings, and then `end`. */
static json_t *encoder(const char *first, const char *second, const char *end) {
#define BLOCK_WITH "{'type': 'transformer_block', 'heads': 2, 'mlp_width': %d, %s}, "
    return parse_json("{'loss': 'softmax_cross_entropy', 'model': {'layers': ["
                      "{'type': 'embedding', 'name': 'e', 'width': %d, 'vocabulary': %d},"
                      "{'type': 'position_embedding'}, " BLOCK_WITH BLOCK_WITH "%s]}}",
                      WIDTH, IDS, MLP_WIDTH, first, MLP_WIDTH, second, end);
}

static struct rig_options options_for(bool tokens, enum way way) {
    const struct shape row = {1, {LENGTH}};
    return (struct rig_options){
        row, tokens ? row : (struct shape){0}, ROWS, 1, tallying_kernels(), .way = way};
}

/* About `share` of them are ids, and the rest NO_ID. */
static float *scattered_ids(float share, uint64_t seed) {
    float *ids = random_floats(POSITIONS, IDS, seed);
    for (size_t i = 0; i < POSITIONS; i++)
        ids[i] = random_uniform(random_bits(1, seed), i) < share ? ids[i] : NO_ID;
    return ids;
}

static size_t count_ids(const float *ids) {
    size_t count = 0;
    for (size_t i = 0; i < POSITIONS; i++)
        count += ids[i] != NO_ID;
    return count;
}

/* Each product of the forward pass has two of the same size in the backward one. */
static size_t count_forward_multiplications(json_t *spec, struct rig_options options,
                                            const float *inputs, const float *labels) {
    struct rig rig;
    rig_init(&rig, spec, &options);
    rig_start(&rig, &options);
    rig.fields[FIELD_INPUTS] = inputs;
    rig.fields[FIELD_LABELS] = labels;
    multiplications = 0;
    rig_differentiate(&rig);
    rig_done(&rig);
    cr_expect_eq(multiplications % 3, 0);
    return multiplications / 3;
}

Test(less_work, nothing_is_multiplied_for_padding) {
    float *inputs = scattered_ids(0.4F, 1), *labels = random_floats(ROWS, CLASSES, 2);
    for (enum way way = 0; way < WAY_COUNT; way++)
        cr_expect_eq(count_forward_multiplications(encoder(MASKED, MASKED, MEAN),
                                                   options_for(false, way), inputs, labels),
                     count_ids(inputs) * 2 * BLOCK + (size_t)ROWS * WIDTH * CLASSES);
    free(inputs);
    free(labels);
}

/* A causal model reads nothing after its last label either. */
Test(less_work, the_last_block_computes_only_the_labelled_positions) {
    enum {
        FIRST = 2,
        LABELS = 3
    };
    float *inputs = scattered_ids(1, 1), *labels = scattered_ids(0, 2);
    for (size_t i = 0; i < POSITIONS; i++)
        labels[i] = i % LENGTH >= FIRST && i % LENGTH < FIRST + LABELS ? 1 : NO_ID;
    const size_t labelled = (size_t)ROWS * LABELS * (BLOCK - QKV + WIDTH * IDS);
    for (enum way way = 0; way < WAY_COUNT; way++) {
        cr_expect_eq(count_forward_multiplications(encoder(MASKED, MASKED, TIED),
                                                   options_for(true, way), inputs, labels),
                     (size_t)POSITIONS * (BLOCK + QKV) + labelled);
        cr_expect_eq(count_forward_multiplications(encoder(CAUSAL, CAUSAL, TIED),
                                                   options_for(true, way), inputs, labels),
                     (size_t)ROWS * (FIRST + LABELS) * (BLOCK + QKV) + labelled);
    }
    free(inputs);
    free(labels);
}

static void expect_alike(struct rig *packed, struct rig *padded, uint64_t seed) {
    const double loss = rig_differentiate(padded), packed_loss = rig_differentiate(packed);
    cr_expect(fabs(packed_loss - loss) <= 1e-6 || (isnan(loss) && isnan(packed_loss)), "seed %d",
              (int)seed);
    for (size_t i = 0; i < padded->graph->params.count; i++) {
        const struct param *param = padded->graph->params.items[i];
        size_t wrong = 0;
        for (size_t j = 0; j < param->size; j++) {
            const float wanted = padded->gradients[i][j];
            wrong += !(fabsf(packed->gradients[i][j] - wanted) <= 2e-6F * (1 + fabsf(wanted)));
        }
        cr_expect_eq(wrong, 0, "seed %d: %s", (int)seed, param->name);
    }
}

/* A model that predicts is not packed. Padding and labels are anywhere, and in some batches there
 * is nothing but padding, or no label. */
Test(less_work, packing_changes_no_gradient) {
    static const char *const settings[] = {MASKED,
                                           CAUSAL,
                                           MASKED ", " CAUSAL,
                                           "'dropout': 0.3",
                                           MASKED ", 'dropout': 0.3",
                                           MASKED ", " ROTARY,
                                           CAUSAL ", " ROTARY};
    static const char *const ends[] = {
        TIED, "{'type': 'batch_norm'}, " TIED,
        "{'type': 'concat', 'inputs': ['e', 'transformer_block_1', 'transformer_block_0']}, "
        "{'type': 'dense', 'units': 8, 'activation': 'relu'}, " TIED};
    static const float shares[] = {0, 0.1F, 0.5F, 0.5F, 0.9F, 1};
    for (uint64_t seed = 0; seed < 150; seed++) {
#define ONE_OF(array, draw) (array)[random_bits(seed, draw) % COUNT_OF(array)]
        float *inputs = scattered_ids(ONE_OF(shares, 0), 2 * seed);
        float *labels = scattered_ids(ONE_OF(shares, 1), 2 * seed + 1);
        struct rig rigs[2];
        for (size_t i = 0; i < 2; i++) {
            struct rig_options options = options_for(true, i ? WAY_SHARDED : seed % WAY_COUNT);
            options.predicts = i;
            rig_init(&rigs[i], encoder(ONE_OF(settings, 2), ONE_OF(settings, 3), ONE_OF(ends, 4)),
                     &options);
            rig_start(&rigs[i], &options);
            rigs[i].fields[FIELD_INPUTS] = rigs[i].fields[FIELD_LABELS] = inputs;
            rig_differentiate(&rigs[i]); /* leaves values behind, which must not be read */
            rigs[i].fields[FIELD_LABELS] = labels;
        }
        expect_alike(&rigs[0], &rigs[1], seed);
        rig_done(&rigs[0]);
        rig_done(&rigs[1]);
        free(inputs);
        free(labels);
    }
}

Test(less_work, frozen_weights_are_rearranged_once_and_again_when_they_are_set) {
    struct rig rig;
    struct rig_options options = {{2, {4, WIDTH}}, {0}, ROWS, 1, tallying_kernels()};
    rig_init(&rig,
             parse_json("{'loss': 'softmax_cross_entropy', 'model': {'layers': ["
                        "{'type': 'layer_norm'}, {'type': 'dense', 'units': 20},"
                        "{'type': 'sequence_mean'}, {'type': 'dense', 'units': 3}]}}"),
             &options);
    struct param *frozen = rig.graph->params.items[2];
    frozen->role = PARAM_FROZEN;
    rig_start(&rig, &options);
    float *inputs = random_floats((size_t)ROWS * 4 * WIDTH, 0, 1);
    float *labels = random_floats(ROWS, CLASSES, 2);
    rig.fields[FIELD_INPUTS] = inputs;
    rig.fields[FIELD_LABELS] = labels;

    rig_differentiate(&rig);
    const float gradient = rig.gradients[0][0];
    cr_expect(packings == 2 && gradient != 0);
    struct batch batch = rig_batch(&rig);
    model_evaluate(rig.model, &batch, rig.team);
    rig_differentiate(&rig);
    cr_expect(packings == 3 && rig.gradients[0][0] == gradient);

    for (size_t i = 0; i < frozen->size; i++)
        frozen->value[i] = 0;
    model_note_new_weights(rig.model);
    rig_differentiate(&rig);
    cr_expect(packings == 5 && rig.gradients[0][0] == 0);
    rig_done(&rig);
    free(inputs);
    free(labels);
}
