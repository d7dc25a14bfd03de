/* Splits the lines, and has jansson parse each. */
#include "data/jsonl/json_lines.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/meter.h"
#include "data/stream.h"

enum {
    READ_BYTES = 64 << 10,
    LINE_MIB_MAX = 16,
};

bool json_lines_open(struct json_lines *lines, const struct table_input *input, size_t file,
                     const char *hint, struct error *error) {
    *lines = (struct json_lines){
        .input = input, .file = file, .hint = hint, .fingerprint = XXH3_createState()};
    if (!lines->fingerprint)
        abort();
    XXH3_64bits_reset(lines->fingerprint);
    lines->stream = stream_open(input->opener, origin_file(&input->origin, file), error);
    return lines->stream && buffer_reserve(&lines->text, READ_BYTES, error);
}

void json_lines_close(struct json_lines *lines) {
    json_decref(lines->object);
    buffer_done(&lines->text);
    XXH3_freeState(lines->fingerprint);
    stream_close(lines->stream);
}

uint64_t json_lines_fingerprint(const struct json_lines *lines) {
    return XXH3_64bits_digest(lines->fingerprint);
}

static struct row_place place_of(const struct json_lines *lines) {
    return (struct row_place){lines->file, lines->line};
}

static bool read_more(struct json_lines *lines, struct error *error) {
    struct buffer *text = &lines->text;
    const struct table_input *input = lines->input;
    memmove(text->bytes, text->bytes + lines->at, text->size -= lines->at);
    lines->at = 0;
    if (text->size > (size_t)LINE_MIB_MAX << 20)
        return fail_in(&input->origin, place_of(lines), NULL, error,
                       "the line is longer than the limit of %d MiB", LINE_MIB_MAX);
    size_t count;
    if (!origin_check_stop(&input->origin, lines->file, input->request->stop, error) ||
        !buffer_reserve(text, text->size + READ_BYTES, error) ||
        !stream_read_some(lines->stream, text->bytes + text->size, READ_BYTES, &count, error))
        return false;
    XXH3_64bits_update(lines->fingerprint, text->bytes + text->size, count);
    text->size += count;
    lines->has_ended = count < READ_BYTES;
    return true;
}

static bool take_line(struct json_lines *lines, struct cell *line, struct error *error) {
    const struct buffer *text = &lines->text;
    const char *end;
    lines->line++;
    for (size_t seen = 0;;) {
        end = memchr(text->bytes + lines->at + seen, '\n', text->size - lines->at - seen);
        if (end || lines->has_ended)
            break;
        seen = text->size - lines->at;
        if (!read_more(lines, error))
            return false;
    }
    char *start = text->bytes + lines->at;
    *line = (struct cell){start, end ? (size_t)(end - start) : text->size - lines->at};
    lines->at += line->size + (end != NULL);
    return true;
}

static bool refuse_line(const struct json_lines *lines, struct cell line, const json_error_t *why,
                        struct error *error) {
    const struct table_origin *origin = &lines->input->origin;
    const char *text = line.text + json_mark_bytes(line.text, line.size);
    if (memchr(line.text, '\0', line.size)) {
        origin_set_error(origin, place_of(lines), NULL, error, "this is not text in UTF-8");
        return fail_hint(error, "JSON lines are UTF-8, and not UTF-16");
    }
    if (lines->object)
        origin_set_error(origin, place_of(lines), NULL, error, "expected an object");
    else
        origin_set_error(origin, place_of(lines), NULL, error, "not valid JSON: %s", why->text);
    if (!lines->object && (strstr(why->text, "'NaN'") || strstr(why->text, "'Infinity'")))
        return fail_hint(error, "JSON has no such number; write null for a missing cell");
    return fail_hint(error, "%s%s", lines->hint,
                     *text == '[' || line.size == 1
                         ? "; pandas writes that with to_json(orient=\"records\", lines=True)"
                         : "");
}

bool json_lines_next(struct json_lines *lines, struct error *error) {
    json_decref(lines->object);
    lines->object = NULL;
    struct cell line = {0};
    while (line.size == 0) {
        if (lines->has_ended && lines->at == lines->text.size)
            return true;
        if (!take_line(lines, &line, error))
            return false;
        line = cell_trim(line);
    }
    json_error_t why;
    lines->object = json_parse(line.text, line.size, JSON_DATA, &why);
    return meter_check(error) &&
           (json_is_object(lines->object) || refuse_line(lines, line, &why, error));
}
