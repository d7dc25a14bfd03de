/* Warm starts of the weights that belong to names: a head's units to classes, and an embedding's
 * rows to items. Where the two models' names differ, each goes to its own name's place. */
#pragma once

#include "engine/engine.h"
#include "params/safetensors.h"
#include "train/dataset_registry.h"

/* It borrows the names from the two models' preprocessors. */
struct name_map {
    struct label_names stored, model;
    /* From label_names_match, and so NULL unless both have names and those differ. */
    size_t *sources;
};

void name_map_init(struct name_map *map, struct label_names stored, struct label_names model);
void name_map_done(struct name_map *map);

/* Whether the weight is one of the model's head, or an embedding of its items. */
bool named_weights_include(const struct name_map *map, const struct engine *engine,
                           const struct tensor *weight);

/* For such a weight: whether the stored tensor can be carried over to it by name. */
bool named_weights_fit(const struct name_map *map, const struct engine *engine,
                       const struct tensor *weight, const struct tensor *stored);

/* Does that, in the weight's present `values`. Those of new names stay as they are. */
bool named_weights_load(float *values, const struct name_map *map, const struct engine *engine,
                        const struct tensor *weight, const struct safetensors *file,
                        const struct tensor *stored, struct error *error);

/* Tells what is new or dropped. `by_name` is whether all such weights could go by name. */
void named_weights_warn(const struct name_map *map, bool by_name,
                        const struct dataset_registry *datasets);
