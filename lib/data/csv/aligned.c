/* Bars show the cells best, since some characters take two places on a terminal. Where there are no
 * bars, or a cell has one in it, the places in the rule show them. Quotes are ordinary text. */
#include "data/csv/aligned.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "data/table/table.h"

enum {
    DASHES_MIN = 3 /* in some column; fewer may be a row of missing cells */
};

static const char *const dashes[] = {"-", "─", ":", NULL};
static const char *const joints[] = {"+", "|", "┼", "├", "┤", "┌", "┬", "┐", "└", "┴", "┘", NULL};
static const char *const bars[] = {"|", "│", NULL};

/* The size in bytes of the one that `text` starts with, or 0. */
static size_t match(const char *text, const char *const *marks) {
    for (; *marks; marks++)
        if (*text == **marks && text_after(text, *marks))
            return strlen(*marks);
    return 0;
}

static char *next_character(const char *at) {
    do
        at++;
    while ((*at & 0xc0) == 0x80);
    return (char *)at;
}

static void add_span(struct alignment *alignment, size_t start) {
    alignment->spans = memory_grow(alignment->spans, alignment->count, sizeof *alignment->spans);
    alignment->spans[alignment->count++] = (struct column_span){start, start};
}

/* Returns the width of the widest, or 0 if the line is no rule. */
static size_t find_spans(struct alignment *alignment, const char *text, const char *end) {
    size_t widest = 0, place = 0;
    bool in_span = false;
    for (const char *at = text; at < end; at = next_character(at), place++) {
        bool is_dash = match(at, dashes), is_joint = match(at, joints);
        if ((!is_dash && !is_joint && *at != ' ') || alignment->count > TABLE_COLUMNS_MAX)
            return 0;
        alignment->has_bars |= is_joint;
        if (is_dash && !in_span)
            add_span(alignment, place);
        in_span = is_dash;
        if (is_dash) {
            struct column_span *span = &alignment->spans[alignment->count - 1];
            widest = size_max(widest, ++span->end - span->start);
        }
    }
    return widest;
}

bool alignment_read(struct alignment *alignment, const char *text) {
    size_t size = strcspn(text, "\r\n");
    *alignment = (struct alignment){.is_boxed = match(text, joints) > 0};
    if (find_spans(alignment, text, text + size) < DASHES_MIN ||
        (alignment->count < 2 && !alignment->is_boxed)) {
        alignment_done(alignment);
        return false;
    }
    alignment->rule = text_new("%.*s", (int)size, text);
    return true;
}

void alignment_done(struct alignment *alignment) {
    free(alignment->rule);
    free(alignment->spans);
    *alignment = (struct alignment){0};
}

static bool is_rule(const struct alignment *alignment, struct cell line) {
    return (line.size == strlen(alignment->rule) &&
            !memcmp(line.text, alignment->rule, line.size)) ||
           (alignment->is_boxed && text_after(line.text, "└"));
}

static bool add_cell(struct csv_record *record, char *start, const char *end) {
    return record_add_cell(record, (struct cell){start, (size_t)(end - start)});
}

static bool split_at_bars(const struct alignment *alignment, struct cell line,
                          struct csv_record *record) {
    char *end = line.text + line.size;
    char *start = line.text + (alignment->is_boxed ? match(line.text, bars) : 0);
    record->count = 0;
    for (char *at = start; at < end; at++) {
        size_t bar = match(at, bars);
        if (bar && !add_cell(record, start, at))
            return false;
        start = bar ? at + bar : start;
    }
    return (alignment->is_boxed && record->count > 0) || add_cell(record, start, end);
}

/* Whether the line has a bar or a space, whichever is due, in the place after each column. */
static bool fits_places(const struct alignment *alignment, struct cell line) {
    const char *at = line.text, *end = at + line.size;
    for (size_t i = 0, place = 0; i + !alignment->is_boxed < alignment->count; i++) {
        for (; at < end && place < alignment->spans[i].end; place++)
            at = next_character(at);
        if (alignment->has_bars ? !match(at, bars) : at < end && *at != ' ')
            return false;
    }
    return true;
}

static void split_at_places(const struct alignment *alignment, struct cell line,
                            struct csv_record *record) {
    char *at = line.text, *end = at + line.size;
    record->count = 0;
    for (size_t i = 0, place = 0; i < alignment->count; i++) {
        for (; at < end && place < alignment->spans[i].start; place++)
            at = next_character(at);
        char *start = at;
        bool takes_rest = i + 1 == alignment->count && !alignment->is_boxed;
        for (; at < end && (takes_rest || place < alignment->spans[i].end); place++)
            at = next_character(at);
        (void)add_cell(record, start, at); /* there are few enough */
    }
}

static bool split_line(const struct alignment *alignment, struct cell line,
                       struct csv_record *record) {
    size_t ignored;
    record->count = 0;
    if (line.size == 0 || is_rule(alignment, line))
        return add_cell(record, line.text, line.text);
    if (record_counts_rows(line, &ignored))
        return record_add_cell(record, line);
    if (!(alignment->has_bars ? split_at_bars(alignment, line, record)
                              : record_add_cell(record, line)))
        return false;
    if (record->count != alignment->count && fits_places(alignment, line))
        split_at_places(alignment, line, record);
    return true;
}

bool alignment_fits(const struct alignment *alignment, const char *text) {
    struct cell line = {(char *)text, strcspn(text, "\r\n")};
    struct csv_record record = {0};
    bool fits = (!alignment->is_boxed || match(text, bars)) &&
                split_line(alignment, line, &record) && record.count == alignment->count;
    record_done(&record);
    return fits;
}

enum split_result alignment_split(const struct alignment *alignment, struct splitter *splitter,
                                  struct csv_record *record) {
    struct cell line = {splitter->at, strcspn(splitter->at, "\r\n")};
    char *end = line.text + line.size;
    record->line = splitter->line;
    if (!splitter->is_all && splitter->end - end < 2)
        return SPLIT_NEEDS_MORE;
    if (splitter->at == splitter->end)
        return SPLIT_END;
    if (!split_line(alignment, line, record))
        return SPLIT_TOO_WIDE;
    splitter->at = text_next_line(end);
    splitter->line++;
    record_finish(record);
    return SPLIT_RECORD;
}
