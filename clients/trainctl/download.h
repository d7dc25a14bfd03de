/* Downloads a repository's files into the user's cache folder, where a later run can resume. */
#pragma once

#include "download_bar.h"
#include "repository.h"

struct downloads {
    const struct repository *repository;
    struct path folder;
    int lock_fd;
    struct download_bar bar;
};

/* Fails if another process is downloading the same repository. Needs downloads_close only if it
 * succeeds. */
bool downloads_open(struct downloads *downloads, const struct repository *repository,
                    struct error *error);
/* Removes the folder if it is empty, or unless the files are to be kept. */
void downloads_close(struct downloads *downloads, bool keeps_files);

/* Sets `*path` to a whole copy of the file, whose hash has been checked. */
bool download_file(struct downloads *downloads, const struct remote_file *file, struct path *path,
                   struct error *error);
