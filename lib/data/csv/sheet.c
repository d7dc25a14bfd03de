/* Feeds decoded text to the splitter, and leaves out what is not a row: a title, empty lines, and a
 * last line of totals. */
#include "data/csv/sheet.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/json.h"
#include "base/memory.h"
#include "data/csv/decoder.h"
#include "data/csv/dialect.h"
#include "data/csv/names.h"
#include "data/csv/table.h"

enum {
    RECORD_MAX_BYTES = 16 << 20,
    SAMPLE_BYTES = 32 << 10,
    SAMPLE_LINES = 8,
    LOOKAHEAD_BYTES = 4 << 10,
};

struct sheet {
    const struct origin *origin;
    size_t file;
    json_t *notes;
    struct decoder *decoder;
    bool knows_encoding;
    char *buffer;
    size_t capacity;
    struct splitter splitter;
    struct record record;

    json_t *names;
    size_t width, named_width; /* the second leaves out the unnamed columns at the end */
    struct cell *padded;
    size_t rows;
    bool saw_total;
    bool keeps_empty_rows; /* once the header is read */
};

static struct place place_at(const struct sheet *sheet, size_t line) {
    return (struct place){sheet->file, line};
}

static size_t bytes_left(const struct sheet *sheet) {
    return (size_t)(sheet->splitter.end - sheet->splitter.at);
}

/* The line that `end`, in the text that is left, is on. */
static size_t line_of(const struct sheet *sheet, const char *end) {
    size_t line = sheet->splitter.line;
    for (const char *at = sheet->splitter.at; at < end; at++)
        line += *at == '\n' || (*at == '\r' && at[1] != '\n');
    return line;
}

static bool check_encoding(struct sheet *sheet, const char *fresh, struct error *error) {
    enum csv_encoding encoding = decoder_encoding(sheet->decoder);
    if (decoder_is_stuck(sheet->decoder)) {
        origin_set_error(sheet->origin, place_at(sheet, line_of(sheet, sheet->splitter.end)), NULL,
                         error, "this is not valid %s", encoding == CSV_UTF8 ? "UTF-8" : "UTF-16");
        return fail_setting(sheet->origin, "encoding", error,
                            "set \"encoding\", or save the whole file as UTF-8");
    }
    if (encoding == CSV_WINDOWS_1252 && !sheet->knows_encoding) {
        while (*fresh && (unsigned char)*fresh < 0x80)
            fresh++;
        json_array_append_new(sheet->notes, note_new(place_at(sheet, line_of(sheet, fresh)),
                                                     "not UTF-8, so it is read as Windows-1252"));
        sheet->knows_encoding = true;
    }
    return true;
}

/* Reads until `wanted` bytes are left, or all. */
static bool fill(struct sheet *sheet, size_t wanted, struct error *error) {
    struct splitter *splitter = &sheet->splitter;
    size_t size = bytes_left(sheet), capacity = wanted + DECODER_READ_MAX_BYTES + 1;
    if (size >= wanted || splitter->is_all)
        return true;
    char *buffer = capacity > sheet->capacity ? malloc(capacity) : sheet->buffer;
    if (!buffer)
        return fail(error, ERROR_NO_MEMORY, "not enough memory for a row of %zu bytes", size);
    if (size)
        memmove(buffer, splitter->at, size);
    if (buffer != sheet->buffer) {
        free(sheet->buffer);
        sheet->buffer = buffer;
        sheet->capacity = capacity;
    }
    splitter->at = buffer;
    splitter->end = buffer + size;
    while (bytes_left(sheet) < wanted && !splitter->is_all) {
        char *fresh = splitter->end;
        size_t count;
        if (!decoder_read(sheet->decoder, fresh, &count, error))
            return false;
        splitter->end += count;
        *splitter->end = '\0';
        splitter->is_all = count == 0;
        if (!check_encoding(sheet, fresh, error))
            return false;
    }
    return true;
}

