/* Whole causal models of tokens, run in ways that must not change their results: by a decoder with
 * a cache of keys and values, with recomputation, and with frozen weights in 16 bits. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "nn/decoding/decoder.h"
#include "rig.h"

TestSuite(language_models, .timeout = 300);

enum {
    IDS = 53,
    ROWS = 3,
    STEPS = 4, /* of a decoder, the prompt's included */
    SHORT = 13,
    LONG = 199, /* more than a decoder takes at once */
};

// clang-format off
#define EMBEDDING(width) "{'type': 'embedding', 'name': 'e', 'deviation': 0.5, 'width': " #width "}"
#define BLOCKS(count, keys)                                                                        \
    "{'type': 'repeat', 'count': " #count ", 'layers': ["                                          \
    "{'type': 'transformer_block', 'causal': true, " keys "}]}"
#define TIED "{'type': 'unembedding', 'tied': 'e'}"
#define LLAMA                                                                                      \
    "'heads': 4, 'kv_heads': 2, 'rotary': {'theta': 50}, 'norm': 'rms_norm', 'gated': true,"       \
    " 'mlp_activation': 'silu', 'use_bias': false"
#define GPT2                                                                                       \
    EMBEDDING(18) ", {'type': 'position_embedding', 'offset': 2}, "                                \
    BLOCKS(4, "'heads': 3, 'dropout': 0.2, 'qkv_adapter': true") ", {'type': 'layer_norm'}, " TIED
#define QWEN                                                                                       \
    EMBEDDING(19) ", " BLOCKS(4, LLAMA ", 'head_width': 6, 'qk_norm': true, 'qkv_bias': true")     \
    ", {'type': 'rms_norm'}, {'type': 'unembedding', 'use_bias': true}"
/* Its products are cut into bands. */
#define BROAD EMBEDDING(104) ", " BLOCKS(1, LLAMA ", 'mlp_width': 211") ", {'type': 'unembedding'}"
#define BRANCHED                                                                                   \
    EMBEDDING(7) ", "                                                                              \
    BLOCKS(1, "'heads': 1, 'post_norm': true, 'layer_scale': true, 'mask_padding': true")          \
    ", {'type': 'dense', 'name': 'a', 'units': 5, 'activation': 'relu'},"                          \
    " {'type': 'concat', 'inputs': ['a', 'e']}, {'type': 'unembedding'}"
// clang-format on
#define LORA "'lora': {'rank': 3, 'dropout': 0.1},"

struct model_case {
    const char *layers, *tuning;
    size_t length;
};

struct bench {
    struct rig rig;
    size_t length;
    float *ids; /* each is the label of the one before */
};

static void bench_build(struct bench *bench, const struct model_case *test,
                        struct rig_options *options) {
    options->inputs = options->labels = (struct shape){1, {test->length}};
    options->rows = ROWS;
    options->ids = IDS;
    bench->length = test->length;
    rig_init(&bench->rig,
             parse_json("{'loss': 'softmax_cross_entropy', 'model': {%s 'layers': [%s]}}",
                        test->tuning, test->layers),
             options);
}

static void bench_init(struct bench *bench, const struct model_case *test,
                       struct rig_options options) {
    bench_build(bench, test, &options);
    rig_start(&bench->rig, &options);
    bench->rig.fields[FIELD_INPUTS] = bench->ids = random_floats(ROWS * test->length + 1, IDS, 1);
    bench->rig.fields[FIELD_LABELS] = bench->ids + 1;
}

static void bench_done(struct bench *bench) {
    rig_done(&bench->rig);
    free(bench->ids);
}

/* Decoding */

static const struct model_case decoded_cases[] = {
    {GPT2, "", SHORT},
    {QWEN, "", SHORT},
    {BROAD, "", SHORT},
    {GPT2, LORA "'frozen_dtype': 'float16',", SHORT},
    {BROAD, LORA "'frozen_dtype': 'bfloat16',", SHORT},
    {EMBEDDING(8) ", {'type': 'position_embedding'}, " BLOCKS(2, LLAMA) ", " TIED, LORA, LONG},
    {BRANCHED, "", SHORT},
};

struct decoded {
    float logits[ROWS][STEPS][IDS];
};

/* The first row ends at the model's last position. */
static size_t prompt_length(const struct bench *bench, size_t row) {
    return (size_t[ROWS]){bench->length - STEPS + 1, 1, 6}[row];
}

/* Gives `rows` to the decoder's first sequences, which take their turns in a changing order. */
static void decode_rows(struct decoded *out, const struct bench *bench, struct decoder *decoder,
                        struct slice rows, struct team *team) {
    int32_t ids[ROWS][LONG];
    for (size_t i = 0; i < rows.count; i++) {
        const size_t row = rows.first + i;
        for (size_t at = 0; at < bench->length; at++)
            ids[i][at] = (int32_t)bench->ids[row * bench->length + at];
        decoder->begin(decoder, out->logits[row][0], i, ids[i], prompt_length(bench, row), team);
    }
    for (size_t step = 1; step < STEPS; step++) {
        struct next_token tokens[ROWS];
        float logits[ROWS][IDS];
        for (size_t i = 0; i < rows.count; i++) {
            const size_t sequence = (i + step) % rows.count;
            const size_t position = prompt_length(bench, rows.first + sequence) + step - 1;
            tokens[i] = (struct next_token){ids[sequence][position], sequence, position};
        }
        decoder->extend(decoder, logits[0], tokens, rows.count, team);
        for (size_t i = 0; i < rows.count; i++)
            memcpy(out->logits[rows.first + tokens[i].sequence][step], logits[i], sizeof logits[i]);
    }
}

