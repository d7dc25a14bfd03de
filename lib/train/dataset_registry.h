/* A run's datasets. Stages that name the same source share one. */
#pragma once

#include "spec/data_spec.h"
#include "train/holdout.h"

struct registered_dataset {
    const struct data_spec *data;
    const struct source_spec *from;
    const char *split;
    struct dataset *dataset;
    bool read; /* false for one that is only checked */
};

/* Zeroed but for its first three members, it is empty. data_probe_run makes it ready. */
struct dataset_registry {
    const struct opener *opener;
    uint64_t seed;
    const atomic_bool *stop; /* may be NULL */

    /* The run's preprocessor, which each dataset that is opened has to suit. It is NULL until one
     * has been fitted or inherited. */
    struct preprocessor *preprocessor;
    bool inherits_preprocessor;                 /* it came from another model */
    const struct pretrained_inputs *pretrained; /* or NULL */
    /* For the first dataset, as in struct dataset_use. */
    bool may_refit;
    size_t labels_max;

    struct holdouts holdouts;
    json_t *warnings; /* an array of those that concern more than one dataset */

    struct registered_dataset *items;
    size_t count;
};

/* Opens a source of `data` for `split`, or finds it open already. The registry owns the dataset,
 * borrows the arguments, and will load it if anybody means to `read` it. */
const struct dataset *dataset_registry_open(struct dataset_registry *datasets,
                                            const struct data_spec *data,
                                            const struct source_spec *from, const char *split,
                                            bool read, struct error *error);
void dataset_registry_done(struct dataset_registry *datasets);

void dataset_registry_warn(const struct dataset_registry *datasets, const char *format, ...)
    PRINTF_LIKE(2, 3);

/* Those warnings and its datasets', each once, as a new array of strings. Loading may add to them.
 */
json_t *dataset_registry_warnings(const struct dataset_registry *datasets);

size_t dataset_registry_memory_bytes(const struct dataset_registry *datasets);
bool dataset_registry_load(struct dataset_registry *datasets, struct team *team,
                           const atomic_bool *stop, struct error *error);

/* {<spec path>: {"source", "seed", "hash"}} for what is loaded. A new reference. */
json_t *dataset_registry_fingerprints(const struct dataset_registry *datasets);

/* {"sources", "examples"}, each a hash. Two runs that differ in the second but not in the first
 * have read files that changed in between. The first covers the keys of the run's `spec` that
 * decide how files become examples. */
json_t *fingerprints_digest(const json_t *fingerprints, const json_t *spec);

/* Whether such fingerprints, or NULL, have the loaded dataset as a training source. */
bool fingerprints_train_on(const json_t *fingerprints, const struct dataset *dataset);

/* Fails with ERROR_DATA_CHANGED if a source that `earlier` has under the same path and keys now
 * holds other examples. */
bool dataset_registry_check_unchanged(const struct dataset_registry *datasets,
                                      const json_t *earlier, struct error *error);
