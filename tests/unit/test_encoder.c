/* A table's preprocessing: its versions, the calendar, and the values of words. */
#include <stdlib.h>
#include <time.h>

#include "base/memory.h"
#include "data/category_value.h"
#include "data/features/encoding.h"
#include "support.h"

TestSuite(encoder, .timeout = 60);

Test(encoder, the_calendar_is_that_of_gmtime) {
    for (int64_t day = -ERA_DAYS; day <= ERA_DAYS; day++) {
        time_t seconds = day * DAY_SECONDS + (day % 3 ? -(day % 2) : day % DAY_SECONDS);
        struct tm parts;
        (void)gmtime_r(&seconds, &parts);
        if (calendar_part(CALENDAR_MONTH, (double)seconds) != parts.tm_mon ||
            calendar_part(CALENDAR_WEEKDAY, (double)seconds) != (parts.tm_wday + 6) % 7 ||
            calendar_part(CALENDAR_HOUR, (double)seconds) != parts.tm_hour)
            cr_assert_fail("at %lld seconds", (long long)seconds);
    }
}

/* Stored models have hashed these. */
Test(encoder, words_have_the_keys_of_their_values) {
    static const char *const cases[][2] = {
        {"7", "7"},
        {"+007.00", "7"},
        {"-0", "0"},
        {"1.2e3", "1200"},
        {"2,5", "2+2305843009213693952"},
        {"-.25", "-1+3458764513820540928"},
        {"18446744073709551615.0", "18446744073709551615"},
        {"YES", "true"},
        {"False", "false"},
        {"1e30", ""},
        {"1e-30", ""},
        {"1e100", ""},
        {"1,000", ""},
        {"-", ""},
        {".", ""},
        {"e1", ""},
        {"", ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct category_value value = category_value_of(cases[i][0], strlen(cases[i][0]));
        cr_expect_str_eq(value.key, cases[i][1], "of \"%s\"", cases[i][0]);
    }
}

/* `version` is a member with its comma, or nothing. */
static struct encoder *read_encoder(const char *version, struct error *error) {
    json_t *json = parse_json("{%s 'style': {}, 'rows': 1, 'features': ["
                              " {'name': 'day', 'type': 'date'},"
                              " {'name': 'store', 'type': 'categorical', 'words': ['1.0', '2']}],"
                              " 'target': {'name': 'y', 'type': 'numeric', 'spread': 1}}",
                              version);
    struct encoder *encoder = encoder_new(json, NULL, error);
    json_decref(json);
    return encoder;
}

enum {
    ROWS = 2,
    IDS = CALENDAR_PARTS + 1,
};

static void expect_ids(const char *version, const int32_t expected[ROWS * IDS]) {
    static const char text[] = "day,store\n2024-03-01,1\n2024-03-04,2.0\n";
    struct error error = {0};
    struct encoder *encoder = read_encoder(version, &error);
    cr_assert_not_null(encoder, "%s", error.message);
    struct column_request *columns;
    struct table_request request = encoder_request(encoder, false, 0, &columns);
    struct table *table = table_from_bytes(text, strlen(text), "rows", NULL, &request, &error);
    cr_assert_not_null(table, "%s", error.message);
    struct encoding *encoding = encoding_open(encoder, table, NULL, &error);
    cr_assert_not_null(encoding, "%s", error.message);

    int32_t ids[ROWS * IDS];
    encoding_read(encoding, FIELD_CATEGORIES, (size_t[]){0, 1}, ROWS,
                  (struct field_values){.ids = ids});
    for (size_t i = 0; i < COUNT_OF(ids); i++)
        cr_expect_eq(ids[i], expected[i], "id %zu is %d", i, ids[i]);

    encoding_close(encoding);
    const atomic_bool stop = true;
    cr_expect_null(encoding_open(encoder, table, &stop, &error));
    cr_expect_eq(error.code, ERROR_STOPPED);
    table_close(table);
    free(columns);
    encoder_free(encoder);
}

/* Its weeks start on Thursday. It takes 1 March for February, and Monday 4 March for a Sunday. */
Test(encoder, without_a_version_it_is_version_1) {
    expect_ids("", (int32_t[]){2, 2, 1, 0, 3, 4, 1, 2});
}

Test(encoder, version_2_has_true_dates_and_finds_values) {
    expect_ids("'version': 2,", (int32_t[]){3, 5, 1, 1, 3, 1, 1, 2});
}

Test(encoder, a_newer_version_is_unsupported_whatever_it_holds) {
    struct error error = {0};
    cr_expect_null(read_encoder("'version': 99, 'new': true,", &error));
    cr_expect_eq(error.code, ERROR_UNSUPPORTED);
    cr_expect_null(read_encoder("'version': 0,", &error));
    cr_expect_eq(error.code, ERROR_CORRUPT);
}
