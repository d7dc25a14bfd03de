/* Counts how many values are below a given one and how many equal it, which gives a label's
 * rank. */
#include "kernels/fast/fast.h"

struct rank_counts fast_compare(const float *x, size_t count, float value) {
    /* A comparison gives -1 in the lanes where it holds. */
    ivec less = ivec_splat(0), equal = ivec_splat(0);
    const vec values = vec_splat(value);
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        less -= vec_load(x + i) < values;
        equal -= vec_load(x + i) == values;
    }
    struct rank_counts counts = {0};
    for (size_t lane = 0; lane < LANES; lane++) {
        counts.less += (size_t)less[lane];
        counts.equal += (size_t)equal[lane];
    }
    for (; i < count; i++) {
        counts.less += x[i] < value;
        counts.equal += x[i] == value;
    }
    return counts;
}
