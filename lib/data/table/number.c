/* Numbers as people write them: -1234.5, 1.234,5, $1,234.50, (12), 12 %, 1.5e-3. Each is rounded
 * correctly, and no locale is consulted. Any thread. */
#include <float.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "data/table/cell.h"

enum {
    EXACT_DIGITS = 19, /* they fit in 64 bits */
    DIGITS_MAX = 400,
    EXPONENT_MAX = 100000,
    ACCOUNT_MAX_BYTES = 64,
};

#define WHOLE_MAX (UINT64_C(1) << 53) /* up to here a double holds every whole number */

static const double powers_of_ten[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,
                                       1e8,  1e9,  1e10, 1e11, 1e12, 1e13, 1e14, 1e15,
                                       1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};

static const char *const minus_signs[] = {"-", "−", "–", NULL};
static const char *const spaces[] = {" ", "\u00a0", "\u202f", "\u2009", NULL};
static const char *const apostrophes[] = {"'", "’", NULL};
static const char *const currencies[] = {"$",  "€",   "£",    "¥",    "₹",    "₩",    "₽", "R$",
                                         "zł", "US$", "USD ", "EUR ", "GBP ", "CHF ", NULL};
static const char *const currencies_after[] = {"USD", "EUR", "GBP", "CHF", "kr", NULL};

/* digits * 10^exponent, or NaN if that takes more than one exact operation. */
static double scale(uint64_t digits, int exponent) {
    if (abs(exponent) >= (int)COUNT_OF(powers_of_ten))
        return NAN;
    double power = powers_of_ten[abs(exponent)];
    if (digits <= WHOLE_MAX)
        return exponent < 0 ? (double)digits / power : (double)digits * power;
    /* Rounding twice is harmless unless the first result is all but halfway between two doubles. */
    long double x = exponent < 0 ? (long double)digits / power : (long double)digits * power;
    double below = (double)(x * (1 - 2 * LDBL_EPSILON)),
           above = (double)(x * (1 + 2 * LDBL_EPSILON));
    return below == above ? below : NAN;
}

/* The common case: a minus, digits and a point. */
static bool read_plain(struct cell cell, struct parsed_cell *parsed) {
    bool negative = *cell.text == '-';
    const char *start = cell.text + negative, *at = start;
    uint64_t digits = 0;
    for (; is_digit(*at); at++)
        digits = digits * 10 + (uint64_t)(*at - '0');
    size_t whole = (size_t)(at - start), fraction = 0;
    bool has_point = *at == '.';
    if (has_point)
        for (at++; is_digit(*at); at++, fraction++)
            digits = digits * 10 + (uint64_t)(*at - '0');
    if (*at || whole == 0 || whole + fraction > EXACT_DIGITS)
        return false;
    double value = scale(digits, -(int)fraction), sign = negative ? -1 : 1;
    if (isnan(value))
        return false;
    bool groups = fraction == 3 && whole <= 3 && *start != '0';
    *parsed = (struct parsed_cell){
        KIND_NUMBER,
        groups      ? FITS_BOTH
        : has_point ? FITS_FIRST
                    : FITS_ALIKE,
        sign * value, sign * (double)digits,
        .is_code = !has_point && (digits >= WHOLE_MAX || (*cell.text == '0' && whole > 1))};
    return true;
}

static bool skip_one_of(const char **at, const char *const *texts) {
    for (; *texts; texts++)
        if (**at == **texts && strncmp(*at, *texts, strlen(*texts)) == 0) {
            *at += strlen(*texts);
            return true;
        }
    return false;
}

static bool skip_byte(const char **at, char c) {
    bool found = **at == c;
    *at += found;
    return found;
}

struct decimal_digits {
    char digits[DIGITS_MAX + 16]; /* without leading zeros; then room for an exponent */
    size_t count;
    int exponent;
    bool is_whole;
};

static size_t take_digits(const char **at, struct decimal_digits *decimal) {
    size_t count = 0;
    for (; is_digit(**at); ++*at, count++)
        if (decimal->count || **at != '0')
            decimal->digits[decimal->count++] = **at;
    return count;
}

