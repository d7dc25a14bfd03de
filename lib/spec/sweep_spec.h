/* The spec's `sweep` section as typed settings, and the specs of its trials.
 *
 * A point is an array with a coordinate for each parameter: the number itself for a range, and the
 * index of the value for a choice. */
#pragma once

#include <jansson.h>
#include <stdint.h>

#include "base/keys.h"

enum {
    SWEEP_TRIALS_MAX = 10000,
    SWEEP_PARAMETERS_MAX = 32,
    SWEEP_VALUES_MAX = 100,
};

enum search_method {
    SEARCH_GRID,
    SEARCH_RANDOM,
    SEARCH_TPE,
};

enum range_scale {
    SCALE_LINEAR,
    SCALE_LOG,
};

struct sweep_parameter {
    const char *path;
    json_t *json;
    json_t *values; /* NULL for a range, except that a grid makes a choice of it */
    double min, max;
    enum range_scale scale;
    bool integer;
};

/* It borrows from the spec that it was read from. */
struct sweep_spec {
    json_t *spec;
    uint64_t seed;
    enum search_method search;
    size_t trials;       /* no more than there are points */
    size_t given_trials; /* or 0 */
    size_t concurrency;  /* or 0 */
    bool prune;
    const char *metric; /* that of `trainer.best`, as "val/loss"; empty until planning adds that */
    bool maximizes;
    /* In the order of their paths, so that the order in the spec does not matter. */
    struct sweep_parameter parameters[SWEEP_PARAMETERS_MAX];
    size_t parameter_count;
};

/* Reads the `sweep` of a whole spec, and writes the defaults that need no data into it. It needs
 * sweep_spec_done even if it fails. */
bool sweep_spec_read(struct sweep_spec *sweep, json_t *spec, struct error *error);
void sweep_spec_done(struct sweep_spec *sweep);

/* Where a parameter stands in the spec, for errors. */
struct key_path parameter_place(const struct sweep_parameter *parameter);

/* How many values it can take, and how many points they make together. Both are SIZE_MAX for too
 * many to count. */
size_t parameter_count_values(const struct sweep_parameter *parameter);
size_t sweep_count_points(const struct sweep_spec *sweep);

/* These map a range to [0, 1] on its scale, and back. The way back rounds: to a whole number, or
 * else to four digits, so that a value is short and the last bit of a logarithm cannot change it.
 */
double range_to_unit(const struct sweep_parameter *range, double value);
double range_from_unit(const struct sweep_parameter *range, double unit);

/* A point as an object of values by path, which is new, and the reverse. */
json_t *sweep_describe_point(const struct sweep_spec *sweep, const double *point);
void sweep_read_point(const struct sweep_spec *sweep, const json_t *values, double *point);

/* The spec of an ordinary job, without the keys that belong to the sweep as a whole. `*spec` is a
 * new reference even if some of the point cannot be put into it. */
bool sweep_make_trial(const struct sweep_spec *sweep, const double *point, json_t **spec,
                      struct error *error);

/* The JSON Schema of the section; see base/schema.h. */
json_t *sweep_spec_schema(void);
