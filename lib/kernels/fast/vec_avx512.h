/* The part of vec.h that is particular to AVX-512. */
#pragma once

#include <immintrin.h>

INLINE vec vec_splat(float x) {
    return _mm512_set1_ps(x);
}

INLINE vec vec_fma(vec a, vec b, vec c) {
    return _mm512_fmadd_ps(a, b, c);
}

INLINE vec vec_sqrt(vec x) {
    return _mm512_sqrt_ps(x);
}

INLINE vec vec_max(vec a, vec b) {
    return _mm512_max_ps(a, b);
}

INLINE vec vec_load_head(const float *p, size_t count) {
    return _mm512_maskz_loadu_ps((__mmask16)((1U << count) - 1), p);
}

INLINE void vec_store_head(float *p, vec v, size_t count) {
    _mm512_mask_storeu_ps(p, (__mmask16)((1U << count) - 1), v);
}

INLINE vec vec_permute(vec x, ivec lanes) {
    return _mm512_permutexvar_ps((__m512i)lanes, x);
}

/* Interleaving the upper half of the rows with the lower, four times over, transposes them. */
INLINE void vec_transpose(vec rows[LANES]) {
    const ivec low = {0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23};
    UNROLLED
    for (size_t round = 0; round < 4; round++) {
        vec mixed[LANES];
        UNROLLED
        for (size_t i = 0; i < 8; i++) {
            mixed[2 * i] = _mm512_permutex2var_ps(rows[i], (__m512i)low, rows[i + 8]);
            mixed[2 * i + 1] = _mm512_permutex2var_ps(rows[i], (__m512i)(low + 8), rows[i + 8]);
        }
        UNROLLED
        for (size_t i = 0; i < LANES; i++)
            rows[i] = mixed[i];
    }
}

INLINE ivec ivec_from_bytes(const uint8_t *p) {
    return (ivec)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)p));
}

INLINE void ivec_to_bytes(uint8_t *p, ivec v) {
    _mm_storeu_si128((void *)p, _mm512_cvtepi32_epi8((__m512i)v));
}

INLINE short_vec vec_to_float16(vec x) {
    return (short_vec)_mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
}

INLINE vec vec_from_float16(short_vec halves) {
    return _mm512_cvtph_ps((__m256i)halves);
}

INLINE double_vec double_vec_load(const float *p) {
    return _mm512_cvtps_pd(_mm256_loadu_ps(p));
}

INLINE double_vec double_vec_fma(double_vec a, double_vec b, double_vec c) {
    return _mm512_fmadd_pd(a, b, c);
}

INLINE unsigned bytes_equal(const uint8_t *p, uint8_t value) {
    return _mm_cmpeq_epi8_mask(_mm_loadu_si128((const void *)p), _mm_set1_epi8((char)value));
}
