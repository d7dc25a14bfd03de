/* What a data format implements, and the members of a source and a dataset, which it fills. A new
 * format is a file in the folder of its kind of data, and a row of the table in source.c. */
#pragma once

#include "base/keys.h"
#include "base/stop.h"
#include "data/column.h"
#include "data/dataset.h"
#include "data/preprocessor_type.h"

/* Most formats hold the inputs and the labels in memory, and have no other field. */
enum {
    ARRAY_FIELDS = FIELD_LABELS + 1
};

struct source {
    const struct format *format;
    const char *format_name;      /* the value of its key `format` */
    struct key_path path;         /* in the spec */
    void *settings;               /* filled from the format's keys */
    struct table_settings *table; /* filled from its table reader's keys, or NULL */
};

struct dataset {
    const struct source *source;
    const struct opener *opener;
    uint64_t seed;
    const struct dataset_use *use; /* while it is being opened */
    struct team *team;             /* while it is being loaded; may be NULL */
    const atomic_bool *stop;       /* from dataset_set_stop, or NULL */
    void *state;                   /* the format's own, zeroed at first */

    size_t examples;
    enum dtype stored_dtype; /* of the inputs */
    struct field fields[FIELD_COUNT];
    struct column columns[ARRAY_FIELDS];
    struct preprocessor *preprocessor; /* a reference of its own */

    const struct row_set *kept, *held_out; /* both NULL unless it splits itself */
    enum split_rule split_rule;
    bool is_weighted;
    size_t other_bytes; /* the memory that it takes besides the columns */
    json_t *warnings;   /* an array of messages, added to while it is opened or loaded */

    bool loaded;
    uint64_t fingerprint;
};

/* An operation does what the function of the same name in source.h or dataset.h says, and may be
 * NULL, unless its comment says otherwise. */
struct format {
    const char *name;       /* NULL for the table format, which is named after its readers */
    const struct key *keys; /* may be NULL */
    bool reads_table;       /* its sources also take the keys of a table reader */
    size_t settings_size, state_size;
    double usual_fraction;
    bool has_sequences;
    bool has_text;     /* that a pretrained model's tokenizer can read */
    bool draws;        /* `read` makes random choices in training */
    bool resizes;      /* see dataset_resized_values */
    bool has_metadata; /* see source_has_metadata */
    /* The type that `open` fits. It is NULL for a format of arrays, which has nothing to fit. */
    const struct preprocessor_type *preprocessor;

    /* Sources */

    /* Whether a source that names no format looks like this one. Only the last row may lack it. */
    bool (*claims)(const json_t *object);
    void (*infer_format)(json_t *object, const struct source *train, bool has_target);
    /* Completes the JSON Schema that its keys give; see base/schema.h. */
    void (*refine_schema)(json_t *schema);
    /* As source_column_names. A format has columns if it has this. */
    json_t *(*read_column_names)(const struct source *source, const struct opener *opener,
                                 const struct preprocessor *preprocessor, const atomic_bool *stop,
                                 struct error *error);
    bool (*check_preprocessor)(const struct preprocessor *preprocessor, struct error *error);

    /* Opening and loading */

    /* Required. Sets `examples`, `stored_dtype` and the fields, most simply with dataset_declare.
     * If the format has a type of preprocessor, it also fits one or takes the run's. */
    bool (*open)(struct dataset *dataset, struct error *error);
    /* Allocates and fills the columns. Without it, `open` sets `loaded` and the fingerprint. */
    bool (*load)(struct dataset *dataset, const atomic_bool *stop, struct error *error);
    /* Frees what the state points to. */
    void (*close)(struct dataset *dataset);

    /* Checking */

    /* Required if the labels can have rank 0. */
    bool (*check_classes)(const struct dataset *dataset, size_t classes, struct error *error);
    void (*check_cutoff)(struct dataset *dataset, size_t k);

    /* Reading */

    /* Serves examples in place of the columns. */
    void (*read)(const struct dataset *dataset, size_t field, const size_t *indices, size_t count,
                 const struct draw *draw, struct field_values out);
    size_t (*excluded)(const struct dataset *dataset, size_t index, const uint32_t **ids);
    /* Required if `open` can set `is_weighted`. */
    double (*weight)(const struct dataset *dataset, size_t index);
    /* Required if `open` can set SPLIT_BY_GROUP. */
    bool (*widen_to_groups)(const struct dataset *dataset, struct row_set *rows,
                            struct error *error);
    bool (*draw_folds)(const struct dataset *dataset, uint8_t *folds, size_t count,
                       const struct row_set *rows, struct error *error);
    /* As dataset_hash_examples, and required with `read`. An example that is cut from a sequence
     * has hashes of the parts that are its labels, wherever in the file they are. */
    void (*hash)(const struct dataset *dataset, const size_t *indices, size_t count,
                 const struct hash_sink *sink);

    /* Reporting */

    /* Gives only the members that the format adds. */
    json_t *(*describe)(const struct dataset *dataset);
    json_t *(*describe_rows)(const struct dataset *dataset, const struct row_set *rows,
                             bool with_columns);
    json_t *(*find_leaks)(const struct dataset *dataset);
    json_t *(*column_names)(const struct dataset *dataset);
    json_t *(*describe_example)(const struct dataset *dataset, size_t index);
    json_t *(*input_columns)(const struct dataset *dataset);
    /* Required with `input_columns`. */
    bool (*swap_column)(struct encoded_examples *encoded, const struct dataset *dataset,
                        const struct column_swap *swap, struct error *error);
    void (*warn_of_drift)(const struct dataset *dataset, const struct drift_check *check,
                          json_t *warnings);
};

extern const struct format idx_format, images_format, interactions_format, npy_format, npz_format,
    synthetic_format, table_format, corpus_format, chat_format;

/* The value of `format` that gives the JSON of a source this format. */
const char *format_name(const struct format *format, const json_t *source);

/* Gives a field the shape of one example, and lays out its column as float32. */
struct column *dataset_declare(struct dataset *dataset, size_t field, const struct shape *shape);

/* What the run's preprocessor has stored as "fitted", or NULL. It may be another format's. */
const json_t *dataset_inherited(const struct dataset *dataset);

/* The assets of the spec's pretrained model, or else those of the run's preprocessor, or NULL. Only
 * while the dataset is being opened. */
const struct assets *dataset_assets(const struct dataset *dataset);

/* Gives the dataset a new preprocessor of its format's type, made from `fitted` and from the fields
 * that it has by now. It keeps a reference to `fitted`. */
bool dataset_set_fitted(struct dataset *dataset, const json_t *fitted, struct error *error);

/* Adds a warning, which the user will see behind the source's place in the spec. Only the thread
 * that opens or loads the dataset may call it. */
void dataset_warn(struct dataset *dataset, const char *format, ...) PRINTF_LIKE(2, 3);

enum {
    STOP_CHECK_PERIOD = 1 << 16 /* in turns of a loop whose body is short */
};
