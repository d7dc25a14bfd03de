/* The files under exports/: weights alone, of the whole model or of the parts that the spec names.
 */
#pragma once

#include "data/assets.h"
#include "engine/engine.h"
#include "spec/trainer_spec.h"

/* Checks that each sub-model has a weight of the built engine. */
bool exports_check(const struct trainer_spec *trainer, const struct engine *engine,
                   struct error *error);

struct export_source {
    const char *model_dir;
    struct tensor_list weights; /* borrowed */
    const json_t *metadata;
    const struct assets *assets; /* or NULL */
};

/* exports/`name`.safetensors, with all the weights. */
bool export_model(const struct export_source *source, const char *name, struct error *error);

/* A file for each sub-model that has any weights: that of `step`, or with 0 the final one. */
bool export_parts(const struct export_source *source, const struct trainer_spec *trainer,
                  uint64_t step, struct error *error);

/* Removes the sub-models' files of `step`. */
bool exports_remove(const char *model_dir, const struct trainer_spec *trainer, uint64_t step,
                    struct error *error);
