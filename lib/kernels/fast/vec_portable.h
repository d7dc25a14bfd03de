/* The part of vec.h for four lanes, which every x86-64 and 64-bit Arm processor has. */
#pragma once

#include <math.h>

#if defined(__aarch64__)
#include <arm_neon.h>
#endif

INLINE vec vec_splat(float x) {
    return (vec){x, x, x, x};
}

INLINE vec vec_fma(vec a, vec b, vec c) {
#if defined(__aarch64__)
    return vfmaq_f32(c, a, b);
#else
    return a * b + c;
#endif
}

INLINE vec vec_sqrt(vec x) {
    return (vec){sqrtf(x[0]), sqrtf(x[1]), sqrtf(x[2]), sqrtf(x[3])};
}

INLINE vec vec_max(vec a, vec b) {
    ivec greater = a > b;
    return (vec)((greater & (ivec)a) | (~greater & (ivec)b));
}

INLINE vec vec_load_head(const float *p, size_t count) {
    return (vec){count > 0 ? p[0] : 0, count > 1 ? p[1] : 0, count > 2 ? p[2] : 0, 0};
}

INLINE void vec_store_head(float *p, vec v, size_t count) {
    UNROLLED
    for (size_t i = 0; i < LANES - 1; i++)
        if (i < count)
            p[i] = v[i];
}

INLINE void vec_transpose(vec rows[LANES]) {
    const vec old[LANES] = {rows[0], rows[1], rows[2], rows[3]};
    UNROLLED
    for (size_t i = 0; i < LANES; i++)
        rows[i] = (vec){old[0][i], old[1][i], old[2][i], old[3][i]};
}

INLINE ivec ivec_from_bytes(const uint8_t *p) {
    return (ivec){p[0], p[1], p[2], p[3]};
}

INLINE void ivec_to_bytes(uint8_t *p, ivec v) {
    UNROLLED
    for (size_t i = 0; i < LANES; i++)
        p[i] = (uint8_t)v[i];
}

enum {
    FLOAT16_BIAS_GAP = (127 - 15) << 23
};

/* A normal result is rounded as an integer. A subnormal one is rounded by adding a half, whose last
 * place is worth the same 2^-24. */
INLINE short_vec vec_to_float16(vec x) {
    ivec bits = (ivec)x & INT32_MAX;
    vec size = (vec)bits;
    ivec normal = (bits - FLOAT16_BIAS_GAP + 0xfff + (bits >> 13 & 1)) >> 13;
    ivec subnormal = (ivec)(size + 0.5F) - (ivec)vec_splat(0.5F);
    ivec special = 0x7c00 | ((bits > 0x7f800000) & 0x200);
    ivec half = ivec_select(size < 65536, ivec_select(size < 0x1p-14F, subnormal, normal), special);
    return __builtin_convertvector(half | ((ivec)x >> 16 & 0x8000), short_vec);
}

INLINE vec vec_from_float16(short_vec halves) {
    ivec all = __builtin_convertvector(halves, ivec), size = all & 0x7fff;
    ivec normal = (size << 13) + FLOAT16_BIAS_GAP + ((size >= 0x7c00) & FLOAT16_BIAS_GAP);
    vec subnormal = __builtin_convertvector(size, vec) * 0x1p-24F;
    return (vec)(ivec_select(size < 0x400, (ivec)subnormal, normal) | ((all > size) & INT32_MIN));
}

INLINE vec vec_permute(vec x, ivec lanes) {
    return (vec){x[lanes[0] & 3], x[lanes[1] & 3], x[lanes[2] & 3], x[lanes[3] & 3]};
}

INLINE double_vec double_vec_load(const float *p) {
    return (double_vec){p[0], p[1]};
}

INLINE double_vec double_vec_fma(double_vec a, double_vec b, double_vec c) {
    return a * b + c;
}

INLINE unsigned bytes_equal(const uint8_t *p, uint8_t value) {
    unsigned bits = 0;
    UNROLLED
    for (unsigned i = 0; i < 16; i++)
        bits |= (unsigned)(p[i] == value) << i;
    return bits;
}
