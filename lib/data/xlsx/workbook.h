/* An xlsx workbook: the list of its sheets, and all that their cells refer to. One thread at a
 * time.
 */
#pragma once

#include <jansson.h>

#include "data/xlsx/shared_strings.h"

/* It starts zeroed. */
struct workbook {
    struct archive *archive;
    json_t *sheets; /* an array of {"name", "part", "is_hidden"}; without those of charts */
    bool counts_from_1904;
    bool is_uncalculated; /* its writer has asked for all formulas to be calculated on opening */
    struct shared_strings strings;
    struct buffer meanings; /* see styles.h */
};

/* Takes `fd`. It needs workbook_close even if it fails. */
bool workbook_open(struct workbook *workbook, int fd, const char *name, const atomic_bool *stop,
                   struct error *error);
void workbook_close(struct workbook *workbook);
