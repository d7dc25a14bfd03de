/* A cell that fits both ways follows the settings; or else its column; or else the training data,
 * if the file is written as that was; or else the other columns of its file. What is open after
 * that is for the caller. */
#include "data/table/column_stats.h"

#include <stdlib.h>
#include <xxhash.h>

#include "base/memory.h"
#include "base/text.h"

enum {
    ACRONYM_MAX = 5 /* letters */
};

bool table_stats_init(struct table_stats *table_stats, const struct csv_settings *settings,
                      const struct column_style *trained, size_t files, size_t columns,
                      struct error *error) {
    *table_stats =
        (struct table_stats){settings, trained, calloc(columns + 1, sizeof *table_stats->columns),
                             columns, calloc(files * columns + 1, sizeof *table_stats->choices)};
    if (!table_stats->columns || !table_stats->choices)
        return fail(error, ERROR_NO_MEMORY, "not enough memory for %zu files of %zu columns", files,
                    columns);
    for (size_t i = 0; i < columns; i++) {
        table_stats->columns[i].least = INFINITY;
        table_stats->columns[i].greatest = table_stats->columns[i].latest = -INFINITY;
    }
    return true;
}

void table_stats_done(struct table_stats *table_stats) {
    free(table_stats->columns);
    free(table_stats->choices);
    *table_stats = (struct table_stats){0};
}

void cell_count_start(struct cell_count *counted, struct cell cell, struct row_place place) {
    size_t size = size_min(cell.size, EXAMPLE_BYTES - sizeof "...");
    while (size > 0 && (cell.text[size] & 0xc0) == 0x80)
        size--;
    text_format(counted->text, sizeof counted->text, "%.*s%s", (int)size, cell.text,
                size < cell.size ? "..." : "");
    counted->place = place;
}

static void add_distinct_text(struct column_stats *stats, struct cell cell) {
    uint64_t hash = XXH3_64bits(cell.text, cell.size);
    for (size_t i = 0; i < stats->distinct_texts; i++)
        if (stats->text_hashes[i] == hash)
            return;
    if (stats->distinct_texts < FEW_TEXTS)
        stats->text_hashes[stats->distinct_texts] = hash;
    stats->distinct_texts++;
}

