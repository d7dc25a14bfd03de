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

bool survey_init(struct survey *survey, const struct csv_settings *settings,
                 const struct column_style *trained, size_t files, size_t columns,
                 struct error *error) {
    *survey = (struct survey){settings, trained, calloc(columns + 1, sizeof *survey->columns),
                              columns, calloc(files * columns + 1, sizeof *survey->choices)};
    if (!survey->columns || !survey->choices)
        return fail(error, ERROR_NO_MEMORY, "not enough memory for %zu files of %zu columns", files,
                    columns);
    for (size_t i = 0; i < columns; i++) {
        survey->columns[i].least = INFINITY;
        survey->columns[i].greatest = survey->columns[i].latest = -INFINITY;
    }
    return true;
}

void survey_done(struct survey *survey) {
    free(survey->columns);
    free(survey->choices);
    *survey = (struct survey){0};
}

void census_start(struct census *census, struct cell cell, struct place place) {
    size_t size = size_min(cell.size, EXAMPLE_BYTES - sizeof "...");
    while (size > 0 && (cell.text[size] & 0xc0) == 0x80)
        size--;
    text_format(census->text, sizeof census->text, "%.*s%s", (int)size, cell.text,
                size < cell.size ? "..." : "");
    census->place = place;
}

static void add_distinct_word(struct evidence *evidence, struct cell cell) {
    uint64_t hash = XXH3_64bits(cell.text, cell.size);
    for (size_t i = 0; i < evidence->distinct_words; i++)
        if (evidence->word_hashes[i] == hash)
            return;
    if (evidence->distinct_words < FEW_WORDS)
        evidence->word_hashes[evidence->distinct_words] = hash;
    evidence->distinct_words++;
}

void evidence_add_word(struct evidence *evidence, struct cell cell, const struct reading *reading) {
    if (evidence->distinct_words <= FEW_WORDS)
        add_distinct_word(evidence, cell);
    evidence->months += reading->is_month;
    evidence->amounts += is_digit(cell.text[*cell.text == '-']);
    if (cell.size > 1 && cell.size <= ACRONYM_MAX && !evidence->has_acronyms &&
        cell.text[1] >= 'A' && cell.text[1] <= 'Z')
        evidence->has_acronyms = strspn(cell.text, "ABCDEFGHIJKLMNOPQRSTUVWXYZ") == cell.size;
}

void evidence_add_time(struct evidence *evidence, struct cell cell, const struct reading *reading,
                       struct place place) {
    if (reading->zone == ZONE_LOCAL) {
        census_add(&evidence->local_times, cell, place);
        return;
    }
    if (reading->offset_minutes)
        census_add(&evidence->shifted_times, cell, place);
    else
        evidence->utc_times++;
    if (reading->value > evidence->latest) {
        evidence->latest = reading->value;
        evidence->latest_offset_seconds = 60 * reading->offset_minutes;
    }
}

/* By a majority of the cells that fit only one. */
static enum way column_way(const struct census *fits) {
    if (fits[FITS_FIRST].count + fits[FITS_SECOND].count == 0)
        return WAY_UNKNOWN;
    return fits[FITS_FIRST].count >= fits[FITS_SECOND].count ? WAY_FIRST : WAY_SECOND;
}

static bool is_open_with_point(const struct census *fits, enum convention convention) {
    const char *text = fits[FITS_BOTH].text;
    return convention == CONVENTION_DECIMAL && (strchr(text, '.') || strstr(text, "．"));
}

/* What a file's columns show of one convention. A column of words has no say. */
struct showing {
    unsigned ways;
    bool has_points; /* in cells that fit both ways */
    bool departs;    /* some column has another way than in the training data */
};

static struct showing file_showing(const struct survey *survey, enum convention convention) {
    struct showing showing = {0};
    for (size_t i = 0; i < survey->column_count; i++) {
        const struct evidence *evidence = &survey->columns[i];
        const struct census *fits = evidence->fits[convention];
        size_t cells = 0, words = evidence->kinds[KIND_WORD].count - evidence->earlier_words;
        for (enum fit fit = 0; fit < FIT_COUNT; fit++)
            cells += fits[fit].count;
        if (20 * words > cells)
            continue;
        enum way way = column_way(fits),
                 trained = survey->trained ? survey->trained[i].ways[convention] : WAY_UNKNOWN;
        showing.ways |= way;
        showing.has_points |= is_open_with_point(fits, convention);
        showing.departs |= way && trained && way != trained;
    }
    return showing;
}

