/* The spec's `data` section as typed settings: the sources to train and evaluate on, and how they
 * are batched. */
#pragma once

#include "base/keys.h"
#include "data/augment.h"
#include "data/dataset.h"
#include "data/features/table_spec.h"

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
    struct source_spec from; /* only its `path`, for a fraction or folds */
    double fraction;         /* of the training source */
    bool has_folds;          /* it is the training source, with each row scored out of fold */
    size_t folds;            /* 0 until the size of that is known, if the spec leaves it open */
};

struct data_spec {
    struct key_path path;
    const struct extension *extensions;
    size_t batch_size;
    bool shuffle;
    struct augment augment;
    struct source_spec train;
    struct eval_spec evals[EVALS_MAX];
    size_t eval_count;
    struct table_spec table;
};

/* The source that tells what kind of data it is: `train`, or else the first that is evaluated. */
static inline const struct source_spec *data_spec_first(const struct data_spec *data) {
    return data->train.source ? &data->train : &data->evals[0].from;
}

/* Gives a source of arrays that has no `scale` that of the source `from`, if that has one. */
void source_inherit_scale(json_t *source, const json_t *from);

/* Applies source_infer_folder to the first source of an unchecked `data`, which may be NULL. The
 * others follow that one. */
void data_spec_infer_folders(json_t *data, const struct opener *opener);

/* Reads `object`, found at `path`, into a zeroed `data`, and writes its defaults into it. */
bool data_spec_read(struct data_spec *data, json_t *object, const char *path,
                    const struct extension *extensions, struct error *error);
void data_spec_done(struct data_spec *data);

/* For a model without folds of its own: fails if a column says how to split, and no set is split
 * off. */
bool data_spec_check_split_is_used(const struct data_spec *data, struct error *error);

/* The evaluation set of an unchecked `data` that is given as folds, or NULL. */
json_t *data_spec_find_folds(const json_t *data);

/* The names of its evaluation sets' splits, as a new array. */
json_t *data_spec_splits(const struct data_spec *data);

/* Whether the seed decides which examples of a source that splits itself are held out. */
bool data_spec_splits_at_random(const struct data_spec *data);

/* Whether the two would split and weight a source alike, so that they can share its dataset. */
bool data_spec_same_use(const struct data_spec *left, const struct data_spec *right);

/* The next four compare JSON, which may be a stored model's and has not been checked. */

/* The first key that gives a table's columns another meaning in the one `data` object than in the
 * other, or NULL. */
const char *data_spec_changed_meaning(const json_t *a, const json_t *b);
/* Whether two `data` objects hold out the same examples, given the same source and seed. */
bool data_spec_same_split(const json_t *a, const json_t *b);
/* Whether two sources name the same files, or as many synthetic examples. */
bool sources_name_same_data(const json_t *a, const json_t *b);
/* Whether two sources hold the same kind of data, so that they could have examples in common. */
bool sources_may_overlap(const json_t *a, const json_t *b);

/* The JSON Schema of the section; see base/schema.h. */
json_t *data_spec_schema(void);

/* The source that an unchecked `data` opens first, or NULL. */
json_t *data_spec_first_source(const json_t *data);
