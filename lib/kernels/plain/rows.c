/* Kernels that treat each row of an array as a whole. */
#include "kernels/plain/plain.h"

void plain_add_rows(float *y, const float *x, const struct row_term *terms, size_t count,
                    size_t columns) {
    for (const struct row_term *term = terms; term < terms + count; term++)
        for (size_t j = 0; j < columns; j++)
            y[term->to * columns + j] += term->factor * x[term->from * columns + j];
}

void plain_dot_rows(float *y, const float *a, const float *b, size_t rows, size_t columns) {
    for (size_t i = 0; i < rows; i++) {
        double sum = 0;
        for (size_t j = i * columns; j < (i + 1) * columns; j++)
            sum += (double)a[j] * b[j];
        y[i] = (float)sum;
    }
}

void plain_scale_rows(float *y, const float *x, const float *factors, size_t rows, size_t columns) {
    for (size_t i = 0; i < rows * columns; i++)
        y[i] = factors[i / columns] * x[i];
}
