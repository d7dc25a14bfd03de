/* Resizing an image whose rows come one at a time. The filter is a triangle, widened by the ratio
 * where the image shrinks, so that every pixel counts and nothing aliases. */
#pragma once

#include "data/images/image.h"

struct resizer;

/* The most memory that a resizer takes. */
size_t resizer_memory_bytes(struct image_size from, struct image_size to);

/* The rows are those of `from` divided by `divisor`, rounded up, so the last row and column may
 * stand for less than the others. Both sizes have the same channels. NULL without memory. */
struct resizer *resizer_new(struct image_size from, size_t divisor, struct image_size to);
void resizer_free(struct resizer *resizer);

void resizer_add_row(struct resizer *resizer, const unsigned char *row);

/* The result, from 0 to 255, once every row is added. */
const float *resizer_result(const struct resizer *resizer);
