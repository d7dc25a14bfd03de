/* The table of built-in losses, with their formulas and their checks of shapes. */
#include "metrics/loss.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/schema.h"

/* Sums into 64 independent accumulators, so that the additions do not wait for each other. */
static float mean_of(const float *x, size_t count, const struct kernels *kernels) {
    float strands[64] = {0}, sum = 0;
    size_t rows = count / COUNT_OF(strands);
    kernels->sum_rows(strands, x, rows, COUNT_OF(strands), COUNT_OF(strands), true);
    for (size_t i = 0; i < COUNT_OF(strands); i++)
        sum += strands[i];
    for (size_t i = rows * COUNT_OF(strands); i < count; i++)
        sum += x[i];
    return sum / (float)count;
}

struct class_loss loss_of_class(float *gradient, const float *logits, size_t count, size_t label,
                                float smoothing, const struct kernels *kernels) {
    const float own = logits[label], mean = smoothing > 0 ? mean_of(logits, count, kernels) : own;
    const float plain = kernels->softmax(gradient, logits, count) - own;
    gradient[label] -= 1 - smoothing;
    if (smoothing == 0)
        return (struct class_loss){plain, plain};
    const float share = smoothing / (float)count;
    for (size_t i = 0; i < count; i++)
        gradient[i] -= share;
    return (struct class_loss){plain, plain + smoothing * (own - mean)};
}

static float smoothed(float label, size_t classes, const struct loss *loss) {
    float smoothing = (float)loss->label_smoothing;
    return (1 - smoothing) * label + smoothing / (float)classes;
}

static float softmax_cross_entropy(float *gradient, const float *logits, const float *labels,
                                   const struct loss *loss, const struct kernels *kernels) {
    if (loss_takes_class_ids(loss))
        return loss_of_class(gradient, logits, loss->outputs, (size_t)labels[0],
                             (float)loss->label_smoothing, kernels)
            .smoothed;
    /* The weights need not add up to one. */
    float log_sum = kernels->softmax(gradient, logits, loss->outputs), total = 0, value = 0;
    for (size_t i = 0; i < loss->outputs; i++) {
        float weight = smoothed(labels[i], loss->outputs, loss);
        total += weight;
        value += weight * (log_sum - logits[i]);
    }
    for (size_t i = 0; i < loss->outputs; i++)
        gradient[i] = total * gradient[i] - smoothed(labels[i], loss->outputs, loss);
    return value;
}

bool loss_is_softmax(const struct loss *loss) {
    return loss->type->compute == softmax_cross_entropy;
}

/* The other losses are means over the outputs of a function of one output and its label. */

struct loss_term {
    float value, slope;
};

static float sigmoid(float x) {
    float small = expf(-fabsf(x));
    return (x < 0 ? small : 1) / (1 + small);
}

static struct loss_term logistic_term(float logit, float label, const struct loss *loss) {
    label = smoothed(label, 2, loss);
    float softplus = (logit > 0 ? logit : 0) + log1pf(expf(-fabsf(logit)));
    return (struct loss_term){softplus - logit * label, sigmoid(logit) - label};
}

static struct loss_term squared_term(float output, float label, const struct loss *loss) {
    (void)loss;
    return (struct loss_term){(output - label) * (output - label), 2 * (output - label)};
}

static struct loss_term absolute_term(float output, float label, const struct loss *loss) {
    (void)loss;
    return (struct loss_term){fabsf(output - label), (float)((output > label) - (output < label))};
}

static struct loss_term huber_term(float output, float label, const struct loss *loss) {
    float miss = output - label, near = fminf(fabsf(miss), (float)loss->delta);
    return (struct loss_term){near * (fabsf(miss) - near / 2), copysignf(near, miss)};
}

static struct loss_term quantile_term(float output, float label, const struct loss *loss) {
    const float slope = (float)(output > label ? 1 - loss->quantile : -loss->quantile);
    return (struct loss_term){slope * (output - label), output == label ? 0 : slope};
}

static double squared_magnitude(double size, const struct loss *loss) {
    return size * (loss->delta > 0 ? fmin(size, loss->delta) : size);
}

static double absolute_magnitude(double size, const struct loss *loss) {
    (void)loss;
    return size;
}

struct termwise_type {
    struct loss_type type;
    struct loss_term (*term)(float output, float label, const struct loss *loss);
};

static float mean_of_terms(float *gradient, const float *outputs, const float *labels,
                           const struct loss *loss, const struct kernels *kernels) {
    (void)kernels;
    const struct termwise_type *type = (const struct termwise_type *)loss->type;
    double total = 0;
    for (size_t i = 0; i < loss->outputs; i++) {
        struct loss_term term = type->term(outputs[i], labels[i], loss);
        total += term.value;
        gradient[i] = term.slope / (float)loss->outputs;
    }
    return (float)(total / (double)loss->outputs);
}

static const struct key huber_keys[] = {
    {"delta", KEY_NUMBER, offsetof(struct loss, delta), "the error beyond which it is linear",
     .fallback = "1.0", .max = 1e30, .positive = true},
    {0},
};

static const struct key quantile_keys[] = {
    {"quantile", KEY_NUMBER, offsetof(struct loss, quantile),
     "the share of the labels that should lie below the prediction", .fallback = "0.5",
     .min = 0.001, .max = 0.999},
    {0},
};

