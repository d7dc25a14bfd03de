/* The value of a category that spells a number or a boolean. 7, 7.0, 07 and 7e0 have the same
 * value, and so do true, TRUE and yes. Any thread.
 *
 * Stored models hash these keys, and data/features/onnx_categories.c computes them in an ONNX
 * graph. So they can change only with ENCODER_VERSION, and must be computable with ONNX's
 * operators. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

enum {
    CATEGORY_NUMBER_MAX_BYTES = 48, /* a longer category is not taken for a number */
    CATEGORY_KEY_MAX_BYTES = 64,
};

#define CATEGORY_WHOLE_BOUND 0x1p53    /* below this a double holds every whole number */
#define CATEGORY_FRACTION_SCALE 0x1p62 /* a key has a fraction as a multiple of 1 / this */
#define CATEGORY_FRACTION_MIN 1e-9     /* so a smaller number has no key, unless it is 0 */

/* A key that all spellings of the value have, and no other category's:
 *
 *   true, yes, false, no       "true" or "false"; in any case
 *   t, f                       likewise, in lower case
 *   a whole number             its digits. From CATEGORY_WHOLE_BOUND on it has to be spelled in
 *                              digits, perhaps with a point and zeros after them
 *   another number             its floor, "+", and its scaled fraction
 *
 * A number is an optional sign and digits, and then either a comma and one or two digits, or an
 * optional point, digits and exponent of one or two digits. */
struct category_value {
    char key[CATEGORY_KEY_MAX_BYTES];
    size_t length; /* 0 if the category has no value */
};

struct category_value category_value_of(const char *text, size_t length);
