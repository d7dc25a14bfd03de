/* Labels for a folder of images from its metadata.csv, as in Hugging Face's ImageFolder. A row
 * names a file, and the column `data.target` is read and fitted as a table's target is. One thread
 * at a time may use it. */
#pragma once

#include "data/assets.h"
#include "data/features/split.h"
#include "data/images/listing.h"

struct metadata {
    const struct table_spec *spec;
    const char *source_path;                    /* in the spec */
    json_t *warnings;                           /* an array, which it appends to */
    const struct pretrained_inputs *pretrained; /* or NULL */

    char *path;
    struct table *table;
    const struct table_column *names, *target;
    enum target_kind kind;
    const char *separator; /* of a list */
};

/* Reads the file at the top of a flat listing into a `metadata` that has only its first four
 * members set, and needs metadata_done even if this fails. The cells are read as those of the
 * model's target `fitted` were. If that is NULL, the spec and the cells decide. */
bool metadata_read(struct metadata *metadata, const struct listing *listing,
                   const struct target *fitted, struct error *error);
void metadata_done(struct metadata *metadata);

/* Gives each file its `row`, and removes those that have no row or no label, with a warning. A file
 * in two rows is an error. So is a row without a file, unless it `skips_missing`. */
bool metadata_match(const struct metadata *metadata, struct listing *listing, bool skips_missing,
                    struct error *error);

/* Makes the files of one class adjacent, and gives them the same `folder`. */
void metadata_group(const struct metadata *metadata, struct listing *listing);

/* Fits the target to the files in `kept`, and returns the JSON that target_read takes. */
json_t *metadata_fit(const struct metadata *metadata, const struct listing *listing,
                     const struct row_set *kept, struct error *error);

/* out[the files, the shape of image_target_field] = their labels. Fails for one that `target`
 * lacks. */
bool metadata_read_labels(float *out, const struct metadata *metadata,
                          const struct listing *listing, const struct target *target,
                          struct error *error);
