/* Sums over rows, along rows, and over the terms of a table's lookups. */
#include "module.cuh"

void cuda_sum_rows(device *device, device_array sums, device_matrix a, device_array b,
                   uint32_t rows, uint32_t columns) {
    each_column_sum(
        device, rows, columns,
        [=] __device__(uint32_t row, uint32_t column) {
            const float factor = get_or(b, row * columns + column, 1);
            return sum_pair{get(a.values, row * a.stride + column) * factor, 0};
        },
        [=] __device__(uint32_t column, sum_pair sum) {
            put(sums, column, static_cast<float>(sum.first));
        });
}

void cuda_dot_rows(device *device, device_array y, device_array a, device_array b, uint32_t rows,
                   uint32_t columns) {
    each_row(device, rows, [=] __device__(uint32_t row, uint32_t lane) {
        float sum = 0;
        for (uint32_t i = row * columns + lane; i < (row + 1) * columns; i += WARP)
            sum += get(a, i) * get(b, i);
        sum = warp_sum(sum);
        if (lane == 0)
            put(y, row, sum);
    });
}

/* Where the terms end that go to the same row as the `first`. It gallops and then bisects, so that
 * the loop that sums them has a known length and its loads need not wait for each other. */
__device__ static uint32_t find_end(const device_term *terms, uint32_t first, uint32_t count) {
    const uint32_t to = terms[first].to;
    uint32_t last = first, step = 1;
    for (; step < count - last && terms[last + step].to == to; step *= 2)
        last += step;
    for (step /= 2; step > 0; step /= 2)
        if (step < count - last && terms[last + step].to == to)
            last += step;
    return last + 1;
}

/* The threads of a row's first term do that row's work, and those of the others do nothing. */
void cuda_sum_terms(device *device, device_array y, device_array x, device_terms terms) {
    const divisor width(terms.columns);
    each(device, terms.most * terms.columns, [=] __device__(uint32_t first) {
        const uint32_t column = take_axis(first, width), count = *terms.count;
        if (first >= count || (first > 0 && terms.items[first - 1].to == terms.items[first].to))
            return;
        const uint32_t to = terms.items[first].to, end = find_end(terms.items, first, count);
        float sum = 0;
#pragma unroll 16
        for (uint32_t i = first; i < end; i++)
            sum += terms.items[i].factor * get(x, terms.items[i].from * terms.columns + column);
        put(y, to * terms.columns + column, sum);
        if (terms.marks && column == 0)
            terms.marks[to] = 1;
    });
}
