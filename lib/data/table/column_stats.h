/* The statistics of one column: how many cells of each kind it has, with an example of each. Its
 * type, its notations and the warnings about it all follow from these. A scan gathers them for
 * every column, wanted or not, so no finding depends on what was asked for. One thread at a time.
 */
#pragma once

#include <math.h>

#include "data/table/cell.h"
#include "data/table/origin.h"
#include "data/table/settings.h"

enum {
    EXAMPLE_BYTES = 48,
    FEW_TEXTS = 3,
};

/* How many cells there are of some sort, with the first of them as an example for messages. */
struct cell_count {
    size_t count;
    struct row_place place;
    char text[EXAMPLE_BYTES];
};

struct column_stats {
    struct cell_count kinds[KIND_COUNT];

    /* Of the numbers. */
    struct cell_count codes; /* see is_code in struct parsed_cell */
    double least, greatest;
    bool has_fractions;
    size_t strings; /* see is_string there */

    /* Of the cells of KIND_TEXT. */
    uint64_t text_hashes[FEW_TEXTS];
    size_t distinct_texts; /* counted up to FEW_TEXTS + 1 */
    size_t months;
    size_t amounts;    /* texts that start as a number does, such as "12 kg" */
    bool has_acronyms; /* texts of a few capitals, among which "NA" may be a value */

    /* Of missing cells and placeholders. */
    size_t kept;                                      /* placeholders that `keep` lists */
    size_t missing_markers[MISSING_MARKER_COUNT + 1]; /* by a parsed cell's missing_marker */
    size_t missing_values; /* numbers and dates that equal a marker in `missing` */

    /* Of the dates. */
    struct cell_count local_times;   /* without an offset from UTC */
    struct cell_count shifted_times; /* with an offset that is not zero */
    size_t utc_times;
    double latest; /* of those with an offset */
    int latest_offset_seconds;
    bool has_unix_units[2]; /* Unix times in seconds, and in any shorter unit */

    /* Of the notations. table_stats_end_file turns the first two members into the others. */
    struct cell_count fits[CONVENTION_COUNT][FIT_COUNT]; /* in the current file */
    size_t earlier_texts;                                /* in the files before it */
    struct cell_count mismatch[CONVENTION_COUNT];  /* cells against the notation of their file */
    struct cell_count ambiguous[CONVENTION_COUNT]; /* cells whose file shows no notation */
    bool needs_notation[CONVENTION_COUNT]; /* an ambiguous cell cannot default to the first one */
    unsigned notations_used[CONVENTION_COUNT]; /* those that its files show or are given, or-ed */
    struct cell_count unlike_training; /* numbers such as 1.234, read unlike the training data's */
};

void column_stats_init(struct column_stats *stats);

/* Makes the cell the example, cutting its text short if need be. */
void cell_count_set_example(struct cell_count *counted, struct cell cell,
                            const struct parsed_cell *parsed, struct row_place place);

/* The rarer cases of column_stats_add, which is inline because it runs for every cell. */
void column_stats_add_text(struct column_stats *stats, struct cell cell,
                           const struct parsed_cell *parsed);
void column_stats_add_time(struct column_stats *stats, struct cell cell,
                           const struct parsed_cell *parsed, struct row_place place);

static inline void cell_count_add(struct cell_count *counted, struct cell cell,
                                  const struct parsed_cell *parsed, struct row_place place) {
    if (counted->count++ == 0)
        cell_count_set_example(counted, cell, parsed, place);
}

static inline void column_stats_add(struct column_stats *stats, struct cell cell,
                                    const struct parsed_cell *parsed, struct row_place place) {
    cell_count_add(&stats->kinds[parsed->kind], cell, parsed, place);
    if (parsed->kind <= KIND_DATE)
        cell_count_add(&stats->fits[parsed->kind][parsed->fit], cell, parsed, place);
    if (parsed->kind == KIND_NUMBER) {
        double x = parsed->value;
        stats->least = x < stats->least ? x : stats->least;
        stats->greatest = x > stats->greatest ? x : stats->greatest;
        stats->has_fractions = stats->has_fractions || (fabs(x) < 1e15 && x != (double)(int64_t)x);
        stats->strings += parsed->is_string;
        if (parsed->is_code)
            cell_count_add(&stats->codes, cell, parsed, place);
        return;
    }
    if (parsed->kind == KIND_TEXT)
        column_stats_add_text(stats, cell, parsed);
    if (parsed->zone)
        column_stats_add_time(stats, cell, parsed, place);
    stats->kept += parsed->is_kept;
    stats->missing_markers[parsed->missing_marker]++;
}
