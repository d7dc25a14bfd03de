/* Reads a view of a storage, with any offset and strides, into row-major order. */
#pragma once

#include "torch/cursor.h"
#include "torch/rebuild.h"

/* The bytes from the start of the storage to the end of the last element; SIZE_MAX if too many. */
size_t view_end_bytes(const struct view *view);

/* Whether some elements are shared in another way than by a stride of 0, as after Tensor.unfold. */
bool view_overlaps(const struct view *view);

struct view_place {
    uint64_t storage_offset; /* in the file */
    bool big_endian;
};

/* Reads a view of a known dtype that fits its storage and does not overlap: as stored, or converted
 * to float32. It goes through the file once, forwards, with a fixed amount of memory. */
bool view_read(const struct view *view, struct view_place place, struct cursor *cursor, void *out,
               bool as_floats, struct error *error);
