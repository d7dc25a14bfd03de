/* Finds out from the start of a file what separates its cells and where its header is. file.c calls
 * it when it opens a file. Any thread. */
#pragma once

#include "data/csv/aligned.h"
#include "data/csv/settings.h"

struct csv_dialect {
    int version; /* of the style, which decides what is looked for */
    char delimiter[DELIMITER_MAX_BYTES + 1];
    size_t header_line;
    size_t title_line;          /* the first line with text above the header, or 0 */
    struct alignment alignment; /* without a rule, unless an SQL client printed the table */
    bool is_from_r;             /* see struct splitter */
    bool has_row_names;         /* each row starts with a cell that the header lacks */
    bool lacks_header;          /* the line that is taken for it looks like a row */
};

/* Fills in the members that are empty. It leaves the text alone. With `is_headless`, it does not
 * look for a header. The caller calls alignment_done. */
void dialect_sniff(const struct splitter *text, bool is_headless, struct csv_dialect *dialect);

/* The delimiter that a first line such as Excel's "sep=;" gives, or 0. */
char dialect_declared(const char *text);
