/* The delimiter is the one that gives the most records the same width. The header is the first
 * record, unless a later one looks like names and all before it look like a title. Any thread. */
#include "data/csv/dialect.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"

enum {
    RECORDS_MAX = 100,
    TITLE_RECORDS_MAX = 40,
};

/* Of a record that is not empty. */
struct outline {
    size_t line, count, filled;
    bool has_values, has_odd_quote, follows_gap, is_comment;
    bool lacks_only_first; /* as a header over an index column does */
};

struct sample {
    struct outline records[RECORDS_MAX];
    size_t count;
    size_t width, votes; /* the commonest count of cells, and how many records have it */
};

char *dialect_next_line(const char *text) {
    text += strcspn(text, "\r\n");
    return (char *)text + (*text != '\0') + (*text == '\r' && text[1] == '\n');
}

/* A year may be a name. */
static bool is_value(struct cell cell) {
    struct reading reading;
    cell_read(cell, NULL, &reading);
    return reading.kind == KIND_DATE ||
           (reading.kind == KIND_NUMBER &&
            !(cell.size == 4 && reading.value >= 1900 && reading.value <= 2100));
}

static struct outline outline_of(const struct record *record) {
    struct outline outline = {record->line, record->count, .has_odd_quote = record->has_odd_quote,
                              .is_comment = *record->cells->text == '#'};
    for (size_t i = 0; i < record->extent; i++) {
        outline.filled += record->cells[i].size > 0;
        outline.has_values = outline.has_values || is_value(record->cells[i]);
    }
    outline.lacks_only_first = record->cells->size == 0 && outline.filled + 1 == record->count;
    return outline;
}

static void find_width(struct sample *sample) {
    for (size_t i = 0; i < sample->count; i++) {
        size_t width = sample->records[i].count, votes = 0;
        for (size_t j = 0; j < sample->count; j++)
            votes += sample->records[j].count == width && !sample->records[j].has_odd_quote;
        if (votes > sample->votes || (votes == sample->votes && width > sample->width)) {
            sample->width = width;
            sample->votes = votes;
        }
    }
}

static void take_sample(struct splitter text, char delimiter, struct sample *sample) {
    size_t size = (size_t)(text.end - text.at);
    char *copy = memcpy(memory_new(size + 1, 1), text.at, size);
    struct splitter splitter = {copy, copy + size, text.is_all, delimiter, text.line};
    struct record record = {0};
    *sample = (struct sample){0};
    bool gap = false;
    while (sample->count < RECORDS_MAX && record_split(&splitter, &record) == SPLIT_RECORD) {
        if (record.extent) {
            sample->records[sample->count] = outline_of(&record);
            sample->records[sample->count++].follows_gap = gap;
        }
        gap = record.extent == 0;
    }
    find_width(sample);
    record_done(&record);
    free(copy);
}

/* A tie goes to the earlier one, as commas are the likeliest to be part of a cell. A delimiter that
 * splits only the first record beats one that splits nothing, so that its rows are called ragged.
 */
static char choose_delimiter(const struct splitter *text) {
    char best = ',';
    size_t best_score = 0;
    for (const char *delimiter = "\t;,|"; *delimiter; delimiter++) {
        struct sample sample;
        if (!memchr(text->at, *delimiter, (size_t)(text->end - text->at)))
            continue;
        take_sample(*text, *delimiter, &sample);
        /* Rows that end in a separator have one cell more than a header that does not. */
        size_t first = sample.records[0].count;
        size_t score = sample.width > 1 ? 4 * sample.votes + 2 * (first > 1) : first > 1;
        score += first > 1 && first + 1 == sample.width ? 3 : 0;
        if (score > best_score) {
            best = *delimiter;
            best_score = score;
        }
    }
    return best;
}

static bool is_title_of(const struct outline *title, const struct outline *header) {
    if (title->is_comment && title->count != header->count)
        return true;
    if (title->has_values && header->follows_gap)
        return title->filled <= header->filled;
    return title->filled < header->filled && !title->lacks_only_first &&
           (title->filled <= 2 || 2 * title->filled <= header->filled + 1);
}

static bool is_header(const struct sample *sample, size_t index) {
    const struct outline *header = &sample->records[index];
    size_t below = header[1].count;
    bool under_line_of_text = header->follows_gap && header[-1].count == 1;
    if ((header->has_values && !under_line_of_text) || header->count > below + 1 ||
        below > header->count + 1 || header->filled > sample->width)
        return false;
    for (size_t i = 0; i < index; i++)
        if (!is_title_of(&sample->records[i], header))
            return false;
    return true;
}

char dialect_declared(const char *text) {
    text += *text == '"';
    if (strncasecmp(text, "sep=", 4) != 0 || strchr("\"\r\n", text[4]) || (text[4] & 0x80) ||
        (text[5] != text[4] && !strchr("\"\r\n", text[5])))
        return '\0';
    return text[4];
}

void dialect_sniff(const struct splitter *text, struct dialect *dialect) {
    struct splitter rest = *text;
    char declared = dialect_declared(rest.at);
    if (declared || strncmp(rest.at, "```", 3) == 0) {
        rest.at = dialect_next_line(rest.at);
        rest.line++;
    }
    if (!dialect->delimiter)
        dialect->delimiter = (char)(declared ? declared : choose_delimiter(&rest));
    if (dialect->header_line)
        return;
    struct sample sample;
    take_sample(rest, dialect->delimiter, &sample);
    dialect->header_line = rest.line;
    for (size_t i = 1; i + 1 < sample.count && i <= TITLE_RECORDS_MAX; i++)
        if (is_header(&sample, i)) {
            dialect->header_line = sample.records[i].line;
            dialect->title_line = sample.records[0].line;
        }
}
