/* SentencePiece's table is the size of a trie, that trie as a double array of darts-clone, and the
 * replacements, each ending in a zero. All numbers have 32 bits, little-endian. Any thread. */
#include "tokenizer/precompiled.h"

#include <endian.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/base64.h"
#include "tokenizer/unicode.h"

enum {
    UNIT_BYTES = 4,
    WHOLE_GRAPHEME_MAX_BYTES = 5,
};

struct precompiled {
    const unsigned char *units;
    size_t unit_count;
    struct text_view replacements; /* a zero follows them */
    unsigned char bytes[];
};

static uint32_t read_unit(const unsigned char *units, size_t index) {
    uint32_t unit;
    memcpy(&unit, units + index * UNIT_BYTES, sizeof unit);
    return le32toh(unit);
}

static uint32_t unit_label(uint32_t unit) {
    return unit & 0x800000ff;
}

static bool unit_has_leaf(uint32_t unit) {
    return unit & 0x100;
}

static uint32_t unit_offset(uint32_t unit) {
    return unit >> 10 << (unit & 0x200 ? 8 : 0);
}

static bool parse(struct precompiled *table, const char *base64) {
    size_t size;
    if (!base64_decode(table->bytes, &size, base64) || size < UNIT_BYTES)
        return false;
    table->bytes[size] = '\0';
    table->units = table->bytes + UNIT_BYTES;
    table->unit_count = read_unit(table->bytes, 0) / UNIT_BYTES;
    if (table->unit_count == 0 || table->unit_count >= size / UNIT_BYTES)
        return false;
    size_t start = (1 + table->unit_count) * UNIT_BYTES;
    table->replacements = (struct text_view){(const char *)table->bytes + start, size - start};
    return unicode_valid_bytes(table->replacements) == table->replacements.size;
}

struct precompiled *precompiled_new(const char *base64, struct error *error) {
    struct precompiled *table = scratch_resize(NULL, sizeof *table + strlen(base64), 1, error);
    if (!table || parse(table, base64))
        return table;
    free(table);
    error_set(error, ERROR_BAD_SPEC, "expected a table of SentencePiece, in base64");
    return NULL;
}

void precompiled_free(struct precompiled *table) {
    free(table);
}

static const char *replacement_at(const struct precompiled *table, size_t leaf) {
    if (leaf >= table->unit_count)
        return NULL;
    size_t start = read_unit(table->units, leaf) & 0x7fffffff;
    if (start > table->replacements.size || is_continuation_byte(table->replacements.bytes[start]))
        return NULL;
    return table->replacements.bytes + start;
}

/* The replacement for the shortest key that the text starts with, or NULL. SentencePiece takes the
 * longest, but `tokenizers` does not. */
static const char *look_up(const struct precompiled *table, struct text_view text) {
    size_t at = unit_offset(read_unit(table->units, 0));
    for (size_t i = 0; i < text.size && text.bytes[i]; i++) {
        unsigned char byte = (unsigned char)text.bytes[i];
        at ^= byte;
        uint32_t unit = at < table->unit_count ? read_unit(table->units, at) : 0;
        if (unit_label(unit) != byte)
            return NULL;
        at ^= unit_offset(unit);
        if (unit_has_leaf(unit))
            return replacement_at(table, at);
    }
    return NULL;
}

static size_t grapheme_end(struct text_view text, size_t at) {
    int32_t state = 0, last = view_next(text, &at);
    for (size_t next = at; at < text.size; at = next) {
        int32_t c = view_next(text, &next);
        bool both_plain = last < 0x80 && c < 0x80 && last != '\r';
        if (both_plain || utf8proc_grapheme_break_stateful(last, c, &state))
            break;
        last = c;
    }
    return at;
}

static void replace_characters(const struct precompiled *table, struct text_buffer *out,
                               struct text_view text) {
    for (size_t at = 0, end; at < text.size && !out->fault; at = end) {
        end = view_character_end(text, at);
        const char *replacement = look_up(table, view_slice(text, at, end));
        text_buffer_append(out, replacement ? view_of(replacement) : view_slice(text, at, end));
    }
}

void precompiled_apply(const struct precompiled *table, struct text_buffer *out,
                       struct text_view text) {
    for (size_t at = 0, end; at < text.size && !out->fault; at = end) {
        end = grapheme_end(text, at);
        struct text_view grapheme = view_slice(text, at, end);
        const char *whole =
            grapheme.size <= WHOLE_GRAPHEME_MAX_BYTES ? look_up(table, grapheme) : NULL;
        if (whole)
            text_buffer_append(out, view_of(whole));
        else
            replace_characters(table, out, grapheme);
    }
}
