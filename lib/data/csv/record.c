/* The splitter finds a whole record before it changes a byte, so it can start again once there is
 * more text. */
#include "data/csv/record.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

enum {
    CELLS_MAX = 1 << 16
};

/* Bits in a cell's size, until its record is whole. */
#define QUOTED (~(SIZE_MAX >> 1))
#define ESCAPED (QUOTED >> 1)

struct record_cursor {
    char *at;
    size_t lines;
    const char *delimiter;
    size_t delimiter_bytes;
};

static inline bool is_delimiter(const struct record_cursor *cursor, const char *at) {
    return *at == *cursor->delimiter &&
           (cursor->delimiter_bytes == 1 ||
            strncmp(at, cursor->delimiter, cursor->delimiter_bytes) == 0);
}

static inline bool ends_line(char c) {
    return (unsigned char)c <= '\r' && (c == '\n' || c == '\r' || c == '\0');
}

static inline char *find_cell_end(const struct record_cursor *cursor, char *at) {
    for (const char first = *cursor->delimiter;; at++) {
        while (*at != first && !ends_line(*at))
            at++;
        if (*at != first || is_delimiter(cursor, at))
            return at;
    }
}

/* Where spaces separate cells, several before a cell count as one. */
static inline char *skip_blanks(const struct record_cursor *cursor, char *at, bool before_cell) {
    while (
        (*at == ' ' || *at == '\t') &&
        (!is_delimiter(cursor, at) || (before_cell && *at == ' ' && cursor->delimiter_bytes == 1)))
        at++;
    return at;
}

/* Whether these two bytes within quotes stand for one quote. R leaves a backslash as it is, so one
 * may also be the last of its cell. */
static bool is_inner_quote(const char *at, bool is_from_r) {
    if (*at == '\\')
        return is_from_r && at[1] == '"' && !ends_line(at[2]) && at[2] != '\t';
    return *at == '"' && at[1] == '"';
}

static char *find_closing_quote(char *at, bool is_from_r, size_t *lines) {
    for (; *at; at++) {
        if (is_inner_quote(at, is_from_r))
            at++;
        else if (*at == '"')
            break;
        *lines += *at == '\n' || (*at == '\r' && at[1] != '\n');
    }
    return at;
}

/* R puts no quotes around a date with a time, even where spaces separate cells. */
static bool time_follows_date(const char *start, const char *end) {
    return end - start == (ptrdiff_t)strlen("2024-01-31") && start[4] == '-' && *end == ' ' &&
           is_digit(end[1]) && is_digit(end[2]) && end[3] == ':';
}

static enum split_result scan_cell(const struct splitter *splitter, struct record_cursor *cursor,
                                   struct csv_record *record) {
    char *start = skip_blanks(cursor, cursor->at, true);
    struct cell *cell = &record->cells[record->count++];
    if (*start == '"') {
        size_t lines = 0;
        char *close = find_closing_quote(start + 1, splitter->is_from_r, &lines);
        char *after = *close ? skip_blanks(cursor, close + 1, false) : close;
        if (*close && (ends_line(*after) || is_delimiter(cursor, after))) {
            size_t marks = QUOTED | (splitter->is_from_r ? ESCAPED : 0);
            *cell = (struct cell){start + 1, (size_t)(close - start - 1) | marks};
            cursor->at = after;
            cursor->lines += lines;
            return SPLIT_RECORD;
        }
        if (lines || !*close) {
            record->line += cursor->lines;
            bool is_cut = (size_t)(splitter->end - after) < cursor->delimiter_bytes;
            return is_cut && !splitter->is_all ? SPLIT_NEEDS_MORE : SPLIT_OPEN_QUOTE;
        }
        record->has_odd_quote = true; /* as in `"Big" Joe` */
    }
    cursor->at = find_cell_end(cursor, start);
    if (splitter->is_from_r && time_follows_date(start, cursor->at))
        cursor->at = find_cell_end(cursor, cursor->at + 1);
    *cell = (struct cell){start, (size_t)(cursor->at - start)};
    return SPLIT_RECORD;
}

static struct cell unquote(struct cell cell) {
    char *end = cell.text + (cell.size & ~(QUOTED | ESCAPED)), *out = cell.text;
    if (!memchr(cell.text, '"', (size_t)(end - cell.text)))
        return (struct cell){cell.text, (size_t)(end - cell.text)};
    for (const char *at = out; at < end; at++) {
        at += at + 1 < end && is_inner_quote(at, cell.size & ESCAPED);
        *out++ = *at;
    }
    return (struct cell){cell.text, (size_t)(out - cell.text)};
}

static bool is_plain(char c) {
    return c > ' ' && c <= '~';
}

void record_finish(struct csv_record *record) {
    record->starts_with_quote = record->cells->size & QUOTED;
    record->extent = 0;
    for (size_t i = 0; i < record->count; i++) {
        struct cell cell = record->cells[i];
        if (cell.size & QUOTED)
            cell = unquote(cell);
        if (cell.size && !(is_plain(*cell.text) && is_plain(cell.text[cell.size - 1])))
            cell = cell_trim(cell);
        cell.text[cell.size] = '\0';
        record->cells[i] = cell;
        record->extent = cell.size ? i + 1 : record->extent;
    }
}

static bool make_room(struct csv_record *record) {
    if (record->capacity == CELLS_MAX)
        return false;
    record->cells = memory_grow(record->cells, record->capacity, sizeof *record->cells);
    record->capacity = size_max(2 * record->capacity, 1);
    return true;
}

bool record_add_cell(struct csv_record *record, struct cell cell) {
    if (record->count == record->capacity && !make_room(record))
        return false;
    record->cells[record->count++] = cell;
    return true;
}

enum split_result record_split(struct splitter *splitter, struct csv_record *record) {
    record->line = splitter->line;
    if (splitter->at == splitter->end)
        return splitter->is_all ? SPLIT_END : SPLIT_NEEDS_MORE;
    record->count = 0;
    record->has_odd_quote = false;
    struct record_cursor cursor = {splitter->at, 0, splitter->delimiter,
                                   strlen(splitter->delimiter)};
    for (;; cursor.at += cursor.delimiter_bytes) {
        if (record->count == record->capacity && !make_room(record))
            return SPLIT_TOO_WIDE;
        enum split_result result = scan_cell(splitter, &cursor, record);
        if (result != SPLIT_RECORD)
            return result;
        if (*cursor.at != *cursor.delimiter)
            break;
    }
    if (!splitter->is_all && splitter->end - cursor.at < 2)
        return SPLIT_NEEDS_MORE;
    splitter->at = cursor.at + (*cursor.at != '\0') + (*cursor.at == '\r' && cursor.at[1] == '\n');
    splitter->line += cursor.lines + 1;
    record_finish(record);
    return SPLIT_RECORD;
}

void record_done(struct csv_record *record) {
    free(record->cells);
    *record = (struct csv_record){0};
}

bool record_counts_rows(struct cell line, size_t *count) {
    bool bracketed = *line.text == '(';
    if (!is_digit(line.text[bracketed]))
        return false;
    char *after;
    *count = strtoull(line.text + bracketed, &after, 10);
    const char *rest = text_after(after, " row");
    if (!rest)
        return false;
    rest += text_after(rest, "(s)") ? strlen("(s)") : *rest == 's';
    return bracketed ? *rest == ')' || text_after(rest, " affected)")
                     : text_after(rest, " in set") != NULL;
}
