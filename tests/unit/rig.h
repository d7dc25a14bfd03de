/* A test rig: a model that is built from JSON and fed from arrays, and whose gradients are
 * collected in one array for each parameter. */
#pragma once

#include "nn/model.h"
#include "support.h"

struct rig {
    json_t *spec;
    struct graph *graph;
    struct model *model;
    struct team *team;
    size_t rows;
    const float *fields[FIELD_COUNT]; /* the next batch's */
    uint64_t random;
    float loss_scale;
    size_t wave_row;   /* the first of the wave whose gradients are coming */
    float **gradients; /* by parameter */
};

/* How the model is run, whatever its size. */
enum way {
    WAY_SHARDED,
    WAY_WIDE,
    WAY_WAVES, /* wide, with about a third of the batch at a time, unless it has batch norm */
    WAY_COUNT,
};

struct rig_options {
    struct shape inputs, labels; /* of one example */
    size_t rows, threads;
    const struct kernels *kernels;
    enum precision precision;
    const struct id_column *columns; /* of the categories; ends with one that has no name */
    float center, spread;            /* of the labels */
    size_t ids;                      /* of the inputs and the labels */
    enum way way;
    bool predicts;
    bool may_split;
    bool recomputes; /* which has to save memory */
};

/* The batch's fields, as the options describe them. */
void rig_describe(struct field fields[FIELD_COUNT], const struct rig_options *options);

/* Takes `spec`, and builds the graph of its `model` and `loss`. Roles can then still be changed. */
void rig_init(struct rig *rig, json_t *spec, const struct rig_options *options);
/* Takes `spec`, and expects that it cannot be built, with such an error. */
void rig_expect_refusal(json_t *spec, const struct field *fields, const char *param,
                        const char *words);
/* Plans and allocates the model, with random weights and biases. */
void rig_start(struct rig *rig, const struct rig_options *options);
void rig_done(struct rig *rig);

struct batch rig_batch(struct rig *rig);
double result_mean_loss(struct batch_result result);

/* The batch's mean loss in training, after which `gradients` are its derivatives. */
double rig_differentiate(struct rig *rig);

/* `count` floats in (-1, 1), or whole numbers below `classes` if it is not 0. The caller frees. */
float *random_floats(size_t count, size_t classes, uint64_t seed);

/* `rows` of categories, in which a column fills from one to all of its slots. The caller frees. */
float *random_ids(const struct id_column *columns, size_t rows, uint64_t seed);