static struct choice settle(struct evidence *evidence, enum convention convention, enum way way,
                            char delimiter) {
    const struct census *fits = evidence->fits[convention];
    const struct census *against = &fits[way == WAY_FIRST ? FITS_SECOND : FITS_FIRST];
    if (against->count && !evidence->misfit[convention].count)
        evidence->misfit[convention] = *against;
    /* Only those who separate cells with semicolons would mean a thousand by 1.000. */
    bool is_plain = is_open_with_point(fits, convention) && delimiter != ';';
    if (!way && is_plain && delimiter == ',')
        way = WAY_FIRST;
    if (!way && fits[FITS_BOTH].count && !evidence->needs_way[convention]) {
        evidence->open[convention] = fits[FITS_BOTH];
        evidence->needs_way[convention] = !is_plain;
    }
    evidence->ways_used[convention] |= column_way(fits) | (fits[FITS_BOTH].count ? way : 0);
    return (struct choice){fits[FITS_BOTH].count > 0, (unsigned char)way};
}

/* A file with commas between its cells, and nothing else to go by, has decimal points. That holds
 * against the training data too, unless that had the same delimiter. */
static void settle_file(struct survey *survey, size_t file, enum convention convention,
                        char delimiter, bool is_like_training) {
    struct showing showing = file_showing(survey, convention);
    bool is_ordinary = !showing.ways && showing.has_points && delimiter == ',';
    bool follows = survey->trained && !showing.departs && (is_like_training || !is_ordinary);
    showing.ways = is_ordinary ? WAY_FIRST : showing.ways;
    survey->ways_shown[convention] |= showing.ways;
    for (size_t i = 0; i < survey->column_count; i++) {
        struct evidence *evidence = &survey->columns[i];
        const struct census *fits = evidence->fits[convention];
        enum way trained = survey->trained ? survey->trained[i].ways[convention] : WAY_UNKNOWN;
        enum way way = survey->settings->ways[convention];
        way = way ? way : column_way(fits);
        way = way || !follows ? way : trained;
        if (!way && is_ordinary && trained == WAY_SECOND && !evidence->unlike_training.count)
            evidence->unlike_training = fits[FITS_BOTH];
        survey->choices[file * survey->column_count + i][convention] =
            settle(evidence, convention, way ? way : sole_way(showing.ways), delimiter);
    }
}

void survey_end_file(struct survey *survey, size_t file, const char *delimiter,
                     const char *trained_delimiter) {
    bool is_like_training = trained_delimiter && strcmp(delimiter, trained_delimiter) == 0;
    for (enum convention convention = 0; convention < CONVENTION_COUNT; convention++)
        settle_file(survey, file, convention, *delimiter, is_like_training);
    for (size_t i = 0; i < survey->column_count; i++) {
        struct evidence *evidence = &survey->columns[i];
        memset(evidence->fits, 0, sizeof evidence->fits);
        evidence->earlier_words = evidence->kinds[KIND_WORD].count;
    }
}

enum way survey_way(const struct survey *survey, enum convention convention) {
    enum way given = survey->settings->ways[convention];
    return given ? given : sole_way(survey->ways_shown[convention]);
}

enum way survey_usual_way(const struct survey *survey, enum convention convention) {
    size_t votes[WAY_SECOND + 1] = {0};
    for (size_t i = 0; i < survey->column_count; i++)
        votes[sole_way(survey->columns[i].ways_used[convention])]++;
    enum way way = survey_way(survey, convention);
    if (way || votes[WAY_FIRST] == votes[WAY_SECOND])
        return way;
    return votes[WAY_FIRST] > votes[WAY_SECOND] ? WAY_FIRST : WAY_SECOND;
}

bool survey_check_ways(const struct evidence *evidence, enum convention convention, enum way way,
                       const struct origin *origin, const char *column, struct error *error) {
    const char *setting = convention_name(convention);
    bool decimal = convention == CONVENTION_DECIMAL;
    const struct census *misfit = &evidence->misfit[convention],
                        *open = &evidence->open[convention];
    if (misfit->count) {
        origin_set_error(
            origin, misfit->place, column, error, "\"%s\" %s than the column's other %s",
            misfit->text,
            decimal ? "has another decimal mark" : "has day and month in another order",
            decimal ? "numbers, or than \"decimal\" says" : "dates, or than \"date_order\" says");
        return fail_setting(origin, setting, error,
                            "write the whole column one way, or make it \"categorical\" in "
                            "data.columns");
    }
    if (!open->count || way)
        return true;
    origin_set_error(origin, open->place, column, error, "\"%s\" is ambiguous: nothing shows %s",
                     open->text,
                     decimal ? "whether the mark separates thousands or decimals"
                             : "whether the day or the month comes first");
    error_set_hint(error, decimal ? "write it without a separator for thousands"
                                  : "write it as year-month-day");
    return fail_setting(origin, setting, error, "set \"%s\" to \"%s\" or \"%s\"", setting,
                        way_name(convention, WAY_FIRST), way_name(convention, WAY_SECOND));
}
