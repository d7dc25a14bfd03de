/* The shared strings are kept in memory, end to end, since any cell may name any of them. */
#include "data/xlsx/shared_strings.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "data/xlsx/xml_part.h"

enum {
    STRINGS_MIB_MAX = 1024,
    ESCAPE_BYTES = sizeof "_x0000_" - 1,
};

void rich_text_note_tag(struct rich_text *rich, const char *name, bool is_start) {
    if (strcmp(name, "rPh") == 0)
        rich->in_guide = is_start;
    else if (strcmp(name, "t") == 0)
        rich->in_run = is_start && !rich->in_guide;
}

bool rich_text_append(struct rich_text *rich, const char *text, size_t size, const char *file,
                      struct error *error) {
    if (rich->text.size + size > XLSX_CELL_BYTES_MAX)
        return fail(error, ERROR_BAD_DATA, "a cell of %s is longer than the limit of %d bytes",
                    file, XLSX_CELL_BYTES_MAX);
    return buffer_append(&rich->text, text, size, error);
}

/* The character that an escape at `at` stands for, or -1. */
static int32_t escaped_character(const char *at, size_t left) {
    if (left < ESCAPE_BYTES || at[0] != '_' || at[1] != 'x' || at[ESCAPE_BYTES - 1] != '_' ||
        strspn(at + 2, "0123456789abcdefABCDEF") != 4)
        return -1;
    const int32_t character = (int32_t)strtol(at + 2, NULL, 16);
    return utf8proc_codepoint_valid(character) ? character : -1;
}

void rich_text_unescape(struct rich_text *rich) {
    char *bytes = rich->text.bytes;
    size_t size = 0;
    for (size_t at = 0; at < rich->text.size;) {
        const int32_t character = escaped_character(bytes + at, rich->text.size - at);
        if (character < 0) {
            bytes[size++] = bytes[at++];
        } else {
            size += (size_t)utf8proc_encode_char(character, (utf8proc_uint8_t *)bytes + size);
            at += ESCAPE_BYTES;
        }
    }
    rich->text.size = size;
}

struct string_reading {
    struct shared_strings *strings;
    const char *file;
    struct rich_text rich;
};

static bool on_start(void *context, const char *name, const char **attributes,
                     struct error *error) {
    (void)attributes, (void)error;
    rich_text_note_tag(&((struct string_reading *)context)->rich, name, true);
    return true;
}

static bool on_text(void *context, const char *text, size_t size, struct error *error) {
    struct string_reading *reading = context;
    return !reading->rich.in_run ||
           rich_text_append(&reading->rich, text, size, reading->file, error);
}

static bool on_end(void *context, const char *name, struct error *error) {
    struct string_reading *reading = context;
    struct shared_strings *strings = reading->strings;
    struct buffer *text = &reading->rich.text;
    rich_text_note_tag(&reading->rich, name, false);
    if (strcmp(name, "si") != 0)
        return true;
    rich_text_unescape(&reading->rich);
    const uint32_t end = (uint32_t)(strings->texts.size + text->size);
    if (end + strings->ends.size > (size_t)STRINGS_MIB_MAX << 20)
        return fail(error, ERROR_BAD_DATA, "the strings of %s take more than the limit of %d MiB",
                    reading->file, STRINGS_MIB_MAX);
    const bool ok = buffer_append(&strings->texts, text->bytes, text->size, error) &&
                    buffer_append(&strings->ends, &end, sizeof end, error);
    strings->count++;
    text->size = 0;
    return ok;
}

bool shared_strings_read(struct shared_strings *strings, struct archive *archive, const char *part,
                         struct error *error) {
    static const struct xml_handlers handlers = {on_start, on_end, on_text};
    struct string_reading reading = {strings, archive->path.text};
    const bool ok = buffer_reserve(&reading.rich.text, 0, error) &&
                    xml_parse_whole(archive, part, &handlers, &reading, error);
    buffer_done(&reading.rich.text);
    return ok;
}

void shared_strings_done(struct shared_strings *strings) {
    buffer_done(&strings->texts);
    buffer_done(&strings->ends);
}

struct cell shared_string(const struct shared_strings *strings, size_t index) {
    const uint32_t *ends = (const uint32_t *)strings->ends.bytes;
    const size_t start = index ? ends[index - 1] : 0;
    return (struct cell){strings->texts.bytes + start, ends[index] - start};
}
