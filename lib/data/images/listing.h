/* Lists the image files in a folder, or an archive, that has a subfolder for each class or is flat.
 * All of these functions block, and one thread at a time may use a listing. */
#pragma once

#include <jansson.h>

#include "archive/directory.h"
#include "data/cache.h"
#include "data/images/file_type.h"
#include "data/images/image.h"

#define METADATA_FILE "metadata.csv"
#define NAME_COLUMN "file_name" /* in that, and in a file of predictions */

struct listed {
    char *path;     /* the listed path, and then its name in the directory */
    size_t folder;  /* its class, as an index into `classes` */
    uint64_t stamp; /* changes whenever the file does */
    size_t size_bytes;
    size_t row; /* in metadata.csv, once it is matched; see metadata.h */
};

/* Classes and files are in the order of their names' bytes, and so a class's files are adjacent. */
struct listing {
    const struct opener *opener;
    const atomic_bool *stop;
    /* As for a model of version 1: without an image's ending, only a PNG or JPEG file counts. */
    bool needs_endings;
    /* Its folders mean nothing: all files, those at the top too, are in one nameless class. */
    bool is_flat;
    struct directory *directory;
    size_t prefix_length; /* of every file's path, before its name */
    json_t *classes;
    struct listed *files;
    size_t count;
    size_t memory_bytes;
};

/* Lists `path` into a `listing` that has only its first four members set. It fails if a class has
 * no image, and needs listing_done even then. It appends to `warnings` if it skips files that may
 * be images. */
bool listing_read(struct listing *listing, const char *path, json_t *warnings, struct error *error);
void listing_done(struct listing *listing);

/* Removes the files whose byte in `kept` is 0. */
void listing_remove(struct listing *listing, const unsigned char *kept);
/* The same, and fails if that empties a class. */
bool listing_keep(struct listing *listing, const unsigned char *kept, struct error *error);

/* A cache key for data of this `kind` and `variant` that is derived from the files as they are
 * now. */
struct cache_key listing_key(const struct listing *listing, const char *kind, uint64_t variant);

/* As image_read_header and image_decode. A file that has changed since it was listed fails. */
bool listing_read_header(struct image_header *header, const struct listing *listing, size_t index,
                         struct error *error);
bool listing_decode(unsigned char *pixels, struct image_findings *findings,
                    const struct listing *listing, size_t index,
                    const struct conversion *conversion, struct error *error);

/* NULL if the file has changed or cannot be opened. */
const struct file_type *listing_type_of(const struct listing *listing, size_t index);
