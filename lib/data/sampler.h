/* Which examples a batch holds. The order is a function of the seed and a position, so there is no
 * state to save but that position. */
#pragma once

#include "data/dataset.h"
#include "data/row_set.h"

/* Some of a dataset's examples, in a fixed order. */
struct subset {
    const struct dataset *dataset;
    size_t first, count;
    bool scattered; /* `first` and `count` apply to a permutation of the dataset */
    uint64_t stream;
    const struct row_set *rows; /* if not NULL, they apply to these rows instead */
};

struct subset subset_whole(const struct dataset *dataset);

struct subset subset_of_rows(const struct dataset *dataset, const struct row_set *rows);

/* Draws `count` examples of the dataset at random, fewer than all, and leaves the others in `rest`.
 */
struct subset subset_split(const struct dataset *dataset, size_t count, uint64_t seed,
                           struct subset *rest);

/* Its entry in a plan; see dataset_describe and dataset_describe_rows. */
json_t *subset_describe(const struct subset *subset, bool with_columns);

/* The indices of `count` examples from `position`, in one pass after another over the subset. Each
 * pass has its own order if it is `shuffled`. */
void subset_sample(size_t *indices, const struct subset *subset, uint64_t position, size_t count,
                   bool shuffled, uint64_t seed);

/* The same examples by their places in the subset, which count from 0. */
void subset_sample_places(size_t *places, const struct subset *subset, uint64_t position,
                          size_t count, bool shuffled, uint64_t seed);