/* Thousands come in threes, or in India in twos before the last three. */
static void take_groups(const char **at, char mark, struct decimal_digits *decimal) {
    const char *end = *at;
    size_t count = decimal->count;
    for (const char *next = end;;) {
        const char *separator = next;
        if (!skip_byte(&next, mark) && !skip_one_of(&next, spaces) &&
            !skip_one_of(&next, apostrophes))
            break;
        size_t size = take_digits(&next, decimal);
        if (*separator != **at || (size != 3 && (size != 2 || *separator != ',' || end != *at)))
            break;
        if (size == 3) {
            end = next;
            count = decimal->count;
        }
    }
    *at = end;
    decimal->count = count;
}

static void take_exponent(const char **at, struct decimal_digits *decimal) {
    const char *next = *at;
    if (!skip_byte(&next, 'e') && !skip_byte(&next, 'E'))
        return;
    bool negative = !skip_byte(&next, '+') && skip_one_of(&next, minus_signs);
    if (!is_digit(*next))
        return;
    int exponent = 0;
    for (; is_digit(*next); next++)
        exponent = exponent < EXPONENT_MAX ? exponent * 10 + (*next - '0') : exponent;
    decimal->exponent += negative ? -exponent : exponent;
    decimal->is_whole = false;
    *at = next;
}

static bool take_decimal(const char **at, char point, struct decimal_digits *decimal) {
    decimal->count = 0;
    size_t whole = take_digits(at, decimal), fraction = 0;
    if (whole > 0 && whole <= 3 && decimal->count == whole)
        take_groups(at, point == '.' ? ',' : '.', decimal);
    decimal->is_whole = !skip_byte(at, point);
    if (!decimal->is_whole)
        fraction = take_digits(at, decimal);
    decimal->exponent = -(int)fraction;
    take_exponent(at, decimal);
    return whole + fraction > 0 && (fraction > 0 || decimal->is_whole || point == '.');
}

static double value_of(struct decimal_digits *decimal) {
    uint64_t digits = 0;
    for (size_t i = 0; i < decimal->count; i++)
        digits = digits * 10 + (uint64_t)(decimal->digits[i] - '0');
    double value = decimal->count <= EXACT_DIGITS ? scale(digits, decimal->exponent) : NAN;
    if (!isnan(value))
        return value;
    snprintf(decimal->digits + decimal->count, sizeof decimal->digits - decimal->count, "0e%d",
             decimal->exponent - 1);
    return strtod(decimal->digits, NULL);
}

/* Takes all that may stand before the digits. Returns the number of minus signs in it. */
static int take_prefix(const char **at, bool *has_unit) {
    int minuses = !skip_byte(at, '+') && skip_one_of(at, minus_signs);
    *has_unit = skip_one_of(at, currencies);
    if (*has_unit) {
        (void)skip_one_of(at, spaces);
        minuses += skip_one_of(at, minus_signs);
    }
    return minuses;
}

/* NaN if the text is not a number with this decimal mark. */
static double read_with(const char *at, char point, bool *is_whole) {
    bool bracketed = skip_byte(&at, '('), has_unit;
    int minuses = take_prefix(&at, &has_unit);
    if (!bracketed && has_unit)
        bracketed = skip_byte(&at, '(');
    struct decimal_digits decimal;
    if (!take_decimal(&at, point, &decimal))
        return NAN;
    minuses += bracketed + skip_byte(&at, '-');
    bool closed = bracketed && skip_byte(&at, ')');
    (void)skip_one_of(&at, spaces);
    if (!has_unit && skip_byte(&at, '%'))
        decimal.exponent -= 2;
    else if (!has_unit && !skip_one_of(&at, currencies))
        (void)skip_one_of(&at, currencies_after);
    if ((bracketed && !closed && !skip_byte(&at, ')')) || *at || minuses > 1)
        return NAN;
    *is_whole = decimal.is_whole;
    return minuses ? -value_of(&decimal) : value_of(&decimal);
}

