/* The examples of a source, whatever its format. format.h is what a format implements.
 *
 * A dataset is opened first, which tells its shapes and its size and fits its preprocessor. It is
 * loaded only once the run's plan is accepted. After that it is immutable, and any number of
 * threads may read it. */
#pragma once

#include "base/team.h"
#include "data/preprocessor.h"
#include "data/source.h"

struct dataset;
struct row_set;
struct table_spec;

/* Opening */

/* What a source needs to know of its run to be opened. Arrays need none of it. */
struct dataset_use {
    const struct table_spec *spec; /* has the `fraction` to hold out, for every format */
    bool for_training;             /* only then is it split, and are its weights read */
    /* The run's preprocessor, which the dataset has to suit. If it is NULL, the dataset fits one.
     */
    const struct preprocessor *preprocessor;
    /* The run begins a new model with this dataset. So the dataset may fit other labels than those
     * of the preprocessor, which then comes from a warm start. */
    bool may_refit;
    const atomic_bool *stop; /* may be NULL */
    /* How many items the model has room for. A warm start adds new ones to the preprocessor's up to
     * that. It is 0 unless this is the run's first dataset and may add items. */
    size_t labels_max;
    const struct pretrained_inputs *pretrained; /* NULL unless the spec's model is such a one */
};

/* Reads the headers and the labels. Borrows `source` and `opener`; `use` may be NULL for arrays.
 * Every fault of a file, a missing one included, is ERROR_BAD_DATA (or ERROR_FORBIDDEN), and names
 * the file and its place in the spec. */
struct dataset *dataset_open(const struct source *source, const struct opener *opener,
                             uint64_t seed, const struct dataset_use *use, struct error *error);
void dataset_close(struct dataset *dataset);

size_t dataset_examples(const struct dataset *dataset);            /* at least 1 */
const struct field *dataset_fields(const struct dataset *dataset); /* FIELD_COUNT of them */

/* The preprocessor that a model which is trained on the dataset stores. It is never NULL. */
const struct preprocessor *dataset_preprocessor(const struct dataset *dataset);

/* The memory that it takes once it is loaded, and the part of that which it has allocated so far.
 */
size_t dataset_memory_bytes(const struct dataset *dataset);
size_t dataset_allocated_bytes(const struct dataset *dataset);

/* Whether the examples are cut from sequences. One may then have any number of hashes, and one that
 * was held out cannot be trained on instead. */
bool dataset_has_sequences(const struct dataset *dataset);

/* Splitting */

/* If its format splits itself: the examples to train on, and those held out. Otherwise NULL. */
const struct row_set *dataset_kept(const struct dataset *dataset);
const struct row_set *dataset_held_out(const struct dataset *dataset);

/* How the held-out examples were chosen. */
enum split_rule {
    SPLIT_AT_RANDOM,
    SPLIT_BY_TIME,  /* they are the latest */
    SPLIT_BY_GROUP, /* each group of examples is on one side */
};

enum split_rule dataset_split_rule(const struct dataset *dataset);

/* For SPLIT_BY_GROUP: adds to `rows` every example that is in a group with one of them. */
bool dataset_widen_to_groups(const struct dataset *dataset, struct row_set *rows,
                             struct error *error);

/* For a table: gives each of `rows` its fold, in folds[all examples], by the split rule. The others
 * get NO_FOLD; see base/folds.h. A single fold holds out a tenth. Errors are laid at `path`. */
bool dataset_draw_folds(const struct dataset *dataset, uint8_t *folds, size_t count,
                        const struct row_set *rows, const char *path, struct error *error);

/* Loading */

/* Reads the rest, on `team` unless that is NULL, and refuses values that are not finite. Gives up
 * with ERROR_STOPPED soon after `*stop` becomes true. Loading twice does nothing. */
bool dataset_load(struct dataset *dataset, struct team *team, const atomic_bool *stop,
                  struct error *error);
bool dataset_is_loaded(const struct dataset *dataset);

/* Checking it against a model */

/* Lets the checks below give up with ERROR_STOPPED once `*stop` is true. Borrows `stop`. */
void dataset_set_stop(struct dataset *dataset, const atomic_bool *stop);

/* For labels of rank 0: checks that each is a whole number below `classes`. */
bool dataset_check_classes(const struct dataset *dataset, size_t classes, struct error *error);

/* Checks that the labels lie between 0 and 1. Some may be checked only once it is loaded. */
bool dataset_check_probabilities(const struct dataset *dataset, struct error *error);

/* False if the inputs are scaled numbers, and the examples have their ids in the categories. */
bool dataset_inputs_can_be_ids(const struct dataset *dataset);

/* Checks that the inputs or the labels, once they are loaded, are whole numbers below `vocabulary`,
 * or NO_ID. */
bool dataset_check_ids(const struct dataset *dataset, size_t field, size_t vocabulary,
                       struct error *error);

