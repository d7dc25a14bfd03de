/* The wire format of protocol buffers. Any thread. */
#include "base/protobuf.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum wire_type {
    WIRE_VARINT = 0,
    WIRE_FIXED64 = 1,
    WIRE_COUNTED = 2,
    WIRE_FIXED32 = 5,
};

void protobuf_done(struct protobuf *message) {
    free(message->bytes);
    *message = (struct protobuf){0};
}

void protobuf_append(struct protobuf *message, const void *data, size_t size) {
    if (size == 0)
        return;
    if (!message->bytes || size > message->capacity - message->size) {
        message->capacity = size_add(size_mul(message->size, 2), size);
        unsigned char *grown = realloc(message->bytes, message->capacity);
        if (!grown)
            abort();
        message->bytes = grown;
    }
    memcpy(message->bytes + message->size, data, size);
    message->size += size;
}

static void put_varint(struct protobuf *message, uint64_t value) {
    do {
        unsigned char byte = (value & 0x7f) | (value > 0x7f ? 0x80 : 0);
        protobuf_append(message, &byte, 1);
        value >>= 7;
    } while (value);
}

static void put_key(struct protobuf *message, unsigned field, enum wire_type type) {
    put_varint(message, field << 3 | type);
}

void protobuf_put_int(struct protobuf *message, unsigned field, int64_t value) {
    put_key(message, field, WIRE_VARINT);
    put_varint(message, (uint64_t)value);
}

/* Both processors that traind runs on are little-endian, as the encoding is. */
void protobuf_put_float(struct protobuf *message, unsigned field, float value) {
    put_key(message, field, WIRE_FIXED32);
    protobuf_append(message, &value, sizeof value);
}

void protobuf_put_double(struct protobuf *message, unsigned field, double value) {
    put_key(message, field, WIRE_FIXED64);
    protobuf_append(message, &value, sizeof value);
}

void protobuf_put_head(struct protobuf *message, unsigned field, size_t size) {
    put_key(message, field, WIRE_COUNTED);
    put_varint(message, size);
}

void protobuf_put_bytes(struct protobuf *message, unsigned field, const void *data, size_t size) {
    protobuf_put_head(message, field, size);
    protobuf_append(message, data, size);
}

void protobuf_put_text(struct protobuf *message, unsigned field, const char *text) {
    protobuf_put_bytes(message, field, text, strlen(text));
}

void protobuf_put_message(struct protobuf *message, unsigned field, struct protobuf *inner) {
    protobuf_put_bytes(message, field, inner->bytes, inner->size);
    protobuf_done(inner);
}
