/* To and from the two 16-bit formats. */
#include <math.h>

#include "kernels/plain/plain.h"

static const struct half_layout {
    int fraction_bits, least_exponent;
    unsigned infinity;
} half_layouts[] = {[HALF_FLOAT16] = {10, -14, 0x7c00}, [HALF_BFLOAT16] = {7, -126, 0x7f80}};

void plain_widen(float *x, const uint16_t *halves, size_t count, enum half_format format) {
    const struct half_layout *h = &half_layouts[format];
    for (size_t i = 0; i < count; i++) {
        unsigned size = halves[i] & 0x7fff, field = size >> h->fraction_bits;
        unsigned octave = field ? field - 1 : 0, units = size - (octave << h->fraction_bits);
        double value = size > h->infinity ? NAN
                       : size == h->infinity
                           ? INFINITY
                           : ldexp(units, h->least_exponent + (int)octave - h->fraction_bits);
        x[i] = (float)(halves[i] >> 15 ? -value : value);
    }
}

/* Counts the format's values below x: whole octaves, then units in the last place. */
void plain_narrow(uint16_t *halves, float *x, size_t count, enum half_format format) {
    const struct half_layout *h = &half_layouts[format];
    for (size_t i = 0; i < count; i++) {
        double size = isnan(x[i]) ? 0x7fff : h->infinity;
        if (isfinite(x[i])) {
            int exponent = (int)fmaxf(logbf(x[i]), (float)h->least_exponent);
            double units = nearbyint(ldexp(fabsf(x[i]), h->fraction_bits - exponent));
            size = fmin(size, ldexp(exponent - h->least_exponent, h->fraction_bits) + units);
        }
        uint16_t half = (uint16_t)(size + (signbit(x[i]) ? 0x8000 : 0));
        plain_widen(&x[i], &half, 1, format);
        if (halves)
            halves[i] = half;
    }
}
