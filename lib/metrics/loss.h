/* Losses. A loss sees one example at a time; the batch mean is taken elsewhere. */
#pragma once

#include "base/extension.h"
#include "base/keys.h"
#include "base/shape.h"
#include "kernels/kernels.h"

/* What a model's outputs mean, which decides how metrics and predictions read them. */
enum output_kind {
    OUTPUT_CLASSES, /* logits of classes that exclude each other */
    OUTPUT_BINARY,  /* a logit for each of some independent binary tasks */
    OUTPUT_VALUES,
};

struct loss {
    const struct loss_type *type;
    struct key_path path;
    double delta, label_smoothing, quantile;

    /* Set by loss_build: the number of elements in one example. With OUTPUT_CLASSES, a single label
     * is a class id. */
    size_t outputs, labels;
    /* Unless it is 0, each label is a token or NO_ID, and has this many outputs; see
     * nn/layers/token_loss.h. */
    size_t vocabulary;
    /* The factor on the loss's gradient, which makes that independent of the target's unit. */
    float gain;
};

struct loss_type {
    const char *name;
    enum output_kind kind;
    const struct key *keys; /* offsets into struct loss; may be NULL */
    /* Returns the loss, and overwrites `gradient` with its derivative by each output. */
    float (*compute)(float *gradient, const float *outputs, const float *labels,
                     const struct loss *loss, const struct kernels *kernels);
    /* The approximate loss for an error of `size`. NULL unless the loss compares values. */
    double (*magnitude)(double size, const struct loss *loss);
    bool any_labels; /* with OUTPUT_VALUES, they need not be as many as the outputs */
};

/* The built-in loss of that name, or NULL. */
const struct loss_type *loss_type_named(const char *name);

/* Reads a name, or an object with a `type`, at `path`. */
bool loss_read(struct loss *loss, json_t *value, const char *path,
               const struct extension *extensions, struct error *error);

/* Checks that the model's outputs and the data's labels suit the loss and each other. The shapes
 * are those of one example, and errors name the `path` of what makes the outputs. */
bool loss_build(struct loss *loss, const struct shape *outputs, const char *path,
                const struct shape *labels, struct error *error);

static inline bool loss_takes_class_ids(const struct loss *loss) {
    return loss->type->kind == OUTPUT_CLASSES && loss->labels == 1 && !loss->vocabulary;
}

bool loss_is_softmax(const struct loss *loss);

struct class_loss {
    float plain, smoothed;
};

/* Softmax cross-entropy of logits[count] for one class. `gradient`, which may be `logits`, gets the
 * smoothed one's derivatives. */
struct class_loss loss_of_class(float *gradient, const float *logits, size_t count, size_t label,
                                float smoothing, const struct kernels *kernels);

/* Writes the losses[rows] that an evaluation reports, which are without label smoothing. `scratch`
 * has room for one example's outputs. */
void loss_evaluate(float *losses, const float *outputs, const float *labels, size_t rows,
                   const struct loss *loss, float *scratch);

/* Turns one example's outputs into what a prediction gives: probabilities, or the values. */
void loss_interpret(float *outputs, const struct loss *loss, const struct kernels *kernels);

/* The JSON Schema of a loss; see base/schema.h. */
json_t *loss_schema(void);
