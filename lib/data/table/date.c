/* Dates and times as Unix seconds: 2024-01-31T08:30:00Z, 31.01.2024, 1/31/24 8:30 AM, 31 Jan 2024,
 * "Wed, January 31st, 2024", 08:30. Without a zone they are UTC, whatever the machine's is. A time
 * alone is on the first day of 1970. Any thread. */
#include <math.h>
#include <stdint.h>
#include <string.h>
#include <strings.h>

#include "data/table/cell.h"

enum {
    DAY_SECONDS = 86400,
    CENTURY_PIVOT = 69,    /* as in POSIX: 68 is 2068, and 69 is 1969 */
    MONTH_YEAR_MIN = 1800, /* outside these years, 1234-05 is a code */
    MONTH_YEAR_MAX = 2200,
};

static const char *const months[] = {"january",  "february", "march",  "april",     "may",
                                     "june",     "july",     "august", "september", "october",
                                     "november", "december", NULL};
static const char *const weekdays[] = {"monday", "tuesday",  "wednesday", "thursday",
                                       "friday", "saturday", "sunday",    NULL};

/* NaN if there is no such day. */
static double seconds_at(int year, int month, int day) {
    static const int days_before[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
    bool leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    if (year < 1 || month < 1 || month > 12 || day < 1 ||
        day > days_before[month] - days_before[month - 1] + (leap && month == 2))
        return NAN;
    int past = year - 1, days_before_1970 = 719162;
    int days = past * 365 + past / 4 - past / 100 + past / 400 + days_before[month - 1] +
               (leap && month > 2) + day - 1;
    return (double)(days - days_before_1970) * DAY_SECONDS;
}

/* Takes at most `most` digits, and returns how many. */
static int take_number(const char **at, int most, int *out) {
    int count = 0;
    for (*out = 0; count < most && is_digit(**at); count++)
        *out = *out * 10 + (*(*at)++ - '0');
    return count;
}

static bool take_one_of(const char **at, const char *bytes) {
    for (; *bytes; bytes++)
        if (**at == *bytes) {
            ++*at;
            return true;
        }
    return false;
}

static bool take_text(const char **at, const char *text) {
    bool found = lower_case(**at) == *text && strncasecmp(*at, text, strlen(text)) == 0;
    *at += found ? strlen(text) : 0;
    return found;
}

static void skip_spaces(const char **at) {
    while (take_one_of(at, " ") || (**at == '\xe2' && take_text(at, "\u202f"))) {
    }
}

/* Takes a name, or three or more of its first letters. Returns its number from 1, or 0. */
static int take_name(const char **at, const char *const *names) {
    size_t size = 0;
    while (is_letter((*at)[size]))
        size++;
    for (int i = 0; size >= 3 && names[i]; i++)
        if (lower_case(**at) == *names[i] && strncasecmp(*at, names[i], size) == 0) {
            *at += size;
            (void)take_one_of(at, ".");
            return i + 1;
        }
    return 0;
}

/* Returns its number of digits, which is 2 or 4, or 0. */
static int take_year(const char **at, int *year) {
    int count = take_number(at, 4, year);
    if (count == 2)
        *year += *year < CENTURY_PIVOT ? 2000 : 1900;
    return count % 2 ? 0 : count;
}

static void skip_ordinal(const char **at) {
    (void)(take_text(at, "st") || take_text(at, "nd") || take_text(at, "rd") ||
           take_text(at, "th"));
}

static void skip_gap(const char **at) {
    (void)take_one_of(at, ",-/.");
    skip_spaces(at);
}

/* Jan 31, 2024; 31-Jan-24; 2024-Jan-31. */
static double take_named_date(const char **at) {
    int year = 0, month = take_name(at, months), day;
    skip_gap(at);
    int digits = take_number(at, 4, &day);
    skip_ordinal(at);
    skip_gap(at);
    if (!month) {
        month = take_name(at, months);
        skip_gap(at);
    }
    if (digits == 4) {
        year = day;
        (void)take_number(at, 2, &day);
    } else if (!take_year(at, &year)) {
        return NAN;
    }
    return seconds_at(year, month, day);
}

/* Sets the date as it is read with the month first, and as it is read with the day first. */
static bool take_numeric_date(const char **at, double notations[2]) {
    int a, b, c;
    int a_digits = take_number(at, 4, &a);
    const char separator[] = {**at, '\0'};
    if (!a_digits || a_digits == 3 || !take_one_of(at, "-/."))
        return false;
    int b_digits = take_number(at, 2, &b);
    if (!b_digits || !take_one_of(at, separator))
        return false;
    if (a_digits == 4) {
        (void)take_number(at, 2, &c);
        notations[0] = notations[1] = seconds_at(a, b, c);
        return true;
    }
    /* 1.2.10 is more likely a version. */
    int c_digits = take_year(at, &c);
    if (!c_digits || (c_digits == 2 && *separator != '/' && a_digits + b_digits < 4))
        return false;
    notations[0] = seconds_at(c, a, b);
    notations[1] = seconds_at(c, b, a);
    return true;
}

/* The seconds by which the zone is ahead of UTC, or NaN. */
static double take_zone(const char **at, enum time_zone *zone) {
    skip_spaces(at);
    if (take_text(at, "z") || take_text(at, "utc") || take_text(at, "gmt") || **at == '+' ||
        **at == '-')
        *zone = ZONE_OFFSET;
    int sign = **at == '-' ? -1 : 1, hours, minutes;
    if (!take_one_of(at, "+-"))
        return 0;
    if (take_number(at, 2, &hours) != 2 || hours > 14)
        return NAN;
    (void)take_one_of(at, ":");
    (void)take_number(at, 2, &minutes);
    return sign * (hours * 3600 + minutes * 60);
}

/* The seconds since midnight, or NaN. A time alone may be a duration. */
static double take_time(const char **at, bool alone) {
    int hours, minutes, seconds = 0;
    if (!take_number(at, 2, &hours) || !take_one_of(at, ":") || take_number(at, 2, &minutes) != 2 ||
        (take_one_of(at, ":") && take_number(at, 2, &seconds) != 2))
        return NAN;
    double fraction = 0, unit = 1;
    if (take_one_of(at, ".,"))
        for (; is_digit(**at); ++*at)
            fraction += (**at - '0') * (unit /= 10);
    skip_spaces(at);
    bool morning = take_text(at, "am") || take_text(at, "a.m.");
    if (morning || take_text(at, "pm") || take_text(at, "p.m.")) {
        if (hours > 12)
            return NAN;
        hours = hours % 12 + (morning ? 0 : 12);
    }
    if ((hours > 24 && !alone) || minutes > 59 || seconds > 60)
        return NAN;
    return hours * 3600 + minutes * 60 + seconds + fraction;
}

bool cell_parse_date(struct cell cell, struct parsed_cell *parsed) {
    const char *start = cell.text;
    if (!is_digit(*start) && !strpbrk(start, "0123456789"))
        return false;
    if (take_name(&start, weekdays))
        skip_gap(&start);
    const char *at = start;
    double notations[2], time = 0, offset = 0;
    enum time_zone zone = ZONE_LOCAL;
    if (is_digit(*at) && (at[1] == ':' || (at[1] && at[2] == ':'))) {
        time = take_time(&at, true);
        return !*at && cell_from_notations(parsed, KIND_DATE, time, time);
    }
    if (!take_numeric_date(&at, notations)) {
        at = start;
        notations[0] = notations[1] = take_named_date(&at);
    }
    if (take_one_of(&at, "Tt ,")) {
        skip_spaces(&at);
        time = take_time(&at, false);
        offset = take_zone(&at, &zone);
        time -= offset;
    }
    if (*at || !cell_from_notations(parsed, KIND_DATE, notations[0] + time, notations[1] + time))
        return false;
    parsed->zone = (uint8_t)zone;
    parsed->offset_minutes = (int16_t)(offset / 60);
    return true;
}

/* 01, 1, Jan, M01, or Q1 for the first month of that quarter. Returns 0 if there is none. */
static int take_month(const char **at, bool follows_gap) {
    int month = take_name(at, months);
    if (month)
        return month;
    if (take_text(at, "q"))
        return take_number(at, 1, &month) && month ? 3 * month - 2 : 0;
    return (take_text(at, "m") || follows_gap) && take_number(at, 2, &month) ? month : 0;
}

static bool take_month_gap(const char **at) {
    bool has_mark = take_one_of(at, "-/,");
    skip_spaces(at);
    return has_mark;
}

/* 2015-01, 2015/1, 2015-Jan, 2015M01, 2015Q1; 01/2015, Jan-2015, January 2015, Q1 2015. */
bool cell_parse_month(struct cell cell, struct parsed_cell *parsed) {
    const char *at = cell.text;
    int year, month;
    if (cell.size > strlen("September, 2015") || (!is_digit(*at) && !is_digit(at[cell.size - 1])))
        return false;
    if (take_number(&at, 4, &year) == 4) {
        bool has_mark = take_month_gap(&at);
        month = take_month(&at, has_mark);
    } else {
        at = cell.text;
        month = take_month(&at, true);
        if ((!take_month_gap(&at) && is_digit(*cell.text)) || take_number(&at, 4, &year) != 4)
            return false;
    }
    double seconds = seconds_at(year, month, 1);
    if (*at || isnan(seconds) || year < MONTH_YEAR_MIN || year > MONTH_YEAR_MAX)
        return false;
    *parsed =
        (struct parsed_cell){KIND_TEXT, .value = seconds, .is_month = true, .zone = ZONE_LOCAL};
    return true;
}

double cell_as_short_month(struct cell cell) {
    const char *at = cell.text;
    int month = take_name(&at, months), year;
    bool fits = month && take_one_of(&at, "-") && take_year(&at, &year) == 2 && !*at;
    return fits ? seconds_at(year, month, 1) : NAN;
}

/* It takes the unit in which the time lies between the years 1973 and 5138. */
double unix_time_units(double time) {
    double units = 1;
    while (fabs(time) >= 1e11 * units && units < 1e9)
        units *= 1e3;
    return units;
}

/* 20240131 or 202401. */
static double read_packed_date(double x) {
    if (x != floor(x))
        return NAN;
    if (x >= 1e7 && x < 1e8)
        return seconds_at((int)x / 10000, (int)x / 100 % 100, (int)x % 100);
    bool is_month = x >= MONTH_YEAR_MIN * 100 && x < MONTH_YEAR_MAX * 100;
    return is_month ? seconds_at((int)x / 100, (int)x % 100, 1) : NAN;
}

/* A small number is a Unix time only in JSON. In a file it may be a spreadsheet's count of days. */
double cell_as_date(const struct parsed_cell *parsed) {
    double x = parsed->value;
    if (parsed->is_month)
        return x;
    if (parsed->kind != KIND_NUMBER || fabs(x) >= 1e20)
        return NAN;
    if (fabs(x) >= 1e8)
        return x / unix_time_units(x);
    double date = read_packed_date(x);
    return isnan(date) && parsed->is_literal ? x : date;
}
