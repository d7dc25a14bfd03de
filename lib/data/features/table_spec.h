/* The keys of the spec's `data` section that say what a table's columns mean. */
#pragma once

#include "data/features/encoder.h"

/* Sizes are SIZE_MAX, and pointers NULL, where the table is to decide. */
struct column_spec {
    const char *name;
    struct key_path path;
    enum feature_type type;
    size_t bins, min_count, max_categories, hash_buckets;
    size_t length; /* of text or n-grams; 0 where the table is to decide */
    const char *separator;
};

enum task {
    TASK_INFERRED,
    TASK_CLASSIFICATION,
    TASK_REGRESSION,
    TASK_ONE_OUTPUT, /* two classes or a number */
};

enum text_reading {
    TEXT_AS_SEQUENCE,
    TEXT_AS_NGRAMS,
};

enum number_cutting {
    NUMBERS_IN_BINS,
    NUMBERS_WITH_KNOTS,
};

/* Pointers borrow from the JSON, and are NULL where a key is left out. */
struct table_spec {
    struct key_path path;
    const char *target, *weight_column;
    json_t *columns_json, *positive_label, *class_weights;
    struct column_spec *columns;
    size_t column_count;
    const struct column_spec *text; /* the first of that type, unless those are read as n-grams */
    enum text_reading text_reading;
    enum number_cutting number_cutting;

    /* How the training source is split. */
    struct key_path split_path;
    double fraction;
    bool has_folds;
    const char *time_column, *group_column;
    /* What the rest of the spec expects of the target. */
    enum task task;
    bool has_one_class;   /* its loss takes exactly one for each example */
    const json_t *layers; /* of the model, unchecked, unless that is a preset */
};

/* These fill a table_spec, after which table_spec_read checks what they could not. */
extern const struct key table_keys[], split_keys[];

bool table_spec_read(struct table_spec *spec, const char *path, struct error *error);
void table_spec_done(struct table_spec *spec);

/* What the spec says of a column of `table`, or NULL. */
const struct column_spec *table_spec_column(const struct table_spec *spec,
                                            const struct table *table,
                                            const struct table_column *column);

/* Finds the class that a string, number or boolean in the spec stands for. Errors name `key`. */
bool table_spec_find_class(const struct table_spec *spec, const char *key, const json_t *label,
                           const json_t *labels, const json_t *values, size_t *index,
                           struct error *error);

/* The JSON Schema of a column's type; see base/schema.h. */
json_t *column_spec_schema(void);
/* Completes the JSON Schema of an object that has table_keys. */
void table_spec_refine_schema(json_t *data);