/* Adds a warning if the label is always among a model's top `k` choices on this data. */
void dataset_check_cutoff(struct dataset *dataset, size_t k);

/* Reading */

/* The position of some examples in a training step, which seeds a format's random choices. */
struct draw {
    uint64_t stream;  /* the step's random stream */
    size_t first_row; /* the place of the first example in the batch */
};

/* Whether there are any such choices. Otherwise an example is the same whenever it is read. */
bool dataset_draws(const struct dataset *dataset);

/* Writes one field of the examples `indices`, as a feed does. `draw` is NULL in evaluation. */
void dataset_read(const struct dataset *dataset, size_t field, const size_t *indices, size_t count,
                  const struct draw *draw, struct field_values out);

/* The same as out[count, the field's shape], whatever its type; see feed_read_numbers. */
void dataset_read_numbers(const struct dataset *dataset, size_t field, const size_t *indices,
                          size_t count, const struct draw *draw, float *out);

/* Starts to fetch examples that will soon be read, where that is cheap. */
void dataset_prefetch(const struct dataset *dataset, const size_t *indices, size_t count);

/* The ids that an example's label is not ranked against, ascending. Returns how many there are. */
size_t dataset_excluded(const struct dataset *dataset, size_t index, const uint32_t **ids);

/* Whether some examples count for more than others in training. */
bool dataset_is_weighted(const struct dataset *dataset);
/* The weight of one example. The weights of the kept examples have a mean of 1. That of any other
 * example has not been checked, and may be negative or NaN. */
double dataset_weight(const struct dataset *dataset, size_t index);

/* The same for any example that is evaluated on: a weight that cannot be used is 0. */
double dataset_scoring_weight(const struct dataset *dataset, size_t index);

/* Recognising examples */

/* A hash of the loaded examples, as the model sees them or as stored, but not of how the file was
 * named or compressed. */
uint64_t dataset_fingerprint(const struct dataset *dataset);

/* Receives the hashes of one example after another. */
struct hash_sink {
    void (*take)(void *context, size_t index, uint64_t hash);
    void *context;
};

/* Hashes loaded examples by their content, so that they can be recognised in another file, in any
 * order. Most have one hash, of their inputs. Stored models depend on these values. */
void dataset_hash_examples(const struct dataset *dataset, const size_t *indices, size_t count,
                           const struct hash_sink *sink);

/* If its examples are resized as they are read, their hashes depend on the size. This is then the
 * number of input values that each has, and otherwise 0. */
size_t dataset_resized_values(const struct dataset *dataset);

/* Reporting. Each result is a new reference, unless it is const. */

/* What its format has had to guess or leave out so far, as an array of messages. */
const json_t *dataset_warnings(const struct dataset *dataset);

/* Returns an array of warnings about inputs that leak the label, or NULL. The search is slow. */
json_t *dataset_find_leaks(const struct dataset *dataset);

/* For a dry run: {"format", "examples", "shape", "dtype", "label_shape"}, and what its format adds.
 */
json_t *dataset_describe(const struct dataset *dataset);

bool dataset_describes_rows(const struct dataset *dataset);
/* More members for that, or NULL: what its format can tell of some `rows`, such as how many each
 * class has, and of its columns too if `with_columns`. */
json_t *dataset_describe_rows(const struct dataset *dataset, const struct row_set *rows,
                              bool with_columns);

/* The names of all of its columns, or NULL unless source_has_columns. */
json_t *dataset_column_names(const struct dataset *dataset);

/* An object with an example's "location" in the user's files and its "cells", as far as it has
 * them.
 */
json_t *dataset_describe_example(const struct dataset *dataset, size_t index);

/* The names of the columns that the model reads, or NULL unless it is a table. */
json_t *dataset_input_columns(const struct dataset *dataset);

/* Some examples, each with another example's cell in one of those columns. */
struct column_swap {
    const size_t *indices, *donors;
    size_t count;
    size_t column;
};

/* Encodes them with their own labels. `encoded` starts zeroed, and needs encoded_examples_done even
 * if this fails. */
bool dataset_swap_column(struct encoded_examples *encoded, const struct dataset *dataset,
                         const struct column_swap *swap, struct error *error);

/* What to look for in a dataset whose preprocessor was fitted on other data. */
struct drift_check {
    const struct table_spec *spec; /* of the stage that reads the dataset */
    const char *path;              /* of its source in that stage */
    bool columns;                  /* those that the model does not read as the spec asks */
    const json_t *fitted_columns;  /* dataset_column_names of that other data, or NULL */
    bool values;                   /* unknown categories, and classes that no example has */
};

/* Appends what it finds to the array `warnings`. */
void dataset_warn_of_drift(const struct dataset *dataset, const struct drift_check *check,
                           json_t *warnings);
