/* GPT-2's alphabet and words. Any thread.
 *
 * The words are the matches of this pattern, found here without backtracking:
 *     's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+ */
#include "tokenizer/byte_level.h"

#include "base/memory.h"
#include "tokenizer/unicode.h"

static const struct key keys[] = {
    {"add_prefix_space", KEY_BOOL, offsetof(struct byte_level, add_prefix_space),
     .fallback = "true"},
    {"use_regex", KEY_BOOL, offsetof(struct byte_level, use_regex), .fallback = "true"},
    {"trim_offsets", KEY_PICKED},
    {0},
};

bool byte_level_read(struct byte_level *byte_level, json_t *part, const char *path,
                     struct error *error) {
    return part_read_options(part, path, keys, byte_level, error);
}

/* Words */

static bool is_symbol(int32_t c) {
    return !unicode_is_letter(c) && !unicode_is_number(c) && !unicode_is_space(c);
}

static size_t contraction_bytes(struct text_view text) {
    static const char *const contractions[] = {"'s", "'t", "'re", "'ve", "'m", "'ll", "'d"};
    for (size_t i = 0; text.bytes[0] == '\'' && i < COUNT_OF(contractions); i++)
        if (view_starts_with(text, view_of(contractions[i])))
            return strlen(contractions[i]);
    return 0;
}

/* A run of white space leaves its last character to the word that follows. */
static size_t spaces_end(struct text_view text, size_t at) {
    size_t end = view_skip(text, at, unicode_is_space), last = end;
    (void)view_previous(text, &last);
    return end < text.size && last > at ? last : end;
}

size_t byte_level_word_end(struct text_view text, size_t at) {
    static bool (*const classes[])(int32_t c) = {unicode_is_letter, unicode_is_number, is_symbol};
    size_t contraction = contraction_bytes(view_slice(text, at, text.size));
    if (contraction)
        return at + contraction;
    size_t start = at + (text.bytes[at] == ' ');
    for (size_t i = 0; i < COUNT_OF(classes); i++) {
        size_t end = view_skip(text, start, classes[i]);
        if (end > start)
            return end;
    }
    return spaces_end(text, at);
}

/* The alphabet */

/* These bytes take the characters from U+0100 on, in order. The others stand for themselves. */
static const struct {
    int first, last, character;
} invisible[] = {{0x00, 0x20, 0x100}, {0x7f, 0xa0, 0x121}, {0xad, 0xad, 0x143}};

int32_t byte_level_character(unsigned char byte) {
    for (size_t i = 0; i < COUNT_OF(invisible); i++)
        if (byte >= invisible[i].first && byte <= invisible[i].last)
            return invisible[i].character + byte - invisible[i].first;
    return byte;
}

int byte_level_byte(int32_t c) {
    for (size_t i = 0; i < COUNT_OF(invisible); i++) {
        int byte = invisible[i].first + c - invisible[i].character;
        if (byte >= invisible[i].first && byte <= invisible[i].last)
            return byte;
    }
    return c <= 0xff && byte_level_character((unsigned char)c) == c ? c : -1;
}
