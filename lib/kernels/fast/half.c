/* To and from the two 16-bit formats. */
#include "kernels/fast/fast.h"

INLINE vec vec_from_bfloat16(short_vec halves) {
    return (vec)(__builtin_convertvector(halves, uvec) << 16);
}

INLINE vec widen(short_vec halves, enum half_format format) {
    return format == HALF_FLOAT16 ? vec_from_float16(halves) : vec_from_bfloat16(halves);
}

INLINE void narrow_upto(uint16_t *halves, float *x, size_t count, enum half_format format) {
    vec values = vec_load_upto(x, count);
    short_vec narrow = format == HALF_FLOAT16 ? vec_to_float16(values) : vec_to_bfloat16(values);
    vec_store_upto(x, widen(narrow, format), count);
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

INLINE void widen_upto(float *x, const uint16_t *halves, size_t count, enum half_format format) {
    short_vec narrow = {0};
    memcpy(&narrow, halves, count * sizeof *halves);
    vec_store_upto(x, widen(narrow, format), count);
}

void fast_widen(float *x, const uint16_t *halves, size_t count, enum half_format format) {
    size_t i = 0;
    for (; i + LANES <= count; i += LANES)
        widen_upto(x + i, halves + i, LANES, format);
    if (i < count)
        widen_upto(x + i, halves + i, count - i, format);
}
