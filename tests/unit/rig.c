/* The test rig: builds a model, feeds it, and collects its gradients. */
#include "rig.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"

float *random_floats(size_t count, size_t classes, uint64_t seed) {
    float *values = memory_new(count, sizeof *values);
    for (size_t i = 0; i < count; i++) {
        float uniform = random_uniform(random_bits(0, seed), i);
        values[i] = classes ? floorf(uniform * (float)classes) : 2 * uniform - 1;
    }
    return values;
}

float *random_ids(const struct id_column *columns, size_t rows, uint64_t seed) {
    size_t width = 0, at = 0;
    for (const struct id_column *column = columns; column->name; column++)
        width += column->slots;
    float *ids = random_floats(rows * width, IDS_MAX, seed);
    for (size_t row = 0; row < rows; row++) {
        for (const struct id_column *column = columns; column->name; column++) {
            size_t last = random_bits(seed, at) % column->slots;
            for (size_t slot = 0; slot < column->slots; slot++, at++)
                ids[at] = slot <= last ? fmodf(ids[at], (float)column->ids) : NO_ID;
        }
    }
    return ids;
}

void rig_describe(struct field fields[FIELD_COUNT], const struct rig_options *options) {
    fields[FIELD_INPUTS] = field_of_numbers(FIELD_INPUTS, options->inputs);
    fields[FIELD_LABELS] = field_of_numbers(FIELD_LABELS, options->labels);
    fields[FIELD_LABELS].center = options->center;
    fields[FIELD_LABELS].spread = options->spread;
    fields[FIELD_INPUTS].ids = fields[FIELD_LABELS].ids = options->ids;
    static const float knots[] = {-0.9F, -0.2F, 0.1F, 0.8F};
    static const struct number_column first_number = {.knots = knots,
                                                      .knot_count = COUNT_OF(knots)};
    fields[FIELD_INPUTS].numbers = &first_number;
    fields[FIELD_INPUTS].number_count = options->inputs.rank == 1 && options->inputs.dims[0] > 0;
    struct field *ids = &fields[FIELD_CATEGORIES];
    fields_clear_optional(fields);
    for (ids->columns = options->columns; ids->columns && ids->columns[ids->column_count].name;)
        ids->shape.dims[0] += ids->columns[ids->column_count++].slots;
}

void rig_init(struct rig *rig, json_t *spec, const struct rig_options *options) {
    struct error error;
    struct loss loss;
    struct field fields[FIELD_COUNT];
    rig_describe(fields, options);
    *rig = (struct rig){.spec = spec, .rows = options->rows, .loss_scale = 1};
    rig->graph = graph_new(json_object_get(spec, "model"), "model", 0, NULL, &error);
    cr_assert(rig->graph && loss_read(&loss, json_object_get(spec, "loss"), "loss", NULL, &error) &&
                  graph_build(rig->graph, fields, &loss, &error),
              "%s", error.message);
}

void rig_expect_refusal(json_t *spec, const struct field *fields, const char *param,
                        const char *words) {
    struct error error;
    struct loss loss;
    cr_assert(loss_read(&loss, json_object_get(spec, "loss"), "loss", NULL, &error));
    struct graph *graph = graph_new(json_object_get(spec, "model"), "model", 0, NULL, &error);
    cr_assert(!graph || !graph_build(graph, fields, &loss, &error));
    expect_error(&error, ERROR_BAD_SPEC, param, words);
    graph_free(graph);
    json_decref(spec);
}

