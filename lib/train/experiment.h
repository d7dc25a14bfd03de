/* An experiment is a spec that has been planned: its datasets are open, its engines are built, and
 * its steps and its memory are counted. Nothing has been written, and nothing large but a
 * preprocessor has been allocated, so a dry run ends here. */
#pragma once

#include "pretrained/import.h"
#include "train/data_probe.h"
#include "train/setup.h"
#include "train/stage.h"
#include "train/timeline.h"

struct experiment {
    struct spec *spec;
    struct data_probe probe;
    struct dataset_registry datasets;
    size_t stage_count;
    struct stage *stages;
    struct span *spans; /* by stage; zero in the evaluation modes */
    size_t threads;     /* the cap that scratch memory is planned for */
    size_t snapshot_bytes;
    struct run_need need;
    struct weight_import *import; /* NULL unless it starts from a pretrained folder */
    json_t *transfers;            /* by stage: which weights it takes over and which are fresh */
};

/* Plans `json`, which need not be `setup`'s own spec. Borrows the opener. The preprocessor
 * is that of `checkpoint`, unless that is NULL. It fails unless the setup admits the plan. */
struct experiment *experiment_new(const json_t *json, const struct run_setup *setup,
                                  const struct checkpoint *checkpoint, struct error *error);
/* The same for another trainer's checkpoint, which stands in for the spec's `model.pretrained`. */
struct experiment *experiment_new_for_checkpoint(const json_t *json, const struct run_setup *setup,
                                                 const struct checkpoint_place *place,
                                                 struct error *error);
void experiment_free(struct experiment *experiment);

/* Reads the data of every stage, and checks what only that can tell. `team` may be NULL. */
bool experiment_load(struct experiment *experiment, struct team *team, const atomic_bool *stop,
                     struct error *error);

static inline uint64_t experiment_total_steps(const struct experiment *experiment) {
    return experiment->spans[experiment->stage_count - 1].end;
}

size_t experiment_memory_bytes(const struct experiment *experiment);
/* The most that it holds of a GPU at once, in each worker, or 0 if it runs on the CPU. */
size_t experiment_device_bytes(const struct experiment *experiment);
size_t experiment_useful_threads(const struct experiment *experiment);

/* Checks `init_from`, and adds it to the description. It is apart from the rest of the plan, since
 * a run that resumes needs no such file. */
bool experiment_plan_warm_start(struct experiment *experiment, struct error *error);

/* Gives the first stage, which is started, its first weights: random, pretrained, or from
 * `init_from`. */
bool experiment_initialise(const struct experiment *experiment, struct team *team,
                           struct error *error);

/* The `plan` of a dry run. A new reference. */
json_t *experiment_describe(const struct experiment *experiment);
