/* The delimiter is the one that gives the most records the same width. The header is the first
 * record, unless a later one looks like names and all before it look like a title. Any thread. */
#include "data/csv/dialect.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "base/text.h"

enum {
    RECORDS_MAX = 100,
    TITLE_RECORDS_MAX = 40,
    RULE_LINE_MAX = 6,
};

/* What matters here of a record that is not empty. */
struct record_outline {
    size_t line, count, filled;
    bool has_values, has_odd_quote, follows_gap, is_comment, starts_with_quote, ends_filled;
    bool lacks_only_first; /* as a header over an index column does */
};

struct dialect_sample {
    struct record_outline records[RECORDS_MAX];
    size_t count;
    size_t width, votes; /* the commonest count of cells, and how many records have it */
};

/* Whether it is a number or a date. A year does not count, since it may name a column. */
static bool is_value(struct cell cell) {
    struct parsed_cell parsed;
    cell_parse(cell, NULL, &parsed);
    return parsed.kind == KIND_DATE ||
           (parsed.kind == KIND_NUMBER &&
            !(cell.size == 4 && parsed.value >= 1900 && parsed.value <= 2100));
}

static struct record_outline outline_of(const struct csv_record *record) {
    struct record_outline outline = {record->line,
                                     record->count,
                                     .has_odd_quote = record->has_odd_quote,
                                     .is_comment = *record->cells->text == '#',
                                     .starts_with_quote = record->starts_with_quote,
                                     .ends_filled = record->extent == record->count};
    for (size_t i = 0; i < record->extent; i++) {
        outline.filled += record->cells[i].size > 0;
        outline.has_values = outline.has_values || is_value(record->cells[i]);
    }
    outline.lacks_only_first = record->cells->size == 0 && outline.filled + 1 == record->count;
    return outline;
}

