/* One stage of a run: its datasets, the engine that they are fed to, and the tallies of the
 * results. The trainer steps and evaluates it, and the evaluation modes only evaluate it. */
#pragma once

#include "base/memory.h"
#include "base/partition.h"
#include "data/sampler.h"
#include "metrics/tally.h"
#include "spec/spec.h"
#include "train/dataset_registry.h"
#include "train/exec_context.h"
#include "train/feeder.h"
#include "train/recurrence.h"
#include "train/samples.h"
#include "train/stage_folds.h"
#include "train/timeline.h"

struct stage {
    const struct spec *run;
    const struct stage_spec *spec;
    bool trains;
    const struct span *span;
    struct partition partition;

    struct subset train;
    struct subset evals[EVALS_MAX]; /* as in the spec */
    struct engine *engine;
    json_t *based; /* an object of the weights that saves leave to its base; may be NULL */
    struct tally loop, evaluation;
    struct stage_folds folds;
    struct tally fold_tally, *member_tallies;
    /* Of the last evaluation: the metrics of each of the "folds" and of the "members", if it has
     * any. A member's are on the first set. */
    json_t *breakdown;
    struct eval_samples samples;
    struct feeder feeder;
    const float *drawn_weights; /* of the batch that was drawn last, or NULL */
    bool whole_set_is_drawn;    /* and no evaluation has used the feeder since */
    struct recurrence recurrence;
    /* The last step changed the state or the tally while it could still be abandoned. */
    bool changed_early;
};

/* A stage is made in three steps, because the engine's plan needs the run's timeline, and that
 * needs the data of every stage. This first one opens the data and builds the engine. `stage`
 * starts zeroed, and borrows `run` and the registry's datasets. */
bool stage_open(struct stage *stage, const struct spec *run, size_t index,
                struct dataset_registry *datasets, struct error *error);
bool stage_plan(struct stage *stage, const struct span *span, size_t threads,
                struct collective *collective, struct error *error);
/* Checks labels and ids as far as they are known. Some are known only once the data is loaded. */
bool stage_check_labels(const struct stage *stage, struct error *error);
/* Allocates, once the data is loaded. It may be abandoned; see base/abandon.h. */
bool stage_start(struct stage *stage, struct error *error);
/* Frees the engine and the buffers. May be repeated. */
void stage_done(struct stage *stage);

/* Without the engine's cache, which recurrence.h plans. */
size_t stage_memory_bytes(const struct stage *stage);

/* How many examples of one of its `evals` an evaluation reads. They are the first. */
size_t stage_examples_evaluated(const struct stage *stage, const struct subset *set);

/* The dataset whose fields the engine is built for. */
static inline const struct dataset *stage_dataset(const struct stage *stage) {
    return stage->trains ? stage->train.dataset : stage->evals[0].dataset;
}

/* Those of its pretrained model, or NULL. */
static inline const struct assets *stage_assets(const struct stage *stage) {
    return dataset_preprocessor(stage_dataset(stage))->assets;
}

/* The examples that one training step takes. */
static inline size_t stage_step_rows(const struct stage *stage) {
    return stage->engine->type->steps_over_whole_set ? stage->train.count
                                                     : stage->spec->data.batch_size;
}

/* The examples that one model trains on. */
static inline size_t stage_trained_examples(const struct stage *stage) {
    return stage->folds.count ? stage->folds.mean_trained : stage->train.count;
}

/* The engine that takes pretrained weights or a warm start. An evaluation's `init_from` has the
 * weights of the whole model. */
static inline struct engine *stage_first_model(const struct stage *stage) {
    return stage->trains && stage->engine->first_model ? stage->engine->first_model : stage->engine;
}

/* The weights of the stage before, under the names that this one knows them by. */
struct tree *stage_inheritance(const struct stage *stage, const struct stage *before,
                               struct error *error);

/* Makes the update that follows `step`, on the batch at `position` in the data, and adds it to the
 * loop's tally. It fails with ERROR_STOPPED, in all workers, if it was abandoned. With
 * `changed_early` the state is then that of no step, and must not be saved. */
bool stage_train(struct stage *stage, uint64_t step, uint64_t position, bool ends_loop,
                 const struct exec_context *exec, struct error *error);

/* stage_eval.c: metrics by split, as a new reference. It also takes the samples. It fails with
 * ERROR_STOPPED if a stop is asked for. */
json_t *stage_evaluate(struct stage *stage, const struct exec_context *exec, struct error *error);
