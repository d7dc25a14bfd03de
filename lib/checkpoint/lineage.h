/* What a model remembers of the examples that it has trained on, in this run and in those that it
 * was resumed or started from. It is stored with the weights; docs/reference/formats.md has the
 * layout. */
#pragma once

#include "data/hash_sample.h"

#define LINEAGE_KEY "lineage" /* in a checkpoint's metadata */

enum {
    LINEAGE_RECORDS_MAX = 4
};

/* One dataset, split in one way. */
struct split_record {
    uint64_t fingerprint; /* the dataset's */
    uint64_t draw;        /* a hash of which examples the spec and the seed would hold out */
    size_t image_values;  /* of one image, whose hash depends on its size; 0 for other data */
    struct hash_sample trained, held_out;
};

/* Zeroed, it is that of a model that has not been trained. */
struct lineage {
    struct split_record records[LINEAGE_RECORDS_MAX]; /* the latest last */
    size_t count;
    bool incomplete;  /* the model has trained on examples that no record tells of */
    bool keeps_draws; /* its run began before splits were corrected, and ends as it would have */
    json_t *columns; /* the column names of the data that its preprocessor was fitted on, or NULL */
};

/* `text` may come from a user's file. What cannot be understood gives an incomplete lineage. */
void lineage_read(struct lineage *lineage, const char *text);
/* The same text, as a new string. */
json_t *lineage_write(const struct lineage *lineage);
void lineage_done(struct lineage *lineage);

/* Makes sure that a record can be added, by merging the two oldest if need be. */
void lineage_make_room(struct lineage *lineage);

void split_record_done(struct split_record *record);
