/* The layout of a model directory, and what can be learnt from it without loading a model. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/file.h"

/* The folder to watch for checkpoints. marker.txt appears in the model directory itself. */
#define CHECKPOINTS_FOLDER "checkpoints"

struct path model_dir_checkpoint(const char *model_dir, uint64_t step);

enum {
    OWNER_MAX = 64
};

struct checkpoint_entry {
    uint64_t step;
    uint64_t size_bytes;
    double time;    /* when it was written */
    bool permanent; /* retention keeps it for good */
    char owner[OWNER_MAX + 1];
};

/* The checkpoints whose headers can be read, oldest first. The caller frees `*entries`. */
bool model_dir_list(const char *model_dir, struct checkpoint_entry **entries, size_t *count,
                    struct error *error);