void column_stats_add_text(struct column_stats *stats, struct cell cell,
                           const struct parsed_cell *parsed) {
    if (stats->distinct_texts <= FEW_TEXTS)
        add_distinct_text(stats, cell);
    stats->months += parsed->is_month;
    stats->amounts += is_digit(cell.text[*cell.text == '-']);
    if (cell.size > 1 && cell.size <= ACRONYM_MAX && !stats->has_acronyms && cell.text[1] >= 'A' &&
        cell.text[1] <= 'Z')
        stats->has_acronyms = strspn(cell.text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == cell.size;
}

void column_stats_add_time(struct column_stats *stats, struct cell cell,
                           const struct parsed_cell *parsed, struct row_place place) {
    if (parsed->zone == ZONE_LOCAL) {
        cell_count_add(&stats->local_times, cell, place);
        return;
    }
    if (parsed->offset_minutes)
        cell_count_add(&stats->shifted_times, cell, place);
    else
        stats->utc_times++;
    if (parsed->value > stats->latest) {
        stats->latest = parsed->value;
        stats->latest_offset_seconds = 60 * parsed->offset_minutes;
    }
}

/* By a majority of the cells that fit only one. */
static enum notation column_notation(const struct cell_count *fits) {
    if (fits[FITS_FIRST].count + fits[FITS_SECOND].count == 0)
        return NOTATION_UNKNOWN;
    return fits[FITS_FIRST].count >= fits[FITS_SECOND].count ? NOTATION_FIRST : NOTATION_SECOND;
}

static bool is_open_with_point(const struct cell_count *fits, enum convention convention) {
    const char *text = fits[FITS_BOTH].text;
    return convention == CONVENTION_DECIMAL && (strchr(text, '.') || strstr(text, "．"));
}

/* What a file's columns show of one convention. A column of words has no say. */
struct file_notations {
    unsigned notations;
    bool has_points; /* in cells that fit both ways */
    bool departs;    /* some column has another way than in the training data */
};

static struct file_notations find_file_notations(const struct table_stats *table_stats,
                                                 enum convention convention) {
    struct file_notations shown = {0};
    for (size_t i = 0; i < table_stats->column_count; i++) {
        const struct column_stats *stats = &table_stats->columns[i];
        const struct cell_count *fits = stats->fits[convention];
        size_t cells = 0, texts = stats->kinds[KIND_TEXT].count - stats->earlier_texts;
        for (enum notation_fit fit = 0; fit < FIT_COUNT; fit++)
            cells += fits[fit].count;
        if (20 * texts > cells)
            continue;
        enum notation notation = column_notation(fits),
                      trained = table_stats->trained ? table_stats->trained[i].notations[convention]
                                                     : NOTATION_UNKNOWN;
        shown.notations |= notation;
        shown.has_points |= is_open_with_point(fits, convention);
        shown.departs |= notation && trained && notation != trained;
    }
    return shown;
}

static struct notation_choice choose_notation(struct column_stats *stats,
                                              enum convention convention, enum notation notation,
                                              char delimiter) {
    const struct cell_count *fits = stats->fits[convention];
    const struct cell_count *against = &fits[notation == NOTATION_FIRST ? FITS_SECOND : FITS_FIRST];
    if (against->count && !stats->mismatch[convention].count)
        stats->mismatch[convention] = *against;
    /* Only those who separate cells with semicolons would mean a thousand by 1.000. */
    bool is_plain = is_open_with_point(fits, convention) && delimiter != ';';
    if (!notation && is_plain && delimiter == ',')
        notation = NOTATION_FIRST;
    if (!notation && fits[FITS_BOTH].count && !stats->needs_notation[convention]) {
        stats->open[convention] = fits[FITS_BOTH];
        stats->needs_notation[convention] = !is_plain;
    }
    stats->notations_used[convention] |=
        column_notation(fits) | (fits[FITS_BOTH].count ? notation : 0);
    return (struct notation_choice){fits[FITS_BOTH].count > 0, (unsigned char)notation};
}

/* A file with commas between its cells, and nothing else to go by, has decimal points. That holds
 * against the training data too, unless that had the same delimiter. */
static void choose_notations(struct table_stats *table_stats, size_t file,
                             enum convention convention, char delimiter, bool is_like_training) {
    struct file_notations shown = find_file_notations(table_stats, convention);
    bool is_ordinary = !shown.notations && shown.has_points && delimiter == ',';
    bool follows = table_stats->trained && !shown.departs && (is_like_training || !is_ordinary);
    shown.notations = is_ordinary ? NOTATION_FIRST : shown.notations;
    table_stats->notations_shown[convention] |= shown.notations;
    for (size_t i = 0; i < table_stats->column_count; i++) {
        struct column_stats *stats = &table_stats->columns[i];
        const struct cell_count *fits = stats->fits[convention];
        enum notation trained =
            table_stats->trained ? table_stats->trained[i].notations[convention] : NOTATION_UNKNOWN;
        enum notation notation = table_stats->settings->notations[convention];
        notation = notation ? notation : column_notation(fits);
        notation = notation || !follows ? notation : trained;
        if (!notation && is_ordinary && trained == NOTATION_SECOND && !stats->unlike_training.count)
            stats->unlike_training = fits[FITS_BOTH];
        table_stats->choices[file * table_stats->column_count + i][convention] = choose_notation(
            stats, convention, notation ? notation : sole_notation(shown.notations), delimiter);
    }
}

void table_stats_end_file(struct table_stats *table_stats, size_t file, const char *delimiter,
                          const char *trained_delimiter) {
    bool is_like_training = trained_delimiter && strcmp(delimiter, trained_delimiter) == 0;
    for (enum convention convention = 0; convention < CONVENTION_COUNT; convention++)
        choose_notations(table_stats, file, convention, *delimiter, is_like_training);
    for (size_t i = 0; i < table_stats->column_count; i++) {
        struct column_stats *stats = &table_stats->columns[i];
        memset(stats->fits, 0, sizeof stats->fits);
        stats->earlier_texts = stats->kinds[KIND_TEXT].count;
    }
}

enum notation table_stats_notation(const struct table_stats *table_stats,
                                   enum convention convention) {
    enum notation given = table_stats->settings->notations[convention];
    return given ? given : sole_notation(table_stats->notations_shown[convention]);
}

enum notation table_stats_usual_notation(const struct table_stats *table_stats,
                                         enum convention convention) {
    size_t votes[NOTATION_SECOND + 1] = {0};
    for (size_t i = 0; i < table_stats->column_count; i++)
        votes[sole_notation(table_stats->columns[i].notations_used[convention])]++;
    enum notation notation = table_stats_notation(table_stats, convention);
    if (notation || votes[NOTATION_FIRST] == votes[NOTATION_SECOND])
        return notation;
    return votes[NOTATION_FIRST] > votes[NOTATION_SECOND] ? NOTATION_FIRST : NOTATION_SECOND;
}

bool column_stats_check_notations(const struct column_stats *stats, enum convention convention,
                                  enum notation notation, const struct table_origin *origin,
                                  const char *column, struct error *error) {
    const char *setting = convention_name(convention);
    bool decimal = convention == CONVENTION_DECIMAL;
    const struct cell_count *mismatch = &stats->mismatch[convention],
                            *open = &stats->open[convention];
    if (mismatch->count) {
        origin_set_error(
            origin, mismatch->place, column, error, "\"%s\" %s than the column's other %s",
            mismatch->text,
            decimal ? "has another decimal mark" : "has day and month in another order",
            decimal ? "numbers, or than \"decimal\" says" : "dates, or than \"date_order\" says");
        return fail_setting(origin, setting, error,
                            "write the whole column one way, or make it \"categorical\" in "
                            "data.columns");
    }
    if (!open->count || notation)
        return true;
    origin_set_error(origin, open->place, column, error, "\"%s\" is ambiguous: nothing shows %s",
                     open->text,
                     decimal ? "whether the mark separates thousands or decimals"
                             : "whether the day or the month comes first");
    error_set_hint(error, decimal ? "write it without a separator for thousands"
                                  : "write it as year-month-day");
    return fail_setting(origin, setting, error, "set \"%s\" to \"%s\" or \"%s\"", setting,
                        notation_name(convention, NOTATION_FIRST),
                        notation_name(convention, NOTATION_SECOND));
}
