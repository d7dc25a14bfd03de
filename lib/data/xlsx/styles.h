/* A workbook stores a date as a number of days, and only the cell's format tells the two apart. */
#pragma once

#include "archive/archive.h"
#include "base/buffer.h"

enum number_meaning {
    MEANS_NUMBER,
    MEANS_DATE,   /* with or without a time */
    MEANS_TIME,   /* of day */
    MEANS_PADDED, /* the first of those for a whole number that is shown with leading zeros */
};

/* Appends a byte for each of the cells' styles to `meanings`. It is an enum number_meaning, and for
 * a number that is padded to n digits, MEANS_PADDED + n. */
bool xlsx_styles_read(struct buffer *meanings, struct archive *archive, const char *part,
                      struct error *error);
