/* Counter-based random numbers. A value is a pure function of a stream and a position in it, so it
 * does not matter which thread asks, in what order, or whether the run was resumed in between. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Stored runs depend on these values: never reuse or renumber one. */
enum random_purpose {
    RANDOM_WEIGHTS = 1,
    RANDOM_SHUFFLE = 2,
    RANDOM_SPLIT = 3,
    RANDOM_SYNTHETIC = 4,
    RANDOM_STEP = 5,
    RANDOM_TREES = 6,
    RANDOM_FOLD = 7,
    RANDOM_MEMBER = 8,
    RANDOM_REPORT = 9,
    RANDOM_SWEEP = 10,
};

/* The value at `position`: SplitMix64, which can jump anywhere. It also serves as a sub-stream. */
static inline uint64_t random_bits(uint64_t stream, uint64_t position) {
    uint64_t z = stream + (position + 1) * 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

/* The stream for one purpose; `index` tells apart its steps, passes or parameters. */
static inline uint64_t random_stream(uint64_t seed, enum random_purpose purpose, uint64_t index) {
    return random_bits(random_bits(random_bits(0, seed), purpose), index);
}

/* Uniform in [0, 1). */
static inline float random_uniform(uint64_t stream, uint64_t position) {
    return (float)(random_bits(stream, position) >> 40) * 0x1p-24F;
}

/* Standard normal, cut off outside (-2, 2). */
float random_truncated_normal(uint64_t stream, uint64_t position);
/* The same values, faster: out[i] = that at `first` + i. */
void random_truncated_normals(float *out, size_t count, uint64_t stream, uint64_t first);

/* Where the stream's permutation of 0..count-1 sends `position`. It needs no table. */
size_t random_permute(uint64_t stream, size_t position, size_t count);
/* The same in place, for `length` positions. */
void random_permute_all(size_t *positions, size_t length, uint64_t stream, size_t count);

/* Writes the `length` places from `position` on in one pass after another over 0..count-1. Each
 * pass has its own order. */
void random_passes(size_t *places, size_t length, uint64_t position, size_t count, uint64_t seed);
