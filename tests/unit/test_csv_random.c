/* Seeded properties of the CSV reader. The C library writes the cells, or reads them too. */
#include <math.h>
#include <stdio.h>
#include <time.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"
#include "csv_support.h"
#include "data/table/cell.h"

TestSuite(csv_random, .init = scratch_enter, .fini = scratch_leave, .timeout = 120);

static struct error error;
static uint64_t draws;

static size_t draw(size_t count) {
    return random_bits(5, draws++) % count;
}

#define PICK(array) (array)[draw(COUNT_OF(array))]

enum {
    AMOUNT,
    WORD,
    WHEN,
    FLAG,
    COLUMNS
};

static const char *const names[COLUMNS] = {"amount", "word", "when", "flag"};
static const char *const words[] = {"plain",      "Köln",       "a, b", "x;y",
                                    "say \"hi\"", "two\nlines", "a\tb", "a|b"};

struct row {
    int cents;
    const char *word;
    time_t when;
    bool flag, missing[COLUMNS];
};

struct manner {
    char delimiter;
    const char *line_end, *missing, *date_format, *thousands;
    bool comma, quotes_all, spaces, trailing, title, gaps, upper_case;
    size_t first_column;
};

static struct manner draw_manner(void) {
    static const char delimiters[] = {',', ';', '\t', '|'};
    static const char *const ends[] = {"\n", "\r\n", "\r"}, *const missing[] = {"", "NA", "?",
                                                                                "null"};
    static const char *const dates[] = {"%Y-%m-%dT%H:%M:%SZ",        "%Y/%m/%d %H:%M:%S",
                                        "%d.%m.%Y %H:%M:%S",         "%m/%d/%Y %I:%M:%S %p",
                                        "%a, %d %b %Y %H:%M:%S GMT", "%B %d, %Y %T"};
    bool comma = draw(2);
    const char *const thousands[] = {"", "\u00a0", comma ? "." : ","};
    struct manner manner = {.comma = comma};
    manner.delimiter = PICK(delimiters);
    manner.line_end = PICK(ends);
    manner.missing = PICK(missing);
    manner.date_format = PICK(dates);
    manner.thousands = PICK(thousands);
    bool *flags[] = {&manner.quotes_all, &manner.spaces, &manner.trailing,
                     &manner.title,      &manner.gaps,   &manner.upper_case};
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        *flags[i] = draw(3) == 0;
    manner.first_column = draw(COLUMNS);
    return manner;
}

static struct key_path cell_text(const struct row *row, size_t column,
                                 const struct manner *manner) {
    struct key_path text = {0};
    int whole = abs(row->cents) / 100;
    struct tm time;
    if (row->missing[column])
        return key_path("%s", manner->missing);
    switch (column) {
    case AMOUNT:
        text = whole < 1000 ? key_path("%d", whole)
                            : key_path("%d%s%03d", whole / 1000, manner->thousands, whole % 1000);
        return key_path("%s%s%c%02d", row->cents < 0 ? "-" : "", text.text,
                        manner->comma ? ',' : '.', abs(row->cents) % 100);
    case WORD:
        return key_path("%s", row->word);
    case WHEN:
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral"
        (void)strftime(text.text, sizeof text.text, manner->date_format,
                       gmtime_r(&row->when, &time));
#pragma GCC diagnostic pop
        return text;
    default:
        return key_path("%s", manner->upper_case ? (row->flag ? "YES" : "NO")
                                                 : (row->flag ? "True" : "False"));
    }
}

/* The header is the NULL row. */
static void write_row(FILE *out, const struct row *row, const struct manner *manner) {
    for (size_t i = 0; i < COLUMNS; i++) {
        size_t column = (manner->first_column + i) % COLUMNS;
        struct key_path cell = row ? cell_text(row, column, manner) : key_path("%s", names[column]);
        if (!row && manner->upper_case)
            *cell.text ^= 'a' ^ 'A';
        bool quoted = manner->quotes_all || strchr(cell.text, manner->delimiter) ||
                      strpbrk(cell.text, "\"\n");
        fputs(quoted ? "\"" : "", out);
        for (const char *at = cell.text; *at; at++)
            fprintf(out, "%s%c", *at == '"' ? "\"" : "", *at);
        fputs(quoted ? "\"" : "", out);
        if (i + 1 < COLUMNS || manner->trailing)
            fprintf(out, "%c%s", manner->delimiter, manner->spaces ? " " : "");
    }
    fputs(manner->line_end, out);
    if (manner->gaps && draw(4) == 0)
        fputs(manner->line_end, out);
}

/* Saves UTF-8 that is all within Latin-1 in any encoding, plain or gzip. */
static void save_encoded(const char *text) {
    enum {
        UTF8,
        LATIN,
        LITTLE,
        BIG
    } encoding = draw(4);
    static const char *const marks[] = {"\xef\xbb\xbf", "", "\xff\xfe", "\xfe\xff"};
    char *bytes;
    size_t size;
    FILE *out = open_memstream(&bytes, &size);
    fputs(draw(2) ? marks[encoding] : "", out);
    for (const unsigned char *at = (const unsigned char *)text; *at; at++) {
        int c = *at;
        if (encoding != UTF8 && c >= 0x80)
            c = (c & 3) << 6 | (*++at & 0x3f);
        if (encoding == BIG)
            fputc(0, out);
        fputc(c, out);
        if (encoding == LITTLE)
            fputc(0, out);
    }
    fclose(out);
    (draw(4) ? save_file : save_gzip)("t.csv", bytes, size);
    free(bytes);
}

