/* The vector type that the fast kernels are written over. The compiler's flags choose its width.
 *
 * Arithmetic and comparisons are the compiler's own operators. What those cannot say comes from one
 * header per instruction set, each of which defines:
 *
 *   vec_splat(x)                    x in every lane
 *   vec_fma(a, b, c)                a * b + c, rounded once where the processor can
 *   vec_max(a, b)                   a > b ? a : b, so b if either is NaN
 *   vec_sqrt(x)                     correctly rounded
 *   vec_load_head(p, count)         fewer than LANES floats, and zeros after them
 *   vec_store_head(p, v, count)     fewer than LANES floats
 *   vec_permute(x, lanes)           x[lanes[i] % LANES] in lane i
 *   vec_transpose(rows)             of LANES vectors, in place
 *   ivec_from_bytes(p)              LANES bytes, widened
 *   ivec_to_bytes(p, v)             LANES values from 0 to 255, narrowed
 *   vec_to_float16(x)               the bits of the nearest, the even one in a tie
 *   vec_from_float16(halves)
 *   double_vec_load(p)              LANES / 2 floats, widened
 *   double_vec_fma(a, b, c)
 *   bytes_equal(p, value)           bit i is set if p[i] == value, for 16 bytes */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif

/* For code whose vectors must stay in registers, with loop bounds that its caller makes constant.
 */
#define INLINE static inline __attribute__((always_inline))
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define UNROLLED /* with a check on every access, unrolled tiles are very slow to compile */
#define UNROLLED_TWICE
#else
#define UNROLLED _Pragma("GCC unroll 24")
#define UNROLLED_TWICE _Pragma("GCC unroll 2")
#endif

typedef float vec __attribute__((vector_size(4 * LANES)));
/* Also what a comparison gives: all ones in the lanes where it holds. */
typedef int32_t ivec __attribute__((vector_size(4 * LANES)));
typedef uint32_t uvec __attribute__((vector_size(4 * LANES)));
typedef uint16_t short_vec __attribute__((vector_size(2 * LANES)));
typedef double double_vec __attribute__((vector_size(4 * LANES)));
typedef float unaligned_vec __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

INLINE ivec ivec_select(ivec mask, ivec yes, ivec no) {
    return (mask & yes) | (~mask & no);
}

#if LANES == 16
#include "kernels/fast/vec_avx512.h"
#elif LANES == 8
#include "kernels/fast/vec_avx2.h"
#else
#include "kernels/fast/vec_portable.h"
#endif

INLINE vec vec_zero(void) {
    return (vec){0};
}

INLINE ivec ivec_splat(int32_t x) {
    return (ivec){0} + x;
}

/* 0, 1, 2 and so on. */
INLINE ivec ivec_lanes(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    ivec lanes;
    memcpy(&lanes, numbers, sizeof lanes);
    return lanes;
}

