/* Copies and transposes of matrices, a square of vectors at a time. */
#include "kernels/fast/copy.h"

INLINE void transpose_square(float *to, size_t to_stride, struct matrix_block from, bool add) {
    vec square[LANES];
    UNROLLED
    for (size_t i = 0; i < LANES; i++)
        square[i] =
            i < from.rows ? vec_load_upto(from.values + i * from.stride, from.columns) : vec_zero();
    vec_transpose(square);
    UNROLLED
    for (size_t j = 0; j < LANES; j++) {
        if (j >= from.columns)
            continue;
        float *row = to + j * to_stride;
        if (add)
            vec_store_upto(row, vec_load_upto(row, from.rows) + square[j], from.rows);
        else
            vec_store(row, square[j]);
    }
}

INLINE void transpose(float *to, size_t to_stride, struct matrix_block from, bool add) {
    for (size_t i = 0; i < from.rows; i += LANES) {
        for (size_t j = 0; j < from.columns; j += LANES) {
            const float *corner = from.values + i * from.stride + j;
            struct matrix_block whole = {corner, LANES, LANES, from.stride};
            struct matrix_block rest = {corner, from.rows - i, from.columns - j, from.stride};
            /* Constant sizes take every test out of the usual case. */
            if (rest.rows >= LANES && rest.columns >= LANES)
                transpose_square(to + j * to_stride + i, to_stride, whole, add);
            else
                transpose_square(to + j * to_stride + i, to_stride, rest, add);
        }
    }
}

void copy_transposed(float *to, size_t to_stride, struct matrix_block from) {
    transpose(to, to_stride, from, false);
}

void add_transposed(float *to, size_t to_stride, struct matrix_block from) {
    transpose(to, to_stride, from, true);
}