/* The first is whole, and its day is past the 12th, so nothing is ambiguous. */
static struct row draw_row(bool first) {
    struct row row = {.cents = (int)draw(2000000) - 1000000};
    row.word = PICK(words);
    row.when = first ? 1709211909 : (time_t)draw(4000000000) - 1000000000;
    row.flag = draw(2);
    row.missing[draw(COLUMNS)] = !first && draw(2);
    return row;
}

static bool has_row(const struct table *table, size_t index, const struct row *row) {
    const double values[] = {
        [AMOUNT] = (float)(row->cents / 100.0), [WHEN] = (double)row->when, [FLAG] = row->flag};
    bool same = true;
    for (size_t i = 0; same && i < COLUMNS; i++) {
        const struct table_column *column = table_find(table, names[i]);
        if (!column || (column->type == CELL_TEXT) != (i == WORD))
            same = false;
        else if (i == WORD)
            same = !strcmp(table_category(table, column, table_code(table, column, index)),
                           row->missing[i] ? "" : row->word);
        else
            same = row->missing[i] ? isnan(table_number(table, column, index))
                                   : table_number(table, column, index) == values[i];
    }
    return same;
}

/* Fills `rows` and saves them. The caller frees the text. */
static char *save_random(struct row *rows, size_t count) {
    struct manner manner = draw_manner();
    char *text;
    size_t size;
    FILE *out = open_memstream(&text, &size);
    if (manner.title)
        fprintf(out, "Sales by day%s%s", manner.line_end, manner.gaps ? manner.line_end : "");
    write_row(out, NULL, &manner);
    for (size_t i = 0; i < count; i++) {
        rows[i] = draw_row(i == 0);
        write_row(out, &rows[i], &manner);
    }
    fclose(out);
    save_encoded(text);
    return text;
}

Test(csv_random, any_way_of_saving_gives_the_same_cells) {
    static struct row rows[4000]; /* several buffers long */
    for (size_t trial = 0; trial < 400; trial++) {
        size_t count = trial % 40 ? 1 + draw(12) : COUNT_OF(rows), right = 0, size;
        char *text = save_random(rows, count);
        unsigned char *bytes = load_file("t.csv", &size);
        struct table *table = table_from_bytes(bytes, size, "t.csv", NULL, &infer_all, &error);
        cr_assert_not_null(table, "%s\n%.400s", error.message, text);
        while (right < table->rows && right < count && has_row(table, right, &rows[right]))
            right++;
        cr_assert(table->rows == count && right == count && table->column_count == COLUMNS,
                  "row %zu of\n%.400s", right, text);
        table_close(table);
        free(bytes);
        free(text);
    }
}

Test(csv_random, damaged_files_are_read_or_refused) {
    struct row rows[8];
    for (size_t trial = 0; trial < 600; trial++) {
        free(save_random(rows, COUNT_OF(rows)));
        size_t size;
        unsigned char *bytes = load_file("t.csv", &size);
        bool cuts_gzip = trial % 2 && *bytes == 0x1f;
        if (trial % 2)
            size = 2 + draw(size - 2);
        else
            for (size_t i = 0; i < 3; i++)
                bytes[draw(size)] ^= 1 << draw(8);
        struct table *table = table_from_bytes(bytes, size, "t.csv", NULL, &infer_all, &error);
        cr_assert(table ? !cuts_gzip
                        : error.code == ERROR_BAD_DATA && strstr(error.message, "t.csv"),
                  "%s", error.message);
        if (table)
            free(table_text(table));
        table_close(table);
        free(bytes);
    }
}

Test(csv_random, numbers_round_as_strtod_does) {
    for (size_t trial = 0; trial < 100000; trial++) {
        char text[64] = {(char)('1' + draw(9))};
        size_t digits = 1 + draw(trial % 2 ? 19 : 30), point = 1 + draw(digits);
        for (size_t i = 1; i <= digits; i++)
            text[i] = (char)(i == point ? '.' : '0' + draw(10));
        if (trial % 3 == 0)
            text_append(text, sizeof text, "e%d", (int)draw(trial % 5 ? 50 : 300) - 30);
        struct parsed_cell parsed;
        cell_parse((struct cell){text, strlen(text)}, NULL, &parsed);
        if (parsed.kind != KIND_NUMBER || parsed.value != strtod(text, NULL))
            cr_assert_fail("%s is read as %.17g", text, parsed.value);
    }
}

Test(csv_random, keeps_a_word_for_each_row) {
    enum {
        ROWS = 60000
    }; /* enough to leave the heap */
    FILE *file = fopen("t.csv", "w");
    fputs("id,twice\n", file);
    for (size_t i = 0; i < ROWS; i++)
        fprintf(file, "w%zu,w%zu\n", i, i % (ROWS / 2));
    fclose(file);
    struct table *table = open_source("{'path': 't.csv'}", &infer_all, &error);
    cr_assert(table && table->columns[1].category_count == ROWS / 2 + 1);
    for (size_t i = 0; i < 2 * (size_t)ROWS; i++) {
        const struct table_column *column = &table->columns[i % 2];
        size_t code = table_code(table, column, i / 2),
               expected = i / 2 % (column->category_count - 1);
        if (code != expected + 1 ||
            strcmp(table_category(table, column, code), key_path("w%zu", expected).text) != 0)
            cr_assert_fail("row %zu of %s", i / 2, column->name);
    }
    cr_expect_eq(count_entries("cache"), 1);
    table_close(table);
}
