/* Buffered reading. One thread at a time may use a cursor. */
#include "torch/cursor.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

void cursor_init(struct cursor *cursor, const struct byte_source *source, const char *name) {
    *cursor = (struct cursor){source, name, .end = source->size_bytes};
}

void cursor_done(struct cursor *cursor) {
    free(cursor->buffer);
}

void error_set_invalid(struct error *error, const struct cursor *cursor, const char *why) {
    error_set(error, ERROR_CORRUPT, "%s is not a valid torch.save file: %s", cursor->name, why);
}

void error_set_beyond(struct error *error, const struct cursor *cursor, size_t limit,
                      const char *what) {
    error_set(error, ERROR_UNSUPPORTED, "%s is beyond the limit of %zu %s", cursor->name, limit,
              what);
    error_set_hint(error, "save only model.state_dict(), or use safetensors");
}

bool cursor_select(struct cursor *cursor, uint64_t offset, uint64_t size_bytes,
                   struct error *error) {
    if (size_add(offset, size_bytes) > cursor->source->size_bytes)
        return fail_invalid(error, cursor, "one of its records lies outside it");
    cursor->position = offset;
    cursor->end = offset + size_bytes;
    return true;
}

static bool check_left(const struct cursor *cursor, uint64_t size_bytes, struct error *error) {
    if (size_bytes <= cursor->end - cursor->position)
        return true;
    if (cursor->end < cursor->source->size_bytes)
        return fail_invalid(error, cursor, "one of its records ends early");
    return fail(error, ERROR_TRUNCATED, "%s is truncated: it has %" PRIu64 " bytes and needs more",
                cursor->name, cursor->end);
}

bool cursor_skip(struct cursor *cursor, uint64_t size_bytes, struct error *error) {
    if (!check_left(cursor, size_bytes, error))
        return false;
    cursor->position += size_bytes;
    return true;
}

static bool fill(struct cursor *cursor, struct error *error) {
    if (cursor->position >= cursor->buffer_start && cursor->position < cursor->buffer_end)
        return true;
    const struct byte_source *source = cursor->source;
    const size_t size = size_min(cursor->end - cursor->position, CURSOR_BUFFER_BYTES);
    if (!cursor->buffer)
        cursor->buffer = memory_new(size_min(source->size_bytes, CURSOR_BUFFER_BYTES), 1);
    cursor->buffer_start = cursor->buffer_end = cursor->position;
    if (!source->read_at(source->context, cursor->buffer, size, cursor->position, error))
        return false;
    cursor->buffer_end += size;
    return true;
}

/* Takes at most `*size` bytes. */
static const unsigned char *take_some(struct cursor *cursor, size_t *size, struct error *error) {
    if (!fill(cursor, error))
        return NULL;
    const unsigned char *bytes = cursor->buffer + (cursor->position - cursor->buffer_start);
    *size = size_min(*size, cursor->buffer_end - cursor->position);
    cursor->position += *size;
    return bytes;
}

const unsigned char *cursor_take(struct cursor *cursor, size_t *size, struct error *error) {
    *size = cursor->end - cursor->position;
    return check_left(cursor, 1, error) ? take_some(cursor, size, error) : NULL;
}

bool cursor_read(struct cursor *cursor, void *out, size_t size, struct error *error) {
    if (!check_left(cursor, size, error))
        return false;
    for (size_t done = 0; done < size;) {
        size_t part = size - done;
        const unsigned char *bytes = take_some(cursor, &part, error);
        if (!bytes)
            return false;
        memcpy((char *)out + done, bytes, part);
        done += part;
    }
    return true;
}

uint64_t little_endian(const unsigned char *bytes, size_t size) {
    uint64_t number = 0;
    for (size_t i = 0; i < size; i++)
        number |= (uint64_t)bytes[i] << 8 * i;
    return number;
}
