/* What the kernels' tests share: seeded draws, and arrays of exactly the size asked for, so that
 * AddressSanitizer sees any overrun.
 *
 * Most data are small integers. Every sum of their products is then exact in whatever order it is
 * taken, so results must be equal, and ties in a pool are frequent and real. */
#pragma once

#include <criterion/criterion.h>
#include <malloc.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"
#include "kernels/kernels.h"

/* One random case. It owns the arrays made for it. */
struct trial {
    const struct kernels *kernels;
    uint64_t seed, draws;
    void *arrays[32];
    size_t array_count;
};

static inline void trial_done(struct trial *t) {
    while (t->array_count > 0)
        free(t->arrays[--t->array_count]);
}

/* Runs `check` with seeds 0..count-1 on every fast table that this processor can run. */
static inline void run_trials(void (*check)(struct trial *), uint64_t count) {
    cr_assert_neq(kernels_at(0), &kernels_plain);
    for (size_t i = 0; kernels_at(i) != &kernels_plain; i++) {
        for (uint64_t seed = 0; seed < count; seed++) {
            struct trial trial = {kernels_at(i), seed};
            check(&trial);
            trial_done(&trial);
        }
    }
}

static inline size_t draw(struct trial *t, size_t least, size_t most) {
    return least + random_bits(random_bits(0, t->seed), t->draws++) % size_max(most - least + 1, 1);
}

static inline bool one_in(struct trial *t, size_t odds) {
    return draw(t, 1, odds) == 1;
}

/* Starts on a cache line, with every bit set: as floats, NaN. */
static inline void *new_bytes(struct trial *t, size_t size_bytes) {
    void *array = memalign(CACHE_LINE, size_bytes); /* aligned_alloc wants a rounded size */
    if (!array || t->array_count == COUNT_OF(t->arrays))
        abort();
    t->arrays[t->array_count++] = array;
    return memset(array, 0xff, size_bytes);
}

static inline float *new_scratch(struct trial *t, size_t count) {
    return new_bytes(t, count * sizeof(float));
}

/* NaNs, seldom aligned. */
static inline float *new_floats(struct trial *t, size_t count) {
    size_t shift = draw(t, 0, 3);
    return new_scratch(t, shift + count) + shift;
}

static inline float *new_copy(struct trial *t, const float *values, size_t count) {
    return memcpy(new_floats(t, count), values, count * sizeof(float));
}

static inline float *new_integers(struct trial *t, size_t count) {
    float *values = new_floats(t, count);
    for (size_t i = 0; i < count; i++)
        values[i] = (float)draw(t, 0, 6) - 3;
    return values;
}

/* Uniform in [-limit, limit). */
static inline float *new_reals(struct trial *t, size_t count, float limit) {
    float *values = new_floats(t, count);
    for (size_t i = 0; i < count; i++)
        values[i] = ((float)draw(t, 0, 0xffffff) * 0x1p-23F - 1) * limit;
    return values;
}

/* The values in either format, seldom aligned. It rounds `values` to match. */
static inline struct halves new_halves(struct trial *t, float *values, size_t count) {
    const size_t shift = draw(t, 0, 3);
    uint16_t *bits = new_bytes(t, (shift + count) * sizeof *bits);
    const struct halves halves = {bits + shift, one_in(t, 2) ? HALF_FLOAT16 : HALF_BFLOAT16};
    kernels_plain.narrow(halves.bits, values, count, halves.format);
    return halves;
}

/* A NaN matches only a NaN. */
static inline void expect_close(const struct trial *t, const char *what, const float *actual,
                                const float *expected, size_t count, float tolerance) {
    for (size_t i = 0; i < count; i++) {
        if (actual[i] == expected[i] || fabsf(actual[i] - expected[i]) <= tolerance ||
            (isnan(actual[i]) && isnan(expected[i])))
            continue;
        cr_assert_fail("%s, seed %zu: %s[%zu] is %.9g, not %.9g", t->kernels->name, (size_t)t->seed,
                       what, i, actual[i], expected[i]);
    }
}

static inline void expect_equal(const struct trial *t, const char *what, const float *actual,
                                const float *expected, size_t count) {
    expect_close(t, what, actual, expected, count, 0);
}

static inline void expect_same_bytes(const struct trial *t, const char *what, const void *actual,
                                     const void *expected, size_t size_bytes) {
    if (memcmp(actual, expected, size_bytes) != 0)
        cr_assert_fail("%s, seed %zu: %s differ", t->kernels->name, (size_t)t->seed, what);
}
