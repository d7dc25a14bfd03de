/* Keys for the values of words. Any thread. */
#include "data/category_value.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "base/text.h"
#include "data/table/cell.h"

/* PostgreSQL writes "t" and "f". In capitals they are more likely initials. */
static const char *boolean_key(const char *word) {
    if (!word[1])
        return *word == 't' ? "true" : *word == 'f' ? "false" : NULL;
    static const char *const spellings[][2] = {
        {"true", "true"}, {"yes", "true"}, {"false", "false"}, {"no", "false"}};
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        if (strcasecmp(word, spellings[i][0]) == 0)
            return spellings[i][1];
    return NULL;
}

static size_t skip_digits(const char **at) {
    const char *start = *at;
    while (is_digit(**at))
        ++*at;
    return (size_t)(*at - start);
}

static bool skip_any(const char **at, const char *bytes) {
    bool found = **at && strchr(bytes, **at);
    *at += found;
    return found;
}

static bool is_one_or_two_digits(const char *at) {
    size_t count = skip_digits(&at);
    return !*at && (count == 1 || count == 2);
}

static bool is_number(const char *at) {
    (void)skip_any(&at, "+-");
    size_t digits = skip_digits(&at);
    if (digits && skip_any(&at, ","))
        return is_one_or_two_digits(at);
    if (skip_any(&at, "."))
        digits += skip_digits(&at);
    if (!digits || !skip_any(&at, "eE"))
        return digits && !*at;
    (void)skip_any(&at, "+-");
    return is_one_or_two_digits(at);
}

/* A double would take neighbouring ids for one, so their own digits are the key. */
static void write_long_key(char *key, const char *word) {
    const char *at = word;
    (void)skip_any(&at, "-");
    (void)skip_digits(&at);
    int length = (int)(at - word);
    if (skip_any(&at, "."))
        at += strspn(at, "0");
    if (!*at)
        text_format(key, WORD_VALUE_MAX, "%.*s", length, word);
}

static void write_number_key(char *key, struct cell word) {
    struct parsed_cell parsed;
    if (!cell_parse_number(word, &parsed))
        return;
    double x = parsed.value, whole = floor(x);
    if (fabs(x) >= WORD_WHOLE_BOUND)
        write_long_key(key, word.text);
    else if (x == whole)
        text_format(key, WORD_VALUE_MAX, "%" PRId64, (int64_t)whole);
    else if (fabs(x) >= WORD_FRACTION_MIN)
        text_format(key, WORD_VALUE_MAX, "%" PRId64 "+%" PRId64, (int64_t)whole,
                    (int64_t)((x - whole) * WORD_FRACTION_SCALE));
}

struct word_value word_value_of(const char *text, size_t length) {
    struct word_value value = {0};
    char word[NUMBER_WORD_MAX + 1];
    if (length > NUMBER_WORD_MAX)
        return value;
    memcpy(word, text, length);
    word[length] = '\0';
    const char *boolean = is_letter(*word) ? boolean_key(word) : NULL;
    if (*word != '0' && strspn(word, "0123456789") == length) /* most ids are their own keys */
        memcpy(value.key, word, length);
    else if (boolean)
        text_format(value.key, sizeof value.key, "%s", boolean);
    else if (is_number(word))
        write_number_key(value.key, (struct cell){word, length});
    value.length = strlen(value.key);
    return value;
}