/* With room for one sequence, each row starts in the cache that the last has left. */
static struct decoded decode(const struct bench *bench, const struct kernels *kernels,
                             size_t sequences, size_t threads) {
    struct decoder *decoder = graph_decoder_new(
        bench->rig.graph, &(struct decoder_size){sequences, bench->length, threads}, kernels);
    cr_assert_not_null(decoder);
    const size_t bytes = size_round_up(decoder->memory_bytes, CACHE_LINE);
    decoder->memory = aligned_alloc(CACHE_LINE, bytes);
    memset(decoder->memory, 0xff, bytes); /* NaNs */
    struct team *team = team_new(threads);
    team_resize(team, threads);
    struct decoded out;
    for (size_t row = 0; row < ROWS; row += sequences)
        decode_rows(&out, bench, decoder, (struct slice){row, sequences}, team);
    team_free(team);
    free(decoder->memory);
    decoder->destroy(decoder);
    return out;
}

/* `outputs` are those of a model of tokens, which stop before its unembedding. */
static double naive_logit(const struct node *head, const float *outputs, size_t position,
                          size_t id) {
    const size_t width = shape_last(&head->inputs[0]->shape);
    const struct param *kernel = head->params[0];
    double logit = head->param_count > 1 ? head->params[1]->value[id] : 0;
    for (size_t i = 0; i < width; i++) {
        const size_t at = head->borrowed_params ? id * width + i : i * IDS + id;
        float weight = kernel->is_narrow ? 0 : kernel->value[at];
        if (kernel->is_narrow)
            kernels_plain.widen(&weight, kernel->halves.bits + at, 1, kernel->halves.format);
        logit += (double)outputs[position * width + i] * weight;
    }
    return logit;
}

static void check_decoded_logits(const struct model_case *test) {
    struct bench bench;
    bench_init(&bench, test,
               (struct rig_options){.threads = 1, .kernels = &kernels_plain, .predicts = true});
    const struct batch batch = rig_batch(&bench.rig);
    const float *outputs = model_evaluate(bench.rig.model, &batch, bench.rig.team).outputs;
    for (size_t set = 0; kernels_at(set); set++) {
        const struct decoded decoded = decode(&bench, kernels_at(set), ROWS, 2);
        size_t wrong = 0;
        for (size_t i = 0; i < (size_t)ROWS * STEPS; i++) {
            const size_t row = i / STEPS, step = i % STEPS;
            const size_t at = row * test->length + prompt_length(&bench, row) - 1 + step;
            for (size_t id = 0; id < IDS; id++)
                wrong += !(fabs(decoded.logits[row][step][id] -
                                naive_logit(bench.rig.graph->output, outputs, at, id)) <= 3e-5);
        }
        cr_expect_eq(wrong, 0, "%s, %s%s: %zu", kernels_at(set)->name, test->tuning, test->layers,
                     wrong);
    }
    bench_done(&bench);
}

Test(language_models, a_decoder_gives_the_logits_of_the_forward_pass) {
    for (size_t i = 0; i < COUNT_OF(decoded_cases); i++)
        check_decoded_logits(&decoded_cases[i]);
}

Test(language_models, a_decoded_sequence_has_the_same_bits_alone_and_at_any_thread_count) {
    for (size_t i = 0; i < COUNT_OF(decoded_cases); i++) {
        struct bench bench;
        bench_init(&bench, &decoded_cases[i],
                   (struct rig_options){.threads = 1, .kernels = kernels_best()});
        for (size_t set = 0; kernels_at(set) != &kernels_plain; set++) {
            const struct decoded alone = decode(&bench, kernels_at(set), 1, 1);
            for (size_t threads = 1; threads <= 5; threads += 2) {
                const struct decoded together = decode(&bench, kernels_at(set), ROWS, threads);
                cr_expect_arr_eq(&together, &alone, sizeof alone, "%s, case %zu, %zu threads",
                                 kernels_at(set)->name, i, threads);
            }
        }
        bench_done(&bench);
    }
}

/* Those of a decoder that is asked for LONG, or 0 if there is none. */
static size_t decoder_positions(const char *layers) {
    struct bench bench;
    bench_build(&bench, &(struct model_case){layers, "", SHORT}, &(struct rig_options){0});
    struct decoder *decoder =
        graph_decoder_new(bench.rig.graph, &(struct decoder_size){1, LONG, 1}, kernels_best());
    const size_t positions = decoder ? decoder->positions : 0;
    if (decoder)
        decoder->destroy(decoder);
    graph_free(bench.rig.graph);
    json_decref(bench.rig.spec);
    return positions;
}

