/* Splits a file into records, and leaves out what is not a row: a title, empty lines, a rule under
 * the header, and a last line that sums or counts the rows. */
#include "data/csv/file.h"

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

/* How many lines there are of some sort, and the first of them, for a warning. */
struct line_count {
    size_t count, first;
};

struct csv_file {
    struct csv_setup setup;
    struct line_buffer lines;
    struct csv_dialect dialect;
    struct csv_record record;
    bool is_pending; /* the record is a row that has not been given yet */

    json_t *names;
    size_t width, named_width; /* the second leaves out the unnamed columns at the end */
    struct cell *padded;
    size_t rows;
    bool saw_total;
    struct line_count empty_rows, empty_lines;
};

static struct row_place record_place(const struct csv_file *csv) {
    return (struct row_place){csv->setup.file, csv->record.line};
}

static void add_note(struct csv_file *csv, json_t *note) {
    json_array_append_new(csv->lines.notes, note);
}

static void count_line(struct line_count *lines, size_t line) {
    if (lines->count++ == 0)
        lines->first = line;
}

static bool is_last_record(const struct csv_file *csv) {
    const struct splitter *splitter = &csv->lines.splitter;
    const char *at = splitter->at;
    while (splitter->is_all && *at &&
           (strchr(" \t\r\n\"", *at) || strchr(splitter->delimiter, *at)))
        at++;
    return splitter->is_all && !*at;
}

/* Whether a record of empty cells is a row. With one column, only quotes tell it from a gap. */
static bool keeps_empty_record(struct csv_file *csv) {
    const struct csv_record *record = &csv->record;
    if (!csv->setup.keeps_all_rows || !csv->named_width)
        return false;
    bool is_row = record->count >= size_max(csv->named_width, 2) ||
                  (csv->named_width == 1 && record->starts_with_quote && csv->setup.version > 1);
    if (is_row)
        count_line(&csv->empty_rows, record->line);
    return is_row;
}

static bool check_split(const struct csv_file *csv, enum split_result result, struct error *error) {
    const struct table_origin *origin = csv->setup.origin;
    if (result == SPLIT_OPEN_QUOTE) {
        origin_set_error(origin, record_place(csv), NULL, error,
                         "the quote that opens cell %zu is not closed", csv->record.count);
        return fail_hint(error, "a quote within a quoted cell is written twice");
    }
    if (result == SPLIT_TOO_WIDE)
        return fail_in(origin, record_place(csv), NULL, error, "more than %d columns",
                       TABLE_COLUMNS_MAX);
    if (result == SPLIT_NEEDS_MORE && lines_bytes_left(&csv->lines) >= RECORD_MAX_BYTES)
        return fail_in(origin, record_place(csv), NULL, error,
                       "a row is longer than %d MiB, or a quote is not closed",
                       RECORD_MAX_BYTES >> 20);
    return true;
}

/* The next record that is not empty; at the end, one that is. */
static bool next_record(struct csv_file *csv, struct error *error) {
    struct csv_record *record = &csv->record;
    struct line_buffer *lines = &csv->lines;
    const struct alignment *alignment = &csv->dialect.alignment;
    for (size_t wanted = LOOKAHEAD_BYTES; lines_fill(lines, wanted, error);) {
        enum split_result result = alignment->rule
                                       ? alignment_split(alignment, &lines->splitter, record)
                                       : record_split(&lines->splitter, record);
        if (result == SPLIT_END)
            record->extent = 0;
        else if (result == SPLIT_RECORD && !record->extent && keeps_empty_record(csv))
            record->extent = 1;
        if (result == SPLIT_END || (result == SPLIT_RECORD && record->extent))
            return true;
        if (!check_split(csv, result, error))
            return false;
        wanted = result == SPLIT_RECORD ? LOOKAHEAD_BYTES : 2 * lines_bytes_left(lines) + 1;
    }
    return false;
}

/* The header */

static bool find_first_record(struct csv_file *csv, struct error *error) {
    const struct csv_layout *layout = &csv->setup.layout;
    struct line_buffer *lines = &csv->lines;
    struct csv_dialect *dialect = &csv->dialect;
    *dialect = (struct csv_dialect){csv->setup.version, .header_line = layout->header_line};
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
    if (!lines_skip_to(lines, dialect->header_line, error) || !next_record(csv, error))
        return false;
    if (csv->record.extent == 0)
        return fail(error, ERROR_BAD_DATA, "%s is empty%s", origin_file(lines->origin, lines->file),
                    layout->header_line > 1 ? " from its header_line on" : "");
    return check_split(csv,
                       csv->record.extent + dialect->has_row_names > TABLE_COLUMNS_MAX
                           ? SPLIT_TOO_WIDE
                           : SPLIT_RECORD,
                       error);
}

