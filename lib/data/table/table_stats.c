/* A cell that fits both notations follows the settings; or else its column; or else the training
 * data, if the file is written as that was; or else the other columns of its file. convert.c
 * decides those that are still ambiguous after that. */
#include "data/table/table_stats.h"

#include <stdlib.h>

bool table_stats_init(struct table_stats *table, const struct table_settings *settings,
                      const struct column_style *trained, size_t files, size_t columns,
                      struct error *error) {
    *table = (struct table_stats){settings, trained, calloc(columns + 1, sizeof *table->columns),
                                  columns, calloc(files * columns + 1, sizeof *table->choices)};
    if (!table->columns || !table->choices)
        return fail(error, ERROR_NO_MEMORY, "not enough memory for %zu files of %zu columns", files,
                    columns);
    for (size_t i = 0; i < columns; i++)
        column_stats_init(&table->columns[i]);
    return true;
}

void table_stats_done(struct table_stats *table) {
    free(table->columns);
    free(table->choices);
    *table = (struct table_stats){0};
}

/* The notation of the majority, among the cells that fit only one. */
static enum notation column_notation(const struct cell_count *fits) {
    if (fits[FITS_FIRST].count + fits[FITS_SECOND].count == 0)
        return NOTATION_UNKNOWN;
    return fits[FITS_FIRST].count >= fits[FITS_SECOND].count ? NOTATION_FIRST : NOTATION_SECOND;
}

static bool is_ambiguous_with_point(const struct cell_count *fits, enum convention convention) {
    const char *text = fits[FITS_BOTH].text;
    return convention == CONVENTION_DECIMAL && (strchr(text, '.') || strstr(text, "．"));
}

static enum notation trained_notation(const struct table_stats *table, size_t column,
                                      enum convention convention) {
    return table->trained ? table->trained[column].notations[convention] : NOTATION_UNKNOWN;
}

/* What a file's columns show of one convention. A column of text has no say. */
struct file_notations {
    unsigned notations; /* or-ed */
    bool has_points;    /* in numbers that fit both notations */
    bool departs;       /* some column has another notation than in the training data */
};

static struct file_notations find_file_notations(const struct table_stats *table,
                                                 enum convention convention) {
    struct file_notations shown = {0};
    for (size_t i = 0; i < table->column_count; i++) {
        const struct column_stats *stats = &table->columns[i];
        const struct cell_count *fits = stats->fits[convention];
        size_t cells = 0, texts = stats->kinds[KIND_TEXT].count - stats->earlier_texts;
        for (enum notation_fit fit = 0; fit < FIT_COUNT; fit++)
            cells += fits[fit].count;
        if (20 * texts > cells)
            continue;
        enum notation notation = column_notation(fits);
        enum notation trained = trained_notation(table, i, convention);
        shown.notations |= notation;
        shown.has_points |= is_ambiguous_with_point(fits, convention);
        shown.departs |= notation && trained && notation != trained;
    }
    return shown;
}

static struct notation_choice choose_notation(struct column_stats *stats,
                                              enum convention convention, enum notation notation,
                                              enum decimal_hint hint) {
    const struct cell_count *fits = stats->fits[convention];
    const struct cell_count *against = &fits[notation == NOTATION_FIRST ? FITS_SECOND : FITS_FIRST];
    if (against->count && !stats->mismatch[convention].count)
        stats->mismatch[convention] = *against;
    /* Without a reason for doubt, 1.000 is one and not a thousand. */
    bool is_plain = is_ambiguous_with_point(fits, convention) && hint != DECIMAL_HINT_DOUBTFUL;
    if (!notation && is_plain && hint == DECIMAL_HINT_POINT)
        notation = NOTATION_FIRST;
    if (!notation && fits[FITS_BOTH].count && !stats->needs_notation[convention]) {
        stats->ambiguous[convention] = fits[FITS_BOTH];
        stats->needs_notation[convention] = !is_plain;
    }
    stats->notations_used[convention] |=
        column_notation(fits) | (fits[FITS_BOTH].count ? notation : 0);
    return (struct notation_choice){fits[FITS_BOTH].count > 0, (unsigned char)notation};
}

