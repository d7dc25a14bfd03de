/* Distributions over the counter-based generator. Any thread. */
#include "base/random.h"

#include <math.h>

float random_truncated_normal(uint64_t stream, uint64_t position) {
    /* Rejection under the bell: three draws in five are accepted. */
    for (uint64_t bits = random_bits(stream, position);; bits = random_bits(bits, 0)) {
        float x = ((float)(bits >> 41) + 0.5F) * 0x1p-21F - 2;
        float height = (float)(bits & 0xffffff) * 0x1p-24F;
        if (height < expf(-0.5F * x * x))
            return x;
    }
}

size_t random_permute(uint64_t stream, size_t position, size_t count) {
    /* A Feistel network permutes the smallest range of 4^n values that holds `count`; applying it
     * until the value falls below `count` permutes those. Narrow halves mix badly, hence the 3. */
    enum {
        ROUNDS = 6
    };
    unsigned half = 3;
    while (half < 32 && (uint64_t)1 << 2 * half < count)
        half++;
    uint64_t mask = ((uint64_t)1 << half) - 1, value = position;
    do {
        uint64_t left = value >> half, right = value & mask;
        for (uint64_t round = 0; round < ROUNDS; round++) {
            uint64_t mixed = left ^ (random_bits(stream, right * ROUNDS + round) & mask);
            left = right;
            right = mixed;
        }
        value = left << half | right;
    } while (value >= count);
    return value;
}
