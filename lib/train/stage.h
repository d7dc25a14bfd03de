/* One stage at work: its data fed through its model, to train or to evaluate. */
#pragma once

#include "base/memory.h"
#include "base/partition.h"
#include "data/sampler.h"
#include "metrics/tally.h"
#include "nn/model.h"
#include "spec/spec.h"
#include "train/dataset_registry.h"
#include "train/feeder.h"
#include "train/setup.h"
#include "train/timeline.h"

struct stage {
    const struct spec *run;
    const struct stage_spec *spec;
    bool trains;
    const struct span *span;
    struct partition partition;

    struct subset train;
    struct subset evals[EVALS_MAX]; /* as in the spec */
    struct model *model;
    struct tally loop, evaluation;
    struct feeder feeder;
    /* The last step changed weights, statistics or the tally while it could still be abandoned. */
    bool changed_early;
};

/* The team, with the owner's wishes for it. */
struct exec_context {
    struct team *team;
    size_t useful_threads;
    struct run_control *control;
    struct collective *collective;
};

/* Takes on as many threads as the owner now allows. Fails with ERROR_STOPPED if it wants a stop.
 * Among workers this is an agreement, and the leader's owner allots the threads. */
bool exec_poll_control(const struct exec_context *exec, struct error *error);

/* A stage is made in three steps, because the optimizer needs the run's timeline, that needs the
 * data, and the model's plan needs to know what the optimizer has frozen. This first one opens the
 * data and shapes the graph. `stage` starts zeroed, and borrows `run` and the shelf's datasets. */
bool stage_open(struct stage *stage, const struct spec *run, size_t index,
                struct dataset_registry *datasets, struct error *error);
bool stage_plan(struct stage *stage, const struct span *span, size_t threads,
                struct collective *collective, struct error *error);
/* Checks labels and ids as far as they are known. Rows of them are known once they are loaded.
 */
bool stage_check_labels(const struct stage *stage, struct error *error);
/* Allocates, once the data is loaded. The parameters are then zero. */
bool stage_start(struct stage *stage, struct error *error);
/* Gives them their random first values. This and stage_start may be abandoned; see base/abandon.h.
 */
void stage_initialise(const struct stage *stage, struct team *team);
/* Frees the model and its optimizer's state. May be repeated. */
void stage_done(struct stage *stage);

size_t stage_memory_bytes(const struct stage *stage);

static inline const struct param_list *stage_params(const struct stage *stage) {
    return &stage->spec->graph->params;
}

/* "params/<name>" for each parameter. */
void stage_list_params(const struct stage *stage, struct tensor_list *list);

/* The weights of the stage before, under the names that this one knows them by. */
struct tree *stage_inheritance(const struct stage *stage, const struct stage *before,
                               struct error *error);

/* Makes the update that follows `step`, on the batch at `position` in the data, and adds it to the
 * loop's tally. Returns false, in all workers, if it was abandoned for a stop. With `changed_early`
 * the state is then that of no step, and must not be saved. */
bool stage_train(struct stage *stage, uint64_t step, uint64_t position,
                 const struct exec_context *exec);

/* Metrics by split, as a new reference. NULL, with ERROR_STOPPED, if the owner wants a stop. */
json_t *stage_evaluate(struct stage *stage, const struct exec_context *exec, struct error *error);
