/* The splitter finds a whole record before it changes a byte, so it can start again once there is
 * more text. */
#include "data/csv/record.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"

enum {
    CELLS_MAX = 1 << 16
};

/* A bit in a cell's size, until its record is whole. */
#define QUOTED (~(SIZE_MAX >> 1))

struct scan {
    char *at;
    size_t lines;
};

static bool ends_cell(char c, char delimiter) {
    return c == delimiter || ((unsigned char)c <= '\r' && (c == '\n' || c == '\r' || c == '\0'));
}

static char *skip_blanks(char *at, char delimiter) {
    while ((*at == ' ' || *at == '\t') && *at != delimiter)
        at++;
    return at;
}

static enum split scan_cell(const struct splitter *splitter, struct scan *scan,
                            struct record *record) {
    const char delimiter = splitter->delimiter;
    /* Where spaces separate cells, several count as one. */
    char *start = skip_blanks(scan->at, (char)(delimiter == ' ' ? 0 : delimiter)), *at = start;
    struct cell *cell = &record->cells[record->count++];
    if (*start == '"') {
        size_t lines = 0;
        char *close = start + 1;
        for (; *close && (*close != '"' || close[1] == '"'); close += *close == '"' ? 2 : 1)
            lines += *close == '\n' || (*close == '\r' && close[1] != '\n');
        char *after = *close ? skip_blanks(close + 1, delimiter) : close;
        if (*close && ends_cell(*after, delimiter)) {
            *cell = (struct cell){start + 1, (size_t)(close - start - 1) | QUOTED};
            scan->at = after;
            scan->lines += lines;
            return SPLIT_RECORD;
        }
        if (lines || !*close) {
            record->line += scan->lines;
            return *close || splitter->is_all ? SPLIT_OPEN_QUOTE : SPLIT_NEEDS_MORE;
        }
        record->has_odd_quote = true; /* as in `"Big" Joe` */
    }
    while (!ends_cell(*at, delimiter))
        at++;
    *cell = (struct cell){start, (size_t)(at - start)};
    scan->at = at;
    return SPLIT_RECORD;
}

static struct cell unquote(struct cell cell) {
    char *end = cell.text + (cell.size & ~QUOTED);
    char *out = memchr(cell.text, '"', (size_t)(end - cell.text));
    if (!out)
        return (struct cell){cell.text, (size_t)(end - cell.text)};
    for (const char *at = out; at < end; at += *at == '"' ? 2 : 1)
        *out++ = *at;
    return (struct cell){cell.text, (size_t)(out - cell.text)};
}

static bool is_plain(char c) {
    return c > ' ' && c <= '~';
}

static void finish_cells(struct record *record) {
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

static bool make_room(struct record *record) {
    if (record->capacity == CELLS_MAX)
        return false;
    record->cells = memory_grow(record->cells, record->capacity, sizeof *record->cells);
    record->capacity = size_max(2 * record->capacity, 1);
    return true;
}

enum split record_split(struct splitter *splitter, struct record *record) {
    record->line = splitter->line;
    if (splitter->at == splitter->end)
        return splitter->is_all ? SPLIT_END : SPLIT_NEEDS_MORE;
    record->count = 0;
    record->has_odd_quote = false;
    struct scan scan = {splitter->at};
    for (;; scan.at++) {
        if (record->count == record->capacity && !make_room(record))
            return SPLIT_TOO_WIDE;
        enum split result = scan_cell(splitter, &scan, record);
        if (result != SPLIT_RECORD)
            return result;
        if (*scan.at != splitter->delimiter)
            break;
    }
    if (!splitter->is_all && splitter->end - scan.at < 2)
        return SPLIT_NEEDS_MORE;
    splitter->at = scan.at + (*scan.at != '\0') + (*scan.at == '\r' && scan.at[1] == '\n');
    splitter->line += scan.lines + 1;
    finish_cells(record);
    return SPLIT_RECORD;
}

void record_done(struct record *record) {
    free(record->cells);
    *record = (struct record){0};
}