/* The next record that is not empty; at the end, one that is. */
static bool next_record(struct sheet *sheet, struct error *error) {
    struct record *record = &sheet->record;
    for (size_t wanted = LOOKAHEAD_BYTES; fill(sheet, wanted, error);) {
        enum split result = record_split(&sheet->splitter, record);
        struct place place = place_at(sheet, record->line);
        if (result == SPLIT_END)
            record->extent = 0;
        else if (!record->extent && sheet->keeps_empty_rows &&
                 record->count >= size_max(sheet->named_width, 2))
            record->extent = 1;
        if (result == SPLIT_END || (result == SPLIT_RECORD && record->extent))
            return true;
        if (result == SPLIT_OPEN_QUOTE) {
            origin_set_error(sheet->origin, place, NULL, error,
                             "the quote that opens cell %zu is not closed", record->count);
            return fail_hint(error, "a quote within a quoted cell is written twice");
        }
        if (result == SPLIT_TOO_WIDE)
            return fail_in(sheet->origin, place, NULL, error, "more than %d columns",
                           TABLE_COLUMNS_MAX);
        if (result == SPLIT_NEEDS_MORE && bytes_left(sheet) >= RECORD_MAX_BYTES)
            return fail_in(sheet->origin, place, NULL, error,
                           "a row is longer than %d MiB, or a quote is not closed",
                           RECORD_MAX_BYTES >> 20);
        wanted = result == SPLIT_RECORD ? LOOKAHEAD_BYTES : 2 * bytes_left(sheet) + 1;
    }
    return false;
}

/* Reads enough for several lines, however long they are. */
static bool fill_sample(struct sheet *sheet, struct error *error) {
    for (size_t wanted = SAMPLE_BYTES; fill(sheet, wanted, error); wanted *= 2)
        if (sheet->splitter.is_all || wanted >= RECORD_MAX_BYTES / 4 ||
            line_of(sheet, sheet->splitter.end) > sheet->splitter.line + SAMPLE_LINES)
            return true;
    return false;
}

/* By lines and not by records, since a title need not mind its quotes. */
static bool skip_to_line(struct sheet *sheet, size_t line, struct error *error) {
    struct splitter *splitter = &sheet->splitter;
    while (splitter->line < line && (bytes_left(sheet) || !splitter->is_all)) {
        if (!fill(sheet, LOOKAHEAD_BYTES, error))
            return false;
        char *next = dialect_next_line(splitter->at);
        if (next < splitter->end || splitter->is_all) {
            splitter->at = next;
            splitter->line++;
        } else {
            splitter->at = next - 1; /* it may be the first half of a line end */
        }
    }
    return true;
}

static bool read_header(struct sheet *sheet, const struct csv_settings *settings,
                        struct error *error) {
    struct dialect dialect = {.header_line = settings->header_line};
    if (!fill_sample(sheet, error))
        return false;
    dialect.delimiter =
        (char)(settings->delimiter ? *settings->delimiter : dialect_declared(sheet->splitter.at));
    if (!skip_to_line(sheet, dialect.header_line, error) || !fill_sample(sheet, error))
        return false;
    dialect_sniff(&sheet->splitter, &dialect);
    sheet->splitter.delimiter = dialect.delimiter;
    if (!skip_to_line(sheet, dialect.header_line, error) || !next_record(sheet, error))
        return false;

    const struct record *header = &sheet->record;
    if (header->extent == 0)
        return fail(error, ERROR_BAD_DATA, "%s is empty%s", origin_file(sheet->origin, sheet->file),
                    settings->header_line > 1 ? " from its header_line on" : "");
    if (header->extent > TABLE_COLUMNS_MAX)
        return fail_in(sheet->origin, place_at(sheet, header->line), NULL, error,
                       "more than %d columns", TABLE_COLUMNS_MAX);
    if (dialect.title_line)
        json_array_append_new(sheet->notes,
                              note_new(place_at(sheet, header->line),
                                       "this is taken as the header, and the text above it as a "
                                       "title; \"header_line\" chooses another"));
    sheet->named_width = header->extent;
    sheet->width = size_min(header->count, TABLE_COLUMNS_MAX);
    sheet->names = names_from_header(header->cells, sheet->width);
    sheet->padded = memory_new(sheet->width, sizeof *sheet->padded);
    return true;
}