static void note_header(struct csv_file *csv) {
    struct row_place place = record_place(csv);
    if (csv->dialect.title_line)
        add_note(csv, note_new(place, "this is taken as the header, and the text above it as a "
                                      "title; \"header_line\" chooses another"));
    if (csv->dialect.lacks_header && csv->setup.origin->path)
        add_note(csv, note_new(place,
                               "this is taken as the header, but it looks like data. If "
                               "there is no header, list the columns in \"names\"; if "
                               "this is one, set \"header_line\" to %zu",
                               place.line));
    if (csv->dialect.has_row_names && !csv->record.starts_with_quote)
        add_note(csv, note_new(place, "the rows have one cell more than this header, so the "
                                      "first is taken as the row's name"));
}

static void take_header(struct csv_file *csv) {
    const struct csv_record *header = &csv->record;
    size_t shift = csv->dialect.has_row_names;
    csv->named_width = header->extent + shift;
    csv->width = size_min(header->count + shift, TABLE_COLUMNS_MAX);
    csv->padded = memory_new(csv->width, sizeof *csv->padded);
    for (size_t i = 0; i < csv->width; i++)
        csv->padded[i] = i < shift ? (struct cell){""} : header->cells[i - shift];
    csv->names = names_from_header(csv->padded, csv->width);
    note_header(csv);
}

static bool repeats_names(const struct csv_record *record, const json_t *names) {
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!names_match(record->cells[i].text, names_at(names, i)))
            return false;
    return true;
}

/* The names replace the header if there is one. */
static bool take_names(struct csv_file *csv, struct error *error) {
    const struct csv_record *first = &csv->record;
    struct csv_layout *layout = &csv->setup.layout;
    layout->names = csv->names = json_deep_copy(layout->names);
    csv->width = csv->named_width;
    if (first->extent > csv->width || first->count < csv->width) {
        origin_set_error(csv->setup.origin, record_place(csv), NULL, error,
                         "the line has %zu cell%s and \"names\" has %zu", first->count,
                         first->count == 1 ? "" : "s", csv->width);
        return fail_setting(csv->setup.origin, "names", error,
                            "give a name for each column, or set \"delimiter\"");
    }
    csv->is_pending =
        !layout->header_line && !csv->dialect.alignment.rule && !repeats_names(first, csv->names);
    return true;
}

struct csv_file *csv_file_open(const struct csv_setup *setup, struct error *error) {
    if (!origin_check_stop(setup->origin, setup->file, setup->stop, error))
        return NULL;
    const char *name = origin_file(setup->origin, setup->file);
    struct csv_file *csv = memory_new(1, sizeof *csv);
    csv->setup = *setup;
    csv->named_width = json_array_size(setup->layout.names);
    csv->lines =
        (struct line_buffer){setup->origin,
                             setup->file,
                             setup->stop,
                             json_array(),
                             decoder_open(setup->opener, name, setup->layout.encoding, error),
                             .splitter.line = 1};
    bool ok = csv->lines.decoder && find_first_record(csv, error);
    if (ok && setup->layout.names)
        ok = take_names(csv, error);
    else if (ok)
        take_header(csv);
    if (ok)
        return csv;
    csv_file_close(csv);
    return NULL;
}

void csv_file_close(struct csv_file *csv) {
    if (!csv)
        return;
    json_decref(csv->lines.notes);
    lines_done(&csv->lines);
    alignment_done(&csv->dialect.alignment);
    record_done(&csv->record);
    json_decref(csv->names);
    free(csv->padded);
    free(csv);
}

json_t *csv_file_names(const struct csv_file *csv) {
    return csv->names;
}

bool csv_file_lacks_header(const struct csv_file *csv) {
    return csv->dialect.lacks_header;
}

struct csv_layout csv_file_layout(const struct csv_file *csv) {
    struct csv_layout layout = csv->setup.layout;
    layout.delimiter = csv->dialect.delimiter;
    if (csv->dialect.title_line)
        layout.header_line = csv->dialect.header_line;
    return layout;
}

json_t *csv_file_notes(const struct csv_file *csv) {
    return csv->lines.notes;
}

uint64_t csv_file_fingerprint(const struct csv_file *csv) {
    return decoder_fingerprint(csv->lines.decoder);
}

/* The rows */

