/* How a sentence-transformers model makes one vector of a text. Any thread. */
#pragma once

#include "pretrained/architecture.h"

#define MODULES_FILE "modules.json"
#define SENTENCE_OPTIONS_FILE "config_sentence_transformers.json"
/* Where an export has its head, as a Dense module. It is not among the modules, so that the model
 * still encodes a text as its embedding. */
#define SENTENCE_HEAD_FOLDER "head"

enum {
    POOLING_MODES = 3
};

struct sentence_pooling {
    size_t modes[POOLING_MODES]; /* whose vectors stand side by side */
    size_t count;                /* 0 for a model of another kind */
    bool normalizes;
};

/* The config.json of the module at `index` in MODULES_FILE, or an empty name if it has no folder.
 */
struct key_path sentence_module_config(const json_t *modules, size_t index);

/* Reads the assets' MODULES_FILE, if they have one. Sets `*file` to the one that an error is about.
 */
bool sentence_pooling_read(struct sentence_pooling *pooling, const struct assets *assets,
                           struct key_path *file, struct error *error);

void sentence_pooling_add(struct blueprint *blueprint, const struct sentence_pooling *pooling);
/* Begins the head by bringing the embedding's values to a size of about 1. */
void sentence_pooling_add_gain(struct blueprint *blueprint, const struct sentence_pooling *pooling,
                               const struct model_config *config);
