/* Chooses the files of a repository that traind reads. */
#pragma once

#include "download.h"

struct model_files {
    struct remote_file *files;
    size_t count;
    uint64_t total_bytes;
};

/* Fills a zeroed `chosen`, whose `files` the caller frees even if it fails. It downloads the files
 * that name others. It fails if the model has no configuration, or no weights. */
bool model_files_choose(struct model_files *chosen, struct downloads *downloads,
                        struct error *error);
