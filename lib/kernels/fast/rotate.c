/* Rotary positions. The sines and cosines of a position serve all of its heads. */
#include "kernels/fast/fast.h"

struct sine_and_cosine {
    vec sine, cosine;
};

/* With angle = n pi/2 + r, it takes Taylor series for r, and swaps and negates them by n. */
INLINE struct sine_and_cosine sine_and_cosine_of(vec angle) {
    const float rounder = 0x1.8p23F; /* adding it leaves the nearest integer in the low bits */
    const vec shifted = vec_fma(angle, vec_splat(0.636619772F), vec_splat(rounder));
    const vec n = shifted - rounder;
    /* pi/2, in parts so short that their products are exact even without a fused multiplication. */
    const float parts[] = {0x1.8p0F, 0x1.2p-4F, 0x1.ep-12F, 0x1.b54442p-16F};
    vec r = angle;
    UNROLLED
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        r = vec_fma(n, vec_splat(-parts[i]), r);

    const float odd[] = {1.F / 362880, -1.F / 5040, 1.F / 120, -1.F / 6, 1};
    const float even[] = {-1.F / 3628800, 1.F / 40320, -1.F / 720, 1.F / 24, -1.F / 2, 1};
    const vec sine = r * vec_polynomial(r * r, odd, COUNT_OF(odd));
    const vec cosine = vec_polynomial(r * r, even, COUNT_OF(even));
    const ivec swaps = ((ivec)shifted & 1) != 0;
    const vec sign = vec_select(((ivec)shifted & 2) != 0, vec_splat(-1), vec_splat(1));
    return (struct sine_and_cosine){sign * vec_select(swaps, cosine, sine),
                                    sign * vec_select(swaps, -sine, cosine)};
}

void fast_rotate(float *y, const float *x, const struct rotation *rotation) {
    const size_t pairs = rotation->pairs;
    for (size_t i = 0; i < pairs; i += LANES) {
        const size_t left = pairs - i;
        const struct sine_and_cosine turn =
            sine_and_cosine_of(vec_load_upto(rotation->frequencies + i, left) * rotation->position);
        for (size_t at = i; at < 2 * rotation->heads * pairs; at += 2 * pairs) {
            const vec a = vec_load_upto(x + at, left), b = vec_load_upto(x + at + pairs, left);
            vec_store_upto(y + at, vec_fma(a, turn.cosine, -b * turn.sine), left);
            vec_store_upto(y + at + pairs, vec_fma(b, turn.cosine, a * turn.sine), left);
        }
    }
}
