/* Models that end in an unembedding, with a label at each position. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <traind/traind.h>

#include "base/memory.h"
#include "metrics/tally.h"
#include "nn/plan.h"
#include "predict/predictor.h"
#include "rig.h"

TestSuite(tokens, .timeout = 120);

struct sizes {
    size_t ids, width, length, rows;
    bool tied;
    double smoothing;
    enum way way;
};

/* The fourth has a kernel that gets a phase of its own, and the last has several chunks. */
static const struct sizes cases[] = {
    {531, 7, 167, 3, true},
    {531, 7, 167, 3, false, 0.3},
    {19, 18, 5, 203, true, 0.1},
    {4099, 33, 5, 7, true},
    {531, 7, 167, 3, true, .way = WAY_WIDE},
    {531, 7, 167, 3, false, 0.3, WAY_WAVES},
    {19, 18, 5, 203, true, 0.1, WAY_WAVES},
    {11003, 2, 211, 4, true, .way = WAY_WIDE},
};

struct bench {
    struct rig rig;
    struct rig_options options;
    struct sizes sizes;
    float *inputs, *labels;
};

static json_t *spec_of(const struct sizes *sizes) {
    return parse_json("{'loss': {'type': 'softmax_cross_entropy', 'label_smoothing': %g}, 'model': "
                      "{'layers': [{'type': 'embedding', 'name': 'e', 'width': %zu},"
                      " {'type': 'unembedding', 'use_bias': true%s}]}}",
                      sizes->smoothing, sizes->width, sizes->tied ? ", 'tied': 'e'" : "");
}

/* Every `period`th is NO_ID. */
static float *random_tokens(const struct sizes *sizes, size_t period) {
    float *ids = random_floats(sizes->rows * sizes->length, sizes->ids, period);
    for (size_t i = 1; i < sizes->rows * sizes->length; i += period)
        ids[i] = NO_ID;
    return ids;
}

static void bench_build(struct bench *bench, const struct sizes *sizes) {
    struct shape shape = {1, {sizes->length}};
    *bench = (struct bench){
        .options = {shape, shape, sizes->rows, 1, kernels_best(), .ids = sizes->ids,
                    .way = sizes->way},
        .sizes = *sizes,
    };
    rig_init(&bench->rig, spec_of(sizes), &bench->options);
}

static void bench_init(struct bench *bench, const struct sizes *sizes, size_t threads,
                       const struct kernels *kernels, enum precision precision) {
    bench_build(bench, sizes);
    bench->options.threads = threads;
    bench->options.kernels = kernels;
    bench->options.precision = precision;
    rig_start(&bench->rig, &bench->options);
    bench->rig.fields[FIELD_INPUTS] = bench->inputs = random_tokens(sizes, 7);
    bench->rig.fields[FIELD_LABELS] = bench->labels = random_tokens(sizes, 3);
    for (size_t i = 0; i < sizes->length; i++)
        bench->labels[sizes->length + i] = NO_ID;
}

static void bench_done(struct bench *bench) {
    rig_done(&bench->rig);
    free(bench->inputs);
    free(bench->labels);
}

/* The weights, with one parameter moved by `step` times a direction. */
struct moved {
    const struct param *param;
    const float *direction;
    double step;
};

static double weight_at(const struct param *param, size_t at, const struct moved *moved) {
    return param->value[at] + (param == moved->param ? moved->step * moved->direction[at] : 0);
}

static double naive_logit(const struct bench *bench, float input, size_t id,
                          const struct moved *moved) {
    const struct sizes *sizes = &bench->sizes;
    struct param *const *head = bench->rig.graph->output->params;
    double logit = weight_at(head[1], id, moved);
    for (size_t i = 0; input != NO_ID && i < sizes->width; i++)
        logit +=
            weight_at(bench->rig.graph->params.items[0], (size_t)input * sizes->width + i, moved) *
            weight_at(head[0], sizes->tied ? id * sizes->width + i : i * sizes->ids + id, moved);
    return logit;
}

