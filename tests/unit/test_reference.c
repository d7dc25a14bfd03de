/* Training beside Flax and optax, or PyTorch. Each file in fixtures/reference holds a spec, first
 * weights, batches, and the losses and weights that those arrived at. The make_*.py
 * beside that folder write them. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "optim/optimizer.h"
#include "rig.h"

TestSuite(reference, .timeout = 120);

#define FOLDER FIXTURES "/reference"

static const float tolerance = 1e-4F;

static float *read_tensor(const struct safetensors *file, const char *prefix, const char *name,
                          struct shape *shape) {
    const struct tensor *tensor = safetensors_find(file, key_path("%s%s", prefix, name).text);
    cr_assert(tensor, "%s has no %s%s", safetensors_name(file), prefix, name);
    float *values = memory_new(shape_size(&tensor->shape), sizeof *values);
    struct error error;
    cr_assert(safetensors_read_floats(file, tensor, values, &error), "%s", error.message);
    *shape = tensor->shape;
    return values;
}

/* [steps, rows, ...] without its first two. */
static struct shape of_one_example(struct shape shape) {
    shape.rank -= 2;
    memmove(shape.dims, shape.dims + 2, shape.rank * sizeof *shape.dims);
    return shape;
}

static void visit_weights(const struct safetensors *file, const struct rig *rig, bool final,
                          const char *what) {
    const struct param_list *params = &rig->graph->params;
    for (size_t i = 0; i < params->count; i++) {
        const struct param *param = params->items[i];
        struct shape shape;
        float *stored = read_tensor(file, final ? "final/" : "initial/", param->name, &shape);
        cr_assert(shape_equal(&shape, &param->shape), "%s: %s", what, param->name);
        if (!final)
            memcpy(param->value, stored, param->size * sizeof *stored);
        for (size_t j = 0; j < param->size; j++)
            cr_assert(fabsf(param->value[j] - stored[j]) <= tolerance, "%s: %s[%zu] is %g, not %g",
                      what, param->name, j, param->value[j], stored[j]);
        free(stored);
    }
}

static enum precision precision_of(const struct safetensors *file) {
    const char *half = safetensors_metadata(file, "rounded_to");
    if (!half)
        return PRECISION_FLOAT32;
    return strcmp(half, "float16") == 0 ? PRECISION_MIXED_FLOAT16 : PRECISION_MIXED_BFLOAT16;
}

/* What a fixture's spec says of its data. The caller frees the columns. */
static struct id_column *describe_data(struct rig_options *options, const json_t *spec) {
    const json_t *list = json_object_get(spec, "columns");
    struct id_column *columns = memory_new(json_array_size(list) + 1, sizeof *columns);
    for (size_t i = 0; i < json_array_size(list); i++) {
        int ids, slots;
        cr_assert(json_unpack(json_array_get(list, i), "[sii]", &columns[i].name, &ids, &slots) ==
                  0);
        columns[i].ids = (size_t)ids;
        columns[i].slots = (size_t)slots;
    }
    options->columns = columns;
    options->center = (float)json_number_value(json_object_get(spec, "center"));
    options->spread = (float)json_number_value(json_object_get(spec, "spread"));
    return columns;
}

/* A loss scale is a power of two, so it should change nothing. */
static void follow(const struct safetensors *file, const struct kernels *kernels, enum way way,
                   bool scales_loss) {
    struct path what =
        path_format("%s with %s kernels, way %d", safetensors_name(file), kernels->name, way);
    struct shape input_shape, label_shape, shape;
    float *inputs = read_tensor(file, "", "inputs", &input_shape);
    float *labels = read_tensor(file, "", "labels", &label_shape);
    float *losses = read_tensor(file, "", "losses", &shape);
    size_t steps = input_shape.dims[0], rows = input_shape.dims[1];

    struct rig rig;
    struct rig_options options = {of_one_example(input_shape),
                                  of_one_example(label_shape),
                                  rows,
                                  2,
                                  kernels,
                                  precision_of(file),
                                  .way = way};
    json_t *spec = json_loads(safetensors_metadata(file, "spec"), 0, NULL);
    struct id_column *columns = describe_data(&options, spec);
    float *ids = columns->name ? read_tensor(file, "", "categories", &shape) : NULL;
    rig_init(&rig, spec, &options);
    struct error error;
    struct optimizer *optimizer =
        optimizer_new(json_object_get(rig.spec, "optimizer"), "optimizer", &error);
    cr_assert(optimizer && optimizer_build(optimizer, &rig.graph->params,
                                           &(struct timebase){rows, 1, steps}, scales_loss, &error),
              "%s", error.message);
    rig_start(&rig, &options);
    optimizer_plan(optimizer, &(struct partition){rows, 1, 1}, model_is_wide(rig.model));
    cr_assert(optimizer_start(optimizer, kernels, &error), "%s", error.message);
    visit_weights(file, &rig, false, what.text);

    /* The loss after the last step is that of evaluating the last batch. */
    for (size_t step = 0; step <= steps; step++) {
        size_t first = size_min(step, steps - 1) * rows;
        rig.fields[0] = inputs + first * shape_size(&options.inputs);
        rig.fields[1] = labels + first * shape_size(&options.labels);
        rig.fields[2] = ids ? ids + first * node_size(rig.graph->nodes[FIELD_CATEGORIES]) : NULL;
        rig.loss_scale = optimizer_loss_scale(optimizer);
        struct batch batch = rig_batch(&rig);
        batch.sink = optimizer_begin(optimizer, step);
        double loss = result_mean_loss(
            (step < steps ? model_train : model_evaluate)(rig.model, &batch, rig.team));
        if (step < steps)
            optimizer_end(optimizer, rig.team);
        cr_assert(fabs(loss - losses[step]) <= tolerance, "%s: the loss of step %zu is %g, not %g",
                  what.text, step, loss, losses[step]);
    }
    visit_weights(file, &rig, true, what.text);

    optimizer_free(optimizer);
    rig_done(&rig);
    free(inputs);
    free(labels);
    free(losses);
    free(ids);
    free(columns);
}

static void check_fixture(void *count, const char *name) {
    if (!text_ends_with(name, ".safetensors"))
        return;
    int fd;
    struct error error;
    cr_assert(file_open(path_format(FOLDER "/%s", name).text, &fd, &error), "%s", error.message);
    struct safetensors *file = safetensors_open(fd, name, &error);
    cr_assert(file, "%s", error.message);
    for (enum way way = 0; way < WAY_COUNT; way++) {
        follow(file, kernels_best(), way, true);
        for (size_t set = 0; kernels_at(set); set++)
            follow(file, kernels_at(set), way, false);
    }
    safetensors_close(file);
    ++*(size_t *)count;
}

Test(reference, updates_match_flax_and_pytorch) {
    size_t count = 0;
    struct error error;
    cr_assert(folder_list(FOLDER, check_fixture, &count, &error), "%s", error.message);
    cr_assert(count > 0);
}
