/* The rows that trees are fitted to. */
#pragma once

#include "base/feed.h"

struct training_set {
    size_t rows;
    const struct feed *feed; /* only while the set is being read */
    float *labels;           /* class ids, 0 or 1, or numbers in standard units */
    float *weights;
};
