/* A source of two arrays, `inputs` and `labels`, in separate files or in one archive. The formats
 * in idx.c and npy.c add only their header readers to it. */
#pragma once

#include "data/arrays/array.h"
#include "data/format.h"

struct array_pair_settings {
    const char *archive;             /* or NULL */
    const char *paths[ARRAY_FIELDS]; /* or the archive's members, which may be NULL */
    double scale;                    /* 0 if left out */
};

struct array_pair {
    header_reader *read_header;
    struct array_header headers[ARRAY_FIELDS]; /* as they were when the dataset was opened */
};

extern const struct key array_pair_keys[], array_archive_keys[];

bool array_pair_open(struct dataset *dataset, header_reader *read_header, struct error *error);
bool array_pair_check_classes(const struct dataset *dataset, size_t classes, struct error *error);
bool array_pair_load(struct dataset *dataset, const atomic_bool *stop, struct error *error);
