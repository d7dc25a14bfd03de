/* What one kind of data implements to be a preprocessor. A new kind defines a preprocessor_type in
 * its own folder, adds it to the table in preprocessor.c, and names it in its `struct format`. */
#pragma once

#include "data/preprocessor.h"

/* Encodes one kind of raw examples. Several types may share a reader. */
struct raw_reader {
    /* Whether a model with this preprocessor can take such examples. NULL if every one can. */
    bool (*suits)(const struct preprocessor *preprocessor);
    /* Sets `count`, the feed's functions and context, and `free_context`, which is called even
     * after a failure. The fields start as numbers in the preprocessor's shapes, and may be given
     * other types. */
    bool (*encode)(struct encoded_examples *encoded, const struct preprocessor *preprocessor,
                   const struct raw_examples *raw, struct error *error);
};

struct preprocessor_type {
    /* Where the stored JSON has what was fitted. Most types leave `member` NULL and use "fitted",
     * an object whose "format" is their `format`, with a version and perhaps the "labels". A type
     * with a member of its own checks its own version, and its `init` sets the fields. */
    const char *member, *format;

    /* Makes the `state` from `fitted`, which may come from a user's file, and completes the public
     * members. May be NULL. */
    bool (*init)(struct preprocessor *preprocessor, struct error *error);
    /* Frees the state, also after `init` has failed. May be NULL. */
    void (*done)(struct preprocessor *preprocessor);

    const struct raw_reader *readers[RAW_KINDS]; /* NULL for a kind that it does not accept */
    /* As preprocessor_prior. May be NULL. */
    bool (*prior)(const struct preprocessor *preprocessor, float *logits);
    /* As preprocessor_write_onnx, without the metadata. If its inputs are columns, it sets
     * `*columns` to a new object that gives the column of each. */
    bool (*write_onnx)(const struct preprocessor *preprocessor, struct onnx_builder *builder,
                       const char **fields, json_t **columns, struct error *error);
};

extern const struct preprocessor_type arrays_preprocessor, images_preprocessor,
    interactions_preprocessor, table_preprocessor, text_preprocessor;

/* Keeps a reference to `fitted`, which must not change from then on, and to `assets`. Either may be
 * NULL. */
struct preprocessor *preprocessor_new(const struct preprocessor_type *type, const json_t *fitted,
                                      const struct field *fields, float input_scale,
                                      const struct assets *assets, struct error *error);

enum {
    /* The version of "fitted". It rises when the same files would give other examples, and a model
     * keeps the one that it was trained with. In version 2, a folder's GIF, WebP and BMP files
     * count whatever their names, and the columns of interactions are chosen by rank and stored. */
    FITTED_VERSION = 2
};

/* It is 1 if `fitted` states none, or is NULL. */
json_int_t fitted_version(const json_t *fitted);

/* Empties it, with the fields that a reader starts from. */
void encoded_examples_init(struct encoded_examples *encoded,
                           const struct preprocessor *preprocessor);

/* Asks the budget of `raw`, if it has one, for more memory. */
bool raw_examples_reserve(const struct raw_examples *raw, size_t bytes, const char *what,
                          struct error *error);
