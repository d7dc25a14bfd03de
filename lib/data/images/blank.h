/* Detects images that become blank when they are converted to a model's pixels, so that the user
 * can be warned. Any thread. */
#pragma once

#include "data/images/image.h"

/* A zeroed struct has counted no image. */
struct blanks {
    size_t images;
    size_t on_background; /* drawn in the same colour as the background */
    size_t narrow;        /* of 16 bits, with values in a small part of the range */
    unsigned low, high;   /* the least and the greatest value in those */
};

/* Counts a decoded image. Returns true if it is one flat colour for neither of those reasons, which
 * means that its file is flat too. */
bool blanks_count(struct blanks *blanks, const unsigned char *pixels,
                  const struct image_findings *findings, const struct conversion *conversion);

/* Appends a warning for each cause that affects at least `least` images. The message calls them
 * "the N `images`", and its advice is `remedy` followed by a setting. */
void blanks_warn(json_t *warnings, const struct blanks *blanks, size_t least, const char *images,
                 const char *remedy, const struct conversion *conversion);
