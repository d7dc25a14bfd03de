/* Reading values of the two 16-bit formats as floats. */
#pragma once

#include "kernels/fast/copy.h"

INLINE vec vec_widen(short_vec halves, enum half_format format) {
    return format == HALF_FLOAT16 ? vec_from_float16(halves) : vec_from_bfloat16(halves);
}

/* As vec_load_upto. */
INLINE vec vec_load_halves(const uint16_t *p, size_t count, enum half_format format) {
    short_vec halves;
    if (__builtin_expect(count >= LANES, 1)) {
        memcpy(&halves, p, sizeof halves);
        return vec_widen(halves, format);
    }
    uint16_t head[LANES] = {0};
    memcpy(head, p, count * sizeof *p);
    memcpy(&halves, head, sizeof halves);
    return vec_widen(halves, format);
}

/* Some rows and columns of a product's b, as it is stored. Those of a narrow one are widened into
 * `room`, with each row filled up to whole vectors. */
INLINE struct matrix_block block_of_b(const struct matmul *m, struct slice rows,
                                      struct slice columns, float *room) {
    const size_t first = rows.first * m->b_stride + columns.first;
    if (!m->narrow_b.bits)
        return (struct matrix_block){m->b + first, rows.count, columns.count, m->b_stride};
    const size_t stride = size_round_up(columns.count, LANES), b_stride = m->b_stride;
    const struct halves from = m->narrow_b;
    for (size_t i = 0; i < rows.count; i++)
        for (size_t j = 0; j < columns.count; j += LANES)
            vec_store(room + i * stride + j, vec_load_halves(from.bits + first + i * b_stride + j,
                                                             columns.count - j, from.format));
    return (struct matrix_block){room, rows.count, columns.count, stride};
}
