/* What a model keeps of the pretrained folder that it came from, apart from its own weights: the
 * small files, such as the tokenizer's, and the tensors that only an export needs. They go with the
 * preprocessor, and are stored as tensors whose names start with ASSETS_PREFIX. Once sealed they
 * are immutable, so any thread may use them. */
#pragma once

#include <stdatomic.h>

#include "base/file.h"
#include "base/memory.h"
#include "data/model_outputs.h"
#include "params/tensor_list.h"
#include "tokenizer/tokenizer.h"

#define ASSETS_PREFIX "assets/"
#define TOKENIZER_FILE "tokenizer.json"
#define TOKENIZER_CONFIG_FILE "tokenizer_config.json"
#define SENTENCE_CONFIG_FILE "sentence_bert_config.json"

struct assets {
    struct tensor_list tensors; /* under their stored names; a file is a vector of bytes */

    /* Set by assets_seal. */
    struct tokenizer *tokenizer; /* NULL without TOKENIZER_FILE */
    char hash[17];               /* of the tensors, in any order */

    /* The rest is private. */
    struct arena *arenas; /* one for each tensor */
    atomic_size_t references;
};

struct assets *assets_new(void);
/* Assets are shared by counting references. Both functions accept NULL. */
struct assets *assets_ref(const struct assets *assets);
void assets_unref(struct assets *assets);

/* Returns the room for the values of a new tensor. */
void *assets_add(struct assets *assets, const char *name, enum dtype dtype, struct shape shape,
                 struct error *error);
/* Ends the adding. `origin` is the folder or the file that they came from, for errors. */
bool assets_seal(struct assets *assets, const char *origin, struct error *error);

/* Reads and seals those that a stored file has, which may be none. */
struct assets *assets_load(const struct safetensors *file, struct error *error);

/* `name` is without the prefix. NULL if there is no such tensor. */
const struct tensor *assets_find(const struct assets *assets, const char *name);
/* Sets `*json` to a new reference to a file's contents, or to NULL if there is no such file. */
bool assets_parse(const struct assets *assets, const char *name, json_t **json,
                  struct error *error);

/* How a pretrained model wants its examples to be read. */
struct pretrained_inputs {
    const struct assets *assets;
    const struct model_outputs *outputs; /* NULL unless it has a head, and is used as it is */

    /* For text, which it reads if the assets have a tokenizer. */
    size_t length;      /* the most tokens, unless the spec gives another number */
    size_t token_types; /* that it tells apart; 0 if it has no embedding of them */
    int32_t mask;       /* the token that hides another, or NO_ID */

    /* For a decoder, as in struct language. `context` is 0 for any other model. */
    size_t context;
    const json_t *stop_ids, *template;
    bool has_unknown_template;

    const json_t *conversion; /* for images: the members that data/images/conversion.h stores */
};
