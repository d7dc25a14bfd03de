/* Embeddings beside their definition as loops, at sizes that take many tiles and sorting passes. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"
#include "optim/optimizer.h"
#include "rig.h"

TestSuite(embedding, .timeout = 120);

#define ON_CATEGORIES "{'type': 'embedding', 'inputs': 'categories', "

/* The model's output is its own label, so the gradient of its last layer is known. */
static void start(struct rig *rig, json_t *layers, struct rig_options options, size_t outputs) {
    options.labels = (struct shape){1, {outputs}};
    options.kernels = kernels_best();
    rig_init(rig, json_pack("{s:s, s:{s:o}}", "loss", "mse", "model", "layers", layers), &options);
    rig_start(rig, &options);
    rig->fields[FIELD_INPUTS] = random_floats(options.rows * shape_size(&options.inputs), 0, 1);
    rig->fields[FIELD_LABELS] = random_floats(options.rows * outputs, 0, 2);
    rig->fields[FIELD_CATEGORIES] = random_ids(options.columns, options.rows, 3);
}

static void stop(struct rig *rig) {
    for (size_t i = 0; i < FIELD_COUNT; i++)
        free((float *)rig->fields[i]);
    rig_done(rig);
}

static const struct param *table_of(const struct rig *rig) {
    return rig->graph->params.items[0];
}

/* Checks one bag of the outputs, and adds its gradient to `expected`. */
static void follow_bag(double *expected, const float *table, const float *ids, size_t slots,
                       size_t width, const float *outputs, const float *labels) {
    size_t filled = 0;
    while (filled < slots && ids[filled] != NO_ID)
        filled++;
    for (size_t j = 0; j < width; j++) {
        double mean = 0;
        for (size_t i = 0; i < filled; i++) {
            mean += table[(size_t)ids[i] * width + j] / (double)filled;
            expected[(size_t)ids[i] * width + j] += 2 * (outputs[j] - labels[j]) / (double)filled;
        }
        if (fabs(outputs[j] - mean) > 1e-6)
            cr_assert_fail("an output is %g, not %g", outputs[j], mean);
    }
}

static void check_against_loops(uint64_t seed) {
    static const size_t widths[] = {1, 3, 16, 37, 130, 2100};
    size_t width = widths[seed % COUNT_OF(widths)], stream = random_bits(0, seed);
    size_t rows = 1 + random_bits(stream, 0) % (1 + 60000 / (width + 40));
    const struct id_column columns[] = {
        {"few", 1 + random_bits(stream, 1) % 5, 1},
        {"skipped", 7, 2},
        {"many", 1 + random_bits(stream, 2) % (300000 / width), 1},
        {"Many", 1 + random_bits(stream, 3) % (30000 / width), 5},
        {0},
    };
    struct rig rig;
    start(&rig,
          parse_json("[" ON_CATEGORIES "'width': %zu, 'sparse': %s, 'columns': ['MANY', 'few']}]",
                     width, seed / COUNT_OF(widths) % 2 ? "true" : "false"),
          (struct rig_options){.rows = rows, .threads = 2, .columns = columns}, 3 * width);
    const struct param *table = table_of(&rig);
    cr_assert_eq(table->size, (columns[0].ids + columns[2].ids + columns[3].ids) * width);
    memset(rig.gradients[0], 0xff, table->size * sizeof(float));
    struct batch batch = rig_batch(&rig);
    batch.loss_weight = 3 * (float)width;
    const float *y = model_train(rig.model, &batch, rig.team).outputs;

    double *expected = memory_new(table->size, sizeof *expected);
    const float *ids = rig.fields[FIELD_CATEGORIES];
    for (size_t row = 0, at = 0; row < rows; row++) {
        for (size_t c = 0, first = 0; columns[c].name; ids += columns[c++].slots) {
            if (c == 1)
                continue;
            follow_bag(expected + first, table->value + first, ids, columns[c].slots, width, y + at,
                       rig.fields[FIELD_LABELS] + at);
            first += columns[c].ids * width;
            at += width;
        }
    }
    for (size_t i = 0; i < table->size; i++) {
        float got = rig.gradients[0][i];
        bool sent = !table->sparse || expected[i] != 0;
        if (sent ? !(fabs(got - expected[i]) <= 1e-4 * (1 + fabs(expected[i]))) : !isnan(got))
            cr_assert_fail("seed %zu: gradient %zu is %g, not %g", (size_t)seed, i, got,
                           expected[i]);
    }
    free(expected);
    stop(&rig);
}

