/* The month, the day of the week and the hour of a time, in UTC and the Gregorian calendar. This is
 * integer arithmetic rather than gmtime, since data/features/onnx_dates.c has to do the same in a
 * graph. */
#pragma once

#include <math.h>
#include <stdint.h>

enum calendar_part {
    CALENDAR_MONTH,   /* 0 is January */
    CALENDAR_WEEKDAY, /* 0 is Monday */
    CALENDAR_HOUR,
    CALENDAR_PARTS,
};

/* Dates and weekdays repeat every 400 years, an era. Its years are taken to start on 1 March, which
 * puts each leap day last. */
enum {
    HOUR_SECONDS = 3600,
    DAY_SECONDS = 24 * HOUR_SECONDS,
    FOUR_YEARS_DAYS = 4 * 365 + 1,
    CENTURY_DAYS = 25 * FOUR_YEARS_DAYS - 1,
    ERA_DAYS = 4 * CENTURY_DAYS + 1,
    ERA_FIRST_UNIX_DAY = 11017, /* 1 March 2000, */
    ERA_FIRST_WEEKDAY = 2,      /* a Wednesday */
    ERA_FIRST_MONTH = 2,
    FIVE_MONTHS_DAYS = 153, /* from March on, their lengths repeat after five */
};

/* `seconds` is a Unix time within the range of int64_t. */
static inline int64_t calendar_second_of_era(double seconds) {
    const int64_t era = (int64_t)ERA_DAYS * DAY_SECONDS;
    int64_t second = ((int64_t)floor(seconds) - (int64_t)ERA_FIRST_UNIX_DAY * DAY_SECONDS) % era;
    return second < 0 ? second + era : second;
}

/* Counting in quarters of a day gives the last century, and each fourth year, its extra day. */
static inline int64_t calendar_month(int64_t day_of_era) {
    int64_t day_of_century = (4 * day_of_era + 3) % ERA_DAYS / 4;
    int64_t day_of_year = (4 * day_of_century + 3) % FOUR_YEARS_DAYS / 4;
    return ((5 * day_of_year + 2) / FIVE_MONTHS_DAYS + ERA_FIRST_MONTH) % 12;
}

static inline int64_t calendar_part(enum calendar_part part, double seconds) {
    int64_t second = calendar_second_of_era(seconds), day = second / DAY_SECONDS;
    if (part == CALENDAR_MONTH)
        return calendar_month(day);
    return part == CALENDAR_WEEKDAY ? (day + ERA_FIRST_WEEKDAY) % 7 : second / HOUR_SECONDS % 24;
}
