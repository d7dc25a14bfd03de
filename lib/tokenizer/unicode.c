/* Classes of characters, from utf8proc's categories. Any thread. */
#include "tokenizer/unicode.h"

#include <utf8proc.h>

#include "base/memory.h"

#define CATEGORY(name) (1u << UTF8PROC_CATEGORY_##name)

enum {
    LETTERS = CATEGORY(LU) | CATEGORY(LL) | CATEGORY(LT) | CATEGORY(LM) | CATEGORY(LO),
    MARKS = CATEGORY(MN) | CATEGORY(MC) | CATEGORY(ME),
    NUMBERS = CATEGORY(ND) | CATEGORY(NL) | CATEGORY(NO),
    SEPARATORS = CATEGORY(ZS) | CATEGORY(ZL) | CATEGORY(ZP),
    PUNCTUATION = CATEGORY(PC) | CATEGORY(PD) | CATEGORY(PS) | CATEGORY(PE) | CATEGORY(PI) |
                  CATEGORY(PF) | CATEGORY(PO),
    CONTROLS = CATEGORY(CC) | CATEGORY(CF) | CATEGORY(CO),
    WORD_PARTS = LETTERS | MARKS | CATEGORY(ND) | CATEGORY(NL) | CATEGORY(PC),
};

/* Tables of these are sorted. */
struct character_range {
    int32_t first, last;
};

/* The joiners, and the symbols that count as alphabetic: letters in circles and squares. */
static const struct character_range other_word_parts[] = {
    {0x200c, 0x200d}, {0x24b6, 0x24e9}, {0x1f130, 0x1f149}, {0x1f150, 0x1f169}, {0x1f170, 0x1f189},
};

/* Extension E starts at U+2B820, but `tokenizers` has U+2B920. */
static const struct character_range ideographs[] = {
    {0x3400, 0x4dbf},   {0x4e00, 0x9fff},   {0xf900, 0xfaff},   {0x20000, 0x2a6df},
    {0x2a700, 0x2b81f}, {0x2b920, 0x2ceaf}, {0x2f800, 0x2fa1f},
};

/* `tokenizers` 0.23 takes BERT's classes from Unicode 8. The accents, controls and punctuation in
 * these ranges came later, and so belong to none of them. */
static const struct character_range after_unicode_8[] = {
    {0x061d, 0x061d},   {0x07fd, 0x07fd},   {0x0890, 0x08e2},   {0x09fd, 0x09fe},
    {0x0a76, 0x0a76},   {0x0afa, 0x0aff},   {0x0b55, 0x0b55},   {0x0c04, 0x0c3c},
    {0x0c77, 0x0c77},   {0x0c84, 0x0c84},   {0x0d00, 0x0d00},   {0x0d3b, 0x0d3c},
    {0x0d81, 0x0d81},   {0x0eba, 0x0eba},   {0x0ece, 0x0ece},   {0x180f, 0x1886},
    {0x1abf, 0x1ace},   {0x1b7d, 0x1b7e},   {0x1df6, 0x1dfb},   {0x2e43, 0x2e5d},
    {0xa82c, 0xa82c},   {0xa8c5, 0xa8c5},   {0xa8ff, 0xa8ff},   {0xa9bd, 0xa9bd},
    {0x10d24, 0x10f89}, {0x11070, 0x11074}, {0x110c2, 0x110cd}, {0x111c9, 0x111c9},
    {0x111cf, 0x111cf}, {0x1123e, 0x11241}, {0x1133b, 0x1133b}, {0x11438, 0x1145e},
    {0x11660, 0x1166c}, {0x116b9, 0x116b9}, {0x1182f, 0x11fff}, {0x12ff1, 0x13455},
    {0x16e97, 0x16f4f}, {0x16fe2, 0x16fe4}, {0x1cf00, 0x1cf46}, {0x1e000, 0x1e4ef},
    {0x1e944, 0x1e95f},
};

