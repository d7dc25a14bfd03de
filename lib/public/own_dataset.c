/* A program's own dataset, as a data format whose examples come from a callback. */
#include <math.h>

#include "data/format.h"
#include "public/task.h"

struct own_dataset {
    struct addition addition;
    struct format format;
    size_t examples;
    struct shape inputs, labels;
    traind_read_fn *read;
};

static const struct own_dataset *own_of(const struct dataset *dataset) {
    return OWNER_OF(dataset->source->format, const struct own_dataset, format);
}

static bool fail_example(const struct dataset *dataset, size_t index, const char *fault,
                         struct error *error) {
    error_set(error, ERROR_BAD_DATA, "example %zu of \"%s\" %s", index,
              own_of(dataset)->addition.name, fault);
    return fail_at(error, dataset->source->path.text, "");
}

static bool are_finite(const float *values, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!isfinite(values[i]))
            return false;
    return true;
}

/* Reads the whole dataset on opening, because planning checks the labels and the callback gives no
 * label without its inputs. */
static bool own_open(struct dataset *dataset, struct error *error) {
    const struct own_dataset *own = own_of(dataset);
    dataset->examples = own->examples;
    dataset->stored_dtype = DTYPE_F32;
    struct column *inputs = dataset_declare(dataset, FIELD_INPUTS, &own->inputs);
    struct column *labels = dataset_declare(dataset, FIELD_LABELS, &own->labels);
    if (!column_allocate(inputs, own->addition.name, error) ||
        !column_allocate(labels, own->addition.name, error))
        return false;
    for (size_t i = 0; i < own->examples; i++) {
        float *x = (float *)inputs->memory.base + i * inputs->width;
        float *y = (float *)labels->memory.base + i * labels->width;
        if (own->read(own->addition.context, i, x, y) != 0)
            return fail_example(dataset, i, "could not be read", error);
        if (!are_finite(x, inputs->width) || !are_finite(y, labels->width))
            return fail_example(dataset, i, "holds a NaN or an infinity", error);
    }
    return true;
}

static bool own_check_classes(const struct dataset *dataset, size_t classes, struct error *error) {
    size_t row = column_find_non_class(&dataset->columns[FIELD_LABELS], classes);
    return row == dataset->examples ||
           fail_example(dataset, row, "has a label that is none of the model's classes", error);
}

static bool own_load(struct dataset *dataset, const atomic_bool *stop, struct error *error) {
    (void)dataset;
    return check_stop(stop, error);
}

traind_status traind_task_add_dataset(traind_task *task, const char *name, size_t examples,
                                      size_t input_rank, const size_t *input_dims, size_t labels,
                                      traind_read_fn *read, void *context) {
    struct shape inputs;
    bool complete = examples && labels && read && shape_from_dims(&inputs, input_rank, input_dims);
    struct own_dataset *own = task_add(task, EXTENSION_FORMAT, name, complete, context, sizeof *own,
                                       offsetof(struct own_dataset, format));
    if (!own)
        return task_fail(task);
    own->format = (struct format){
        .name = own->addition.name,
        .open = own_open,
        .check_classes = own_check_classes,
        .load = own_load,
    };
    own->examples = examples;
    shape_from_dims(&own->inputs, input_rank, input_dims);
    own->labels = (struct shape){labels > 1, {labels}};
    own->read = read;
    return TRAIND_OK;
}
