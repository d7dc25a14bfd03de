/* Learning-rate schedules, which give the rate as a function of the update's number. */
#pragma once

#include "optim/duration.h"

enum {
    STAIRS_MAX = 32
};

enum warmup_type {
    WARMUP_LINEAR,
    WARMUP_POLYNOMIAL
};

struct schedule {
    const struct schedule_type *type;
    struct key_path path;
    bool scale_with_batch_size;
    enum warmup_type warmup_type;
    double warmup_power, end, power;
    struct duration warmup, cooldown, decay, timescale;
    size_t stair_count;
    struct duration boundaries[STAIRS_MAX];
    double mults[STAIRS_MAX];

    /* Set by schedule_build. */
    double batch_factor;
    uint64_t total_steps, warmup_steps, cooldown_steps, decay_steps, timescale_steps;
    uint64_t boundary_steps[STAIRS_MAX];
};

/* If `holder` gives its schedule by name alone, this replaces the name by an object, so that
 * defaults can be written into it. */
void schedule_spell_out(json_t *holder);

/* Reads a name, or an object with a `type`, at `path`. */
bool schedule_read(struct schedule *schedule, json_t *value, const char *path, struct error *error);

/* Fits it to a run of `timebase->total_steps`. */
bool schedule_build(struct schedule *schedule, const struct timebase *timebase,
                    struct error *error);

/* The rate of update `step`, counted from 0. */
double schedule_rate(const struct schedule *schedule, double learning_rate, uint64_t step);

/* The JSON Schema of a schedule; see base/schema.h. */
json_t *schedule_schema(void);
