/* Matching all of a file to all of a model. Owned by the job's thread. */
#include "train/weight_match.h"

#include <stdlib.h>

#include "base/json.h"
#include "params/weight_names.h"
#include "train/weight_source.h"

struct weight_match {
    struct weight_source source;
};

struct weight_match *weight_match_new(const struct safetensors *file,
                                      const struct weight_naming *naming, const char *path,
                                      struct engine *engine, json_t *warnings,
                                      struct error *error) {
    const enum naming_layout layout =
        naming->layout == NAMING_UNSTATED ? weight_names_layout(file) : naming->layout;
    struct weight_match *match = memory_new(1, sizeof *match);
    match->source = (struct weight_source){file, engine, layout, path};
    if (weight_source_select(&match->source, NULL, &naming->renames, warnings, error) &&
        weight_source_check(&match->source, true, error))
        return match;
    weight_match_free(match);
    return NULL;
}

void weight_match_free(struct weight_match *match) {
    if (!match)
        return;
    weight_source_done(&match->source);
    free(match);
}

size_t weight_match_memory_bytes(const struct weight_match *match) {
    return weight_source_memory_bytes(&match->source);
}

struct match_description {
    json_t *weights;
    json_t *used; /* an object with the names of the file's tensors as its keys */
};

static bool describe_weight(void *context, struct tensor *weight, const struct tensor *leaf) {
    const struct match_description *description = context;
    const struct tensor *stored = leaf->data;
    json_array_append_new(description->weights,
                          json_pack("{s:s, s:o, s:o, s:o}", "name", weight->name, "shape",
                                    json_shape(&weight->shape), "from", json_text(stored->name),
                                    "from_shape", json_shape(&stored->shape)));
    json_object_set_new_nocheck(description->used, stored->name, json_true());
    return true;
}

json_t *weight_match_describe(const struct weight_match *match) {
    const struct weight_source *source = &match->source;
    struct match_description description = {json_array(), json_object()};
    tree_map(source->model, source->selected, describe_weight, &description);
    json_t *ignored = json_array();
    for (size_t i = 0; i < safetensors_count(source->file); i++) {
        const char *name = safetensors_at(source->file, i)->name;
        if (!json_object_get(description.used, name))
            json_array_append_new(ignored, json_text(name));
    }
    json_decref(description.used);
    return json_pack("{s:s, s:o, s:o}", "layout", naming_layout_name(source->layout), "weights",
                     description.weights, "ignored", ignored);
}

struct match_load {
    const struct weight_source *source;
    struct error *error;
};

static bool load_weight(void *context, struct tensor *weight, const struct tensor *leaf) {
    const struct match_load *load = context;
    return weight_source_load(load->source, weight, leaf->data, load->error);
}

/* The weights are listed anew, since the engine may have been started or resized meanwhile. */
bool weight_match_load(const struct weight_match *match, struct error *error) {
    const struct weight_source *source = &match->source;
    if (!safetensors_verify(source->file, error))
        return false;
    engine_resize_weights(source->engine, source->selected);
    struct tree *weights = engine_weights(source->engine);
    const bool ok =
        tree_map(weights, source->selected, load_weight, &(struct match_load){source, error});
    tree_free(weights);
    return ok;
}
