/* A bag: a model of the same spec for each fold. It goes through an engine's phases, and predicts
 * the mean of its models' outputs. Different threads may use different folds at once. */
#pragma once

#include "engine/folds/fold_sets.h"
#include "engine/mounts.h"

struct fold_model {
    struct engine *engine;
    uint64_t seed;

    /* For training. */
    struct tally tally; /* of the loss alone, which shows a divergence */
    size_t *batch_rows; /* of the whole training set */
    float *batch_weights;
};

struct bag {
    struct engine_spec spec;
    size_t count, batch_size;
    struct fold_model models[FOLDS_MAX];
    struct engine_needs needs; /* of all of them; the useful threads are those of one */
    struct arena memory;
};

/* `spec` has the number of folds. It needs bag_done even if this fails. */
bool bag_init(struct bag *bag, const struct engine_spec *spec, struct error *error);
void bag_done(struct bag *bag);

static inline struct engine *bag_first(const struct bag *bag) {
    return bag->models[0].engine;
}

bool bag_build(struct bag *bag, const struct engine_problem *problem, struct error *error);
/* The plan's `step_rows` are those of the whole training set. */
bool bag_plan(struct bag *bag, const struct engine_plan *plan, struct error *error);
bool bag_start(struct bag *bag, struct error *error);
void bag_start_caches(const struct bag *bag, size_t examples);
bool bag_initialise(struct bag *bag, struct team *team, struct error *error);

static inline size_t bag_count_parameters(const struct bag *bag) {
    return size_mul(engine_count_parameters(bag_first(bag)), bag->count);
}

/* Mounts a part of each model's state, as `mount` says, with "fold_N/" after its prefix. */
void bag_mount(const struct bag *bag, struct mounts *mounts, struct mount mount);

/* One step of one fold's model. */
struct fold_step {
    size_t fold;
    uint64_t index;
    struct team *team;
    const atomic_bool *stop;
    struct tally *tally; /* or NULL for the model's own */
    bool ends_loop;
};

/* As an engine's train_step. It also fails, with ERROR_DIVERGED, if the loss is not finite. */
bool bag_train(struct bag *bag, const struct fold_sets *folds, const struct fold_step *step,
               bool *changed_early, struct error *error);

/* As an engine's forward. It writes `outputs`, and gives the rest of the result but the losses. */
bool bag_forward(const struct bag *bag, struct batch_result *result, float *outputs,
                 struct feed feed, size_t rows, struct team *team, struct error *error);

/* As an engine's write_onnx, for a bag that is mounted under `prefix`. */
const char *bag_write_onnx(const struct bag *bag, const char *prefix, struct onnx_builder *builder,
                           const char *const *fields, const struct safetensors *weights,
                           struct error *error);

/* A team of one for each thread of another, so that its tiles can each run a whole model. */
struct solo_teams {
    struct team *teams[TEAM_MAX];
};

void solo_teams_init(struct solo_teams *solo, size_t threads);
void solo_teams_done(struct solo_teams *solo);
