/* The image files in a folder that has a folder for each class. All of this blocks. */
#pragma once

#include <jansson.h>

#include "base/file.h"
#include "data/images/image.h"

struct listed {
    char *path;     /* as the opener takes it */
    size_t folder;  /* its class, as an index into `classes` */
    uint64_t stamp; /* changes whenever the file does */
};

/* Classes and files are in the order of their names' bytes, and so a class's files are adjacent. */
struct listing {
    const struct opener *opener;
    const atomic_bool *stop;
    json_t *classes;
    struct listed *files;
    size_t count;
    size_t memory_bytes;
};

/* Start with only `opener` and `stop` set. Every class has an image, or it fails. Needs
 * listing_done even then. */
bool listing_read(struct listing *listing, const char *path, struct error *error);
void listing_done(struct listing *listing);

/* Opens a file, unless it has changed since it was listed. The caller closes its stream. */
bool listing_open(struct image_file *file, const struct listing *listing, size_t index,
                  struct error *error);
