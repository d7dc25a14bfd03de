/* The instructions of AMX that a product needs, or twins of them that run anywhere. There are eight
 * registers of TILE_SIDE rows of 64 bytes. A register's number must be a literal, and a stride is
 * in bytes. */
#pragma once

#include "kernels/fast/paired.h"

/* The twins' registers, which the instructions leave unused. */
struct amx {
    struct paired_tile registers[8];
};

#if defined(__AMX_BF16__)

/* GCC 12 does not tell the optimiser which memory these instructions read. */
INLINE void amx_barrier(void) {
    __asm__ volatile("" ::: "memory");
}

INLINE void amx_begin(void) {
    static const struct {
        uint8_t palette, reserved[15];
        uint16_t row_bytes[16];
        uint8_t rows[16];
    } config = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
    _tile_loadconfig(&config);
}

/* It spares Linux the saving of 8 KB whenever the thread is switched out. */
INLINE void amx_end(void) {
    _tile_release();
}

#define AMX_ZERO(amx, to) _tile_zero(to)
#define AMX_LOAD(amx, to, from, stride) _tile_loadd(to, from, stride)
#define AMX_STREAM(amx, to, from, stride) _tile_stream_loadd(to, from, stride)
#define AMX_STORE(amx, from, to, stride) _tile_stored(from, to, stride)
#define AMX_DOT(amx, c, a, b) _tile_dpbf16ps(c, a, b)

#else

INLINE void amx_barrier(void) {
}
INLINE void amx_begin(void) {
}
INLINE void amx_end(void) {
}

static inline void amx_copy(void *to, size_t to_stride, const void *from, size_t from_stride) {
    for (size_t i = 0; i < TILE_SIDE; i++)
        memcpy((char *)to + i * to_stride, (const char *)from + i * from_stride, 64);
}

static inline void amx_dot(struct paired_tile *c, const struct paired_tile *a,
                           const struct paired_tile *b) {
    for (size_t i = 0; i < TILE_SIDE; i++) {
        for (size_t j = 0; j < TILE_SIDE; j += LANES) {
            vec even = vec_zero(), odd = vec_zero();
            for (size_t pair = 0; pair < TILE_SIDE; pair++) {
                const uvec x = (uvec){0} + a->pairs[i][pair];
                const uvec y = (uvec)vec_load((const float *)&b->pairs[pair][j]);
                even = vec_fma(vec_pairs_first(x), vec_pairs_first(y), even);
                odd = vec_fma(vec_pairs_second(x), vec_pairs_second(y), odd);
            }
            float *sums = (float *)&c->pairs[i][j];
            vec_store(sums, vec_load(sums) + (even + odd));
        }
    }
}

#define AMX_ZERO(amx, to) memset(&(amx).registers[to], 0, sizeof(struct paired_tile))
#define AMX_LOAD(amx, to, from, stride) amx_copy(&(amx).registers[to], 64, from, stride)
#define AMX_STREAM AMX_LOAD
#define AMX_STORE(amx, from, to, stride) amx_copy(to, stride, &(amx).registers[from], 64)
#define AMX_DOT(amx, c, a, b) amx_dot(&(amx).registers[c], &(amx).registers[a], &(amx).registers[b])

#endif
