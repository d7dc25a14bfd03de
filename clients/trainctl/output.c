/* Formatting values, lines and tables for the terminal. Text is taken to be UTF-8. Bytes that are
 * not, and the C0 and C1 controls, are escaped. */
#include "output.h"

#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"

const char *member_text(const json_t *object, const char *key) {
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

double member_number(const json_t *object, const char *key) {
    return json_measure_value(json_object_get(object, key));
}

bool member_is_true(const json_t *object, const char *key) {
    const json_t *value = json_object_get(object, key);
    return json_is_true(value);
}

/* Phrases */

struct phrase phrase_format(const char *format, ...) {
    struct phrase phrase;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(phrase.text, sizeof phrase.text, format, arguments);
    va_end(arguments);
    return phrase;
}

static struct phrase phrase_of_scalar(const json_t *value) {
    if (!value || json_is_null(value))
        return phrase_format("-");
    if (json_is_string(value))
        return phrase_format("%s", json_string_value(value));
    if (json_is_integer(value))
        return phrase_format("%lld", (long long)json_integer_value(value));
    double number = json_number_value(value);
    if (json_is_real(value))
        return fabs(number) >= 1e4 && fabs(number) < 1e15 ? phrase_format("%.0f", number)
                                                          : phrase_format("%.4g", number);
    return phrase_format("%s", json_is_true(value) ? "true" : "false");
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the value, which jansson bounds
static void describe(struct phrase *phrase, const json_t *value, bool nested) {
    char *text = phrase->text;
    const size_t size = sizeof phrase->text;
    const char *separator = "", *key;
    json_t *member;
    if (json_is_array(value)) {
        text_append(text, size, "[");
        for (size_t i = 0; i < json_array_size(value); i++) {
            text_append(text, size, "%s", i ? ", " : "");
            describe(phrase, json_array_get(value, i), true);
        }
        text_append(text, size, "]");
    } else if (json_is_object(value)) {
        text_append(text, size, "%s", nested ? "(" : "");
        json_object_foreach((json_t *)value, key, member) {
            text_append(text, size, "%s%s ", separator, key);
            describe(phrase, member, true);
            separator = ", ";
        }
        text_append(text, size, "%s", nested ? ")" : "");
    } else {
        text_append(text, size, "%s", phrase_of_scalar(value).text);
    }
}

struct phrase phrase_of(const json_t *value) {
    struct phrase phrase = {""};
    describe(&phrase, value, false);
    if (strlen(phrase.text) == sizeof phrase.text - 1)
        memcpy(phrase.text + sizeof phrase.text - sizeof "...", "...", sizeof "...");
    return phrase;
}

struct phrase phrase_member(const json_t *object, const char *key) {
    return phrase_of(json_object_get(object, key));
}

struct phrase phrase_exact(const json_t *value) {
    char *text = value ? json_print(value, false) : NULL;
    const struct phrase phrase = phrase_format("%s", text ? text : "-");
    free(text);
    return phrase;
}

struct phrase phrase_bytes(double bytes) {
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; bytes >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        bytes /= 1024;
    return isnan(bytes) ? phrase_of(NULL) : phrase_format("%.*f %s", unit > 0, bytes, units[unit]);
}

struct phrase phrase_seconds(double seconds) {
    double whole = round(seconds), minutes = floor(whole / 60), hours = floor(minutes / 60);
    if (isnan(seconds))
        return phrase_of(NULL);
    if (hours >= 48)
        return phrase_format("%.0fd %.0fh", floor(hours / 24), fmod(hours, 24));
    if (hours >= 1)
        return phrase_format("%.0fh %02.0fm", hours, fmod(minutes, 60));
    return minutes >= 1 ? phrase_format("%.0fm %02.0fs", minutes, fmod(whole, 60))
                        : phrase_format("%.0fs", whole);
}

struct phrase phrase_time(double unix_seconds) {
    struct phrase phrase = phrase_of(NULL);
    struct tm local;
    if (fabs(unix_seconds) < 1e11 && localtime_r(&(time_t){(time_t)unix_seconds}, &local))
        strftime(phrase.text, sizeof phrase.text, "%F %T", &local);
    return phrase;
}

/* Lines */

/* The bytes of the printable character that `text` starts with, or 0. */
static size_t printable_bytes(const unsigned char *text) {
    unsigned lead = text[0];
    if (lead < 0x80)
        return lead >= ' ' && lead != 0x7F;
    if (lead < 0xC2 || lead > 0xF4)
        return 0;
    /* The lowest second byte rules out the C1 controls and forms that are longer than need be. */
    unsigned lowest = lead == 0xC2 || lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
    size_t length = 2 + (lead >= 0xE0) + (lead >= 0xF0);
    for (size_t i = 1; i < length; i++, lowest = 0x80)
        if (text[i] < lowest || text[i] > 0xBF)
            return 0;
    return length;
}

/* Prints `text` with escapes, and returns how many characters that takes. With `out` NULL it only
 * counts. */
static size_t put_visible(FILE *out, const char *text) {
    size_t width = 0;
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        size_t length = printable_bytes(at);
        char escape[sizeof "\\x00"] = "\\n";
        if (!length && *at != '\n')
            text_format(escape, sizeof escape, "\\x%02x", *at);
        if (out && length)
            fwrite(at, 1, length, out);
        else if (out)
            fputs(escape, out);
        width += length ? 1 : strlen(escape);
        at += size_max(length, 1);
    }
    return width;
}

struct phrase phrase_visible(const char *text) {
    struct phrase phrase = {""};
    FILE *out = fmemopen(phrase.text, sizeof phrase.text - 1, "w");
    if (!out)
        abort();
    put_visible(out, text);
    fclose(out);
    return phrase;
}

/* A message may go on in an indented list, whose lines cannot pass for other messages. */
#define LIST_BREAK "\n  "

/* A line break is shown as an escape, unless it starts `kept_break`, which may be NULL. */
PRINTF_LIKE(3, 0)
static void put_line(FILE *out, const char *kept_break, const char *format, va_list arguments) {
    char *line;
    if (vasprintf(&line, format, arguments) < 0)
        abort();
    for (char *part = line, *end; part; part = end ? end + 1 : NULL) {
        if ((end = kept_break ? strstr(part, kept_break) : NULL))
            *end = '\0';
        put_visible(out, part);
        fputc('\n', out);
    }
    free(line);
}

void say(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    put_line(stdout, NULL, format, arguments);
    va_end(arguments);
}

void note(const char *format, ...) {
    fflush(stdout);
    fputs("trainctl: ", stderr);
    va_list arguments;
    va_start(arguments, format);
    put_line(stderr, LIST_BREAK, format, arguments);
    va_end(arguments);
}

void say_field(const char *label, const char *value) {
    if (*value && strcmp(value, "-") != 0)
        say("%-12s %s", label, value);
}

void say_lines(const char *label, const char *text) {
    const char *first = label;
    do {
        int length = (int)strcspn(text, "\n");
        say("%-*s%.*s", (int)strlen(label), first, length, text);
        first = "";
        text += length;
    } while (*text++);
}

void say_json(const json_t *value, bool indent) {
    /* JSON escapes the C0 controls by itself, but not DEL and C1. */
    char *text = json_print(value, indent);
    const unsigned char *bytes = (const unsigned char *)text;
    for (size_t i = 0; bytes[i]; i++) {
        bool c1 = bytes[i] == 0xC2 && bytes[i + 1] >= 0x80 && bytes[i + 1] < 0xA0;
        i += c1;
        if (c1 || bytes[i] == 0x7F)
            printf("\\u%04X", bytes[i]);
        else
            putchar(bytes[i]);
    }
    if (!text_ends_with(text, "\n"))
        putchar('\n');
    free(text);
}

/* Tables */

enum {
    COLUMN_GAP = 2
};

struct output_column {
    const char *key, *inner; /* `inner` is a key within the member `key`, or NULL */
    size_t width;
    bool numeric;
};

struct output_columns {
    struct output_column *items;
    size_t count;
};

static void add_column(struct output_columns *columns, json_t *seen, const char *key,
                       const char *inner) {
    if (json_object_get(seen, inner ? inner : key))
        return;
    json_object_set_new(seen, inner ? inner : key, json_true());
    columns->items = memory_grow(columns->items, columns->count, sizeof *columns->items);
    columns->items[columns->count++] = (struct output_column){key, inner};
}

static struct output_columns find_columns(const json_t *rows) {
    struct output_columns columns = {0};
    json_t *seen = json_object(), *seen_inner = json_object(), *member, *unused;
    const char *key, *inner;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_object_foreach(json_array_get(rows, i), key, member) {
            if (!json_is_object(member))
                add_column(&columns, seen, key, NULL);
            json_object_foreach(member, inner, unused) {
                add_column(&columns, seen_inner, key, inner);
            }
        }
    }
    json_decref(seen);
    json_decref(seen_inner);
    return columns;
}

