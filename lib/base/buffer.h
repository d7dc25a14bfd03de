/* Bytes on the heap that grow with an input. The caller bounds the size; the thread's meter counts
 * it, and may refuse. */
#pragma once

#include <stddef.h>

#include "base/error.h"

/* It starts zeroed. */
struct buffer {
    char *bytes;
    size_t size; /* what has been appended */
    size_t capacity;
};

/* Makes room for `capacity` bytes in all and for a zero after them, which may move the bytes. */
bool buffer_reserve(struct buffer *buffer, size_t capacity, struct error *error);
/* The contents are then followed by a zero, which `size` does not count. */
bool buffer_append(struct buffer *buffer, const void *bytes, size_t size, struct error *error);
void buffer_done(struct buffer *buffer);
