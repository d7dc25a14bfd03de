/* From Oniguruma's syntax to PCRE2's. They agree on nearly all that tokenizers use, but to PCRE2
 * 10.42 U+180E is a space, and an accent is no part of a word. Any thread. */
#include "tokenizer/regex_syntax.h"

#include <ctype.h>

#include "base/memory.h"
#include "base/text.h"

#define SPACE "\\t-\\r\\x{85}\\p{Z}"
#define WORD_IN_CLASS                                                                              \
    "\\x{24b6}-\\x{24e9}\\x{1f130}-\\x{1f149}\\x{1f150}-\\x{1f169}\\x{1f170}-\\x{1f189}"           \
    "\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}"
#define WORD "\\xb2\\xb3\\xb9\\xbc-\\xbe" WORD_IN_CLASS

/* What a construct becomes outside a character class and inside one. NULL refuses it. The first row
 * that fits counts. */
struct regex_rule {
    const char *construct, *outside, *inside;
};

static const struct regex_rule rules[] = {
    {"\\s", "[" SPACE "]", SPACE},
    {"\\S", "[^" SPACE "]", "\\x{180e}\\S"},
    {"\\w", "[" WORD "]", WORD_IN_CLASS},
    {"\\W", "[^" WORD "]", NULL},
    {"\\b", "(?:(?<=[" WORD "])(?![" WORD "])|(?<![" WORD "])(?=[" WORD "]))", "\\x08"},
    {"\\v", "\\x0b", "\\x0b"},
    {"[^]", "[^\\]", NULL},
    {"[]", "[\\]", NULL},
    {"[", "[", NULL},
    {"&&", "&&", NULL},
    {"{,", NULL, "{,"},
    {"(*", NULL, "(*"},
};

/* The letters that mean the same to both after a backslash. */
static const char plain_escapes[] = "AzZdDpPaefnrtx";
/* What may follow "(?". */
static const char *const plain_groups[] = {":", "=", "!", "<=", "<!", ">", "i:", "-i:"};

static bool refuse(const char *construct, size_t size, struct error *error) {
    return fail(error, ERROR_BAD_SPEC, "\"%.*s\" is not supported here in a regular expression",
                (int)size, construct);
}

static const struct regex_rule *find_rule(const char *at) {
    for (size_t i = 0; i < COUNT_OF(rules); i++)
        if (text_after(at, rules[i].construct))
            return &rules[i];
    return NULL;
}

static bool is_plain_group(const char *kind) {
    for (size_t i = 0; i < COUNT_OF(plain_groups); i++)
        if (text_after(kind, plain_groups[i]))
            return true;
    return false;
}

/* The size of the construct at `at` if it is to be refused, or 0. Counts such as {2}+ and {2}? are
 * possessive and lazy to PCRE2, but repeated and optional to Oniguruma. */
static size_t unsupported_bytes(const char *at, bool in_class) {
    if (at[0] == '\\')
        return isalnum((unsigned char)at[1]) && !strchr(plain_escapes, at[1]) ? 2 : 0;
    if (in_class)
        return 0;
    if (text_after(at, "(?") && !is_plain_group(at + 2))
        return 2 + (isgraph((unsigned char)at[2]) != 0);
    if (at[0] != '{')
        return 0;
    size_t count = 1 + strspn(at + 1, "0123456789"), range = 1 + strspn(at + 1, "0123456789,");
    return text_after(at + range, "}+") || text_after(at + count, "}?") ? range + 2 : 0;
}

bool regex_translate(struct text_buffer *out, const char *regex, struct error *error) {
    bool in_class = false;
    for (const char *at = regex; *at;) {
        const struct regex_rule *rule = find_rule(at);
        size_t size = rule ? strlen(rule->construct) : at[0] == '\\' && at[1] ? 2 : 1;
        if (rule) {
            const char *spelling = in_class ? rule->inside : rule->outside;
            if (!spelling)
                return refuse(at, size, error);
            text_buffer_append(out, view_of(spelling));
        } else if (unsupported_bytes(at, in_class)) {
            return refuse(at, unsupported_bytes(at, in_class), error);
        } else {
            text_buffer_append(out, (struct text_view){at, size});
        }
        in_class = in_class ? *at != ']' : *at == '[';
        at += size;
    }
    return true;
}
