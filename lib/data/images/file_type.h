/* Identifies a file's type by its first bytes, and never by its name. Any thread. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    FILE_TYPE_BYTES = 512 /* no more are looked at */
};

struct decoding;

struct file_type {
    const char *name;                        /* completes "the file is ...": "a TIFF file" */
    bool (*read)(struct decoding *decoding); /* NULL if there is no codec for it */
    bool is_text;                            /* and so no kind of picture */
};

/* Never NULL. */
const struct file_type *file_type_of(const unsigned char *start, size_t size);

/* Whether its extension says that a file is meant as an image. Such a one is never skipped
 * silently. */
bool file_is_named_as_image(const char *name);