/* Line 0 is the header, whose cells are NULL. */
static const json_t *cell_at(const json_t *rows, size_t line, const struct output_column *column) {
    const json_t *cell = line ? json_object_get(json_array_get(rows, line - 1), column->key) : NULL;
    return column->inner ? json_object_get(cell, column->inner) : cell;
}

static const char *heading(const struct output_column *column) {
    return column->inner ? column->inner : column->key;
}

static struct phrase cell_text(const json_t *rows, size_t line,
                               const struct output_column *column) {
    return line ? phrase_of(cell_at(rows, line, column)) : phrase_format("%s", heading(column));
}

void say_table(const json_t *rows) {
    struct output_columns columns = find_columns(rows);
    size_t lines = columns.count ? json_array_size(rows) + 1 : 0;
    for (size_t line = 0; line < lines; line++) {
        for (size_t i = 0; i < columns.count; i++) {
            struct output_column *column = &columns.items[i];
            const json_t *cell = cell_at(rows, line, column);
            size_t width = put_visible(NULL, cell_text(rows, line, column).text);
            column->width = size_max(column->width, width);
            column->numeric |= json_is_number(cell);
        }
    }
    for (size_t line = 0; line < lines; line++) {
        size_t pending = 0; /* spaces, which are printed only if something follows */
        for (size_t i = 0; i < columns.count; i++) {
            const struct output_column *column = &columns.items[i];
            struct phrase cell = cell_text(rows, line, column);
            size_t spare = column->width - put_visible(NULL, cell.text);
            printf("%*s", (int)(pending + (column->numeric ? spare : 0)), "");
            put_visible(stdout, cell.text);
            pending = COLUMN_GAP + (column->numeric ? 0 : spare);
        }
        putchar('\n');
    }
    free(columns.items);
}

