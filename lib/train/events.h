/* The events that a run reports, and the listener through which its owner receives them. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/error.h"

/* The comments list the fields of each. */
enum event_type {
    EVENT_TRAIN_BEGIN,        /* `step` is where it starts or resumes; total_steps, stage, data */
    EVENT_EPOCH_BEGIN,        /* epoch */
    EVENT_LOOP_BEGIN,         /* none */
    EVENT_LOOP_END,           /* metrics: the `train` row */
    EVENT_EVAL,               /* split, metrics: one row per set; best, samples */
    EVENT_CHECKPOINT,         /* bytes, permanent; the file is on disk */
    EVENT_STAGE,              /* stage */
    EVENT_EPOCH_END,          /* epoch, metrics, and final on the last */
    EVENT_TRAIN_END,          /* metrics */
    EVENT_WARNING,            /* message */
    EVENT_CHECKPOINT_SKIPPED, /* reason, message */
    EVENT_PREDICT_BEGIN,      /* `step` is how many examples are scored already; total_steps */
    EVENT_RUNG,               /* of a trial: rung, and the value of its best so far */
};

/* "train_begin" and so on. */
const char *event_type_name(enum event_type type);

struct event {
    enum event_type type;
    uint64_t step;
    double time;
    json_t *fields; /* an object of what is listed above; copy it to keep it */
};

struct run_listener {
    /* Receives every event, in order, on the run's thread. Blocking holds up the run. May be NULL.
     */
    void (*on_event)(void *context, const struct event *event);
    /* Returns once all events sent so far are stored durably. A checkpoint is published only
     * after that, so a resumed run leaves no gap. Called on the thread that writes checkpoints,
     * perhaps while `on_event` runs. May be NULL. */
    bool (*commit)(void *context, struct error *error);
    void *context;
    /* Events must not lag behind the run, so the run waits while a checkpoint is written. */
    bool prompt;
};

static inline bool listener_commit(const struct run_listener *listener, struct error *error) {
    return !listener->commit || listener->commit(listener->context, error);
}
