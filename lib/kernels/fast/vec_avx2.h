/* The part of vec.h that is particular to AVX2 with FMA and F16C. */
#pragma once

#include <immintrin.h>

INLINE vec vec_splat(float x) {
    return _mm256_set1_ps(x);
}

INLINE vec vec_fma(vec a, vec b, vec c) {
    return _mm256_fmadd_ps(a, b, c);
}

INLINE vec vec_sqrt(vec x) {
    return _mm256_sqrt_ps(x);
}

INLINE vec vec_max(vec a, vec b) {
    return _mm256_max_ps(a, b);
}

INLINE __m256i head_mask(size_t count) {
    return (__m256i)((ivec){0, 1, 2, 3, 4, 5, 6, 7} < (int32_t)count);
}

INLINE vec vec_load_head(const float *p, size_t count) {
    return _mm256_maskload_ps(p, head_mask(count));
}

/* In pieces, because a masked store takes dozens of cycles on AMD's processors. */
INLINE void vec_store_head(float *p, vec v, size_t count) {
    __m128 rest = _mm256_castps256_ps128(v);
    if (count & 4) {
        _mm_storeu_ps(p, rest);
        rest = _mm256_extractf128_ps(v, 1);
    }
    if (count & 2) {
        _mm_storeu_si64(p + (count & 4), _mm_castps_si128(rest));
        rest = _mm_movehl_ps(rest, rest);
    }
    if (count & 1)
        _mm_store_ss(p + (count & 6), rest);
}

INLINE vec vec_permute(vec x, ivec lanes) {
    return _mm256_permutevar8x32_ps(x, (__m256i)lanes);
}

/* Transposes the four quarters, then swaps the two that lie off the diagonal. */
INLINE void vec_transpose(vec rows[LANES]) {
    vec quarters[LANES];
    UNROLLED
    for (size_t i = 0; i < LANES; i += 4) {
        vec even_low = _mm256_unpacklo_ps(rows[i], rows[i + 2]);
        vec even_high = _mm256_unpackhi_ps(rows[i], rows[i + 2]);
        vec odd_low = _mm256_unpacklo_ps(rows[i + 1], rows[i + 3]);
        vec odd_high = _mm256_unpackhi_ps(rows[i + 1], rows[i + 3]);
        quarters[i] = _mm256_unpacklo_ps(even_low, odd_low);
        quarters[i + 1] = _mm256_unpackhi_ps(even_low, odd_low);
        quarters[i + 2] = _mm256_unpacklo_ps(even_high, odd_high);
        quarters[i + 3] = _mm256_unpackhi_ps(even_high, odd_high);
    }
    UNROLLED
    for (size_t i = 0; i < 4; i++) {
        rows[i] = _mm256_permute2f128_ps(quarters[i], quarters[i + 4], 0x20);
        rows[i + 4] = _mm256_permute2f128_ps(quarters[i], quarters[i + 4], 0x31);
    }
}

INLINE ivec ivec_from_bytes(const uint8_t *p) {
    return (ivec)_mm256_cvtepu8_epi32(_mm_loadu_si64(p));
}

INLINE void ivec_to_bytes(uint8_t *p, ivec v) {
    __m128i shorts = _mm_packus_epi32(_mm256_castsi256_si128((__m256i)v),
                                      _mm256_extracti128_si256((__m256i)v, 1));
    _mm_storeu_si64(p, _mm_packus_epi16(shorts, shorts));
}

INLINE short_vec vec_to_float16(vec x) {
    return (short_vec)_mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT);
}

INLINE vec vec_from_float16(short_vec halves) {
    return _mm256_cvtph_ps((__m128i)halves);
}

INLINE double_vec double_vec_load(const float *p) {
    return _mm256_cvtps_pd(_mm_loadu_ps(p));
}

INLINE double_vec double_vec_fma(double_vec a, double_vec b, double_vec c) {
    return _mm256_fmadd_pd(a, b, c);
}

INLINE unsigned bytes_equal(const uint8_t *p, uint8_t value) {
    __m128i equal = _mm_cmpeq_epi8(_mm_loadu_si128((const void *)p), _mm_set1_epi8((char)value));
    return (unsigned)_mm_movemask_epi8(equal);
}
