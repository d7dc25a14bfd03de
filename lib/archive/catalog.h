/* The entries of a zip archive as a tree of files and folders, checked and sorted by name. */
#pragma once

#include "archive/zip_input.h"
#include "base/memory.h"

struct catalog_entry {
    const char *name; /* as in "cat/1.jpg"; a folder's ends in a slash */
    uint64_t index;   /* libzip's */
    uint64_t size_bytes;
    uint32_t crc;
};

struct catalog {
    struct catalog_entry *entries;
    size_t count;
    struct arena memory;
};

/* Reads into a zeroed catalog, which needs catalog_done even if it fails. It refuses an archive
 * that is past a limit, or that has an entry which is unsafe or cannot be unpacked. */
bool catalog_read(struct catalog *catalog, struct zip_input *input, struct error *error);
void catalog_done(struct catalog *catalog);

/* NULL if there is no such file. */
const struct catalog_entry *catalog_find(const struct catalog *catalog, const char *name);

/* The entries at any depth under a folder, which are adjacent. A folder need not have an entry. */
struct catalog_span {
    const struct catalog_entry *first, *end;
    size_t prefix_length; /* of the folder's name, which all of theirs start with */
};

/* `folder` ends in a slash, or is empty for the top. The span is empty if it does not exist. */
struct catalog_span catalog_folder(const struct catalog *catalog, const char *folder);

/* Takes the next file or folder that lies directly in `rest`. Returns false at the end. */
struct catalog_child {
    struct path name;
    const struct catalog_entry *file; /* NULL for a folder */
};
bool catalog_next(struct catalog_span *rest, struct catalog_child *child);

/* Rewrites a name, in place, with forward slashes and without empty or "." parts. Returns false if
 * it has a ".." part. */
bool catalog_normalize(char *name);
