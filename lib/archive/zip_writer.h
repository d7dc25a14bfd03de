/* Writing a zip archive. It blocks. */
#pragma once

#include <stdio.h>

#include "base/file.h"

/* Its contents are those of the file at `path`, or `bytes` if that is NULL. */
struct archive_entry {
    const char *name; /* may have slashes */
    const char *path;
    struct chunk bytes;
};

/* Writes an archive of the entries, of which there must be at least one, into an empty file. They
 * are not compressed, and the same entries give the same bytes. `name` is for messages. */
bool archive_write_stream(FILE *file, const char *name, const struct archive_entry *entries,
                          size_t count, struct error *error);
