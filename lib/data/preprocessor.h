/* A preprocessor turns raw examples into the fields that a model was built for. It is fitted on the
 * training data and stored with the weights, so that training, evaluation, prediction and export
 * all treat an example alike.
 *
 * Fitting needs the data, so a format does it while it opens a dataset; dataset_preprocessor gives
 * the result. Everything after that is here. Each kind of data implements it in its own folder, as
 * a row of the table in preprocessor.c; see preprocessor_type.h.
 *
 * A preprocessor is immutable, so any thread may use it. */
#pragma once

#include <jansson.h>
#include <stdatomic.h>

#include "base/error.h"
#include "base/feed.h"
#include "data/assets.h"

struct onnx_builder;

/* What a model's outputs stand for. */
struct label_names {
    const json_t *names; /* of its classes or items, as strings; NULL for numbers or for arrays */
    const char *target;  /* the column that it predicts, or NULL */
    bool are_inputs;     /* its inputs are ids of the same names, as a recommender's are */
    double offset;       /* added to an output to give the predicted number */
    bool positive_is_rarer; /* nothing in the names of its two classes says which is positive */
};

struct preprocessor {
    struct field fields[FIELD_COUNT];
    struct label_names labels;
    float input_scale;                /* what an array of inputs is multiplied by */
    size_t fitted_examples;           /* how many it was fitted on, or 0 if that is not recorded */
    const struct prompt_codec *codec; /* NULL unless the model reads and writes tokens */
    const struct assets *assets;      /* of a pretrained model, or NULL; a reference of its own */

    /* The rest is for lib/data alone. */
    const struct preprocessor_type *type;
    json_t *fitted; /* what it learned from the data, as it is stored; NULL for arrays */
    json_t *source; /* the training source in the spec, if it was loaded with one */
    void *state;    /* the type's typed view of `fitted` */
    atomic_size_t references;
};

/* Storing */

/* The `preprocessing` of a checkpoint's metadata, as a new reference. */
json_t *preprocessor_store(const struct preprocessor *preprocessor);

/* The reverse. `stored` comes from `file`, which has its assets, and nothing in it is trusted.
 * `source` is the spec's training source, or NULL: older versions rely on it for how a file is
 * read. A version that this release does not know is ERROR_UNSUPPORTED, and any other fault is
 * ERROR_CORRUPT. */
struct preprocessor *preprocessor_load(const json_t *stored, const json_t *source,
                                       const struct safetensors *file, struct error *error);

/* Preprocessors are shared by counting references. Both functions accept NULL. */
struct preprocessor *preprocessor_ref(const struct preprocessor *preprocessor);
void preprocessor_unref(struct preprocessor *preprocessor);

/* Whether it learned anything from the data, so that other data may not suit it. */
bool preprocessor_is_fitted(const struct preprocessor *preprocessor);

/* Comparing */

#define NO_LABEL SIZE_MAX

/* For each of the model's label names, its index among those of `stored`, or NO_LABEL. The caller
 * frees the array. It is NULL if either has no names, or both have the same in the same order. */
size_t *label_names_match(const struct label_names *model, const struct label_names *stored);

/* Encoding */

enum raw_kind {
    RAW_ARRAYS,     /* a list of arrays of numbers, as they would stand in a data file */
    RAW_ROWS,       /* a list of objects, each with a member for each column */
    RAW_TABLE_FILE, /* the bytes of a file that holds a table */
    RAW_IMAGES,     /* a list of image files in base64 */
    RAW_IMAGE_FILE, /* the bytes of one image file */
    RAW_HISTORIES,  /* a list with a list of items for each user, oldest first */
    RAW_KINDS,
};

/* Counts memory that reading turns out to need for `what`, or refuses it. */
struct memory_budget {
    bool (*reserve)(void *context, size_t bytes, const char *what, struct error *error);
    void *context;
};

/* Examples as a user sends them. */
struct raw_examples {
    enum raw_kind kind;
    const json_t *list; /* an array, or NULL for the kinds that are a file */
    const char *bytes;  /* that file, or the text that the list was parsed from */
    size_t size;
    const char *format; /* of a table's file, as a source names it; NULL to go by its bytes */
    struct memory_budget budget; /* zeroed if nobody counts */
    size_t reserved_bytes;       /* what the caller has already counted for reading them */
    const atomic_bool *stop;     /* may be NULL */
    json_t *warnings;            /* an array, which gets a message for whatever was not known */
};

