/* The statistics of all of a table's columns, and what they show together: the notation in which
 * each file writes its numbers and dates. That decides cells such as 1,234 and 01/02/2024, which
 * are valid in both notations. One thread at a time. */
#pragma once

#include "data/table/column_stats.h"
#include "data/table/reader.h"

/* How one file reads those cells of one column that fit both notations. */
struct notation_choice {
    bool matters;           /* there are such cells */
    unsigned char notation; /* an enum notation; unknown if the file does not show it */
};

struct table_stats {
    const struct table_settings *settings;
    const struct column_style *trained; /* by column; NULL if the style has no say within a file */
    struct column_stats *columns;
    size_t column_count;
    struct notation_choice (*choices)[CONVENTION_COUNT]; /* by file, then column */
    unsigned notations_shown[CONVENTION_COUNT];          /* those of all files, or-ed */
};

/* Borrows `settings` and `trained`. It needs table_stats_done even if it fails. */
bool table_stats_init(struct table_stats *table, const struct table_settings *settings,
                      const struct column_style *trained, size_t files, size_t columns,
                      struct error *error);
void table_stats_done(struct table_stats *table);

/* Makes the choices for a file whose cells have just been added, as far as that file allows. */
void table_stats_end_file(struct table_stats *table, size_t file,
                          const struct file_summary *summary);

/* The notation that the settings give or that all files agree on, or NOTATION_UNKNOWN. */
enum notation table_stats_notation(const struct table_stats *table, enum convention convention);

/* The same, or failing that the notation that most columns have. */
enum notation table_stats_usual_notation(const struct table_stats *table,
                                         enum convention convention);

/* The only one of some notations that were or-ed, or NOTATION_UNKNOWN. */
static inline enum notation sole_notation(unsigned notations) {
    return notations == NOTATION_FIRST || notations == NOTATION_SECOND ? notations
                                                                       : NOTATION_UNKNOWN;
}

/* Refuses a column whose numbers or dates are written in both notations. If `fallback` is unknown,
 * it also refuses one with cells that could be in either. */
bool check_notations(const struct column_stats *stats, enum convention convention,
                     enum notation fallback, const struct table_origin *origin, const char *column,
                     struct error *error);
