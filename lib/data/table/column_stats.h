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
    FEW_TEXTS = 3,
};

/* How many cells there are of some sort, and the first of them. */
struct cell_count {
    size_t count;
    struct row_place place;
    char text[EXAMPLE_BYTES];
};

/* Of one column. */
struct column_stats {
    struct cell_count kinds[KIND_COUNT], codes;
    double least, greatest; /* of the numbers */
    bool has_fractions;
    uint64_t text_hashes[FEW_TEXTS];
    size_t distinct_texts;  /* up to FEW_WORDS + 1 */
    size_t months, amounts; /* among the words; an amount starts as a number does */
    bool has_acronyms;      /* words of a few capitals, as "NA" is */
    size_t kept;            /* among the placeholders */
    size_t missing_markers[MISSING_MARKER_COUNT + 1]; /* by a reading's missing_word */
    size_t missing_values; /* numbers and dates that equal a word for a missing cell */

    /* Dates without an offset from UTC, and with one that is not zero. */
    struct cell_count local_times, shifted_times;
    size_t utc_times;
    double latest;
    int latest_offset_seconds;
    bool has_unix_units[2]; /* seconds, and any shorter one */

    struct cell_count fits[CONVENTION_COUNT][FIT_COUNT]; /* in the current file */
    size_t earlier_texts;                                /* in those before it */
    /* The first cell that goes against its file's way, and the first whose file leaves it open. */
    struct cell_count mismatch[CONVENTION_COUNT], open[CONVENTION_COUNT];
    bool needs_notation[CONVENTION_COUNT]; /* some open cell cannot fall back on the first way */
    unsigned notations_used[CONVENTION_COUNT]; /* the enum ways that its files show or are given,
                                                  or-ed */
    struct cell_count
        unlike_training; /* numbers such as 1.234 that the training data meant otherwise */
};

/* How one file reads those cells of one column that fit both ways. */
struct notation_choice {
    bool matters;
    unsigned char notation; /* an enum way; unknown if the file does not tell */
};

struct table_stats {
    const struct csv_settings *settings;
    const struct column_style *trained; /* by column; NULL if the style has no say within a file */
    struct column_stats *columns;
    size_t column_count;
    struct notation_choice (*choices)[CONVENTION_COUNT]; /* by file, then column */
    unsigned notations_shown[CONVENTION_COUNT];          /* the enum ways of all files, or-ed */
};

bool table_stats_init(struct table_stats *table_stats, const struct csv_settings *settings,
                      const struct column_style *trained, size_t files, size_t columns,
                      struct error *error);
void table_stats_done(struct table_stats *table_stats);

void cell_count_start(struct cell_count *counted, struct cell cell, struct row_place place);
void column_stats_add_text(struct column_stats *stats, struct cell cell,
                           const struct parsed_cell *parsed);
void column_stats_add_time(struct column_stats *stats, struct cell cell,
                           const struct parsed_cell *parsed, struct row_place place);

static inline void cell_count_add(struct cell_count *counted, struct cell cell,
                                  struct row_place place) {
    if (counted->count++ == 0)
        cell_count_start(counted, cell, place);
}

static inline void column_stats_add(struct column_stats *stats, struct cell cell,
                                    const struct parsed_cell *parsed, struct row_place place) {
    cell_count_add(&stats->kinds[parsed->kind], cell, place);
    if (parsed->kind <= KIND_DATE)
        cell_count_add(&stats->fits[parsed->kind][parsed->fit], cell, place);
    if (parsed->kind == KIND_NUMBER) {
        double x = parsed->value;
        stats->least = x < stats->least ? x : stats->least;
        stats->greatest = x > stats->greatest ? x : stats->greatest;
        stats->has_fractions = stats->has_fractions || (fabs(x) < 1e15 && x != (double)(int64_t)x);
        if (parsed->is_code)
            cell_count_add(&stats->codes, cell, place);
        return;
    }
    if (parsed->kind == KIND_TEXT)
        column_stats_add_text(stats, cell, parsed);
    if (parsed->zone)
        column_stats_add_time(stats, cell, parsed, place);
    stats->kept += parsed->is_kept;
    stats->missing_markers[parsed->missing_marker]++;
}

/* Settles what the file can settle by itself. Rows that come from no file have the delimiter "".
 * The training data's may be NULL. */
void table_stats_end_file(struct table_stats *table_stats, size_t file, const char *delimiter,
                          const char *trained_delimiter);

/* The way that the settings give or all files agree on, or WAY_UNKNOWN. */
enum notation table_stats_notation(const struct table_stats *table_stats,
                                   enum convention convention);

/* The way that the settings give or most columns have, or WAY_UNKNOWN. */
enum notation table_stats_usual_notation(const struct table_stats *table_stats,
                                         enum convention convention);

/* Of a set of enum ways. */
static inline enum notation sole_notation(unsigned notations) {
    return notations == NOTATION_FIRST || notations == NOTATION_SECOND ? notations
                                                                       : NOTATION_UNKNOWN;
}

/* Refuses a column whose numbers or dates are written in both ways, or could be in either. `way` is
 * for cells that their file leaves open. */
bool column_stats_check_notations(const struct column_stats *stats, enum convention convention,
                                  enum notation notation, const struct table_origin *origin,
                                  const char *column, struct error *error);
