/* The engine of ensembles: several models, its members, each trained on the same folds and mixed by
 * their out-of-fold loss. Only lib/engine includes this header.
 *
 * In each step every member trains a little further, in all folds, and is then scored on the rows
 * that it holds out. It is served as it was at its best, and is finished once it stops improving.
 * So after any step there is a whole ensemble to evaluate, save and serve. */
#pragma once

#include "engine/ensemble/mix.h"
#include "engine/folds/bag.h"
#include "engine/results.h"

extern const struct engine_type ensemble_engine;

struct member_model {
    const char *name;
    size_t steps, batch_size; /* of its own training */
    struct bag served;        /* at its best; these are the ensemble's weights */
    struct result_arrays batch;
    struct batch_result result;
    bool ok;
    struct error error;

    /* For training. */
    struct engine_spec spec;
    struct bag live;
    bool is_finished, has_improved;
    struct member_progress {
        double best_loss; /* infinite until it has one */
        double stale_steps;
    } * progress;
    float *best_outputs, *new_outputs; /* for the scored rows */
    void *handles[2];                  /* `progress` and `best_outputs`, for the mounts */
};

/* One fold of one member, in one step. */
struct fold_task {
    struct member_model *member;
    size_t fold;
    double loss;
    bool ok;
    struct error error;
};

struct ensemble {
    struct engine engine;
    struct key_path path; /* of its settings in the spec */
    size_t steps, patience;
    struct member_model *members;
    struct mix mix;
    void *weights_handle, *calibration_handle; /* point into that, for the mounts */
    struct mounts mounts;
    struct engine_problem problem;

    /* Set by `plan` and `start`. */
    struct engine_plan plan;
    bool side_by_side; /* each thread takes whole models, rather than all threads each model */
    struct solo_teams solo;
    struct result_arrays batch;
    struct arena memory;

    /* For training. */
    bool has_progress; /* from `initialise` or from a checkpoint */
    struct fold_sets folds;
    size_t scored_capacity;
    struct scored_rows scored;
    size_t *scored_rows;                   /* of the training set, fold by fold */
    struct slice scored_slices[FOLDS_MAX]; /* of those */
    struct fold_task *tasks;
    float *mix_sum;
    float *scratch; /* [tasks, 2, outputs] */
    bool is_mixed;  /* the mix is that of the members' best outputs */
};

static inline struct ensemble *ensemble_of(const struct engine *engine) {
    return OWNER_OF(engine, struct ensemble, engine);
}

enum {
    ENSEMBLE_TALLIED_ROWS = 256 /* the training metrics are of a sample of at most so many */
};

/* Runs the tiles side by side with a team of one each, or else in turn with `team`. */
typedef void ensemble_tile(void *context, size_t tile, struct team *team);
void ensemble_run(const struct ensemble *ensemble, struct team *team, size_t count,
                  ensemble_tile *function, void *context);

/* Operations of the table that have files of their own; engine/engine.h has their contracts. */

/* spec.c */
json_t *ensemble_schema(const char *name);
bool ensemble_read(struct ensemble *ensemble, const struct engine_spec *spec, struct error *error);

/* step.c */
bool ensemble_train_step(struct engine *engine, const struct engine_step *step, bool *changed_early,
                         struct error *error);

/* forward.c. Only with `scores_all` do members without weight run, and all get their losses. */
bool ensemble_predict(struct ensemble *ensemble, struct batch_result *result, struct feed feed,
                      size_t rows, bool scores_all, struct team *team, struct error *error);
bool ensemble_forward(struct engine *engine, struct batch_result *result, struct feed feed,
                      size_t rows, struct team *team, struct error *error);
const char *ensemble_write_onnx(const struct engine *engine, struct onnx_builder *builder,
                                const char *const *fields, const struct safetensors *weights,
                                struct error *error);

#define MIX_WEIGHTS_NAME "mix/weights"
#define CALIBRATION_NAME "mix/calibration"

static inline struct key_path member_prefix(const struct member_model *member) {
    return key_path("members/%s/", member->name);
}
