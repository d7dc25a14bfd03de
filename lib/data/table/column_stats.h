/* What a table's cells show: the type of each column, and the way in which each file writes numbers
 * and dates. It sees every column, wanted or not, so no finding depends on what was asked for. One
 * thread at a time. */
#pragma once

#include <math.h>

#include "data/table/cell.h"
#include "data/table/origin.h"
#include "data/table/style.h"
#include "data/table/table.h"

enum {
    EXAMPLE_BYTES = 48,
    FEW_WORDS = 3,
};

/* How many cells there are of some sort, and the first of them. */
struct census {
    size_t count;
    struct place place;
    char text[EXAMPLE_BYTES];
};

/* Of one column. */
struct evidence {
    struct census kinds[KIND_COUNT], codes;
    double least, greatest; /* of the numbers */
    bool has_fractions;
    uint64_t word_hashes[FEW_WORDS];
    size_t distinct_words;  /* up to FEW_WORDS + 1 */
    size_t months, amounts; /* among the words; an amount starts as a number does */
    bool has_acronyms;      /* words of a few capitals, as "NA" is */
    size_t kept;            /* among the placeholders */
    size_t missing_words[MISSING_WORD_COUNT + 1]; /* by a reading's missing_word */
    size_t missing_values; /* numbers and dates that equal a word for a missing cell */

    /* Dates without an offset from UTC, and with one that is not zero. */
    struct census local_times, shifted_times;
    size_t utc_times;
    double latest;
    int latest_offset_seconds;
    bool has_unix_units[2]; /* seconds, and any shorter one */

    struct census fits[CONVENTION_COUNT][FIT_COUNT]; /* in the current file */
    size_t earlier_words;                            /* in those before it */
    /* The first cell that goes against its file's way, and the first whose file leaves it open. */
    struct census misfit[CONVENTION_COUNT], open[CONVENTION_COUNT];
    bool needs_way[CONVENTION_COUNT]; /* some open cell cannot fall back on the first way */
    unsigned
        ways_used[CONVENTION_COUNT]; /* the enum ways that its files show or are given, or-ed */
    struct census
        unlike_training; /* numbers such as 1.234 that the training data meant otherwise */
};

/* How one file reads those cells of one column that fit both ways. */
struct choice {
    bool matters;
    unsigned char way; /* an enum way; unknown if the file does not tell */
};

struct survey {
    const struct csv_settings *settings;
    const struct column_style *trained; /* by column; NULL if the style has no say within a file */
    struct evidence *columns;
    size_t column_count;
    struct choice (*choices)[CONVENTION_COUNT]; /* by file, then column */
    unsigned ways_shown[CONVENTION_COUNT];      /* the enum ways of all files, or-ed */
};

bool survey_init(struct survey *survey, const struct csv_settings *settings,
                 const struct column_style *trained, size_t files, size_t columns,
                 struct error *error);
void survey_done(struct survey *survey);

void census_start(struct census *census, struct cell cell, struct place place);
void evidence_add_word(struct evidence *evidence, struct cell cell, const struct reading *reading);
void evidence_add_time(struct evidence *evidence, struct cell cell, const struct reading *reading,
                       struct place place);

static inline void census_add(struct census *census, struct cell cell, struct place place) {
    if (census->count++ == 0)
        census_start(census, cell, place);
}

static inline void evidence_add(struct evidence *evidence, struct cell cell,
                                const struct reading *reading, struct place place) {
    census_add(&evidence->kinds[reading->kind], cell, place);
    if (reading->kind <= KIND_DATE)
        census_add(&evidence->fits[reading->kind][reading->fit], cell, place);
    if (reading->kind == KIND_NUMBER) {
        double x = reading->value;
        evidence->least = x < evidence->least ? x : evidence->least;
        evidence->greatest = x > evidence->greatest ? x : evidence->greatest;
        evidence->has_fractions =
            evidence->has_fractions || (fabs(x) < 1e15 && x != (double)(int64_t)x);
        if (reading->is_code)
            census_add(&evidence->codes, cell, place);
        return;
    }
    if (reading->kind == KIND_WORD)
        evidence_add_word(evidence, cell, reading);
    if (reading->zone)
        evidence_add_time(evidence, cell, reading, place);
    evidence->kept += reading->is_kept;
    evidence->missing_words[reading->missing_word]++;
}

/* Settles what the file can settle by itself. Rows that come from no file have the delimiter "".
 * The training data's may be NULL. */
void survey_end_file(struct survey *survey, size_t file, const char *delimiter,
                     const char *trained_delimiter);

/* The way that the settings give or all files agree on, or WAY_UNKNOWN. */
enum way survey_way(const struct survey *survey, enum convention convention);

/* The way that the settings give or most columns have, or WAY_UNKNOWN. */
enum way survey_usual_way(const struct survey *survey, enum convention convention);

/* Of a set of enum ways. */
static inline enum way sole_way(unsigned ways) {
    return ways == WAY_FIRST || ways == WAY_SECOND ? ways : WAY_UNKNOWN;
}

/* Refuses a column whose numbers or dates are written in both ways, or could be in either. `way` is
 * for cells that their file leaves open. */
bool survey_check_ways(const struct evidence *evidence, enum convention convention, enum way way,
                       const struct origin *origin, const char *column, struct error *error);
