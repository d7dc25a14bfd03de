/* Estimates the properties of an image folder from a sample of its files when it is opened, so that
 * not all of them need be read. All of these functions block. */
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
