/* An open zip archive, and the folder in it that a path means. */
#pragma once

#include "archive/catalog.h"

struct archive {
    struct zip_input input;
    struct catalog catalog;
    struct path path;
    struct path root; /* what the names under the chosen folder start with */
    uint64_t stamp;   /* of the archive's file */
};

/* Takes `fd`. The root is the archive's top. */
struct archive *archive_open(int fd, const char *path, const atomic_bool *stop,
                             struct error *error);
void archive_close(struct archive *archive);

/* Moves the root down for as long as it holds nothing but one folder. With `keeps_a_folder`, it
 * stops above a folder that has no folders in it. */
void archive_unwrap(struct archive *archive, bool keeps_a_folder);

/* Moves the root to `folder`, which is looked for at the top and then in each wrapping folder. */
bool archive_enter(struct archive *archive, const char *folder, struct error *error);

/* Look `name` up under the root. The result is NULL, or empty, if it is not there. */
const struct catalog_entry *archive_file(const struct archive *archive, const char *name);
struct catalog_span archive_folder(const struct archive *archive, const char *name);

/* Changes whenever the file's contents do. */
uint64_t archive_stamp(const struct archive *archive, const struct catalog_entry *file);
