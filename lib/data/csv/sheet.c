/* Splits a file into records, and leaves out what is not a row: a title, empty lines, a rule under
 * the header, and a last line that sums or counts the rows. */
#include "data/csv/sheet.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "data/csv/dialect.h"
#include "data/csv/lines.h"
#include "data/table/names.h"
#include "data/table/table.h"

/* Lines of one sort, for a warning. */
struct line_count {
    size_t count, first;
};

struct sheet {
    struct sheet_setup setup;
    struct lines lines;
    struct dialect dialect;
    struct record record;
    bool is_pending; /* the record is a row that has not been given yet */

    json_t *names;
    size_t width, named_width; /* the second leaves out the unnamed columns at the end */
    struct cell *padded;
    size_t rows;
    bool saw_total;
    struct line_count empty_rows, empty_lines;
};

static struct place record_place(const struct sheet *sheet) {
    return (struct place){sheet->setup.file, sheet->record.line};
}

static void add_note(struct sheet *sheet, json_t *note) {
    json_array_append_new(sheet->lines.notes, note);
}

static void count_line(struct line_count *lines, size_t line) {
    if (lines->count++ == 0)
        lines->first = line;
}

static bool is_last_record(const struct sheet *sheet) {
    const struct splitter *splitter = &sheet->lines.splitter;
    const char *at = splitter->at;
    while (splitter->is_all && *at &&
           (strchr(" \t\r\n\"", *at) || strchr(splitter->delimiter, *at)))
        at++;
    return splitter->is_all && !*at;
}

/* Whether a record of empty cells is a row. With one column, only quotes tell it from a gap. */
static bool keeps_empty_record(struct sheet *sheet) {
    const struct record *record = &sheet->record;
    if (!sheet->setup.keeps_all_rows || !sheet->named_width)
        return false;
    bool is_row =
        record->count >= size_max(sheet->named_width, 2) ||
        (sheet->named_width == 1 && record->starts_with_quote && sheet->setup.version > 1);
    if (is_row)
        count_line(&sheet->empty_rows, record->line);
    return is_row;
}

static bool check_split(const struct sheet *sheet, enum split result, struct error *error) {
    const struct origin *origin = sheet->setup.origin;
    if (result == SPLIT_OPEN_QUOTE) {
        origin_set_error(origin, record_place(sheet), NULL, error,
                         "the quote that opens cell %zu is not closed", sheet->record.count);
        return fail_hint(error, "a quote within a quoted cell is written twice");
    }
    if (result == SPLIT_TOO_WIDE)
        return fail_in(origin, record_place(sheet), NULL, error, "more than %d columns",
                       TABLE_COLUMNS_MAX);
    if (result == SPLIT_NEEDS_MORE && lines_bytes_left(&sheet->lines) >= RECORD_MAX_BYTES)
        return fail_in(origin, record_place(sheet), NULL, error,
                       "a row is longer than %d MiB, or a quote is not closed",
                       RECORD_MAX_BYTES >> 20);
    return true;
}

/* The next record that is not empty; at the end, one that is. */
static bool next_record(struct sheet *sheet, struct error *error) {
    struct record *record = &sheet->record;
    struct lines *lines = &sheet->lines;
    const struct alignment *alignment = &sheet->dialect.alignment;
    for (size_t wanted = LOOKAHEAD_BYTES; lines_fill(lines, wanted, error);) {
        enum split result = alignment->rule ? alignment_split(alignment, &lines->splitter, record)
                                            : record_split(&lines->splitter, record);
        if (result == SPLIT_END)
            record->extent = 0;
        else if (result == SPLIT_RECORD && !record->extent && keeps_empty_record(sheet))
            record->extent = 1;
        if (result == SPLIT_END || (result == SPLIT_RECORD && record->extent))
            return true;
        if (!check_split(sheet, result, error))
            return false;
        wanted = result == SPLIT_RECORD ? LOOKAHEAD_BYTES : 2 * lines_bytes_left(lines) + 1;
    }
    return false;
}

/* The header */

static bool find_first_record(struct sheet *sheet, struct error *error) {
    const struct layout *layout = &sheet->setup.layout;
    struct lines *lines = &sheet->lines;
    struct dialect *dialect = &sheet->dialect;
    *dialect = (struct dialect){sheet->setup.version, .header_line = layout->header_line};
    if (!lines_fill_sample(lines, error))
        return false;
    if (layout->delimiter)
        text_format(dialect->delimiter, sizeof dialect->delimiter, "%s", layout->delimiter);
    else
        *dialect->delimiter = dialect_declared(lines->splitter.at);
    if (!lines_skip_to(lines, dialect->header_line, error) || !lines_fill_sample(lines, error))
        return false;
    dialect_sniff(&lines->splitter, layout->names != NULL, dialect);
    lines->splitter.delimiter = dialect->delimiter;
    lines->splitter.is_from_r = dialect->is_from_r;
    if (!lines_skip_to(lines, dialect->header_line, error) || !next_record(sheet, error))
        return false;
    if (sheet->record.extent == 0)
        return fail(error, ERROR_BAD_DATA, "%s is empty%s", origin_file(lines->origin, lines->file),
                    layout->header_line > 1 ? " from its header_line on" : "");
    return check_split(sheet,
                       sheet->record.extent + dialect->has_row_names > TABLE_COLUMNS_MAX
                           ? SPLIT_TOO_WIDE
                           : SPLIT_RECORD,
                       error);
}