/* sqlcmd puts dashes under each name, at least as many as it has letters. */
static bool underlines_header(const struct csv_file *csv) {
    const struct csv_record *record = &csv->record;
    if (csv->setup.version == 1 || csv->rows || record->extent != csv->named_width)
        return false;
    size_t longest = 0;
    for (size_t i = 0; i < record->extent; i++) {
        size_t size = record->cells[i].size, letters = 0;
        for (const char *at = names_at(csv->names, i); *at; at++)
            letters += (*at & 0xc0) != 0x80;
        if (strspn(record->cells[i].text, "-") < size || size < letters)
            return false;
        longest = size_max(longest, size);
    }
    return longest > 1;
}

static bool is_row_count(struct csv_file *csv) {
    size_t count;
    if (csv->record.extent > 1 || csv->setup.version == 1 ||
        !record_counts_rows(*csv->record.cells, &count) || !is_last_record(csv))
        return false;
    if (count != csv->rows)
        add_note(csv, note_new(record_place(csv), "this counts %zu rows, but %zu were read", count,
                               csv->rows));
    return true;
}

static bool is_footer(struct csv_file *csv) {
    const struct cell *first = csv->record.cells;
    while (first->size == 0 && first + 1 < csv->record.cells + csv->record.extent)
        first++;
    if (*first->text == '`')
        return csv->record.count == 1 && strcmp(first->text, "```") == 0 && is_last_record(csv);
    if (csv->saw_total || !cell_says_total(first->text))
        return is_row_count(csv);
    csv->saw_total = true;
    if (csv->rows < 2 || !is_last_record(csv))
        return false;
    bool kept = csv->setup.keeps_all_rows;
    add_note(csv, note_of_totals(record_place(csv), kept));
    return !kept;
}

static void note_empty_rows(struct csv_file *csv) {
    const struct line_count *rows = &csv->empty_rows, *lines = &csv->empty_lines;
    if (rows->count)
        add_note(csv, note_new((struct row_place){csv->setup.file, rows->first},
                               "a row of empty cells has a prediction like any other (%zu in all)",
                               rows->count));
    if (lines->count)
        add_note(csv, note_new((struct row_place){csv->setup.file, lines->first},
                               "an empty line is no row, and has no prediction (%zu in all); "
                               "write an empty cell as NaN",
                               lines->count));
}

/* With one column, an empty line between rows may have been meant as a missing cell. */
static bool next_row(struct csv_file *csv, struct error *error) {
    if (csv->is_pending) {
        csv->is_pending = false;
        return true;
    }
    size_t line = csv->lines.splitter.line;
    if (!next_record(csv, error) || (underlines_header(csv) && !next_record(csv, error)))
        return false;
    if (csv->record.extent && is_footer(csv))
        csv->record.extent = 0;
    bool counts = csv->setup.keeps_all_rows && csv->width == 1 && csv->rows && csv->record.extent;
    for (; counts && line < csv->record.line; line++)
        count_line(&csv->empty_lines, line);
    return true;
}

static bool fail_ragged(const struct csv_file *csv, struct error *error) {
    const struct table_origin *origin = csv->setup.origin;
    size_t count = csv->record.count;
    if (csv->dialect.alignment.rule) {
        origin_set_error(origin, record_place(csv), NULL, error,
                         "the row does not fit the columns that the dashes under the header show");
        return fail_hint(error, "export the table as CSV");
    }
    origin_set_error(origin, record_place(csv), NULL, error,
                     "the row has %zu cell%s and %s has %zu", count, count == 1 ? "" : "s",
                     csv->setup.layout.names ? "\"names\"" : "the header", csv->named_width);
    return fail_hint(error, "put quotes around a cell with the delimiter in it%s",
                     origin->path ? ", or set \"delimiter\" or \"header_line\"" : "");
}

bool csv_file_read(struct csv_file *csv, const struct cell **cells, size_t *line,
                   struct error *error) {
    const struct csv_record *record = &csv->record;
    *cells = NULL;
    if (!next_row(csv, error))
        return false;
    if (record->extent == 0) {
        note_empty_rows(csv);
        return true;
    }
    if (record->extent > csv->width || record->count < csv->named_width)
        return fail_ragged(csv, error);
    csv->rows++;
    *line = record->line;
    *cells = record->cells;
    if (record->count < csv->width) {
        for (size_t i = 0; i < csv->width; i++)
            csv->padded[i] = i < record->count ? record->cells[i] : (struct cell){""};
        *cells = csv->padded;
    }
    return true;
}
