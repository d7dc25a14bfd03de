/* Computes the key that all spellings of a category's value share. Any thread. */
#include "data/category_value.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "base/text.h"
#include "data/table/cell.h"

/* PostgreSQL writes "t" and "f". In capitals they are more likely initials. */
static const char *boolean_key(const char *category) {
    if (!category[1])
        return *category == 't' ? "true" : *category == 'f' ? "false" : NULL;
    static const char *const spellings[][2] = {
        {"true", "true"}, {"yes", "true"}, {"false", "false"}, {"no", "false"}};
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        if (strcasecmp(category, spellings[i][0]) == 0)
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

/* A double cannot tell large neighbouring ids apart, so the key is the id's own digits. */
static void write_long_key(char *key, const char *category) {
    const char *at = category;
    (void)skip_any(&at, "-");
    (void)skip_digits(&at);
    int length = (int)(at - category);
    if (skip_any(&at, "."))
        at += strspn(at, "0");
    if (!*at)
        text_format(key, CATEGORY_KEY_MAX_BYTES, "%.*s", length, category);
}

static void write_number_key(char *key, struct cell category) {
    struct parsed_cell parsed;
    if (!cell_parse_number(category, &parsed))
        return;
    double x = parsed.value, whole = floor(x);
    if (fabs(x) >= CATEGORY_WHOLE_BOUND)
        write_long_key(key, category.text);
    else if (x == whole)
        text_format(key, CATEGORY_KEY_MAX_BYTES, "%" PRId64, (int64_t)whole);
    else if (fabs(x) >= CATEGORY_FRACTION_MIN)
        text_format(key, CATEGORY_KEY_MAX_BYTES, "%" PRId64 "+%" PRId64, (int64_t)whole,
                    (int64_t)((x - whole) * CATEGORY_FRACTION_SCALE));
}

struct category_value category_value_of(const char *text, size_t length) {
    struct category_value value = {0};
    char category[CATEGORY_NUMBER_MAX_BYTES + 1];
    if (length > CATEGORY_NUMBER_MAX_BYTES)
        return value;
    memcpy(category, text, length);
    category[length] = '\0';
    const char *boolean = is_letter(*category) ? boolean_key(category) : NULL;
    if (*category != '0' &&
        strspn(category, "0123456789") == length) /* most ids are their own keys */
        memcpy(value.key, category, length);
    else if (boolean)
        text_format(value.key, sizeof value.key, "%s", boolean);
    else if (is_number(category))
        write_number_key(value.key, (struct cell){category, length});
    value.length = strlen(value.key);
    return value;
}