static void note_header(struct sheet *sheet) {
    struct place place = record_place(sheet);
    if (sheet->dialect.title_line)
        add_note(sheet, note_new(place, "this is taken as the header, and the text above it as a "
                                        "title; \"header_line\" chooses another"));
    if (sheet->dialect.lacks_header && sheet->setup.origin->path)
        add_note(sheet, note_new(place,
                                 "this is taken as the header, but it looks like data. If "
                                 "there is no header, list the columns in \"names\"; if "
                                 "this is one, set \"header_line\" to %zu",
                                 place.line));
    if (sheet->dialect.has_row_names && !sheet->record.starts_with_quote)
        add_note(sheet, note_new(place, "the rows have one cell more than this header, so the "
                                        "first is taken as the row's name"));
}

static void take_header(struct sheet *sheet) {
    const struct record *header = &sheet->record;
    size_t shift = sheet->dialect.has_row_names;
    sheet->named_width = header->extent + shift;
    sheet->width = size_min(header->count + shift, TABLE_COLUMNS_MAX);
    sheet->padded = memory_new(sheet->width, sizeof *sheet->padded);
    for (size_t i = 0; i < sheet->width; i++)
        sheet->padded[i] = i < shift ? (struct cell){""} : header->cells[i - shift];
    sheet->names = names_from_header(sheet->padded, sheet->width);
    note_header(sheet);
}

static bool repeats_names(const struct record *record, const json_t *names) {
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!names_match(record->cells[i].text, json_string_value(json_array_get(names, i))))
            return false;
    return true;
}

/* The names replace the header if there is one. */
static bool take_names(struct sheet *sheet, struct error *error) {
    const struct record *first = &sheet->record;
    struct layout *layout = &sheet->setup.layout;
    layout->names = sheet->names = json_deep_copy(layout->names);
    sheet->width = sheet->named_width;
    if (first->extent > sheet->width || first->count < sheet->width) {
        origin_set_error(sheet->setup.origin, record_place(sheet), NULL, error,
                         "the line has %zu cell%s and \"names\" has %zu", first->count,
                         first->count == 1 ? "" : "s", sheet->width);
        return fail_setting(sheet->setup.origin, "names", error,
                            "give a name for each column, or set \"delimiter\"");
    }
    sheet->is_pending = !layout->header_line && !sheet->dialect.alignment.rule &&
                        !repeats_names(first, sheet->names);
    return true;
}

struct sheet *sheet_open(const struct sheet_setup *setup, struct error *error) {
    if (!origin_check_stop(setup->origin, setup->file, setup->stop, error))
        return NULL;
    const char *name = origin_file(setup->origin, setup->file);
    struct sheet *sheet = memory_new(1, sizeof *sheet);
    sheet->setup = *setup;
    sheet->named_width = json_array_size(setup->layout.names);
    sheet->lines = (struct lines){setup->origin,
                                  setup->file,
                                  setup->stop,
                                  json_array(),
                                  decoder_open(setup->opener, name, setup->layout.encoding, error),
                                  .splitter.line = 1};
    bool ok = sheet->lines.decoder && find_first_record(sheet, error);
    if (ok && setup->layout.names)
        ok = take_names(sheet, error);
    else if (ok)
        take_header(sheet);
    if (ok)
        return sheet;
    sheet_close(sheet);
    return NULL;
}

void sheet_close(struct sheet *sheet) {
    if (!sheet)
        return;
    json_decref(sheet->lines.notes);
    lines_done(&sheet->lines);
    alignment_done(&sheet->dialect.alignment);
    record_done(&sheet->record);
    json_decref(sheet->names);
    free(sheet->padded);
    free(sheet);
}

json_t *sheet_names(const struct sheet *sheet) {
    return sheet->names;
}

bool sheet_lacks_header(const struct sheet *sheet) {
    return sheet->dialect.lacks_header;
}

struct layout sheet_layout(const struct sheet *sheet) {
    struct layout layout = sheet->setup.layout;
    layout.delimiter = sheet->dialect.delimiter;
    if (sheet->dialect.title_line)
        layout.header_line = sheet->dialect.header_line;
    return layout;
}

json_t *sheet_notes(const struct sheet *sheet) {
    return sheet->lines.notes;
}

uint64_t sheet_fingerprint(const struct sheet *sheet) {
    return decoder_fingerprint(sheet->lines.decoder);
}

/* The rows */

