/* Reads one file of a zip archive, and checks it against its declared size and its checksum. */
#pragma once

#include "archive/catalog.h"

/* The caller sets the first three members, which it borrows, and zeroes the others. */
struct unpacker {
    struct zip_input *input;
    const struct catalog_entry *entry;
    const char *path; /* for messages */

    zip_file_t *file; /* NULL until it is read, and after a failure */
    uint64_t position;
};

void unpacker_done(struct unpacker *unpacker);

/* The bytes must lie within the declared size. A read that reaches the end makes the checks. */
bool unpacker_read_at(struct unpacker *unpacker, void *out, size_t size, uint64_t offset,
                      struct error *error);