/* The same examples, ready for a model. It must not be moved, since its feed points into it. */
struct encoded_examples {
    size_t count;
    /* It has a row for each example. Rows past `count` may be read too, to fill a batch, and hold
     * padding. The labels mean nothing. */
    struct feed feed;

    /* The rest is for lib/data alone. */
    struct field fields[FIELD_COUNT];
    void (*free_context)(void *context);
};

bool preprocessor_accepts(const struct preprocessor *preprocessor, enum raw_kind kind);

/* Checks and encodes examples of a kind that it accepts. `encoded` borrows the preprocessor, and
 * needs encoded_examples_done even if this fails. An error names the example at fault. */
bool preprocessor_encode(struct encoded_examples *encoded, const struct preprocessor *preprocessor,
                         const struct raw_examples *raw, struct error *error);
/* Accepts a zeroed one. */
void encoded_examples_done(struct encoded_examples *encoded);

enum {
    PRIOR_LABELS_MAX = 1000
};

/* logits[the label names] = the scores for an example about which nothing is known. At most
 * PRIOR_LABELS_MAX of them are finite. Returns false if it has stored no such scores. */
bool preprocessor_prior(const struct preprocessor *preprocessor, float *logits);

/* Tokenizing */

/* Receives one token after another. */
struct token_sink {
    void (*take)(void *context, int32_t id);
    void *context;
};

/* How a prompt marks a token that the model is to fill in. */
#define MASK_TEXT "[MASK]"

struct prompt_codec {
    size_t vocabulary; /* the tokens that a model may predict have the ids below this */
    int32_t mask;      /* the id of MASK_TEXT, or NO_ID for a model that predicts the next token */
    bool has_text;     /* its prompts are texts, and not lists of ids */
    size_t token_bytes_max;            /* that `decode` gives for one, before they are escaped */
    const struct tokenizer *tokenizer; /* of a pretrained model, or NULL */
    /* Of a pretrained decoder: the most tokens that it reads, and an array of those that end what
     * it writes. They are 0 and NULL for a model that sees only a window, and writes on. */
    size_t context;
    const json_t *stop_ids;
    const struct chat *chat; /* its chat template, or NULL; see text/conversation.h */
    const json_t *template;  /* the same, spelled out */

    /* Gives the tokens of `prompt`, which is called `path` in an error, to `sink`. */
    bool (*encode)(const struct prompt_codec *codec, const json_t *prompt, const char *path,
                   const struct token_sink *sink, struct error *error);
    /* The same for a list of messages, which the assistant is to answer. It needs `chat`. */
    bool (*encode_conversation)(const struct prompt_codec *codec, const json_t *messages,
                                const char *path, const struct token_sink *sink,
                                struct error *error);
    /* The reverse, as a new reference. It is a string, or an array if prompts are lists of ids. The
     * tokens may be those that continue a text. */
    json_t *(*decode)(const struct prompt_codec *codec, const int32_t *ids, size_t count,
                      bool continues);
};

/* The most that `count` decoded tokens take as JSON text. */
static inline size_t prompt_codec_json_bytes(const struct prompt_codec *codec, size_t count) {
    enum {
        ESCAPED_BYTES_MAX = 10 /* of a byte, or of an id and a comma */
    };
    return count * codec->token_bytes_max * ESCAPED_BYTES_MAX;
}

static inline bool prompt_codec_stops_at(const struct prompt_codec *codec, int32_t id) {
    for (size_t i = 0; i < json_array_size(codec->stop_ids); i++)
        if (json_integer_value(json_array_get(codec->stop_ids, i)) == id)
            return true;
    return false;
}

/* The tokenizer of a pretrained model of text, or NULL. */
static inline const struct tokenizer *
preprocessor_tokenizer(const struct preprocessor *preprocessor) {
    return preprocessor->assets ? preprocessor->assets->tokenizer : NULL;
}

/* Exporting */

/* Adds the graph's inputs and the operators that encode them. Of the FIELD_COUNT `fields`, sets the
 * value of each that the model reads. Adds the names of columns and labels, and any tokenizer, to
 * `metadata`, an object of strings. Fails only if memory is refused. */
bool preprocessor_write_onnx(const struct preprocessor *preprocessor, struct onnx_builder *builder,
                             const char **fields, json_t *metadata, struct error *error);