static double naive_loss(const struct bench *bench, const struct moved *moved) {
    const struct sizes *sizes = &bench->sizes;
    double total = 0, counted = 0;
    for (size_t at = 0; at < sizes->rows * sizes->length; at++) {
        if (bench->labels[at] == NO_ID)
            continue;
        double sum = 0;
        for (size_t id = 0; id < sizes->ids; id++) {
            double logit = naive_logit(bench, bench->inputs[at], id, moved);
            sum += exp(logit);
            total -= logit * (sizes->smoothing / (double)sizes->ids +
                              (1 - sizes->smoothing) * (id == (size_t)bench->labels[at]));
        }
        total += log(sum);
        counted++;
    }
    return total / counted;
}

static double naive_slope(const struct bench *bench, const struct param *param,
                          const float *direction) {
    const double step = 1e-5;
    return (naive_loss(bench, &(struct moved){param, direction, step}) -
            naive_loss(bench, &(struct moved){param, direction, -step})) /
           (2 * step);
}

/* A wrong element anywhere shows in the slope along a random direction. */
static void check_slopes(const struct sizes *sizes) {
    double loss = 0, slopes[3];
    for (size_t set = 0; kernels_at(set); set++) {
        struct bench bench;
        bench_init(&bench, sizes, 2, kernels_at(set), PRECISION_FLOAT32);
        const struct param_list *params = &bench.rig.graph->params;
        cr_assert_eq(params->count, sizes->tied ? 2 : 3);
        loss = set == 0 ? naive_loss(&bench, &(struct moved){0}) : loss;
        rig_differentiate(&bench.rig); /* leaves gradients in the shards, for the next to clear */
        cr_expect_float_eq(rig_differentiate(&bench.rig), loss, 1e-5);
        for (size_t i = 0; i < params->count; i++) {
            const struct param *param = params->items[i];
            float *direction = random_floats(param->size, 0, i);
            slopes[i] = set == 0 ? naive_slope(&bench, param, direction) : slopes[i];
            double slope = 0;
            for (size_t j = 0; j < param->size; j++)
                slope += (double)direction[j] * bench.rig.gradients[i][j];
            cr_expect_float_eq(slope, slopes[i], 2e-6, "%zu ids, %s: %g, not %g", sizes->ids,
                               param->name, slope, slopes[i]);
            free(direction);
        }
        bench_done(&bench);
    }
}

Test(tokens, gradients_match_finite_differences) {
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        check_slopes(&cases[i]);
    for (enum way way = 0; way < WAY_COUNT; way++)
        check_slopes(
            &(struct sizes){2, 1, 2, 3, true, .way = way}); /* the smallest of everything */
}

/* How far apart two rigs' gradients of the table are, as a share of the second's. */
static double table_distance(const struct rig *rig, const struct rig *exact) {
    double difference = 0, length = 0;
    for (size_t i = 0; i < rig->graph->params.items[0]->size; i++) {
        difference += pow(rig->gradients[0][i] - exact->gradients[0][i], 2);
        length += pow(exact->gradients[0][i], 2);
    }
    return sqrt(difference / length);
}

static void check_precision(const struct bench *exact, enum precision precision, double limit) {
    struct bench one, three;
    bench_init(&one, &exact->sizes, 1, kernels_best(), precision);
    bench_init(&three, &exact->sizes, 3, kernels_best(), precision);
    cr_expect(rig_differentiate(&one.rig) == rig_differentiate(&three.rig));
    const struct param_list *params = &one.rig.graph->params;
    for (size_t i = 0; i < params->count; i++)
        cr_expect_arr_eq(one.rig.gradients[i], three.rig.gradients[i],
                         params->items[i]->size * sizeof(float));
    double distance = table_distance(&one.rig, &exact->rig);
    cr_expect(distance <= limit && (distance > 0) == (limit > 0), "%zu ids: %g", exact->sizes.ids,
              distance);
    bench_done(&one);
    bench_done(&three);
}

Test(tokens, the_same_bits_at_any_thread_count_and_close_ones_in_mixed_precision) {
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct bench exact;
        bench_init(&exact, &cases[i], 2, kernels_best(), PRECISION_FLOAT32);
        rig_differentiate(&exact.rig);
        check_precision(&exact, PRECISION_FLOAT32, 0);
        check_precision(&exact, PRECISION_MIXED_FLOAT16, 0.002);
        check_precision(&exact, PRECISION_MIXED_BFLOAT16, 0.02);
        bench_done(&exact);
    }
}