/* Rules out most dates, times and other text at little cost. */
static bool may_be_number(const char *text) {
    if (is_letter(*text))
        return text[1] == '$' || (text[1] && text[2] && (text[2] == '$' || text[3] == ' '));
    while (is_digit(*text))
        text++;
    return *text != '/' && *text != ':' && !(*text == '-' && text[1] && is_digit(text[-1]));
}

/* East Asian keyboards type ASCII's characters in a full width, from U+FF01 on. */
static struct cell narrow(struct cell cell, char *out) {
    size_t size = 0;
    for (const unsigned char *at = (const unsigned char *)cell.text; *at; at++) {
        bool wide = at[0] == 0xef && at[1] == 0xbc && at[2] > 0x80;
        at += wide ? 2 : 0;
        out[size++] = (char)(wide ? *at - 0x60 : *at);
    }
    out[size] = '\0';
    return (struct cell){out, size};
}

bool cell_parse_number(struct cell cell, struct parsed_cell *parsed) {
    char narrowed[DIGITS_MAX + 1];
    if (*cell.text == '\xef' && cell.size <= DIGITS_MAX)
        cell = narrow(cell, narrowed);
    if (read_plain(cell, parsed))
        return true;
    if (cell.size > DIGITS_MAX || (*cell.text != '-' && !may_be_number(cell.text)))
        return false;
    bool is_whole = false;
    double first = read_with(cell.text, '.', &is_whole);
    if (!cell_from_notations(parsed, KIND_NUMBER, first, read_with(cell.text, ',', &is_whole)))
        return false;
    parsed->is_code = is_whole && strspn(cell.text, "+-0123456789") == cell.size &&
                      (fabs(parsed->value) >= WHOLE_MAX || (*cell.text == '0' && cell.size > 1));
    if (isinf(parsed->value) || (parsed->fit == FITS_BOTH && isinf(parsed->second_value)))
        *parsed = (struct parsed_cell){parsed->is_code ? KIND_TEXT : KIND_OVERFLOW};
    return true;
}

/* The format pads a cell with spaces, and has a dash for zero. Some programs save the question
 * marks that stand for the spaces after that. */
static bool is_zero_amount(const char *at) {
    bool has_unit = skip_one_of(&at, currencies);
    (void)skip_one_of(&at, spaces);
    if (!skip_one_of(&at, minus_signs) && !skip_one_of(&at, (const char *[]){"—", NULL}))
        return false;
    at += strspn(at, "?");
    (void)skip_one_of(&at, spaces);
    return (has_unit || skip_one_of(&at, currencies) || skip_one_of(&at, currencies_after)) && !*at;
}

static bool ends_in_one_of(struct cell cell, const char *const *texts) {
    for (; *texts; texts++)
        if (text_ends_with(cell.text, *texts))
            return true;
    return false;
}

static bool has_currency(struct cell cell) {
    const char *at = cell.text + (*cell.text == '-' || *cell.text == '(');
    return skip_one_of(&at, currencies) ||
           (!is_digit(cell.text[cell.size - 1]) && !is_letter(*cell.text) &&
            (ends_in_one_of(cell, currencies) || ends_in_one_of(cell, currencies_after)));
}

bool cell_parse_account(struct cell cell, struct parsed_cell *parsed) {
    char text[ACCOUNT_MAX_BYTES + 1];
    if (cell.size > ACCOUNT_MAX_BYTES || !has_currency(cell))
        return false;
    size_t size = 0;
    for (const char *at = cell.text; *at;) {
        bool is_gap = false;
        while (skip_one_of(&at, spaces))
            is_gap = true;
        text[size++] = (char)(is_gap ? ' ' : *at++);
    }
    text[size] = '\0';
    if (is_zero_amount(text))
        return cell_from_notations(parsed, KIND_NUMBER, 0, 0);
    return cell_parse_number((struct cell){text, size}, parsed);
}