static void find_width(struct dialect_sample *sample) {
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

/* Splitting changes the text, so this makes a copy of it. The caller frees that. */
static char *copy_text(struct splitter *text, const char *delimiter) {
    size_t size = (size_t)(text->end - text->at);
    char *copy = memcpy(memory_new(size + 1, 1), text->at, size);
    text->at = copy;
    text->end = copy + size;
    text->delimiter = delimiter;
    return copy;
}

static void take_sample(struct splitter splitter, const char *delimiter,
                        struct dialect_sample *sample) {
    char *copy = copy_text(&splitter, delimiter);
    struct csv_record record = {0};
    *sample = (struct dialect_sample){0};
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
static const char *choose_delimiter(const struct splitter *text, int version) {
    static const char *const delimiters[] = {"\t", ";", ",", "|", "::"};
    const char *best = ",";
    size_t best_score = 0;
    for (size_t i = 0; i < COUNT_OF(delimiters) - (version == 1); i++) {
        const char *delimiter = delimiters[i];
        struct dialect_sample sample;
        if (!strstr(text->at, delimiter))
            continue;
        take_sample(*text, delimiter, &sample);
        /* Rows that end in a separator have one cell more than a header that does not. */
        size_t first = sample.records[0].count;
        size_t score = sample.width > 1 ? 4 * sample.votes + 2 * (first > 1) : first > 1;
        score += first > 1 && first + 1 == sample.width ? 3 : 0;
        if (score > best_score && (first > 1 || !delimiter[1])) {
            best = delimiter;
            best_score = score;
        }
    }
    return best;
}

static bool is_title_of(const struct record_outline *title, const struct record_outline *header) {
    if (title->is_comment && title->count != header->count)
        return true;
    if (title->has_values && header->follows_gap)
        return title->filled <= header->filled;
    return title->filled < header->filled && !title->lacks_only_first &&
           (title->filled <= 2 || 2 * title->filled <= header->filled + 1);
}

static bool is_header(const struct dialect_sample *sample, size_t index) {
    const struct record_outline *header = &sample->records[index];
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

/* Whether the first line is names in quotes with spaces between, as R's write.table writes it. */
static bool has_spaced_names(const char *text) {
    for (size_t count = 1; *text == '"'; count++, text++) {
        text += 1 + strcspn(text + 1, "\"\r\n");
        if (*text++ != '"')
            return false;
        if (*text != ' ')
            return count > 1 && strchr("\r\n", *text);
    }
    return false;
}

/* Dashes may also underline a title, or be a row of missing cells. A table's rule lies between two
 * lines that fit it, of which the upper one reaches the last column. */
static bool is_table_rule(const struct alignment *alignment, const char *above, const char *below) {
    return alignment_fits(alignment, above) && alignment_fits(alignment, below) &&
           (alignment->has_bars ||
            strcspn(above, "\r\n") > alignment->spans[alignment->count - 1].start);
}

/* The header of an aligned table is above its rule, and in a box also below another. */
static bool find_alignment(const struct splitter *text, struct csv_dialect *dialect) {
    const char *above = text->at, *line = text_next_line(above);
    size_t lines = dialect->header_line ? 1 : RULE_LINE_MAX;
    for (size_t i = 0; i < lines; i++, above = line, line = text_next_line(line)) {
        if (!alignment_read(&dialect->alignment, line))
            continue;
        const char *delimiter = dialect->alignment.has_bars ? "|" : " ";
        bool has_title = i > dialect->alignment.is_boxed;
        bool starts_earlier = has_title && (dialect->alignment.has_bars
                                                ? alignment_fits(&dialect->alignment, text->at)
                                                : *dialect->delimiter != '\0');
        if (!starts_earlier && is_table_rule(&dialect->alignment, above, text_next_line(line)) &&
            (!*dialect->delimiter || strcmp(dialect->delimiter, delimiter) == 0)) {
            dialect->title_line = has_title ? text->line : 0;
            dialect->header_line = text->line + i;
            text_format(dialect->delimiter, sizeof dialect->delimiter, "%s", delimiter);
            return true;
        }
        alignment_done(&dialect->alignment);
    }
    return false;
}

/* Rows that all have a cell too many may as well have a delimiter in a cell. R quotes the names of
 * rows and columns alike, unless tabs separate them. */
static bool has_row_names(const struct dialect_sample *sample, const char *delimiter) {
    const struct record_outline *header = sample->records;
    bool ends_filled = false;
    for (const struct record_outline *row = header + 1; row < header + sample->count; row++) {
        bool quoted = header->starts_with_quote && row->starts_with_quote;
        if (row->count != header->count + 1 || !(quoted || strcmp(delimiter, "\t") == 0))
            return false;
        ends_filled |= row->ends_filled;
    }
    return ends_filled;
}

static void find_title(const struct dialect_sample *sample, struct csv_dialect *dialect) {
    for (size_t i = 1; i + 1 < sample->count && i <= TITLE_RECORDS_MAX; i++)
        if (is_header(sample, i)) {
            dialect->header_line = sample->records[i].line;
            dialect->title_line = sample->records[0].line;
        }
}

/* Whether the names that are numbers count up, as pandas names columns by default. */
static bool counts_up(const struct csv_record *header) {
    size_t count = 0;
    for (size_t i = 0; i < header->count; i++) {
        const char *text = header->cells[i].text;
        if (is_value(header->cells[i]) &&
            (text[strspn(text, "0123456789")] || strtoull(text, NULL, 10) != count++))
            return false;
    }
    return count > 1;
}

/* What the cells below one name are like. */
struct cells_below {
    bool has_value, has_text, has_name;
};

static void look_below(struct splitter *splitter, const struct csv_record *header,
                       struct cells_below *below) {
    struct csv_record row = {0};
    for (size_t rows = 0; rows < RECORDS_MAX && record_split(splitter, &row) == SPLIT_RECORD;
         rows++) {
        size_t width = size_min(row.count, header->count), same = 0;
        for (size_t i = 0; i < width; i++)
            same += strcmp(row.cells[i].text, header->cells[i].text) == 0;
        for (size_t i = 0; i < width && same < header->count; i++) {
            struct parsed_cell parsed;
            cell_parse(row.cells[i], NULL, &parsed);
            below[i].has_value |= parsed.kind <= KIND_DATE;
            below[i].has_text |= parsed.kind == KIND_TEXT;
            below[i].has_name |=
                row.cells[i].size && !strcmp(row.cells[i].text, header->cells[i].text);
        }
    }
    record_done(&row);
}

/* Text above a column of numbers shows that the line is a header. Failing that, a number above
 * numbers shows that it is a row, and so do texts that come again in their columns. */
static bool looks_like_row(const struct csv_record *header, const struct cells_below *below) {
    size_t values = 0, repeats = 0;
    for (size_t i = 0; i < header->count; i++) {
        struct parsed_cell parsed;
        cell_parse(header->cells[i], NULL, &parsed);
        if (parsed.kind == KIND_TEXT && below[i].has_value && !below[i].has_text)
            return false;
        values += below[i].has_value && is_value(header->cells[i]);
        repeats += below[i].has_name;
    }
    return values ? !counts_up(header) : 2 * repeats >= header->count;
}

static bool lacks_header(struct splitter splitter, const char *delimiter) {
    char *copy = copy_text(&splitter, delimiter);
    struct csv_record header = {0};
    bool lacks = false;
    if (record_split(&splitter, &header) == SPLIT_RECORD) {
        struct cells_below *below = memory_new(header.count, sizeof *below);
        look_below(&splitter, &header, below);
        lacks = looks_like_row(&header, below);
        free(below);
    }
    record_done(&header);
    free(copy);
    return lacks;
}

static void find_delimiter(const struct splitter *text, char declared,
                           struct csv_dialect *dialect) {
    bool has_spaces = dialect->version > 1 && has_spaced_names(text->at);
    if (!*dialect->delimiter)
        text_format(dialect->delimiter, sizeof dialect->delimiter, "%s",
                    declared     ? (char[]){declared, '\0'}
                    : has_spaces ? " "
                                 : choose_delimiter(text, dialect->version));
    dialect->is_from_r = has_spaces && strcmp(dialect->delimiter, " ") == 0;
}

void dialect_sniff(const struct splitter *text, bool is_headless, struct csv_dialect *dialect) {
    struct splitter rest = *text;
    char declared = dialect_declared(rest.at);
    if (declared || strncmp(rest.at, "```", 3) == 0) {
        rest.at = text_next_line(rest.at);
        rest.line++;
    }
    if (dialect->version > 1 && find_alignment(&rest, dialect))
        return;
    find_delimiter(&rest, declared, dialect);
    rest.is_from_r = dialect->is_from_r;

    struct dialect_sample sample;
    take_sample(rest, dialect->delimiter, &sample);
    dialect->has_row_names =
        dialect->version > 1 && !is_headless && has_row_names(&sample, dialect->delimiter);
    dialect->is_from_r |= dialect->has_row_names && sample.records->starts_with_quote;
    if (dialect->header_line)
        return;
    dialect->header_line = rest.line;
    if (is_headless || dialect->has_row_names)
        return;
    find_title(&sample, dialect);
    dialect->lacks_header = !dialect->title_line && lacks_header(rest, dialect->delimiter);
}
