/* Fields in memory. Any number of threads may read a column once it is filled. */
#include "data/column.h"

#include <assert.h>
#include <string.h>

#include "base/field.h"
#include "base/hash.h"
#include "kernels/kernels.h"
#include "kernels/prefetch.h"

enum {
    FORESEEN_BYTES_MAX = 8192,
    PREFETCH_ROW_BYTES_MAX = 4096, /* the processor follows a longer row by itself */
};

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
        if (!(label >= 0 && label < (double)size_min(classes, INT64_MAX) &&
              label == (double)(int64_t)label))
            return row;
    }
    return column->rows;
}

size_t column_count_classes(const struct column *column) {
    if (column_find_non_class(column, IDS_MAX) < column->rows)
        return 0;
    float largest = 0;
    for (size_t row = 0; row < column->rows; row++) {
        float label = column_value(column, row);
        largest = label > largest ? label : largest;
    }
    return (size_t)largest + 1;
}

static size_t row_size_bytes(const struct column *column) {
    return column->width * (column->bytes ? 1 : sizeof(float));
}

void column_foresee(const struct column *column, const size_t *indices, size_t count) {
    const size_t row_bytes = row_size_bytes(column);
    for (size_t i = 0; i < count && count * row_bytes <= FORESEEN_BYTES_MAX; i++)
        prefetch(column->memory.base + indices[i] * row_bytes, row_bytes);
}

void column_gather(const struct column *column, const size_t *indices, size_t count, float *out) {
    const struct kernels *kernels = column->bytes ? kernels_best() : NULL;
    const size_t width = column->width, row_bytes = row_size_bytes(column);
    const size_t ahead = prefetch_distance(size_max(row_bytes, 1));
    for (size_t i = 0, fetched = 0; i < count; i++, out += width) {
        for (; row_bytes <= PREFETCH_ROW_BYTES_MAX && fetched < size_min(i + ahead + 1, count);
             fetched++)
            prefetch(column->memory.base + indices[fetched] * row_bytes, row_bytes);
        assert(indices[i] < column->rows);
        const unsigned char *row = column->memory.base + indices[i] * row_bytes;
        if (kernels)
            kernels->scale_bytes(out, row, column->scale, width);
        else
            memcpy(out, row, row_bytes);
    }
}

uint64_t column_hash(const struct column *column, uint64_t seed) {
    /* Checkpoints store this value, so what goes into it is part of their format. */
    double layout[] = {(double)column->rows, (double)column->width,
                       column->bytes ? column->scale : 0};
    seed = XXH3_64bits_withSeed(layout, sizeof layout, seed);
    return XXH3_64bits_withSeed(column->memory.base, column_size_bytes(column), seed);
}
