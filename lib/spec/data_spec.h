/* The spec's `data` section. */
#pragma once

#include "base/keys.h"
#include "data/dataset.h"

enum {
    EVALS_MAX = 16
};

/* A source, with the JSON that tells whether another is the same. */
struct source_spec {
    struct source *source;
    const json_t *json;
    struct key_path path;
};

struct eval_spec {
    struct key_path split;   /* "val" or "val_<name>" */
    struct source_spec from; /* only its `path`, for a fraction */
    double fraction;         /* of the training source */
};

struct data_spec {
    struct key_path path;
    const struct extension *extensions;
    size_t batch_size;
    bool shuffle;
    struct source_spec train;
    struct eval_spec evals[EVALS_MAX];
    size_t eval_count;
};

/* Gives a source of arrays that has no `scale` that of the source `from`, if that has one. */
void source_inherit_scale(json_t *source, const json_t *from);

/* Reads `object`, found at `path`, into a zeroed `data`, and writes its defaults into it. */
bool data_spec_read(struct data_spec *data, json_t *object, const char *path,
                    const struct extension *extensions, struct error *error);
void data_spec_done(struct data_spec *data);
