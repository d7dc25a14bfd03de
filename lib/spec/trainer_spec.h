/* The spec's `trainer` section as typed settings: the length of a run, and when it evaluates,
 * saves, exports and stops. */
#pragma once

#include "base/keys.h"
#include "base/precision.h"
#include "generate/generation.h"
#include "metrics/metric.h"
#include "params/weight_naming.h"

enum evaluate_checkpoints {
    EVALUATE_ALL,
    EVALUATE_LATEST
};

enum checkpoint_choice {
    CHECKPOINT_LATEST,
    CHECKPOINT_BEST,
    CHECKPOINT_AT_STEP
};

enum {
    EXPORTS_MAX = 16
};

struct init_spec {
    const char *path;     /* NULL without `init_from` */
    struct pattern *only; /* or NULL */
    struct weight_naming naming;
};

struct export_spec {
    const char *name;
    struct pattern *pattern;
};

/* What is generated at each evaluation. */
struct samples_spec {
    struct generation_settings settings;
    json_t *prompts, *conversations; /* one of them, or neither without `samples` */
};

/* Counts are 0, and pointers NULL, where the key is left out and has no default. */
struct trainer_spec {
    json_t *json;
    struct duration train, eval_every, checkpoint_every, keep_every;
    size_t micro_batches, steps_per_loop, evals_per_epoch, eval_batches, keep_last;
    double steps_per_epoch;
    bool run_post_eval;
    enum precision precision;
    struct init_spec init_from;
    struct export_spec exports[EXPORTS_MAX];
    size_t export_count;
    struct samples_spec samples;

    struct {
        const char *metric; /* "val/loss" */
        int goal;           /* an enum goal, or -1 until the metric decides it */
    } best;
    struct {
        size_t patience;
        double min_delta;
    } early_stopping;

    struct chosen_checkpoint {
        enum checkpoint_choice choice;
        size_t step;
    } checkpoint; /* what the mode `eval` scores */
    enum evaluate_checkpoints evaluate_checkpoints;
    double continuous_eval_timeout; /* negative for none */
};

/* Reads `object` into a zeroed `trainer`, and writes the defaults that need no data into it. */
bool trainer_spec_read(struct trainer_spec *trainer, json_t *object, struct error *error);
void trainer_spec_done(struct trainer_spec *trainer);

/* Resolves `best` for a run that evaluates. It must name one of the metrics, and either `train` or
 * one of the `splits`, an array of their names. */
bool trainer_spec_choose_best(struct trainer_spec *trainer, const json_t *splits,
                              const struct metric_list *metrics, struct error *error);

/* The JSON Schema of the section; see base/schema.h. */
json_t *trainer_spec_schema(void);
/* That of its `checkpoint`. */
json_t *chosen_checkpoint_schema(void);
