/* What is learnt from some of a folder's files when it is opened, in place of reading them all. All
 * of this blocks. */
#pragma once

#include "data/images/listing.h"

struct header_sample {
    struct image_size suggested; /* for a spec that gives no size */
    struct image_header largest; /* the bounds of what the files need */
};

/* Reads the headers of files that are spread over the listing, and of its largest files. */
bool sample_headers(struct header_sample *sample, const struct listing *listing,
                    struct error *error);

/* Decodes some of the files, and appends to `warnings` if many of them become blank. */
bool sample_pixels(json_t *warnings, const struct listing *listing,
                   const struct conversion *conversion, struct error *error);