static double planned_bytes(size_t ids, size_t rows, size_t *shards) {
    struct bench bench;
    struct plan plan;
    bench_build(&bench, &(struct sizes){ids, 48, 100, rows, true});
    plan_init(&plan, bench.rig.graph, &(struct program_options){{.training = true, .rows = rows}});
    size_t bytes = plan_memory_bytes(&plan, 2);
    *shards = plan.shards[CUT_ROWS].count;
    plan_done(&plan);
    graph_free(bench.rig.graph);
    json_decref(bench.rig.spec);
    return (double)bytes;
}

Test(tokens, a_row_takes_the_same_memory_whatever_the_vocabulary) {
    size_t shards;
    double few_ids = planned_bytes(10000, 1024, &shards) - planned_bytes(10000, 128, &shards);
    cr_expect_eq(shards, 16);
    double many_ids = planned_bytes(100000, 1024, &shards) - planned_bytes(100000, 128, &shards);
    cr_expect_eq(shards, 8);
    cr_expect_float_eq(many_ids, few_ids, 0.02 * few_ids);
    double logits_bytes = 128.0 * 100 * 10000 * sizeof(float);
    cr_expect_lt(planned_bytes(10000, 128, &shards), logits_bytes / 8);
}

static json_t *with_vocabularies(int in, int out) {
    return parse_json(
        "{'loss': 'softmax_cross_entropy', 'model': {'layers': [{'type': 'embedding',"
        " 'width': 2, 'vocabulary': %d}, {'type': 'unembedding', 'vocabulary': %d}]}}",
        in, out);
}

Test(tokens, a_vocabulary_holds_the_ids_of_the_data) {
    struct field fields[FIELD_COUNT];
    rig_describe(fields, &(struct rig_options){{1, {4}}, {1, {4}}, .ids = 9});
    rig_expect_refusal(with_vocabularies(8, 9), fields, "model.layers[0].vocabulary", "has 9 ids");
    rig_expect_refusal(with_vocabularies(9, 8), fields, "model.layers[1]", "the labels have 9");
}

/* The fixture that make_tokens.py writes. */
enum {
    IDS = 37,
    WIDTH = 6,
    LENGTH = 5,
    ROWS = 30
};

static struct {
    uint32_t ids[IDS];
    size_t count;
} exclusions[ROWS];

static size_t excluded(void *context, size_t row, const uint32_t **ids) {
    (void)context;
    *ids = exclusions[row].ids;
    return exclusions[row].count;
}

static json_t *read_ranks_fixture(const struct bench *bench) {
    int fd;
    struct error error;
    cr_assert(file_open(FIXTURES "/token_ranks.safetensors", &fd, &error), "%s", error.message);
    struct safetensors *file = safetensors_open(fd, "token_ranks", &error);
    static float marks[ROWS * IDS];
    struct param *const *params = bench->rig.graph->params.items;
    const char *names[] = {"table", "inputs", "labels", "excluded"};
    float *arrays[] = {params[0]->value, bench->inputs, bench->labels, marks};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        cr_assert(
            safetensors_read_floats(file, safetensors_find(file, names[i]), arrays[i], &error));
    memset(params[1]->value, 0, IDS * sizeof(float));
    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (marks[i] > 0)
            exclusions[i / IDS].ids[exclusions[i / IDS].count++] = (uint32_t)(i % IDS);
    json_t *expected = json_loads(safetensors_metadata(file, "expected"), 0, NULL);
    safetensors_close(file);
    return expected;
}