static const struct key smoothing_keys[] = {
    {"label_smoothing", KEY_NUMBER, offsetof(struct loss, label_smoothing),
     "the share of a label that training spreads over all classes", .fallback = "0.0", .max = 1},
    {0},
};

static const struct termwise_type loss_types[] = {
    {{"softmax_cross_entropy", OUTPUT_CLASSES, smoothing_keys, softmax_cross_entropy}, NULL},
    {{"sigmoid_cross_entropy", OUTPUT_BINARY, smoothing_keys, mean_of_terms}, logistic_term},
    {{"mse", OUTPUT_VALUES, NULL, mean_of_terms, squared_magnitude}, squared_term},
    {{"mae", OUTPUT_VALUES, NULL, mean_of_terms, absolute_magnitude}, absolute_term},
    {{"huber", OUTPUT_VALUES, huber_keys, mean_of_terms, squared_magnitude}, huber_term},
    {{"quantile", OUTPUT_VALUES, quantile_keys, mean_of_terms, absolute_magnitude}, quantile_term},
};

static const char *loss_name_at(size_t index) {
    return index < COUNT_OF(loss_types) ? loss_types[index].type.name : NULL;
}

const struct loss_type *loss_type_named(const char *name) {
    for (size_t i = 0; i < COUNT_OF(loss_types); i++)
        if (strcmp(loss_types[i].type.name, name) == 0)
            return &loss_types[i].type;
    return NULL;
}

static const struct key type_key = {"type",     KEY_CHOICE,       0,
                                    "the loss", .required = true, .choice_at = loss_name_at};

static const struct key common_keys[] = {{"type", KEY_PICKED}, {0}};

bool loss_read(struct loss *loss, json_t *value, const char *path,
               const struct extension *extensions, struct error *error) {
    int index;
    const struct loss_type *type = extension_find(extensions, EXTENSION_LOSS, value, type_key.name);
    if (!type && !keys_read_type(value, path, &type_key, &index, error))
        return false;
    *loss =
        (struct loss){.type = type ? type : &loss_types[index].type, .path = key_path("%s", path)};
    struct key_set sets[] = {{common_keys, loss}, {loss->type->keys, loss}};
    return keys_read_options(value, path, sets, COUNT_OF(sets), error);
}

void loss_evaluate(float *losses, const float *outputs, const float *labels, size_t rows,
                   const struct loss *loss, float *scratch) {
    const struct kernels *kernels = kernels_best();
    struct loss plain = *loss;
    plain.label_smoothing = 0;
    for (size_t row = 0; row < rows; row++)
        losses[row] = loss->type->compute(scratch, outputs + row * loss->outputs,
                                          labels + row * loss->labels, &plain, kernels);
}

void loss_interpret(float *outputs, const struct loss *loss, const struct kernels *kernels) {
    size_t classes = loss->vocabulary ? loss->vocabulary : loss->outputs;
    for (size_t i = 0; loss->type->kind == OUTPUT_CLASSES && i < loss->outputs; i += classes)
        kernels->softmax(outputs + i, outputs + i, classes);
    for (size_t i = 0; loss->type->kind == OUTPUT_BINARY && i < loss->outputs; i++)
        outputs[i] = sigmoid(outputs[i]);
}

bool loss_build(struct loss *loss, const struct shape *outputs, const char *path,
                const struct shape *labels, struct error *error) {
    loss->outputs = shape_size(outputs);
    loss->labels = shape_size(labels);
    bool classes = loss->type->kind == OUTPUT_CLASSES;
    if (loss->type->any_labels)
        return true;
    if (loss->outputs != shape_last(outputs) && !shape_equal(outputs, labels)) {
        error_set_key(error, path, "",
                      "gives outputs of shape %s, but the labels "
                      "have shape %s",
                      shape_text(outputs).text, shape_text(labels).text);
        bool label_each = classes && loss->labels * shape_last(outputs) == loss->outputs;
        return fail_hint(
            error, "%s",
            label_each ? "for a label at each position, end the model with an unembedding layer"
                       : "put a flatten layer before the last dense layer");
    }
    if (classes && loss->outputs != shape_last(outputs))
        return fail_key(error, path, "",
                        "gives outputs of shape %s, but %s takes one "
                        "vector of logits",
                        shape_text(outputs).text, loss->type->name);
    if (classes && loss->outputs < 2) {
        error_set_key(error, path, "",
                      "gives one output, but %s needs one for each "
                      "class",
                      loss->type->name);
        return fail_hint(
            error,
            "give the last layer a unit for each class, or use the loss sigmoid_cross_entropy");
    }
    if (loss->outputs != loss->labels && !loss_takes_class_ids(loss))
        return fail_key(error, path, "",
                        "gives %zu outputs, but each example has %zu "
                        "label%s",
                        loss->outputs, loss->labels, loss->labels == 1 ? "" : "s");
    return true;
}

static json_t *variant_schema(size_t index) {
    return SCHEMA_OBJECT(common_keys, loss_types[index].type.keys);
}

json_t *loss_schema(void) {
    return schema_name_or_variants(&type_key, variant_schema);
}
