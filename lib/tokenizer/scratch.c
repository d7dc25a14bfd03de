/* Growing blocks and texts. Each belongs to one thread. */
#include "tokenizer/scratch.h"

#include <stdlib.h>
#include <utf8proc.h>

#include "base/memory.h"
#include "base/meter.h"

enum {
    SMALLEST_BYTES = 256
};

static bool fail_no_memory(struct error *error) {
    return fail(error, ERROR_NO_MEMORY, "not enough memory for the tokenizer");
}

void *scratch_resize(void *array, size_t count, size_t size, struct error *error) {
    if (!meter_check(error))
        return NULL;
    void *resized = reallocarray(array, size_max(count, 1), size);
    if (!resized)
        (void)fail_no_memory(error);
    return resized;
}

void *scratch_reserve(struct scratch *scratch, size_t count, size_t size, struct error *error) {
    size_t bytes = size_mul(count, size);
    if (scratch->base && bytes <= scratch->size_bytes)
        return scratch->base;
    bytes = size_max(bytes, size_max(2 * scratch->size_bytes, SMALLEST_BYTES));
    void *base = scratch_resize(scratch->base, bytes, 1, error);
    if (base)
        *scratch = (struct scratch){base, bytes};
    return base;
}

/* Returns where `size` more bytes go, or NULL. */
static char *extend(struct text_buffer *buffer, size_t size) {
    struct error ignored;
    if (size > buffer->allowance_bytes)
        buffer->fault = ERROR_BAD_DATA;
    else if (!buffer->fault && buffer->size + size > buffer->memory.size_bytes &&
             !scratch_reserve(&buffer->memory, buffer->size + size, 1, &ignored))
        buffer->fault = ERROR_NO_MEMORY;
    if (buffer->fault)
        return NULL;
    buffer->allowance_bytes -= size;
    buffer->size += size;
    return (char *)buffer->memory.base + buffer->size - size;
}

void text_buffer_append(struct text_buffer *buffer, struct text_view text) {
    char *end = text.size ? extend(buffer, text.size) : NULL;
    if (end)
        memcpy(end, text.bytes, text.size);
}

void text_buffer_append_character(struct text_buffer *buffer, int32_t c) {
    char *end = extend(buffer, 1u + (c >= 0x80) + (c >= 0x800) + (c >= 0x10000));
    if (end && c < 0x80)
        *end = (char)c;
    else if (end)
        (void)utf8proc_encode_char(c, (uint8_t *)end);
}

bool text_buffer_take(struct text_buffer *buffer, struct text_view *text, struct error *error) {
    if (buffer->fault == ERROR_NO_MEMORY)
        return fail_no_memory(error);
    if (buffer->fault)
        return fail(error, ERROR_BAD_DATA, "the tokenizer makes the text grow too much");
    *text = (struct text_view){buffer->size ? buffer->memory.base : "", buffer->size};
    buffer->size = 0;
    return true;
}