Test(embedding, pools_rows_and_sends_all_their_gradients_or_only_the_touched) {
    for (uint64_t seed = 0; seed < 24; seed++)
        check_against_loops(seed);
}

static const struct id_column large[] = {{"user", 3000, 1}, {"tags", 500, 6}, {"kind", 2, 1}, {0}};

enum {
    WIDTH = 24,
    ROWS = 701,
    LARGE_OUTPUTS = 3 * WIDTH
};

struct training {
    struct rig rig;
    json_t *spec;
    struct optimizer *optimizer;
};

static void training_start(struct training *training, bool sparse, const char *optimizer,
                           size_t threads, enum precision precision) {
    start(&training->rig,
          parse_json("[" ON_CATEGORIES "'width': %d, 'sparse': %s}, {'type': 'tanh'}]", WIDTH,
                     sparse ? "true" : "false"),
          (struct rig_options){
              .rows = ROWS, .threads = threads, .precision = precision, .columns = large},
          LARGE_OUTPUTS);
    struct error error;
    training->spec = parse_json("{%s}", optimizer);
    training->optimizer = optimizer_new(training->spec, "optimizer", &error);
    cr_assert(training->optimizer &&
                  optimizer_build(training->optimizer, &training->rig.graph->params,
                                  &(struct timebase){ROWS, 1, 9},
                                  precision == PRECISION_MIXED_FLOAT16, &error),
              "%s", error.message);
    optimizer_plan(training->optimizer, &(struct partition){ROWS, 1, 1}, false);
    cr_assert(optimizer_start(training->optimizer, kernels_best(), &error), "%s", error.message);
}

static void training_step(struct training *training, uint64_t seed, float loss_factor) {
    struct rig *rig = &training->rig;
    free((float *)rig->fields[FIELD_CATEGORIES]);
    rig->fields[FIELD_CATEGORIES] = random_ids(large, ROWS, seed);
    rig->loss_scale = loss_factor * optimizer_loss_scale(training->optimizer);
    struct batch batch = rig_batch(rig);
    batch.sink = optimizer_begin(training->optimizer, 0);
    model_train(rig->model, &batch, rig->team);
    optimizer_end(training->optimizer, rig->team);
}

/* The largest difference between their tables. Stops both. */
static float training_compare(struct training pair[2]) {
    const struct param *a = table_of(&pair[0].rig), *b = table_of(&pair[1].rig);
    float largest = 0;
    for (size_t i = 0; i < a->size; i++)
        if (!(fabsf(a->value[i] - b->value[i]) <= largest))
            largest =
                isnan(a->value[i] - b->value[i]) ? INFINITY : fabsf(a->value[i] - b->value[i]);
    for (size_t i = 0; i < 2; i++) {
        optimizer_free(pair[i].optimizer);
        json_decref(pair[i].spec);
        stop(&pair[i].rig);
    }
    return largest;
}

Test(embedding, updates_have_the_same_bits_at_any_thread_count) {
    static const char *const optimizers[] = {"'type': 'adamw'",
                                             "'type': 'adam', 'clip_norm': 1e-3"};
    for (size_t i = 0; i < 8; i++) {
        struct training pair[2];
        for (size_t j = 0; j < 2; j++) {
            training_start(&pair[j], i & 1, optimizers[i >> 1 & 1], 1 + 2 * j,
                           i & 4 ? PRECISION_MIXED_FLOAT16 : PRECISION_FLOAT32);
            for (uint64_t step = 0; step < 3; step++)
                training_step(&pair[j], step, 1);
        }
        cr_expect(training_compare(pair) == 0, "case %zu", i);
    }
}

/* Without decay or momentum, a gradient of zero changes nothing. */
Test(embedding, sparse_and_dense_agree_where_their_rules_do) {
    static const struct {
        const char *optimizer;
        float least, most;
    } cases[] = {
        {"'type': 'adagrad', 'learning_rate': 10", 0, 0},
        {"'type': 'sgd', 'learning_rate': 1000, 'clip_norm': 1e-3", 0, 1e-6F},
        {"'type': 'sgd', 'weight_decay': 1", 1e-3F, 1},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct training pair[2];
        for (size_t j = 0; j < 2; j++) {
            training_start(&pair[j], j, cases[i].optimizer, 2, PRECISION_FLOAT32);
            for (uint64_t step = 0; step < 3; step++)
                training_step(&pair[j], step, 1);
        }
        float distance = training_compare(pair);
        cr_expect(distance >= cases[i].least && distance <= cases[i].most, "%s: %g",
                  cases[i].optimizer, distance);
    }
}