Test(language_models, a_decoder_keeps_to_the_learnt_positions_and_needs_a_causal_model) {
    cr_expect_eq(decoder_positions(GPT2), SHORT);
    cr_expect_eq(decoder_positions(QWEN), LONG);
    cr_expect_eq(decoder_positions(EMBEDDING(4) ", {'type': 'attention', 'heads': 1}, " TIED), 0);
}

/* Training */

static void expect_same_gradients(struct rig *a, struct rig *b, const struct model_case *test) {
    cr_expect(rig_differentiate(a) == rig_differentiate(b), "%s%s", test->tuning, test->layers);
    for (size_t i = 0; i < a->graph->params.count; i++) {
        const struct param *param = a->graph->params.items[i];
        cr_expect_arr_eq(a->gradients[i], b->gradients[i], param->size * sizeof(float), "%s%s: %s",
                         test->tuning, test->layers, param->name);
    }
}

/* The second step has other dropout masks, and rows that end early. */
static void check_recomputation(const struct model_case *test, struct rig_options options) {
    struct bench kept, lean;
    bench_init(&kept, test, options);
    options.recomputes = true;
    bench_init(&lean, test, options);
    cr_expect_lt(model_memory_bytes(lean.rig.model), model_memory_bytes(kept.rig.model));
    expect_same_gradients(&lean.rig, &kept.rig, test);
    lean.rig.random = kept.rig.random = 1;
    for (size_t i = test->length + 3; i < 2 * test->length; i++)
        lean.ids[i] = kept.ids[i] = NO_ID;
    expect_same_gradients(&lean.rig, &kept.rig, test);
    bench_done(&kept);
    bench_done(&lean);
}

Test(language_models, recomputation_gives_the_same_bits_in_less_memory) {
    static const struct model_case cases[] = {{GPT2, "", 45},
                                              {GPT2, LORA, 45},
                                              {QWEN, "", 45},
                                              {QWEN, LORA "'frozen_dtype': 'bfloat16',", 45}};
    static const enum precision precisions[] = {PRECISION_FLOAT32, PRECISION_MIXED_BFLOAT16};
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        for (enum way way = WAY_WIDE; way < WAY_COUNT; way++)
            for (size_t j = 0; j < COUNT_OF(precisions); j++)
                check_recomputation(&cases[i], (struct rig_options){.threads = 2,
                                                                    .kernels = kernels_best(),
                                                                    .precision = precisions[j],
                                                                    .way = way});
}

/* Running it twice would move its statistics twice. */
Test(language_models, a_model_with_batch_norm_is_not_recomputed) {
    struct bench bench;
    static const struct model_case test = {
        EMBEDDING(8) ", {'type': 'batch_norm'}, " BLOCKS(4, LLAMA) ", " TIED, "", 45};
    bench_build(&bench, &test, &(struct rig_options){0});
    struct model *model =
        model_new(bench.rig.graph, &(struct model_options){ROWS, 1, true, .kernels = kernels_best(),
                                                           .schedule = SCHEDULE_WIDE});
    cr_expect_not(model_recompute(model));
    model_free(model);
    graph_free(bench.rig.graph);
    json_decref(bench.rig.spec);
}

static void check_narrow_weights(const char *layers, const char *tuning, enum way way) {
    const struct rig_options options = {.threads = 2, .kernels = kernels_best(), .way = way};
    struct bench narrow, widened;
    bench_init(&narrow, &(struct model_case){layers, tuning, SHORT}, options);
    bench_init(&widened, &(struct model_case){layers, LORA, SHORT}, options);
    const struct param_list *params = &narrow.rig.graph->params;
    cr_expect(params->items[0]->is_narrow);
    for (size_t i = 0; i < params->count; i++) {
        const struct param *param = params->items[i];
        if (param->is_narrow)
            kernels_plain.widen(widened.rig.graph->params.items[i]->value, param->halves.bits,
                                param->size, param->halves.format);
    }
    cr_expect_float_eq(rig_differentiate(&narrow.rig), rig_differentiate(&widened.rig), 1e-5);
    for (size_t i = 0; i < params->count; i++) {
        size_t wrong = 0;
        for (size_t j = 0; j < params->items[i]->size; j++)
            wrong += !(fabsf(narrow.rig.gradients[i][j] - widened.rig.gradients[i][j]) <= 1e-5F);
        cr_expect_eq(wrong, 0, "%s%s: %s", tuning, layers, params->items[i]->name);
    }
    bench_done(&narrow);
    bench_done(&widened);
}

Test(language_models, frozen_weights_in_16_bits_train_like_the_widened_ones) {
    for (enum way way = 0; way < WAY_COUNT; way++) {
        check_narrow_weights(GPT2, LORA "'frozen_dtype': 'float16',", way);
        check_narrow_weights(BROAD, LORA "'frozen_dtype': 'bfloat16',", way);
    }
}
