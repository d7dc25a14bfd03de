/* A file's tensors as the weights of an engine: which stands for which, the shape that it must
 * have, and how its values get there. Warm starts and weight_match.h are built on it. */
#pragma once

#include "engine/engine.h"
#include "params/weight_naming.h"

/* The caller sets the first members, whose objects it keeps, and zeroes the rest. */
struct weight_source {
    const struct safetensors *file;
    struct engine *engine;
    enum naming_layout layout; /* with NAMING_UNSTATED, names and shapes must be exactly ours */
    const char *path;          /* the spec's section */

    struct tree *model;    /* the engine's weights, for their names and shapes alone */
    struct tree *selected; /* under the model's names; each leaf's data is the file's tensor */
    bool whole;            /* no weight of the file is left out */
    /* With NAMING_PYTORCH: the weights' forms, and a tree whose leaves point to them. */
    struct weight_form *forms;
    struct tree *forms_by_name;
};

/* Selects the tensors that `only` matches, or all if it is NULL, and names them. It reads no
 * values. The source needs weight_source_done even if this fails. */
bool weight_source_select(struct weight_source *source, struct pattern *only,
                          const struct renames *renames, json_t *warnings, struct error *error);
void weight_source_done(struct weight_source *source);

/* Fails with ERROR_CONFLICT and a list of misfits unless each selected tensor fits a weight and,
 * with `every_weight`, each weight has a tensor. */
bool weight_source_check(const struct weight_source *source, bool every_weight,
                         struct error *error);

/* The scratch memory of weight_source_load. */
size_t weight_source_memory_bytes(const struct weight_source *source);

/* Sets a listed weight of the started engine to `stored`, a tensor of the file that fits it. */
bool weight_source_load(const struct weight_source *source, const struct tensor *weight,
                        const struct tensor *stored, struct error *error);

/* Fails with ERROR_DIVERGED unless the `values` that `weight` got from `stored` are finite. */
bool weight_check_finite(const float *values, const struct tensor *weight,
                         const struct tensor *stored, struct error *error);
