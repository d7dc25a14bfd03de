/* Bounded reading of Parquet's bytes. A fault sticks to the cursor: after it, every read gives
 * zeros, so a caller checks once, at the end of a whole structure. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct byte_cursor {
    const uint8_t *at, *end;
    bool failed;
};

static inline struct byte_cursor bytes_over(const void *bytes, size_t size) {
    return (struct byte_cursor){bytes, (const uint8_t *)bytes + size};
}

static inline size_t bytes_left(const struct byte_cursor *cursor) {
    return (size_t)(cursor->end - cursor->at);
}

static inline void bytes_fail(struct byte_cursor *cursor) {
    cursor->at = cursor->end;
    cursor->failed = true;
}

/* The next `size` bytes, or NULL. */
static inline const uint8_t *bytes_take(struct byte_cursor *cursor, uint64_t size) {
    if (size > bytes_left(cursor)) {
        bytes_fail(cursor);
        return NULL;
    }
    cursor->at += size;
    return cursor->at - size;
}

/* The same as a cursor of their own. */
static inline struct byte_cursor bytes_split(struct byte_cursor *cursor, uint64_t size) {
    const uint8_t *start = bytes_take(cursor, size);
    return start ? bytes_over(start, size) : *cursor;
}

/* A little-endian number of up to eight bytes. */
static inline uint64_t bytes_take_number(struct byte_cursor *cursor, size_t size) {
    const uint8_t *bytes = bytes_take(cursor, size);
    uint64_t number = 0;
    for (size_t i = 0; bytes && i < size; i++)
        number |= (uint64_t)bytes[i] << 8 * i;
    return number;
}

static inline uint64_t bytes_take_varint(struct byte_cursor *cursor) {
    uint64_t number = 0;
    for (unsigned shift = 0; shift < 64; shift += 7) {
        const uint64_t byte = bytes_take_number(cursor, 1);
        number |= (byte & 0x7f) << shift;
        if (byte < 0x80)
            return number;
    }
    bytes_fail(cursor);
    return 0;
}

static inline int64_t bytes_take_zigzag(struct byte_cursor *cursor) {
    const uint64_t number = bytes_take_varint(cursor);
    return (int64_t)(number >> 1 ^ -(number & 1));
}
