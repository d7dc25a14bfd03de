/* Element types and shapes, shared by data, models and stored files. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum dtype {
    DTYPE_F32,
    DTYPE_F64,
    DTYPE_F16,
    DTYPE_BF16,
    DTYPE_I8,
    DTYPE_I16,
    DTYPE_I32,
    DTYPE_I64,
    DTYPE_U8,
    DTYPE_U16,
    DTYPE_U32,
    DTYPE_U64,
    DTYPE_BOOL,
    DTYPE_COUNT,
};

size_t dtype_size(enum dtype dtype);
const char *dtype_name(enum dtype dtype); /* "float32", "uint8" and so on */

/* Converts `count` elements in this machine's byte order, at any alignment. */
void dtype_to_float(float *out, const void *in, enum dtype dtype, size_t count);

enum {
    RANK_MAX = 8
};

/* Row-major; rank 0 is a scalar. */
struct shape {
    size_t rank;
    size_t dims[RANK_MAX];
};

/* The number of elements, or SIZE_MAX if it overflows. */
size_t shape_size(const struct shape *shape);
/* The last dimension: the features or channels. 1 for a scalar. */
size_t shape_last(const struct shape *shape);
bool shape_equal(const struct shape *a, const struct shape *b);

/* "[28, 28, 1]", for messages: printf("%s", shape_text(&shape).text). */
struct shape_text {
    char text[RANK_MAX * 22 + 3];
};
struct shape_text shape_text(const struct shape *shape);
