/* Comparing examples, by their hashes, with those that a model has trained on. Each function fails
 * with ERROR_STOPPED soon after `*stop`, which may be NULL, becomes true. */
#pragma once

#include "checkpoint/lineage.h"
#include "data/sampler.h"

/* A dataset's examples to train on and those held out, of which there may be none. */
struct split_subsets {
    struct subset kept, held_out;
};

/* Fills the record's samples. It needs split_record_done even if this fails. */
bool overlap_record(struct split_record *record, const struct split_subsets *split,
                    const atomic_bool *stop, struct error *error);

/* What a lineage says of each example of a dataset. */
struct overlap {
    struct row_set trained;
    struct row_set held_out; /* in any of the records */
    struct row_set unknown;  /* outside the sample of a record that overlaps the dataset */
};

/* `overlap` needs overlap_done even if this fails. Its sets are not sealed. */
bool overlap_find(struct overlap *overlap, const struct lineage *lineage,
                  const struct split_subsets *split, const atomic_bool *stop, struct error *error);
void overlap_done(struct overlap *overlap);

struct overlap_count {
    size_t examples; /* 0 unless they are many, and more than the data's own repeats explain */
    bool exact;
};

/* How many of the examples are identical to one that the model has trained on. */
bool overlap_count(struct overlap_count *count, const struct lineage *lineage,
                   const struct subset *examples, const atomic_bool *stop, struct error *error);
