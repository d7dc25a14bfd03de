/* Distributions over the counter-based generator. Any thread. */
#include "base/random.h"
#include "base/memory.h"

#include <math.h>

enum {
    ROUNDS = 6,
    STRIP = 64,
};

float random_truncated_normal(uint64_t stream, uint64_t position) {
    /* Rejection under the bell: three draws in five are accepted. */
    for (uint64_t bits = random_bits(stream, position);; bits = random_bits(bits, 0)) {
        float x = ((float)(bits >> 41) + 0.5F) * 0x1p-21F - 2;
        float height = (float)(bits & 0xffffff) * 0x1p-24F;
        if (height < expf(-0.5F * x * x))
            return x;
    }
}

/* A Feistel network permutes the smallest range of 4^n values that holds `count`; applying it until
 * the value falls below `count` permutes those. Narrow halves mix badly, hence the 3. */
static unsigned half_bits(size_t count) {
    unsigned half = 3;
    while (half < 32 && (uint64_t)1 << 2 * half < count)
        half++;
    return half;
}

/* Round by round, so that the processor works on several values at once. */
static void scramble(uint64_t *values, size_t count, uint64_t stream, unsigned half) {
    const uint64_t mask = ((uint64_t)1 << half) - 1;
    for (uint64_t round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < count; i++) {
            uint64_t left = values[i] >> half, right = values[i] & mask;
            values[i] =
                right << half | (left ^ (random_bits(stream, right * ROUNDS + round) & mask));
        }
    }
}

void random_permute_all(size_t *positions, size_t length, uint64_t stream, size_t count) {
    const unsigned half = half_bits(count);
    for (size_t first = 0; first < length; first += STRIP) {
        uint64_t values[STRIP];
        size_t places[STRIP], left = size_min(length - first, STRIP);
        for (size_t i = 0; i < left; i++) {
            places[i] = first + i;
            values[i] = positions[first + i];
        }
        while (left > 0) {
            scramble(values, left, stream, half);
            size_t again = 0;
            for (size_t i = 0; i < left; i++) {
                positions[places[i]] = values[again] = values[i];
                places[again] = places[i];
                again += values[i] >= count;
            }
            left = again;
        }
    }
}

size_t random_permute(uint64_t stream, size_t position, size_t count) {
    random_permute_all(&position, 1, stream, count);
    return position;
}
