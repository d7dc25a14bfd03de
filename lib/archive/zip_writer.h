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

/* Replaces the file at `path` with an archive of the entries, which are not compressed. The same
 * entries give the same bytes. The file appears whole or not at all, but is not synced. */
bool archive_write(const char *path, const struct archive_entry *entries, size_t count,
                   struct error *error);

/* The same into an empty file that is open already, and may have no name but this one for
 * messages. There must be at least one entry. */
bool archive_write_stream(FILE *file, const char *name, const struct archive_entry *entries,
                          size_t count, struct error *error);