Test(embedding, an_overflowed_step_leaves_nothing_behind) {
    struct training pair[2];
    for (size_t j = 0; j < 2; j++) {
        training_start(&pair[j], true, "'type': 'adamw'", 2, PRECISION_MIXED_FLOAT16);
        training_step(&pair[j], 10 + j, 1e9F);
        cr_assert(optimizer_loss_scale(pair[j].optimizer) == 16384);
        training_step(&pair[j], 1, 1);
        cr_assert(optimizer_loss_scale(pair[j].optimizer) == 16384);
    }
    cr_expect(training_compare(pair) == 0);
}

/* Plans only. */
static size_t working_bytes(size_t ids, enum param_role role) {
    const struct id_column columns[] = {{"user", ids, 1}, {0}};
    struct rig rig;
    rig_init(
        &rig,
        parse_json(
            "{'loss': 'mse', 'optimizer': {'type': 'sgd', 'clip_norm': 1}, 'model': {'layers': "
            "[" ON_CATEGORIES "'width': 16, 'sparse': true}, {'type': 'dense', 'units': 1}]}}"),
        &(struct rig_options){.columns = columns});
    rig.graph->params.items[0]->role = role;
    struct error error;
    struct optimizer *optimizer = optimizer_new(json_object_get(rig.spec, "optimizer"), "", &error);
    cr_assert(optimizer_build(optimizer, &rig.graph->params, &(struct timebase){ROWS, 1, 9}, false,
                              &error));
    optimizer_plan(optimizer, &(struct partition){ROWS, 1, 1}, false);
    struct model *model = model_new(rig.graph, &(struct model_options){ROWS, 2, true});
    size_t bytes = model_memory_bytes(model) + optimizer_memory_bytes(optimizer) -
                   table_of(&rig)->size * sizeof(float);
    model_free(model);
    optimizer_free(optimizer);
    graph_free(rig.graph);
    json_decref(rig.spec);
    return bytes;
}

Test(embedding, working_memory_follows_the_batch_and_not_the_table) {
    cr_expect_eq(working_bytes(IDS_MAX, PARAM_TRAINED), working_bytes(10, PARAM_TRAINED));
    cr_expect(working_bytes(10, PARAM_FROZEN) + 2 * sizeof(float[ROWS][16]) <=
              working_bytes(10, PARAM_TRAINED));
}

static void number_rows(const struct param *table) {
    for (size_t i = 0; i < table->size; i++)
        table->value[i] = (float)i;
}

Test(embedding, ids_are_exact_in_mixed_precision_and_strays_are_unknown) {
    static const float ids[] = {70001, 2049, 70002, -2, 1e30F, NAN, INFINITY, -INFINITY};
    static const float expected[COUNT_OF(ids)] = {70001, 2049};
    for (int precision = PRECISION_FLOAT32; precision <= PRECISION_MIXED_BFLOAT16; precision++) {
        struct rig rig;
        start(&rig,
              parse_json(
                  "[{'type': 'embedding', 'width': 1, 'vocabulary': 70002}, {'type': 'flatten'}]"),
              (struct rig_options){{1, {COUNT_OF(ids)}},
                                   .rows = 1,
                                   .threads = 1,
                                   .precision = (enum precision)precision,
                                   .columns = large},
              COUNT_OF(ids));
        memcpy((float *)rig.fields[FIELD_INPUTS], ids, sizeof ids);
        number_rows(table_of(&rig));
        struct batch batch = rig_batch(&rig);
        cr_expect_arr_eq(model_train(rig.model, &batch, rig.team).outputs, expected, sizeof ids);
        cr_expect_eq(graph_id_reader(rig.graph, FIELD_INPUTS)->vocabulary, 70002);
        cr_expect_null(graph_id_reader(rig.graph, FIELD_CATEGORIES));
        stop(&rig);
    }
}