void say_spaced_table(const json_t *rows) {
    if (json_array_size(rows) == 0)
        return;
    putchar('\n');
    say_table(rows);
}

static void put_csv_text(const char *text, bool terminal) {
    const char *quote = strpbrk(text, ",\"\r\n") ? "\"" : "";
    char *doubled = memory_new(strlen(text) + 1, 2), *end = doubled;
    for (; *text; text++) {
        if (*text == '"')
            *end++ = '"';
        *end++ = *text;
    }
    fputs(quote, stdout);
    if (terminal)
        put_visible(stdout, doubled);
    else
        fputs(doubled, stdout);
    fputs(quote, stdout);
    free(doubled);
}

static void put_csv_cell(const json_t *cell, bool terminal) {
    if (!cell || json_is_null(cell))
        return;
    char *printed = json_is_string(cell) ? NULL : json_print(cell, false);
    put_csv_text(printed ? printed : json_string_value(cell), terminal);
    free(printed);
}

void say_csv(const json_t *rows) {
    struct output_columns columns = find_columns(rows);
    bool terminal = isatty(STDOUT_FILENO);
    for (size_t line = 0; columns.count && line <= json_array_size(rows); line++) {
        for (size_t i = 0; i < columns.count; i++) {
            if (line == 0)
                put_csv_text(heading(&columns.items[i]), terminal);
            put_csv_cell(cell_at(rows, line, &columns.items[i]), terminal);
            putchar(i + 1 < columns.count ? ',' : '\n');
        }
    }
    free(columns.items);
}