/* Its regular expressions know Unicode 16, and utf8proc 2.8 knows Unicode 15. */
static const struct character_range letters_after_15[] = {
    {0x1c89, 0x1c8a},   {0xa7cb, 0xa7cd},   {0xa7da, 0xa7dc},   {0x105c0, 0x105f3},
    {0x10d4a, 0x10d65}, {0x10d6f, 0x10d85}, {0x10ec2, 0x10ec4}, {0x11380, 0x11389},
    {0x1138b, 0x1138b}, {0x1138e, 0x1138e}, {0x11390, 0x113b5}, {0x113b7, 0x113b7},
    {0x113d1, 0x113d1}, {0x113d3, 0x113d3}, {0x11bc0, 0x11be0}, {0x13460, 0x143fa},
    {0x16100, 0x1611d}, {0x16d40, 0x16d6c}, {0x18cff, 0x18cff}, {0x1e5d0, 0x1e5ed},
    {0x1e5f0, 0x1e5f0}, {0x2ebf0, 0x2ee5d},
};
static const struct character_range numbers_after_15[] = {
    {0x10d40, 0x10d49}, {0x116d0, 0x116e3}, {0x11bf0, 0x11bf9}, {0x16130, 0x16139},
    {0x16d70, 0x16d79}, {0x1ccf0, 0x1ccf9}, {0x1e5f1, 0x1e5fa},
};

static bool is_in(int32_t c, const struct character_range *ranges, size_t count) {
    for (size_t i = 0; i < count && c >= ranges[i].first; i++)
        if (c <= ranges[i].last)
            return true;
    return false;
}

static utf8proc_category_t category_of(int32_t c) {
    utf8proc_category_t category = utf8proc_category(c);
    if (category != UTF8PROC_CATEGORY_CN)
        return category;
    if (is_in(c, letters_after_15, COUNT_OF(letters_after_15)))
        return UTF8PROC_CATEGORY_LO;
    return is_in(c, numbers_after_15, COUNT_OF(numbers_after_15)) ? UTF8PROC_CATEGORY_ND : category;
}

static bool has_category(int32_t c, uint32_t categories) {
    return categories >> category_of(c) & 1;
}

static bool had_category(int32_t c, uint32_t categories) {
    return has_category(c, categories) && !is_in(c, after_unicode_8, COUNT_OF(after_unicode_8));
}

size_t unicode_valid_bytes(struct text_view text) {
    const uint8_t *bytes = (const uint8_t *)text.bytes;
    size_t at = 0;
    while (at < text.size) {
        int32_t c;
        utf8proc_ssize_t size =
            bytes[at] < 0x80 ? 1
                             : utf8proc_iterate(bytes + at, (utf8proc_ssize_t)(text.size - at), &c);
        if (size < 0)
            break;
        at += (size_t)size;
    }
    return at;
}

bool unicode_is_space(int32_t c) {
    if (c < 0x80)
        return c == ' ' || (c >= '\t' && c <= '\r');
    return c == 0x85 || has_category(c, SEPARATORS);
}

bool unicode_is_letter(int32_t c) {
    return has_category(c, LETTERS);
}

bool unicode_is_number(int32_t c) {
    return has_category(c, NUMBERS);
}

bool unicode_is_mark(int32_t c) {
    return has_category(c, MARKS);
}

bool unicode_is_word(int32_t c) {
    return has_category(c, WORD_PARTS) || is_in(c, other_word_parts, COUNT_OF(other_word_parts));
}

/* The single characters below have moved to another category since Unicode 8. */

bool unicode_is_punctuation(int32_t c) {
    if (c < 0x80)
        return (c >= '!' && c <= '/') || (c >= ':' && c <= '@') || (c >= '[' && c <= '`') ||
               (c >= '{' && c <= '~');
    return c == 0x166d || c == 0x111c9 || had_category(c, PUNCTUATION);
}

bool unicode_is_control(int32_t c) {
    return c != '\t' && c != '\n' && c != '\r' && had_category(c, CONTROLS);
}

bool unicode_is_accent(int32_t c) {
    return c >= 0x300 && (c == 0x1734 || had_category(c, CATEGORY(MN)));
}

bool unicode_is_ideograph(int32_t c) {
    return is_in(c, ideographs, COUNT_OF(ideographs));
}
