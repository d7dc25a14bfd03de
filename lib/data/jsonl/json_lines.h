/* A file with a JSON object on each line, plain or gzip. One thread at a time. */
#pragma once

#include "base/buffer.h"
#include "base/hash.h"
#include "data/table/reader.h"

/* It starts zeroed. */
struct json_lines {
    size_t line;    /* the number of the last that was read */
    json_t *object; /* of that line, or NULL after the last */

    /* Private. */
    const struct table_input *input;
    size_t file;
    const char *hint;
    struct stream *stream;
    XXH3_state_t *fingerprint;
    struct buffer text;
    size_t at;
    bool has_ended;
};

/* `hint` says what a line should be like. It needs json_lines_close even if it fails. */
bool json_lines_open(struct json_lines *lines, const struct table_input *input, size_t file,
                     const char *hint, struct error *error);
void json_lines_close(struct json_lines *lines);

/* Reads the next line that is not blank. */
bool json_lines_next(struct json_lines *lines, struct error *error);

/* Of the bytes so far, after decompression. */
uint64_t json_lines_fingerprint(const struct json_lines *lines);
