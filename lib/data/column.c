/* Allocates, checks, gathers and hashes columns. Any number of threads may read a column once it is
 * filled. */
#include "data/column.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/field.h"
#include "base/hash.h"
#include "kernels/kernels.h"
#include "kernels/prefetch.h"

enum {
    HASH_BLOCK_BYTES = 16 << 20,
    PREFETCH_BYTES_MAX = 8192,
    PREFETCH_ROW_BYTES_MAX = 4096, /* the hardware prefetches longer rows itself */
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

size_t column_find_non_class(const struct column *column, size_t classes) {
    size_t row = 0;
    while (row < column->rows && column_holds_class(column, row, classes))
        row++;
    return row;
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

void column_prefetch(const struct column *column, const size_t *indices, size_t count) {
    const size_t row_bytes = row_size_bytes(column);
    for (size_t i = 0; i < count && count * row_bytes <= PREFETCH_BYTES_MAX; i++)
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

uint64_t column_hash(const struct column *column, uint64_t seed, const atomic_bool *stop) {
    /* Checkpoints store this value, so what goes into it is part of their format. */
    double layout[] = {(double)column->rows, (double)column->width,
                       column->bytes ? column->scale : 0};
    seed = XXH3_64bits_withSeed(layout, sizeof layout, seed);
    XXH3_state_t *state = XXH3_createState();
    if (!state)
        abort();
    XXH3_64bits_reset_withSeed(state, seed);
    const size_t size = column_size_bytes(column);
    for (size_t at = 0; at < size && !(stop && atomic_load(stop)); at += HASH_BLOCK_BYTES)
        XXH3_64bits_update(state, column->memory.base + at, size_min(size - at, HASH_BLOCK_BYTES));
    uint64_t hash = XXH3_64bits_digest(state);
    XXH3_freeState(state);
    return hash;
}
