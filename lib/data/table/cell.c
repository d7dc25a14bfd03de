/* Sorts the text of a cell into its kind, and lists the keywords that have a meaning of their own.
 * Numbers and dates are parsed in number.c and date.c. */
#include "data/table/cell.h"

#include <math.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"

const char *const cell_missing_markers[] = {"",    "?",    "NA",   "N/A",  "n/a",  "NaN", "nan",
                                            "NaT", "null", "NULL", "#N/A", "<NA>", "\\N", NULL};

struct cell_keyword {
    const char *text; /* in lower case; it matches in any */
    enum cell_kind kind;
    double value;
};

/* By their length, since every text in a table is looked up here. */
static const struct cell_keyword keywords[][12] = {
    [1] = {{"?", KIND_PLACEHOLDER}, {"-", KIND_PLACEHOLDER}, {".", KIND_PLACEHOLDER}},
    [2] = {{"no", KIND_BOOLEAN, 0},
           {"na", KIND_PLACEHOLDER},
           {"--", KIND_PLACEHOLDER},
           {"..", KIND_PLACEHOLDER},
           {"\\n", KIND_PLACEHOLDER}},
    [3] = {{"yes", KIND_BOOLEAN, 1},
           {"n/a", KIND_PLACEHOLDER},
           {"nan", KIND_PLACEHOLDER},
           {"nat", KIND_PLACEHOLDER},
           {"nil", KIND_PLACEHOLDER},
           {"---", KIND_PLACEHOLDER},
           {"–", KIND_PLACEHOLDER},
           {"—", KIND_PLACEHOLDER},
           {"inf", KIND_OVERFLOW},
           {"∞", KIND_OVERFLOW}},
    [4] = {{"true", KIND_BOOLEAN, 1},
           {"null", KIND_PLACEHOLDER},
           {"none", KIND_PLACEHOLDER},
           {"n.a.", KIND_PLACEHOLDER},
           {"#n/a", KIND_PLACEHOLDER},
           {"<na>", KIND_PLACEHOLDER},
           {"-nan", KIND_PLACEHOLDER},
           {"-inf", KIND_OVERFLOW},
           {"+inf", KIND_OVERFLOW},
           {"-∞", KIND_OVERFLOW}},
    [5] = {{"false", KIND_BOOLEAN, 0}, {"#num!", KIND_OVERFLOW}, {"#ref!", KIND_OVERFLOW}},
    [6] = {{"(null)", KIND_PLACEHOLDER}, {"#name?", KIND_OVERFLOW}, {"#null!", KIND_OVERFLOW}},
    [7] = {{"missing", KIND_PLACEHOLDER}, {"#div/0!", KIND_OVERFLOW}, {"#value!", KIND_OVERFLOW}},
    [8] = {{"infinity", KIND_OVERFLOW}},
    [9] = {{"-infinity", KIND_OVERFLOW}, {"+infinity", KIND_OVERFLOW}},
};

static bool is_space(char c) {
    return c == ' ' || (c >= '\t' && c <= '\r');
}

static bool is_no_break_space(const char *text) {
    return text[0] == '\xc2' && text[1] == '\xa0';
}

struct cell cell_trim(struct cell cell) {
    char *start = cell.text, *end = start + cell.size;
    while (start < end && (is_space(*start) || (end - start > 1 && is_no_break_space(start))))
        start += is_space(*start) ? 1 : 2;
    while (start < end && (is_space(end[-1]) || (end - start > 1 && is_no_break_space(end - 2))))
        end -= is_space(end[-1]) ? 1 : 2;
    return (struct cell){start, (size_t)(end - start)};
}

/* Every default marker of a missing cell is among the keywords too, as a placeholder. */
static void parse_keyword(struct cell cell, struct parsed_cell *parsed) {
    *parsed = (struct parsed_cell){KIND_TEXT};
    if (cell.size >= COUNT_OF(keywords))
        return;
    const struct cell_keyword *keyword = keywords[cell.size];
    while (keyword->text && (lower_case(*keyword->text) != lower_case(*cell.text) ||
                             strcasecmp(keyword->text, cell.text) != 0))
        keyword++;
    if (!keyword->text)
        return;
    *parsed = (struct parsed_cell){keyword->kind, .value = keyword->value};
    for (size_t i = 0; keyword->kind == KIND_PLACEHOLDER && cell_missing_markers[i]; i++)
        if (strcmp(cell.text, cell_missing_markers[i]) == 0)
            *parsed = (struct parsed_cell){KIND_MISSING, .missing_marker = (uint8_t)(i + 1)};
}

bool cell_is_among(const char *text, const json_t *texts) {
    for (size_t i = 0; i < json_array_size(texts); i++) {
        const char *each = json_string_value(json_array_get(texts, i));
        if (each && strcmp(text, each) == 0)
            return true;
    }
    return false;
}

/* A marker that `keep` lists becomes a placeholder, so it is still missing among numbers and dates,
 * where it can be nothing else. */
void cell_parse(struct cell cell, const struct cell_rules *rules, struct parsed_cell *parsed) {
    static const struct cell_rules usual = {0};
    rules = rules ? rules : &usual;
    if (cell.size == 0 || (rules->missing && cell_is_among(cell.text, rules->missing))) {
        *parsed = (struct parsed_cell){KIND_MISSING, .missing_marker = cell.size == 0};
        return;
    }
    /* No number has letters at both ends, and no short date. */
    bool is_text = is_letter(*cell.text) && is_letter(cell.text[cell.size - 1]) &&
                   cell.size < strlen("May 1 2024 1:00 pm");
    if (!is_text && (cell_parse_number(cell, parsed) || cell_parse_date(cell, parsed) ||
                     cell_parse_month(cell, parsed) ||
                     (rules->reads_accounts && cell_parse_account(cell, parsed))))
        return;
    parse_keyword(cell, parsed);
    if (parsed->kind >= KIND_MISSING && cell_is_among(cell.text, rules->keep))
        *parsed = (struct parsed_cell){KIND_PLACEHOLDER, .is_kept = true};
}

bool cell_says_total(const char *text) {
    static const char *const words[] = {"total", "totals", "total:", "grand total", "sum"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (lower_case(*text) == *words[i] && strcasecmp(text, words[i]) == 0)
            return true;
    return false;
}

double cell_as_boolean(struct cell cell, const struct parsed_cell *parsed) {
    if (parsed->kind == KIND_NUMBER && (parsed->value == 0 || parsed->value == 1))
        return parsed->value;
    if (cell.size == 1 && strchr("tTyYfFnN", *cell.text))
        return strchr("tTyY", *cell.text) != NULL;
    return NAN;
}

bool cell_from_notations(struct parsed_cell *parsed, enum cell_kind kind, double first,
                         double second) {
    if (isnan(first) && isnan(second))
        return false;
    enum notation_fit fit = isnan(second)     ? FITS_FIRST
                            : isnan(first)    ? FITS_SECOND
                            : first == second ? FITS_ALIKE
                                              : FITS_BOTH;
    *parsed = (struct parsed_cell){kind, fit, isnan(first) ? second : first, second};
    return true;
}