/* Each id is 1, and so is its row; the rows of id 0 hold 0. */
Test(embedding, layers_take_the_same_cells_for_unknown_and_only_in_training) {
    enum {
        MANY = 20000
    };
    static const struct id_column columns[] = {{"a", 2, 1}, {"b", 2, 1}, {0}};
    struct rig rig;
    start(&rig,
          parse_json("[" ON_CATEGORIES
                     "'name': 'both', 'width': 1, 'unknown_rate': 0.2}," ON_CATEGORIES
                     "'name': 'last', 'width': 1, 'unknown_rate': 0.2, 'columns': ['b']},"
                     "{'type': 'concat', 'inputs': ['both', 'last']}]"),
          (struct rig_options){.rows = MANY, .threads = 2, .columns = columns}, 3);
    for (size_t i = 0; i < (size_t)MANY * 2; i++)
        ((float *)rig.fields[FIELD_CATEGORIES])[i] = 1;
    memcpy(table_of(&rig)->value, (float[]){0, 1, 0, 1}, sizeof(float[4]));
    number_rows(rig.graph->params.items[1]);

    static float before[MANY][3], y[MANY][3];
    struct batch batch = rig_batch(&rig);
    memcpy(before, model_train(rig.model, &batch, rig.team).outputs, sizeof before);
    batch.random++;
    memcpy(y, model_train(rig.model, &batch, rig.team).outputs, sizeof y);
    double kept = 0, agreeing = 0, with_step = 0, with_column = 0;
    for (size_t row = 0; row < MANY; row++) {
        kept += y[row][0];
        agreeing += y[row][1] == y[row][2];
        with_step += y[row][0] * before[row][0];
        with_column += y[row][0] * y[row][1];
    }
    cr_expect_eq(agreeing, MANY);
    cr_expect_float_eq(kept / MANY, 0.8, 0.01);
    cr_expect_float_eq(with_step / MANY, 0.64, 0.012);
    cr_expect_float_eq(with_column / MANY, 0.64, 0.012);
    const float *known = model_evaluate(rig.model, &batch, rig.team).outputs;
    cr_expect(kernels_plain.sum_squares(known, (size_t)MANY * 3) == MANY * 3);
    stop(&rig);
}

Test(embedding, first_values_have_the_deviation) {
    static const struct {
        const char *key;
        double deviation;
    } cases[] = {{"null", 0.25}, {"0.01", 0.01}, {"0", 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct rig rig;
        start(&rig, parse_json("[" ON_CATEGORIES "'width': 16, 'deviation': %s}]", cases[i].key),
              (struct rig_options){.rows = 1, .threads = 2, .columns = large}, 48);
        const struct param *table = table_of(&rig);
        double squares = kernels_plain.sum_squares(table->value, table->size);
        cr_expect(fabs(sqrt(squares / (double)table->size) - cases[i].deviation) <=
                  cases[i].deviation / 100);
        cr_expect(json_number_value(json_object_get(rig.graph->output->json, "deviation")) ==
                  cases[i].deviation);
        stop(&rig);
    }
}

Test(embedding, what_cannot_work_is_refused_by_name) {
    static const struct {
        const char *keys, *param, *words;
    } faults[] = {
        {"'inputs': 'a', 'vocabulary': 5", "inputs", "not from \"a\""},
        {"'inputs': 'inputs'", "vocabulary", "is required"},
        {"'inputs': 'inputs', 'vocabulary': 5, 'columns': ['user']", "columns", "is not for"},
        {"'inputs': 'inputs', 'vocabulary': 5", "inputs", "no room"},
        {"'inputs': 'inputs', 'vocabulary': 16777217", "vocabulary", "16777216"},
        {"'inputs': 'categories', 'vocabulary': 5", "vocabulary", "is not for"},
        {"'inputs': 'categories', 'columns': ['user', 1]", "columns", "list of column names"},
        {"'inputs': 'categories', 'columns': ['tag']", "columns",
         "named \"tag\"; there are \"user\", \"tags\", \"kind\""},
    };
    struct field fields[FIELD_COUNT];
    rig_describe(fields,
                 &(struct rig_options){{RANK_MAX, {1, 1, 1, 1, 1, 1, 1, 2}}, .columns = large});
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        json_t *spec =
            parse_json("{'loss': 'mse', 'model': {'layers': [{'type': 'relu', 'name': 'a'},"
                       "{'type': 'embedding', 'width': 2, %s}, {'type': 'relu', 'inputs': 'a'}]}}",
                       faults[i].keys);
        rig_expect_refusal(spec, fields, key_path("model.layers[1].%s", faults[i].param).text,
                           faults[i].words);
    }
}
