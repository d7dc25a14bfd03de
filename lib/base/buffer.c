/* A buffer grows by at least half, so that appending takes constant time on average. */
#include "base/buffer.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/meter.h"

bool buffer_reserve(struct buffer *buffer, size_t capacity, struct error *error) {
    if (buffer->bytes && capacity <= buffer->capacity)
        return true;
    capacity = size_max(capacity, buffer->capacity + buffer->capacity / 2);
    char *bytes = realloc(buffer->bytes, size_add(capacity, 1));
    if (!bytes)
        return fail(error, ERROR_NO_MEMORY, "not enough memory for %zu bytes", capacity);
    buffer->bytes = bytes;
    buffer->capacity = capacity;
    return meter_check(error);
}

bool buffer_append(struct buffer *buffer, const void *bytes, size_t size, struct error *error) {
    if (!buffer_reserve(buffer, size_add(buffer->size, size), error))
        return false;
    memcpy(buffer->bytes + buffer->size, bytes, size);
    buffer->size += size;
    buffer->bytes[buffer->size] = '\0';
    return true;
}

void buffer_done(struct buffer *buffer) {
    free(buffer->bytes);
    *buffer = (struct buffer){0};
}