/* A file that hints at decimal points, and has nothing else to go by, is taken to have them. That
 * overrules the training data too, unless the file is written as that was. */
static void choose_notations(struct table_stats *table, size_t file, enum convention convention,
                             const struct file_summary *summary) {
    struct file_notations shown = find_file_notations(table, convention);
    bool goes_by_hint =
        !shown.notations && shown.has_points && summary->decimal_hint == DECIMAL_HINT_POINT;
    bool follows = table->trained && !shown.departs && (summary->is_like_training || !goes_by_hint);
    shown.notations = goes_by_hint ? NOTATION_FIRST : shown.notations;
    table->notations_shown[convention] |= shown.notations;
    for (size_t i = 0; i < table->column_count; i++) {
        struct column_stats *stats = &table->columns[i];
        const struct cell_count *fits = stats->fits[convention];
        enum notation trained = trained_notation(table, i, convention);
        enum notation notation = table->settings->notations[convention];
        notation = notation ? notation : column_notation(fits);
        notation = notation || !follows ? notation : trained;
        if (!notation && goes_by_hint && trained == NOTATION_SECOND &&
            !stats->unlike_training.count)
            stats->unlike_training = fits[FITS_BOTH];
        table->choices[file * table->column_count + i][convention] =
            choose_notation(stats, convention, notation ? notation : sole_notation(shown.notations),
                            summary->decimal_hint);
    }
}

void table_stats_end_file(struct table_stats *table, size_t file,
                          const struct file_summary *summary) {
    for (enum convention convention = 0; convention < CONVENTION_COUNT; convention++)
        choose_notations(table, file, convention, summary);
    for (size_t i = 0; i < table->column_count; i++) {
        struct column_stats *stats = &table->columns[i];
        memset(stats->fits, 0, sizeof stats->fits);
        stats->earlier_texts = stats->kinds[KIND_TEXT].count;
    }
}

enum notation table_stats_notation(const struct table_stats *table, enum convention convention) {
    enum notation given = table->settings->notations[convention];
    return given ? given : sole_notation(table->notations_shown[convention]);
}

enum notation table_stats_usual_notation(const struct table_stats *table,
                                         enum convention convention) {
    size_t votes[NOTATION_SECOND + 1] = {0};
    for (size_t i = 0; i < table->column_count; i++)
        votes[sole_notation(table->columns[i].notations_used[convention])]++;
    enum notation notation = table_stats_notation(table, convention);
    if (notation || votes[NOTATION_FIRST] == votes[NOTATION_SECOND])
        return notation;
    return votes[NOTATION_FIRST] > votes[NOTATION_SECOND] ? NOTATION_FIRST : NOTATION_SECOND;
}

bool check_notations(const struct column_stats *stats, enum convention convention,
                     enum notation fallback, const struct table_origin *origin, const char *column,
                     struct error *error) {
    const char *setting = convention_name(convention);
    bool decimal = convention == CONVENTION_DECIMAL;
    const struct cell_count *mismatch = &stats->mismatch[convention],
                            *ambiguous = &stats->ambiguous[convention];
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
    if (!ambiguous->count || fallback)
        return true;
    origin_set_error(origin, ambiguous->place, column, error,
                     "\"%s\" is ambiguous: nothing shows %s", ambiguous->text,
                     decimal ? "whether the mark separates thousands or decimals"
                             : "whether the day or the month comes first");
    error_set_hint(error, decimal ? "write it without a separator for thousands"
                                  : "write it as year-month-day");
    return fail_setting(origin, setting, error, "set \"%s\" to \"%s\" or \"%s\"", setting,
                        notation_names[convention][NOTATION_FIRST],
                        notation_names[convention][NOTATION_SECOND]);
}