void rig_start(struct rig *rig, const struct rig_options *options) {
    struct model_options model = {
        .rows = options->rows,
        .threads = options->threads,
        .all_threads = true,
        .trains = true,
        .predicts = options->predicts,
        .may_split = options->may_split,
        .schedule = options->way == WAY_SHARDED ? SCHEDULE_SHARDED : SCHEDULE_WIDE,
        .wave_rows = options->way == WAY_WAVES ? size_div_up(options->rows, 3) : 0,
        .precision = options->precision,
        .kernels = options->kernels,
    };
    struct error error;
    rig->model = model_new(rig->graph, &model);
    cr_assert(!options->recomputes || model_recompute(rig->model));
    cr_assert(model_start(rig->model, &error), "%s", error.message);
    rig->team = team_new(options->threads);
    team_resize(rig->team, options->threads);

    const struct param_list *params = &rig->graph->params;
    rig->gradients = memory_new(params->count, sizeof *rig->gradients);
    for (size_t i = 0; i < params->count; i++) {
        const struct param *param = params->items[i];
        rig->gradients[i] = memory_new(param->size, sizeof(float));
        param_initialise(param, 1, rig->team);
        const bool is_constant = param->shape.rank == 1 || text_ends_with(param->name, "/lora_b");
        for (size_t j = 0; is_constant && j < param->size; j++)
            param->value[j] += 0.2F * random_uniform(i, j);
    }
}

void rig_done(struct rig *rig) {
    for (size_t i = 0; i < rig->graph->params.count; i++)
        free(rig->gradients[i]);
    free(rig->gradients);
    team_free(rig->team);
    model_free(rig->model);
    graph_free(rig->graph);
    json_decref(rig->spec);
}

static void read_arrays(void *context, size_t field, size_t first_row, size_t rows,
                        struct field_values out) {
    const struct rig *rig = context;
    size_t width = node_size(rig->graph->nodes[field]);
    const float *values = rig->fields[field] + first_row * width;
    if (rig->graph->fields[field].dtype == DTYPE_F32)
        memcpy(out.numbers, values, rows * width * sizeof *values);
    else
        for (size_t i = 0; i < rows * width; i++)
            out.ids[i] = (int32_t)values[i];
}

static float *lend_gradient(void *context, const struct param *param, bool *empty) {
    const struct rig *rig = context;
    *empty = rig->wave_row == 0;
    return rig->gradients[param->index];
}

static void note_wave(void *context, size_t first_row) {
    ((struct rig *)context)->wave_row = first_row;
}

static void catch_gradient(void *context, const struct param *param, size_t offset, size_t count,
                           const float *gradient) {
    bool empty;
    float *sum = lend_gradient(context, param, &empty) + offset;
    for (size_t i = 0; i < count; i++)
        sum[i] = empty ? gradient[i] : sum[i] + gradient[i];
}

static void catch_rows(void *context, const struct param *param,
                       const struct sparse_gradient *piece) {
    size_t width = shape_last(&param->shape);
    for (size_t i = 0; i < piece->count; i++)
        catch_gradient(context, param, piece->rows[i] * width, width, piece->values + i * width);
}

struct batch rig_batch(struct rig *rig) {
    rig->wave_row = 0;
    return (struct batch){
        .rows = rig->rows,
        .feed = {rig->graph->fields, read_arrays, rig},
        .loss_weight = rig->loss_scale / (float)rig->rows,
        .random = rig->random,
        .sink = {catch_gradient, catch_rows, rig, NULL, lend_gradient, note_wave},
    };
}

static double mean_token_loss(struct batch_result result) {
    double total = 0, counted = 0;
    for (size_t i = 0; i < result.rows * result.positions; i++) {
        total += result.token_results[i].loss;
        counted += result.token_results[i].tied > 0;
    }
    return total / counted;
}

double result_mean_loss(struct batch_result result) {
    if (result.token_results)
        return mean_token_loss(result);
    double total = 0;
    for (size_t row = 0; row < result.rows; row++)
        total += result.losses[row];
    return total / (double)result.rows;
}

double rig_differentiate(struct rig *rig) {
    const struct param_list *params = &rig->graph->params;
    for (size_t i = 0; i < params->count; i++)
        if (params->items[i]->sparse)
            memset(rig->gradients[i], 0, params->items[i]->size * sizeof(float));
    struct batch batch = rig_batch(rig);
    return result_mean_loss(model_train(rig->model, &batch, rig->team));
}
