/* A buffer of a file's decoded text, which holds just enough of it to split the next records.
 * file.c reads through it. One thread at a time. */
#pragma once

#include <stdatomic.h>

#include "data/csv/decoder.h"
#include "data/csv/record.h"
#include "data/table/origin.h"

enum {
    RECORD_MAX_BYTES = 16 << 20,
    LOOKAHEAD_BYTES = 4 << 10,
};

/* Start it with the first five members set, and the splitter at line 1. */
struct line_buffer {
    const struct table_origin *origin;
    size_t file;
    const atomic_bool *stop;      /* may be NULL */
    json_t *notes;                /* borrowed; it adds to them */
    struct text_decoder *decoder; /* owned */

    struct splitter splitter;
    char *buffer;
    size_t capacity;
    bool told_guess; /* there is a note that the encoding was guessed */
};

void lines_done(struct line_buffer *lines);

static inline size_t lines_bytes_left(const struct line_buffer *lines) {
    return (size_t)(lines->splitter.end - lines->splitter.at);
}

/* Reads until `wanted` bytes are left, or the file ends. It may move the text. */
bool lines_fill(struct line_buffer *lines, size_t wanted, struct error *error);
/* Reads enough for several lines, however long they are. */
bool lines_fill_sample(struct line_buffer *lines, struct error *error);
/* It skips lines and not records, since the quotes in a title need not be balanced. */
bool lines_skip_to(struct line_buffer *lines, size_t line, struct error *error);
