/* Writing protocol buffers. A message is its fields' bytes, in any order, and a repeated field is
 * put once for each element. These abort without memory, so bulk data goes by protobuf_put_head. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Starts as {0}. */
struct protobuf {
    unsigned char *bytes;
    size_t size, capacity;
};

/* Leaves it empty. */
void protobuf_done(struct protobuf *message);

/* Appends bytes as they are. */
void protobuf_append(struct protobuf *message, const void *data, size_t size);

void protobuf_put_int(struct protobuf *message, unsigned field, int64_t value);
void protobuf_put_float(struct protobuf *message, unsigned field, float value);
void protobuf_put_double(struct protobuf *message, unsigned field, double value);
void protobuf_put_bytes(struct protobuf *message, unsigned field, const void *data, size_t size);
void protobuf_put_text(struct protobuf *message, unsigned field, const char *text);

/* Takes `inner`'s bytes, and leaves it empty. */
void protobuf_put_message(struct protobuf *message, unsigned field, struct protobuf *inner);

/* Opens a field of `size` bytes, which the caller writes after the message's own. */
void protobuf_put_head(struct protobuf *message, unsigned field, size_t size);
