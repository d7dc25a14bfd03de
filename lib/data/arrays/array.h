/* What the array formats IDX and .npy share. A file holds a header followed by the elements and
 * nothing else, and the formats differ only in how the header is encoded. */
#pragma once

#include <stdatomic.h>

#include "base/shape.h"
#include "base/team.h"
#include "data/arrays/array_file.h"
#include "data/column.h"

struct array_header {
    enum dtype dtype;
    struct shape shape; /* the first dimension counts the examples */
    bool big_endian;
    bool fortran_order; /* the first index runs fastest */
};

/* Reads a header, and leaves the file at the first element. */
typedef bool header_reader(struct array_file *file, struct array_header *header,
                           struct error *error);

header_reader npy_read_header;

/* For a header_reader that did not find its magic number in the `size` bytes at `start`: says what
 * the file is instead of `format`. Always false. */
bool array_fail_magic(struct array_file *file, const char *format, const void *start, size_t size,
                      struct error *error);

/* Checks that the header describes at least one example, and that the file's size agrees. */
bool array_check(const struct array_file *file, const struct array_header *header,
                 struct error *error);

bool array_header_equal(const struct array_header *a, const struct array_header *b);

/* Optional helpers for array_read. Each may be NULL; a NULL cache means the user's own. */
struct array_means {
    const struct cache *cache;
    struct team *team;
    const atomic_bool *stop;
};

/* Allocates `column`, which is laid out for this array, and reads the elements into it row by row.
 * Refuses those that are not finite, and anything after the last. A large compressed array comes
 * from the cache if it is there, and is otherwise left in it. */
bool array_read(struct array_file *file, const struct array_header *header, struct column *column,
                const struct array_means *means, struct error *error);
