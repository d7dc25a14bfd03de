/* Memory whose size a file or a text decides, and which may therefore be refused. */
#pragma once

#include "base/error.h"
#include "tokenizer/text_view.h"

/* Like reallocarray, but it also fails once the thread's meter has been refused memory. */
void *scratch_resize(void *array, size_t count, size_t size, struct error *error);

/* A block that only grows, and keeps its contents when it does. Zeroed, it is empty. */
struct scratch {
    void *base;
    size_t size_bytes;
};

/* Returns the block, with room for `count` things, or NULL. */
void *scratch_reserve(struct scratch *scratch, size_t count, size_t size, struct error *error);

/* A text that is being written. An append that fails is remembered, so one check at the end covers
 * them all. Zeroed, it is empty and takes nothing. */
struct text_buffer {
    struct scratch memory;
    size_t size;
    size_t allowance_bytes; /* what may still be appended; emptying it gives nothing back */
    enum error_code fault;
};

void text_buffer_append(struct text_buffer *buffer, struct text_view text);
void text_buffer_append_character(struct text_buffer *buffer, int32_t c);
/* Empties the buffer and lends out what was in it, until the next append. */
bool text_buffer_take(struct text_buffer *buffer, struct text_view *text, struct error *error);
