/* Kernels that treat each row of an array as a whole. */
#include "kernels/fast/fast.h"
#include "kernels/prefetch.h"

/* The terms' rows lie anywhere, so each is prefetched while those before it are added. */
void fast_add_rows(float *y, const float *x, const struct row_term *terms, size_t count,
                   size_t columns) {
    const size_t ahead = prefetch_distance(columns * sizeof *x);
    for (size_t i = 0; i < size_min(ahead, count); i++)
        prefetch(x + terms[i].from * columns, columns * sizeof *x);
    for (size_t i = 0; i < count; i++) {
        if (i + ahead < count)
            prefetch(x + terms[i + ahead].from * columns, columns * sizeof *x);
        const float *from = x + terms[i].from * columns;
        float *to = y + terms[i].to * columns;
        const vec factor = vec_splat(terms[i].factor);
        for (size_t j = 0; j < columns; j += LANES) {
            size_t left = columns - j;
            vec sum = vec_fma(factor, vec_load_upto(from + j, left), vec_load_upto(to + j, left));
            vec_store_upto(to + j, sum, left);
        }
    }
}

void fast_dot_rows(float *y, const float *a, const float *b, size_t rows, size_t columns) {
    for (size_t i = 0; i < rows; i++, a += columns, b += columns) {
        vec sum = vec_zero();
        for (size_t j = 0; j < columns; j += LANES)
            sum =
                vec_fma(vec_load_upto(a + j, columns - j), vec_load_upto(b + j, columns - j), sum);
        y[i] = vec_sum(sum);
    }
}

void fast_scale_rows(float *y, const float *x, const float *factors, size_t rows, size_t columns) {
    for (size_t i = 0; i < rows; i++, x += columns, y += columns)
        for (size_t j = 0; j < columns; j += LANES)
            vec_store_upto(y + j, factors[i] * vec_load_upto(x + j, columns - j), columns - j);
}
