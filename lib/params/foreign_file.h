/* Lets the reader of another format show its file as a `struct safetensors`, without metadata, so
 * that all code that reads weights can use it. */
#pragma once

#include "params/safetensors.h"

struct foreign_tensor {
    struct tensor tensor; /* its dtype is DTYPE_COUNT if traind has no such type */
    const char *type;     /* as the format spells it */
    size_t rank;          /* may be beyond RANK_MAX */
    uint64_t size_bytes;
    uint64_t position; /* of its first value in the file */
};

/* The reader embeds this in its own state. */
struct foreign_file {
    const struct foreign_format *format;
    int fd; /* or -1; the reader owns it */
    uint64_t size_bytes;
    size_t count; /* of tensors */
};

struct foreign_format {
    /* The strings belong to the file. */
    struct foreign_tensor (*describe)(const struct foreign_file *file, size_t index);
    /* Reads all of a tensor whose type and rank are known: as stored, or converted to float32. */
    bool (*read)(const struct foreign_file *file, size_t index, void *out, bool as_floats,
                 struct error *error);
    bool (*verify)(const struct foreign_file *file, struct error *error);
    void (*close)(struct foreign_file *file);
};

/* Takes `foreign`, also on failure. It fails if two tensors have the same name. */
struct safetensors *safetensors_open_foreign(struct foreign_file *foreign, const char *name,
                                             struct error *error);
/* NULL for a real safetensors file. */
const struct foreign_file *safetensors_foreign(const struct safetensors *file);

/* Whether the first nine bytes of a file could be those of a safetensors file. */
bool safetensors_starts_with(const unsigned char *start);
