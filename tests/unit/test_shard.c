/* Pad, shard and unpad: a + b over four shards, in each type and for batches that do not divide. */
#include <string.h>

#include "base/memory.h"
#include "data/shard.h"
#include "support.h"

TestSuite(shard, .timeout = 60);

enum {
    SHARDS = 4,
    ROWS_MAX = 21
};

static const enum dtype dtypes[] = {DTYPE_F32, DTYPE_U8, DTYPE_BF16, DTYPE_I32};
static const struct {
    size_t rows, shard_rows;
} batches[] = {{4, 1}, {5, 2}, {3, 1}, {20, 5}, {21, 6}, {19, 5}};

/* Every value here is below 256, and so exact in each type. */
static void set(void *array, enum dtype dtype, size_t index, float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    if (dtype == DTYPE_U8)
        ((uint8_t *)array)[index] = (uint8_t)value;
    else if (dtype == DTYPE_BF16)
        ((uint16_t *)array)[index] = (uint16_t)(bits >> 16);
    else
        ((uint32_t *)array)[index] = dtype == DTYPE_I32 ? (uint32_t)value : bits;
}

static float get(const void *array, enum dtype dtype, size_t index) {
    float value;
    dtype_to_float(&value, (const char *)array + index * dtype_size(dtype), dtype, 1);
    return value;
}

/* The static first argument of the function below. */
struct formula {
    enum dtype dtype;
    float factor;
    bool b_is_static;
    size_t shard_rows, calls, real_rows;
};

static void scale_and_add(void *result, void *const *arguments, size_t rows, size_t real_rows) {
    struct formula *formula = arguments[0];
    enum dtype dtype = formula->dtype;
    cr_expect_eq(rows, formula->shard_rows);
    formula->calls++;
    formula->real_rows += real_rows;
    for (size_t i = 0; i < rows; i++) {
        float a = get(arguments[1], dtype, i),
              b = get(arguments[2], dtype, formula->b_is_static ? 0 : i);
        cr_expect(i < real_rows || (a == 0 && b == (formula->b_is_static ? 10 : 0)));
        set(result, dtype, i, formula->factor * a + b);
    }
}

/* The arrays are exactly as long as they should be, for AddressSanitizer to watch. */
static size_t check(struct formula formula, size_t rows, size_t min_shard_rows) {
    enum dtype dtype = formula.dtype;
    void *a = memory_new(rows, dtype_size(dtype)), *y = memory_new(rows, dtype_size(dtype));
    void *b = memory_new(formula.b_is_static ? 1 : rows, dtype_size(dtype));
    for (size_t i = 0; i < rows; i++) {
        set(a, dtype, i, (float)i);
        set(b, dtype, formula.b_is_static ? 0 : i, formula.b_is_static ? 10 : 10 * (float)i);
    }
    struct sharded_call call = {
        .rows = rows,
        .shards = SHARDS,
        .min_shard_rows = min_shard_rows,
        .arguments = {{&formula}, {a, dtype, 1}, {b, dtype, !formula.b_is_static}},
        .argument_count = 3,
        .result = {y, dtype, 1},
        .function = scale_and_add,
    };
    void *room = memset(memory_new(shard_room_bytes(&call), 1), 0xff, shard_room_bytes(&call));
    pad_shard_unpad(&call, room);
    cr_expect(formula.calls == SHARDS && formula.real_rows == rows);
    for (size_t i = 0; i < rows; i++)
        cr_expect_eq(get(y, dtype, i),
                     formula.factor * (float)i + (formula.b_is_static ? 10 : 10 * (float)i),
                     "%s, row %zu of %zu", dtype_name(dtype), i, rows);
    free(a);
    free(b);
    free(y);
    free(room);
    return shard_room_bytes(&call);
}

Test(shard, any_batch_gives_its_own_rows_back) {
    for (size_t t = 0; t < COUNT_OF(dtypes); t++)
        for (size_t i = 0; i < COUNT_OF(batches); i++)
            check((struct formula){dtypes[t], 1, false, batches[i].shard_rows}, batches[i].rows, 0);
}

Test(shard, a_minimum_gives_every_batch_the_same_shape_and_buffers) {
    for (size_t t = 0; t < COUNT_OF(dtypes); t++) {
        struct formula formula = {dtypes[t], 1, false, 9};
        for (size_t i = 0; i < COUNT_OF(batches); i++)
            cr_expect_eq(check(formula, batches[i].rows, 9), check(formula, ROWS_MAX, 9));
    }
}

Test(shard, static_arguments_bypass_the_padding) {
    for (size_t t = 0; t < COUNT_OF(dtypes); t++) {
        for (size_t i = 0; i < COUNT_OF(batches); i++) {
            check((struct formula){dtypes[t], 1, true, batches[i].shard_rows}, batches[i].rows, 0);
            check((struct formula){dtypes[t], 5, true, batches[i].shard_rows}, batches[i].rows, 0);
        }
    }
}
