/* Reads a range of a file through a buffer. It never asks the source for a byte beyond the range,
 * so ranges that are read in order never make an archive's member start again. It blocks. */
#pragma once

#include "params/safetensors.h"

enum {
    CURSOR_BUFFER_BYTES = 256 << 10
};

struct cursor {
    const struct byte_source *source;
    const char *name; /* of the file, for messages */
    uint64_t position, end;

    /* Private. */
    unsigned char *buffer;
    uint64_t buffer_start, buffer_end; /* the part of the file that it holds */
};

/* Borrows `source` and `name`. The range is the whole file. */
void cursor_init(struct cursor *cursor, const struct byte_source *source, const char *name);
void cursor_done(struct cursor *cursor);

/* Chooses another range. One that is not within the file is ERROR_CORRUPT. */
bool cursor_select(struct cursor *cursor, uint64_t offset, uint64_t size_bytes,
                   struct error *error);

/* Going past the range is ERROR_TRUNCATED if the file ends there, or else ERROR_CORRUPT. */
bool cursor_skip(struct cursor *cursor, uint64_t size_bytes, struct error *error);
bool cursor_read(struct cursor *cursor, void *out, size_t size, struct error *error);
/* Takes the next bytes, at least one, without copying them. They last until the next call. */
const unsigned char *cursor_take(struct cursor *cursor, size_t *size, struct error *error);

/* The little-endian number in up to eight bytes. */
uint64_t little_endian(const unsigned char *bytes, size_t size);

/* Sets an ERROR_CORRUPT that says why the file is not a valid one. */
void error_set_invalid(struct error *error, const struct cursor *cursor, const char *why);
#define fail_invalid(...) (error_set_invalid(__VA_ARGS__), false)

/* Sets an ERROR_UNSUPPORTED that says that the file has more than `limit` of `what`. */
void error_set_beyond(struct error *error, const struct cursor *cursor, size_t limit,
                      const char *what);
#define fail_beyond(...) (error_set_beyond(__VA_ARGS__), false)