Test(tokens, ranks_leave_out_the_excluded_ids) {
    struct bench bench;
    bench_init(&bench, &(struct sizes){IDS, WIDTH, LENGTH, ROWS, true}, 2, kernels_best(),
               PRECISION_FLOAT32);
    json_t *expected = read_ranks_fixture(&bench);
    json_t *names = parse_json("['accuracy', 'top_k_accuracy', 'hit_rate', 'ndcg']");
    struct metric_list metrics;
    struct tally tally;
    struct error error;
    cr_assert(metric_list_read(&metrics, names, "metrics", NULL, &error));
    tally_init(&tally, &metrics, graph_loss(bench.rig.graph), 0, ROWS);
    cr_assert(tally_start(&tally, &error));

    struct batch batch = rig_batch(&bench.rig);
    batch.feed.excluded = excluded;
    struct batch_result result = model_evaluate(bench.rig.model, &batch, bench.rig.team);
    tally_add(&tally, &result);
    json_t *values = tally_values(&tally);
    for (size_t i = 0; i < metrics.count; i++) {
        const char *name = metrics.items[i].name;
        cr_expect_float_eq(json_number_value(json_object_get(values, name)),
                           json_number_value(json_object_get(expected, name)), 1e-7, "%s", name);
    }
    json_decref(values);
    json_decref(names);
    json_decref(expected);
    tally_done(&tally);
    bench_done(&bench);
}

static int read_sequence(void *context, size_t index, float *inputs, float *labels) {
    (void)context;
    for (size_t i = 0; i < LENGTH; i++) {
        inputs[i] = (float)((index * 7 + i * i) % IDS);
        labels[i] = (index + i) % 3 ? (float)((index + i) % IDS) : NO_ID;
    }
    return 0;
}

static traind_task *train_on_sequences(void) {
    json_t *spec = parse_json(
        "{'model_dir': 'run', 'trainer': {'train_steps': 9},"
        " 'data': {'batch_size': 8, 'train': {'format': 'own'}, 'eval': {'format': 'own'}},"
        " 'model': {'layers': [{'type': 'embedding', 'name': 'e', 'width': 6, 'vocabulary': %d},"
        " {'type': 'attention', 'heads': 2}, {'type': 'dropout', 'rate': 0.2},"
        " {'type': 'unembedding', 'tied': 'e', 'use_bias': true}]},"
        " 'optimizer': {'type': 'adam', 'learning_rate': 0.05}}",
        IDS);
    char *text = json_dumps(spec, 0);
    traind_task *task = traind_task_new();
    cr_assert(traind_task_load(task, text) == TRAIND_OK &&
                  traind_task_add_dataset(task, "own", ROWS, 1, (size_t[]){LENGTH}, LENGTH,
                                          read_sequence, NULL) == TRAIND_OK &&
                  traind_task_run(task, NULL) == TRAIND_OK,
              "%s", traind_task_error(task));
    free(text);
    json_decref(spec);
    return task;
}

Test(tokens, predictions_give_the_loss_that_evaluation_reported, .init = scratch_enter,
     .fini = scratch_leave) {
    static float inputs[ROWS][LENGTH], labels[ROWS][LENGTH], all[ROWS][LENGTH][IDS];
    for (size_t row = 0; row < ROWS; row++)
        read_sequence(NULL, row, inputs[row], labels[row]);
    traind_task *task = train_on_sequences();
    traind_model *model;
    cr_assert_eq(traind_model_open(&model, task, "run/exports/model.safetensors"), TRAIND_OK);
    cr_assert_eq(traind_model_output_size(model), (size_t)LENGTH * IDS);
    traind_model_predict(model, (float *)all, (float *)inputs, ROWS);

    struct predictor *predictor = (struct predictor *)model;
    cr_assert(predictor_takes_tokens(predictor));
    double total = 0, counted = 0;
    for (size_t row = 0; row < ROWS; row++) {
        int32_t ids[LENGTH];
        for (size_t at = 0; at < LENGTH; at++)
            ids[at] = (int32_t)inputs[row][at];
        for (size_t at = 0; at < LENGTH; at++) {
            float one[IDS];
            predictor_run_tokens(predictor, one, ids, at);
            kernels_plain.softmax(one, one, IDS);
            for (size_t id = 0; id < IDS; id++)
                cr_assert_float_eq(one[id], all[row][at][id], 1e-6);
            total -= labels[row][at] == NO_ID ? 0 : logf(one[(size_t)labels[row][at]]);
            counted += labels[row][at] != NO_ID;
        }
    }
    cr_expect_float_eq(total / counted, traind_task_metric(task, "val", "loss"), 1e-5);
    traind_model_close(model);
    traind_task_free(task);
}
