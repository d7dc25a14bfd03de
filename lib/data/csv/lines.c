/* Reads ahead of the splitter, and reports trouble with the encoding at the line where it occurs.
 */
#include "data/csv/lines.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum {
    SAMPLE_BYTES = 32 << 10,
    SAMPLE_LINES = 8,
};

void lines_done(struct line_buffer *lines) {
    decoder_close(lines->decoder);
    free(lines->buffer);
    *lines = (struct line_buffer){0};
}

/* The place of `end`, which points into the text that is left. */
static struct row_place place_of(const struct line_buffer *lines, const char *end) {
    size_t line = lines->splitter.line;
    for (const char *at = lines->splitter.at; at < end; at++)
        line += *at == '\n' || (*at == '\r' && at[1] != '\n');
    return (struct row_place){lines->file, line};
}

static bool check_encoding(struct line_buffer *lines, const char *fresh, struct error *error) {
    if (decoder_is_stuck(lines->decoder)) {
        origin_set_error(lines->origin, place_of(lines, lines->splitter.end), NULL, error,
                         "this is not valid %s", decoder_encoding(lines->decoder));
        return fail_setting(lines->origin, "encoding", error,
                            "set \"encoding\", or save the whole file as UTF-8");
    }
    if (decoder_has_guessed(lines->decoder) && !lines->told_guess) {
        while (*fresh && (unsigned char)*fresh < 0x80)
            fresh++;
        json_array_append_new(
            lines->notes,
            note_new(place_of(lines, fresh), "not UTF-8, so it is read as Windows-1252%s",
                     lines->origin->path ? "; \"encoding\" chooses another" : ""));
        lines->told_guess = true;
    }
    return true;
}

bool lines_fill(struct line_buffer *lines, size_t wanted, struct error *error) {
    struct splitter *splitter = &lines->splitter;
    size_t size = lines_bytes_left(lines), capacity = wanted + DECODER_READ_MAX_BYTES + 1;
    if (size >= wanted || splitter->is_all)
        return true;
    char *buffer = capacity > lines->capacity ? malloc(capacity) : lines->buffer;
    if (!buffer)
        return fail(error, ERROR_NO_MEMORY, "not enough memory for a row of %zu bytes", size);
    if (size)
        memmove(buffer, splitter->at, size);
    if (buffer != lines->buffer) {
        free(lines->buffer);
        lines->buffer = buffer;
        lines->capacity = capacity;
    }
    splitter->at = buffer;
    splitter->end = buffer + size;
    while (lines_bytes_left(lines) < wanted && !splitter->is_all) {
        char *fresh = splitter->end;
        size_t count;
        if (!origin_check_stop(lines->origin, lines->file, lines->stop, error) ||
            !decoder_read(lines->decoder, fresh, &count, error))
            return false;
        splitter->end += count;
        *splitter->end = '\0';
        splitter->is_all = count == 0;
        if (!check_encoding(lines, fresh, error))
            return false;
    }
    return true;
}

bool lines_fill_sample(struct line_buffer *lines, struct error *error) {
    for (size_t wanted = SAMPLE_BYTES; lines_fill(lines, wanted, error); wanted *= 2)
        if (lines->splitter.is_all || wanted >= RECORD_MAX_BYTES / 4 ||
            place_of(lines, lines->splitter.end).line > lines->splitter.line + SAMPLE_LINES)
            return true;
    return false;
}

bool lines_skip_to(struct line_buffer *lines, size_t line, struct error *error) {
    struct splitter *splitter = &lines->splitter;
    while (splitter->line < line && (lines_bytes_left(lines) || !splitter->is_all)) {
        if (!lines_fill(lines, LOOKAHEAD_BYTES, error))
            return false;
        char *next = text_next_line(splitter->at);
        if (next < splitter->end || splitter->is_all) {
            splitter->at = next;
            splitter->line++;
        } else {
            splitter->at = next - 1; /* it may be the first half of a line end */
        }
    }
    return true;
}
