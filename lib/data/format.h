/* What a data format implements, and the insides of a source and a dataset, which it fills. A new
 * format is one file and one row of the table in dataset.c. */
#pragma once

#include "base/keys.h"
#include "data/column.h"
#include "data/dataset.h"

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

    const struct row_set *kept, *held_out; /* both NULL unless it splits itself */
    const json_t *fitted;                  /* `*use->fitted`, in a format that has one */
    size_t other_bytes;                    /* of memory */
    json_t *warnings; /* an array of messages, added to while it is opened or loaded */

    bool loaded;
    uint64_t fingerprint;
};

struct format {
    const char *name;       /* NULL for the table format, which goes by the names of its readers */
    const struct key *keys; /* may be NULL */
    bool reads_table;       /* its sources also take the keys of a table reader */
    size_t settings_size, state_size;
    double usual_fraction;
    bool has_sequences; /* as dataset_has_sequences */

    /* Whether a source that names no format looks like this one. The table's last needs none. */
    bool (*claims)(const json_t *object);

    /* Sets `examples` and `stored_dtype`, and calls dataset_declare for each field. */
    bool (*open)(struct dataset *dataset, struct error *error);
    bool (*check_classes)(const struct dataset *dataset, size_t classes, struct error *error);
    /* Allocates and fills the columns. */
    bool (*load)(struct dataset *dataset, const atomic_bool *stop, struct error *error);

    /* Serves examples in place of the columns; `draw` is NULL in evaluation. A format that has no
     * `load` sets `loaded` and the fingerprint in `open`. May be NULL. */
    void (*read)(const struct dataset *dataset, size_t field, const size_t *indices, size_t count,
                 const struct draw *draw, struct field_values out);
    /* As dataset_excluded. May be NULL. */
    size_t (*excluded)(const struct dataset *dataset, size_t index, const uint32_t **ids);
    /* As dataset_hash_examples, for a format that has `read`. An example that is cut from a
     * sequence has hashes of the parts that are its labels, wherever in the file they are. */
    void (*hash)(const struct dataset *dataset, const size_t *indices, size_t count,
                 const struct hash_sink *sink);
    /* More members for dataset_describe, as a new reference. May be NULL. */
    json_t *(*describe)(const struct dataset *dataset);
    /* Frees what the state points to. May be NULL. */
    void (*close)(struct dataset *dataset);
};

extern const struct format corpus_format, idx_format, images_format, interactions_format,
    npy_format, npz_format, synthetic_format, table_format;

/* The value of `format` that gives the JSON of a source this format. */
const char *format_name(const struct format *format, const json_t *source);

/* Gives a field the shape of one example, and lays out its column as float32. */
struct column *dataset_declare(struct dataset *dataset, size_t field, const struct shape *shape);

/* Adds a warning, which the user will see behind the source's place in the spec. Only the thread
 * that opens or loads the dataset may call it. */
void dataset_warn(struct dataset *dataset, const char *format, ...) PRINTF_LIKE(2, 3);

enum {
    STOP_CHECK_PERIOD = 1 << 16 /* in turns of a loop whose body is short */
};

/* Fails with ERROR_STOPPED if `stop`, which may be NULL, is set. */
bool dataset_check_stop(const atomic_bool *stop, struct error *error);