struct sheet *sheet_open(const struct origin *origin, size_t file,
                         const struct csv_settings *settings, const struct opener *opener,
                         json_t *notes, struct error *error) {
    struct sheet *sheet = memory_new(1, sizeof *sheet);
    *sheet = (struct sheet){origin, file, notes, .splitter.line = 1,
                            .knows_encoding = settings->encoding != CSV_ENCODING_AUTO};
    sheet->decoder = decoder_open(opener, origin_file(origin, file), settings->encoding, error);
    if (sheet->decoder && read_header(sheet, settings, error)) {
        sheet->keeps_empty_rows = settings->keeps_empty_rows;
        return sheet;
    }
    sheet_close(sheet);
    return NULL;
}

void sheet_close(struct sheet *sheet) {
    if (!sheet)
        return;
    decoder_close(sheet->decoder);
    record_done(&sheet->record);
    json_decref(sheet->names);
    free(sheet->padded);
    free(sheet->buffer);
    free(sheet);
}

json_t *sheet_names(const struct sheet *sheet) {
    return sheet->names;
}

char sheet_delimiter(const struct sheet *sheet) {
    return sheet->splitter.delimiter;
}

uint64_t sheet_fingerprint(const struct sheet *sheet) {
    return decoder_fingerprint(sheet->decoder);
}

static bool is_last_record(const struct sheet *sheet) {
    const char blanks[] = {' ', '\t', '\r', '\n', '"', sheet->splitter.delimiter, '\0'};
    return sheet->splitter.is_all && !sheet->splitter.at[strspn(sheet->splitter.at, blanks)];
}

static bool says_total(const char *text) {
    static const char *const words[] = {"total", "totals", "total:", "grand total", "sum"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (lower_case(*text) == *words[i] && strcasecmp(text, words[i]) == 0)
            return true;
    return false;
}

/* Rows to predict are never totals: each of them is owed an answer. */
static bool is_footer(struct sheet *sheet) {
    const struct cell *first = sheet->record.cells;
    while (first->size == 0 && first + 1 < sheet->record.cells + sheet->record.extent)
        first++;
    if (*first->text == '`')
        return sheet->record.count == 1 && strcmp(first->text, "```") == 0 && is_last_record(sheet);
    if (sheet->saw_total || !sheet->origin->path || !says_total(first->text))
        return false;
    sheet->saw_total = true;
    if (sheet->rows < 2 || !is_last_record(sheet))
        return false;
    json_array_append_new(sheet->notes, note_new(place_at(sheet, sheet->record.line),
                                                 "this row of totals is left out"));
    return true;
}

bool sheet_read(struct sheet *sheet, const struct cell **cells, struct place *place,
                struct error *error) {
    const struct record *record = &sheet->record;
    *cells = NULL;
    if (!next_record(sheet, error))
        return false;
    if (record->extent == 0 || is_footer(sheet))
        return true;
    *place = place_at(sheet, record->line);
    if (record->extent > sheet->width || record->count < sheet->named_width) {
        origin_set_error(sheet->origin, *place, NULL, error,
                         "the row has %zu cell%s and the header has %zu", record->count,
                         record->count == 1 ? "" : "s", sheet->named_width);
        return fail_hint(error, "put quotes around a cell with the delimiter in it%s",
                         sheet->origin->path ? ", or set \"delimiter\" or \"header_line\"" : "");
    }
    sheet->rows++;
    *cells = record->cells;
    if (record->count < sheet->width) {
        for (size_t i = 0; i < sheet->width; i++)
            sheet->padded[i] = i < record->count ? record->cells[i] : (struct cell){""};
        *cells = sheet->padded;
    }
    return true;
}
