/* Examples from a source in the spec, whatever its format.
 *
 * A dataset is opened first, which is quick and tells its shapes and size, and loaded only once the
 * plan is accepted. After that it is immutable, and any number of threads may read it. */
#pragma once

#include <jansson.h>
#include <stdatomic.h>
#include <stdint.h>

#include "base/error.h"
#include "base/extension.h"
#include "base/feed.h"
#include "base/file.h"
#include "base/team.h"

struct source;

/* The `fraction` of it that is held out where a spec names no set to evaluate on; 0 for none. A
 * source that has one is opened before the rest of its spec is read, and splits itself. */
double source_usual_fraction(const struct source *source);

/* Checks the source `object`, found at `path` in the spec, and writes its defaults and its `format`
 * into it. Reads no file. The source borrows from `object`. */
struct source *source_new(json_t *object, const char *path, const struct extension *extensions,
                          struct error *error);
void source_free(struct source *source);

struct dataset;
struct encoder;
struct row_set;
struct table_spec;

/* What a source needs to know of its run to be opened. Arrays need none of it. */
struct dataset_use {
    const struct table_spec *spec; /* which has the `fraction` to hold out, for every format */
    bool for_training;             /* only then is it split and weighted */
    /* The run's preprocessing, which is stored with its weights: the encoder of its tables, and
     * what another format has to remember, as an object with its `format` and perhaps the `labels`
     * of its classes. The first dataset that is opened makes its own if there is none, and with
     * `refits_target` may replace one whose target does not suit. */
    struct encoder **encoder;
    json_t **fitted;
    bool refits_target;
    const atomic_bool *stop;
    /* How many items the model has room for. A warm start adds new ones to the `labels` of
     * `*fitted` up to that. It is 0 unless this is the run's first dataset and may add items. */
    size_t labels_max;
};

/* Reads the headers and the labels. Borrows `source` and `opener`; `use` may be NULL for arrays.
 * Every fault of a file, a missing one included, is ERROR_BAD_DATA (or ERROR_FORBIDDEN), and names
 * the file and its spec field. */
struct dataset *dataset_open(const struct source *source, const struct opener *opener,
                             uint64_t seed, const struct dataset_use *use, struct error *error);
void dataset_close(struct dataset *dataset);

size_t dataset_examples(const struct dataset *dataset);            /* at least 1 */
const struct field *dataset_fields(const struct dataset *dataset); /* FIELD_COUNT of them */
size_t dataset_memory_bytes(const struct dataset *dataset);        /* once loaded */

/* Of a format that splits itself: the examples to train on and those held out. Otherwise NULL. */
const struct row_set *dataset_kept(const struct dataset *dataset);
const struct row_set *dataset_held_out(const struct dataset *dataset);

/* What its format has fitted, or NULL. */
const json_t *dataset_fitted(const struct dataset *dataset);

/* What its format has had to guess or leave out so far, as an array of messages. */
const json_t *dataset_warnings(const struct dataset *dataset);

/* For a dry run: {"format", "examples", "shape", "dtype", "label_shape"}. A new reference. */
json_t *dataset_describe(const struct dataset *dataset);

/* Lets the checks below give up with ERROR_STOPPED once `*stop` is true. Borrows `stop`. */
void dataset_set_stop(struct dataset *dataset, const atomic_bool *stop);

/* For labels of rank 0: checks that each is a whole number below `classes`. */
bool dataset_check_classes(const struct dataset *dataset, size_t classes, struct error *error);

/* Checks that the labels lie between 0 and 1, as far as they are known: all are once it is loaded.
 */
bool dataset_check_probabilities(const struct dataset *dataset, struct error *error);

/* Checks that the inputs or the labels, once they are loaded, are whole numbers below `vocabulary`,
 * or NO_ID. */
bool dataset_check_ids(const struct dataset *dataset, size_t field, size_t vocabulary,
                       struct error *error);

/* What the inputs, as they stand in their file, are multiplied by. */
float dataset_input_scale(const struct dataset *dataset);

/* Reads the rest and refuses values that are not finite. Gives up with ERROR_STOPPED soon after
 * `*stop` becomes true. Loading twice does nothing. */
bool dataset_load(struct dataset *dataset, const atomic_bool *stop, struct error *error);
/* The same, with the help of `team` unless that is NULL. */
bool dataset_load_with(struct dataset *dataset, struct team *team, const atomic_bool *stop,
                       struct error *error);

/* A hash of the loaded examples, as the model sees them or as stored, but not of how the file was
 * named or compressed. */
uint64_t dataset_fingerprint(const struct dataset *dataset);

/* Where examples stand in a training step, for what a format draws at random. */
struct draw {
    uint64_t stream;  /* the step's */
    size_t first_row; /* in its batch */
};

/* Writes one field of the examples `indices`, as a feed does. `draw` is NULL in evaluation. */
void dataset_read(const struct dataset *dataset, size_t field, const size_t *indices, size_t count,
                  const struct draw *draw, struct field_values out);

/* The same as out[count, the field's shape], whatever its type; see feed_read_numbers. */
void dataset_read_numbers(const struct dataset *dataset, size_t field, const size_t *indices,
                          size_t count, const struct draw *draw, float *out);

/* The ids that an example's label is not ranked against, ascending. Returns how many there are. */
size_t dataset_excluded(const struct dataset *dataset, size_t index, const uint32_t **ids);

/* Gets the hashes of one example after another. */
struct hash_sink {
    void (*take)(void *context, size_t index, uint64_t hash);
    void *context;
};

/* Hashes loaded examples by their content, so that they can be recognised in another file, in any
 * order. Most have one hash, of their inputs. Stored models depend on these values. */
void dataset_hash_examples(const struct dataset *dataset, const size_t *indices, size_t count,
                           const struct hash_sink *sink);

/* Whether the examples are cut from sequences. One may then have any number of hashes, and one that
 * was held out cannot be trained on instead. */
bool dataset_has_sequences(const struct dataset *dataset);

bool dataset_is_loaded(const struct dataset *dataset);

/* The JSON Schema of a source; see base/schema.h. */
json_t *source_schema(void);

/* Starts to fetch examples that will soon be read, where that is cheap. */
void dataset_prefetch(const struct dataset *dataset, const size_t *indices, size_t count);
