/* Fields in memory. Any number of threads may read a column once it is filled. */
#include "data/column.h"

#include <assert.h>
#include <math.h>
#include <string.h>
#include <xxhash.h>

#include "base/field.h"
#include "kernels/kernels.h"

size_t column_size_bytes(const struct column *column) {
    return size_mul(size_mul(column->rows, column->width), column->bytes ? 1 : sizeof(float));
}

bool column_allocate(struct column *column, const char *what, struct error *error) {
    return column->memory.base ||
           arena_init(&column->memory, column_size_bytes(column), what, error);
}

void column_done(struct column *column) {
    arena_done(&column->memory);
}

static const float *floats_of(const struct column *column) {
    return (const float *)column->memory.base;
}

float column_value(const struct column *column, size_t index) {
    return column->bytes ? (float)column->memory.base[index] * column->scale
                         : floats_of(column)[index];
}

size_t column_find_non_class(const struct column *column, size_t classes) {
    for (size_t row = 0; row < column->rows; row++) {
        double label = column_value(column, row);
        if (!(label >= 0 && label < (double)classes && label == floor(label)))
            return row;
    }
    return column->rows;
}

size_t column_count_classes(const struct column *column) {
    if (column_find_non_class(column, IDS_MAX) < column->rows)
        return 0;
    float largest = 0;
    for (size_t row = 0; row < column->rows; row++)
        largest = fmaxf(largest, column_value(column, row));
    return (size_t)largest + 1;
}

void column_gather(const struct column *column, const size_t *indices, size_t count, float *out) {
    const struct kernels *kernels = kernels_best();
    size_t width = column->width;
    for (size_t i = 0; i < count; i++, out += width) {
        assert(indices[i] < column->rows);
        size_t first = indices[i] * width;
        if (column->bytes)
            kernels->scale_bytes(out, column->memory.base + first, column->scale, width);
        else
            memcpy(out, floats_of(column) + first, width * sizeof *out);
    }
}

uint64_t column_hash(const struct column *column, uint64_t seed) {
    /* Checkpoints store this value, so what goes into it is part of their format. */
    double layout[] = {(double)column->rows, (double)column->width,
                       column->bytes ? column->scale : 0};
    seed = XXH3_64bits_withSeed(layout, sizeof layout, seed);
    return XXH3_64bits_withSeed(column->memory.base, column_size_bytes(column), seed);
}