/* Of the lanes, added four at a time. */
INLINE float vec_sum(vec x) {
    typedef float quad __attribute__((vector_size(16)));
    union {
        vec whole;
        quad quads[LANES / 4];
    } parts = {x};
    quad sum = parts.quads[0];
    UNROLLED
    for (size_t i = 1; i < LANES / 4; i++)
        sum += parts.quads[i];
    return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

/* It may or may not pass over a NaN. */
INLINE float vec_largest(vec x) {
    UNROLLED
    for (size_t half = LANES / 2; half > 0; half /= 2) {
        float other[LANES]; /* GCC 14 takes a vector that is filled by lane for unset */
        UNROLLED
        for (size_t lane = 0; lane < LANES; lane++)
            other[lane] = x[lane ^ half];
        x = vec_max(x, *(const unaligned_vec *)other);
    }
    return x[0];
}

INLINE vec vec_load(const float *p) {
    return *(const unaligned_vec *)p;
}

INLINE void vec_store(float *p, vec v) {
    *(unaligned_vec *)p = v;
}

/* The `_upto` forms touch `count` elements or a whole vector, whichever is less, so that a loop
 * can pass what remains of its array and needs no second copy for the tail. */
INLINE vec vec_load_upto(const float *p, size_t count) {
    return __builtin_expect(count >= LANES, 1) ? vec_load(p) : vec_load_head(p, count);
}

INLINE void vec_store_upto(float *p, vec v, size_t count) {
    if (__builtin_expect(count >= LANES, 1))
        vec_store(p, v);
    else
        vec_store_head(p, v, count);
}

INLINE ivec ivec_from_bytes_upto(const uint8_t *p, size_t count) {
    if (__builtin_expect(count >= LANES, 1))
        return ivec_from_bytes(p);
    uint8_t bytes[LANES] = {0};
    memcpy(bytes, p, count);
    return ivec_from_bytes(bytes);
}

INLINE void ivec_to_bytes_upto(uint8_t *p, ivec v, size_t count) {
    if (__builtin_expect(count >= LANES, 1)) {
        ivec_to_bytes(p, v);
        return;
    }
    uint8_t bytes[LANES];
    ivec_to_bytes(bytes, v);
    memcpy(p, bytes, count);
}

INLINE vec vec_select(ivec mask, vec yes, vec no) {
    return (vec)ivec_select(mask, (ivec)yes, (ivec)no);
}

INLINE ivec vec_is_nan(vec x) {
    return x != x; /* NOLINT(misc-redundant-expression) */
}

/* Leaves the nearest bfloat16 in the upper half of each lane. Adding just under half a unit, and
 * the last bit that stays, rounds to the even one in a tie. */
INLINE uvec vec_round_upper_halves(vec x) {
    uvec bits = (uvec)x;
    uvec rounded = bits + 0x7fff + (bits >> 16 & 1);
    return (uvec)ivec_select(vec_is_nan(x), (ivec)(bits | 0x400000), (ivec)rounded);
}

INLINE vec vec_from_bfloat16(short_vec halves) {
#if LANES == 16 /* GCC 12 would convert each half of the vector by itself */
    return (vec)((uvec)_mm512_cvtepu16_epi32((__m256i)halves) << 16);
#elif LANES == 8
    return (vec)((uvec)_mm256_cvtepu16_epi32((__m128i)halves) << 16);
#else
    return (vec)(__builtin_convertvector(halves, uvec) << 16);
#endif
}

INLINE short_vec vec_to_bfloat16(vec x) {
    return __builtin_convertvector(vec_round_upper_halves(x) >> 16, short_vec);
}

/* These two round to pairs of bfloat16, each with its first value in the lower half of a lane. Here
 * a pair is two neighbours in `low`, and later in `high`. */
INLINE uvec vec_pair_neighbours(vec low, vec high) {
#if defined(__AVX512BF16__)
    return (uvec)_mm512_cvtne2ps_pbh(high, low);
#else
    const short_vec halves[] = {vec_to_bfloat16(low), vec_to_bfloat16(high)};
    uvec pairs;
    memcpy(&pairs, halves, sizeof pairs);
    return pairs;
#endif
}

INLINE uvec vec_pair_lanes(vec first, vec second) {
#if defined(__AVX512BF16__)
    const ivec order = ivec_lanes() | (ivec_lanes() + LANES) << 16;
    const uvec neighbours = vec_pair_neighbours(first, second);
    return (uvec)_mm512_permutexvar_epi16((__m512i)order, (__m512i)neighbours);
#else
    return vec_round_upper_halves(first) >> 16 | (vec_round_upper_halves(second) & 0xffff0000);
#endif
}

INLINE vec vec_pairs_first(uvec pairs) {
    return (vec)(pairs << 16);
}

INLINE vec vec_pairs_second(uvec pairs) {
    return (vec)(pairs & 0xffff0000);
}

/* Adds the product of the pairs' second values to c, and then that of their first ones. Such a
 * product is exact in a float, so it does not matter whether vec_fma rounds it. */
INLINE vec vec_dot_pairs(uvec a, uvec b, vec c) {
#if defined(__AVX512BF16__)
    return _mm512_dpbf16_ps(c, (__m512bh)a, (__m512bh)b);
#else
    c = vec_fma(vec_pairs_second(a), vec_pairs_second(b), c);
    return vec_fma(vec_pairs_first(a), vec_pairs_first(b), c);
#endif
}

/* Where max pooling takes `value` in place of `best`. */
INLINE ivec vec_beats(vec value, vec best) {
    return (value > best) | vec_is_nan(value);
}

INLINE vec vec_relu(vec x) {
    return vec_max(vec_zero(), x);
}

INLINE vec vec_relu_gradient(vec dy, vec y) {
    return vec_select(y <= 0, vec_zero(), dy);
}

/* e^x to about a unit in the last place, for x up to 88. It is 0 below -87, where floats run out.
 * With x = n ln 2 + r, it multiplies a Taylor series for e^r by 2^n. */
INLINE vec vec_exp(vec x) {
    const float rounder = 0x1.8p23F; /* adding it leaves the nearest integer in the low bits */
    vec shifted = vec_fma(x, vec_splat(1.44269504F), vec_splat(rounder));
    vec n = shifted - rounder;
    vec r = vec_fma(n, vec_splat(-0x1.62e4p-1F), x); /* ln 2 in two parts; this product is exact */
    r = vec_fma(n, vec_splat(-0x1.7f7d1cp-20F), r);

    const float terms[] = {1.F / 720, 1.F / 120, 1.F / 24, 1.F / 6, 1.F / 2, 1, 1};
    vec series = vec_splat(1.F / 5040);
    UNROLLED
    for (size_t i = 0; i < sizeof terms / sizeof *terms; i++)
        series = vec_fma(series, r, vec_splat(terms[i]));
    vec power = (vec)((((ivec)shifted + 127) & 0xff) << 23);
    return vec_select(x < -87, vec_zero(), series * power);
}

/* The terms go from the highest power down. */
INLINE vec vec_polynomial(vec x, const float *terms, size_t count) {
    vec sum = vec_splat(terms[0]);
    UNROLLED
    for (size_t i = 1; i < count; i++)
        sum = vec_fma(sum, x, vec_splat(terms[i]));
    return sum;
}

/* 2^x, for x up to 128. Where the argument is a rounded product anyway, it is as good as vec_exp at
 * half the cost. The fraction of x goes through the polynomial of least relative error among those
 * that give 1 at 0. */
INLINE vec vec_exp2(vec x) {
#if LANES == 16
    /* From 0 to 1, it is off by 2e-9. */
    const float terms[] = {0.000216129187F,
                           0.00124678455F,
                           0.00967545166F,
                           0.0554852806F,
                           0.240229306F,
                           0.693147044F,
                           1};
    const vec fraction = _mm512_reduce_ps(x, _MM_FROUND_FLOOR | _MM_FROUND_NO_EXC);
    return _mm512_scalef_ps(vec_polynomial(fraction, terms, sizeof terms / sizeof *terms), x);
#else
    /* From -1/2 to 1/2, it is off by 9e-8. */
    const float terms[] = {0.00132647273F, 0.00967151299F, 0.0555073358F,
                           0.240222424F,   0.693147004F,   1};
    const float rounder = 0x1.8p23F + 127; /* adding it leaves the exponent in the low bits */
    x = vec_max(vec_splat(-127), x);
    const vec shifted = x + rounder, fraction = x - (shifted - rounder);
    return vec_polynomial(fraction, terms, sizeof terms / sizeof *terms) *
           (vec)((uvec)shifted << 23);
#endif
}