/* sqlcmd puts dashes under each name, at least as many as it has letters. */
static bool underlines_header(const struct sheet *sheet) {
    const struct record *record = &sheet->record;
    if (sheet->setup.version == 1 || sheet->rows || record->extent != sheet->named_width)
        return false;
    size_t longest = 0;
    for (size_t i = 0; i < record->extent; i++) {
        size_t size = record->cells[i].size, letters = 0;
        for (const char *at = json_string_value(json_array_get(sheet->names, i)); *at; at++)
            letters += (*at & 0xc0) != 0x80;
        if (strspn(record->cells[i].text, "-") < size || size < letters)
            return false;
        longest = size_max(longest, size);
    }
    return longest > 1;
}

static bool is_row_count(struct sheet *sheet) {
    size_t count;
    if (sheet->record.extent > 1 || sheet->setup.version == 1 ||
        !record_counts_rows(*sheet->record.cells, &count) || !is_last_record(sheet))
        return false;
    if (count != sheet->rows)
        add_note(sheet, note_new(record_place(sheet), "this counts %zu rows, but %zu were read",
                                 count, sheet->rows));
    return true;
}

static bool says_total(const char *text) {
    static const char *const words[] = {"total", "totals", "total:", "grand total", "sum"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (lower_case(*text) == *words[i] && strcasecmp(text, words[i]) == 0)
            return true;
    return false;
}

static bool is_footer(struct sheet *sheet) {
    const struct cell *first = sheet->record.cells;
    while (first->size == 0 && first + 1 < sheet->record.cells + sheet->record.extent)
        first++;
    if (*first->text == '`')
        return sheet->record.count == 1 && strcmp(first->text, "```") == 0 && is_last_record(sheet);
    if (sheet->saw_total || !says_total(first->text))
        return is_row_count(sheet);
    sheet->saw_total = true;
    if (sheet->rows < 2 || !is_last_record(sheet))
        return false;
    bool kept = sheet->setup.keeps_all_rows;
    add_note(
        sheet,
        note_new(record_place(sheet), "%s",
                 kept ? "this looks like a row of totals, and has a prediction like any other row"
                      : "this row of totals is left out"));
    return !kept;
}

static void note_empty_rows(struct sheet *sheet) {
    const struct line_count *rows = &sheet->empty_rows, *lines = &sheet->empty_lines;
    if (rows->count)
        add_note(sheet,
                 note_new((struct place){sheet->setup.file, rows->first},
                          "a row of empty cells has a prediction like any other (%zu in all)",
                          rows->count));
    if (lines->count)
        add_note(sheet, note_new((struct place){sheet->setup.file, lines->first},
                                 "an empty line is no row, and has no prediction (%zu in all); "
                                 "write an empty cell as NaN",
                                 lines->count));
}

/* With one column, an empty line between rows may have been meant as a missing cell. */
static bool next_row(struct sheet *sheet, struct error *error) {
    if (sheet->is_pending) {
        sheet->is_pending = false;
        return true;
    }
    size_t line = sheet->lines.splitter.line;
    if (!next_record(sheet, error) || (underlines_header(sheet) && !next_record(sheet, error)))
        return false;
    if (sheet->record.extent && is_footer(sheet))
        sheet->record.extent = 0;
    bool counts =
        sheet->setup.keeps_all_rows && sheet->width == 1 && sheet->rows && sheet->record.extent;
    for (; counts && line < sheet->record.line; line++)
        count_line(&sheet->empty_lines, line);
    return true;
}

static bool fail_ragged(const struct sheet *sheet, struct error *error) {
    const struct origin *origin = sheet->setup.origin;
    size_t count = sheet->record.count;
    if (sheet->dialect.alignment.rule) {
        origin_set_error(origin, record_place(sheet), NULL, error,
                         "the row does not fit the columns that the dashes under the header show");
        return fail_hint(error, "export the table as CSV");
    }
    origin_set_error(origin, record_place(sheet), NULL, error,
                     "the row has %zu cell%s and %s has %zu", count, count == 1 ? "" : "s",
                     sheet->setup.layout.names ? "\"names\"" : "the header", sheet->named_width);
    return fail_hint(error, "put quotes around a cell with the delimiter in it%s",
                     origin->path ? ", or set \"delimiter\" or \"header_line\"" : "");
}

bool sheet_read(struct sheet *sheet, const struct cell **cells, struct place *place,
                struct error *error) {
    const struct record *record = &sheet->record;
    *cells = NULL;
    if (!next_row(sheet, error))
        return false;
    if (record->extent == 0) {
        note_empty_rows(sheet);
        return true;
    }
    if (record->extent > sheet->width || record->count < sheet->named_width)
        return fail_ragged(sheet, error);
    sheet->rows++;
    *place = record_place(sheet);
    *cells = record->cells;
    if (record->count < sheet->width) {
        for (size_t i = 0; i < sheet->width; i++)
            sheet->padded[i] = i < record->count ? record->cells[i] : (struct cell){""};
        *cells = sheet->padded;
    }
    return true;
}
