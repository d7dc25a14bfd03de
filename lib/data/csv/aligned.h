/* Tables as SQL clients print them, with a rule of dashes under the header that shows where the
 * columns are. Any thread. */
#pragma once

#include "data/csv/record.h"

/* In characters from the start of a line. */
struct column_span {
    size_t start, end;
};

struct alignment {
    char *rule;
    struct column_span *spans;
    size_t count;
    bool has_bars; /* between cells; or else spaces */
    bool is_boxed; /* and at both ends of a line too */
};

/* Reads the line at `text` as a rule with two or more columns, or a box around one. On success the
 * alignment needs alignment_done. */
bool alignment_read(struct alignment *alignment, const char *text);
void alignment_done(struct alignment *alignment);

/* Whether the line at `text` has a cell for each column. */
bool alignment_fits(const struct alignment *alignment, const char *text);

/* As record_split. A rule is an empty record, and a line that does not fit the columns is a record
 * with another number of cells. */
enum split_result alignment_split(const struct alignment *alignment, struct splitter *splitter,
                                  struct csv_record *record);
