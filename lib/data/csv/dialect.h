/* Finds out from the start of a file what separates its cells and where its header is. */
#pragma once

#include "data/csv/record.h"

struct dialect {
    char delimiter;
    size_t header_line;
    size_t title_line; /* the first line with text above the header, or 0 */
};

/* Fills in the members that are 0. It leaves the text alone. */
void dialect_sniff(const struct splitter *text, struct dialect *dialect);

/* The delimiter that a first line such as Excel's "sep=;" gives, or 0. */
char dialect_declared(const char *text);

/* The start of the line after the one that `text` is in, or the end of the text. */
char *dialect_next_line(const char *text);
