/* The part of a spec that says how to run it: all that a scheduler needs to know. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "spec/scoring_spec.h"

enum {
    JOB_NAME_MAX_BYTES = 256
};

enum mode {
    MODE_TRAIN,
    MODE_TRAIN_AND_EVAL,
    MODE_EVAL,
    MODE_CONTINUOUS_EVAL,
    MODE_PREDICT,
};

enum if_exists {
    IF_EXISTS_ERROR,
    IF_EXISTS_REPLACE,
    IF_EXISTS_RESUME,
};

enum device_kind {
    DEVICE_CPU,
    DEVICE_CUDA,
};

/* Pointers borrow from the JSON that it was read from. */
struct job_spec {
    const char *name;      /* or NULL */
    const char *model_dir; /* as written, or NULL */
    enum mode mode;
    enum if_exists if_exists;
    enum device_kind device;
    int64_t priority;
    json_t *labels;         /* an object of strings */
    size_t threads;         /* a cap, for each worker; 0 for none */
    size_t workers;         /* 0 if it is not given */
    double timeout_seconds; /* a limit on its time running; 0 for none */
    bool watches;           /* it has `checkpoints`, and so evaluates another trainer's */
    json_t *sweep;          /* or NULL; see sweep_spec.h */
    struct publish_spec publish;
};

static inline bool mode_trains(enum mode mode) {
    return mode == MODE_TRAIN || mode == MODE_TRAIN_AND_EVAL;
}

/* How many processes run it. An evaluation has one, whatever its spec says. */
static inline size_t job_workers(const struct job_spec *job) {
    return mode_trains(job->mode) && job->workers ? job->workers : 1;
}

/* Checks the spec's top-level keys and writes the defaults of those above into it. It reads no file
 * and is quick. */
bool job_spec_read(struct job_spec *job, json_t *spec, struct error *error);

/* Checks an object against the limits on a job's labels. */
bool job_spec_check_labels(const json_t *labels, struct error *error);
