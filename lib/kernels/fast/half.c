/* To and from the two 16-bit formats. */
#include "kernels/fast/half.h"

INLINE void narrow_upto(uint16_t *halves, float *x, size_t count, enum half_format format) {
    vec values = vec_load_upto(x, count);
    short_vec narrow = format == HALF_FLOAT16 ? vec_to_float16(values) : vec_to_bfloat16(values);
    vec_store_upto(x, vec_widen(narrow, format), count);
    if (halves)
        memcpy(halves, &narrow, count * sizeof *halves);
}

void fast_narrow(uint16_t *halves, float *x, size_t count, enum half_format format) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        narrow_upto(halves ? halves + i : NULL, x + i, LANES, format);
    if (i < count)
        narrow_upto(halves ? halves + i : NULL, x + i, count - i, format);
}

void fast_widen(float *x, const uint16_t *halves, size_t count, enum half_format format) {
    for (size_t i = 0; i < count; i += LANES)
        vec_store_upto(x + i, vec_load_halves(halves + i, count - i, format), count - i);
}
