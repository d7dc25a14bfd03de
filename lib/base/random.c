/* Distributions over the counter-based generator. Any thread. */
#include "base/random.h"
#include "base/memory.h"

#include <math.h>

enum {
    ROUNDS = 6,
    STRIP = 64,
    NORMAL_STRIP = 512,
};

static float draw_x(uint64_t bits) {
    return ((float)(int32_t)(bits >> 41) + 0.5F) * 0x1p-21F - 2;
}

static float draw_height(uint64_t bits) {
    return (float)(int32_t)(bits & 0xffffff) * 0x1p-24F;
}

static bool is_under_bell(uint64_t bits) {
    float x = draw_x(bits);
    return draw_height(bits) < expf(-0.5F * x * x);
}

float random_truncated_normal(uint64_t stream, uint64_t position) {
    /* Rejection under the bell: three draws in five are accepted. */
    for (uint64_t bits = random_bits(stream, position);; bits = random_bits(bits, 0))
        if (is_under_bell(bits))
            return draw_x(bits);
}

/* The fourth power of five terms of exp(-x^2 / 8). Between -2 and 2 the terms left out add up to
 * less than 0.5^5 / 120, which the power leaves below 3e-4. */
static const float rough_bell_error = 1e-3F;

static float rough_bell(float x) {
    float u = -0.125F * x * x;
    float root = 1 + u * (1 + u * (0.5F + u * (1.0F / 6 + u * (1.0F / 24))));
    return (root * root) * (root * root);
}

/* Each round draws for the places that are still open, with no branch that is hard to foresee. Only
 * a draw that is too near the bell for the rough one needs expf. */
static void fill_normal_strip(float *out, size_t count, uint64_t stream, uint64_t first) {
    uint64_t bits[NORMAL_STRIP] = {0};
    uint32_t places[NORMAL_STRIP];
    float xs[NORMAL_STRIP], above[NORMAL_STRIP];
    for (size_t i = 0; i < count; i++) {
        bits[i] = random_bits(stream, first + i);
        places[i] = (uint32_t)i;
    }
    while (count > 0) {
        /* At -O2, GCC 12 vectorises only a loop that leaves no remainder. */
        for (size_t i = 0; i < (count + 3) / 4 * 4; i++) {
            xs[i] = draw_x(bits[i]);
            above[i] = draw_height(bits[i]) - rough_bell(xs[i]);
        }
        size_t again = 0;
        for (size_t i = 0; i < count; i++) {
            bool rejected = above[i] > 0;
            if (fabsf(above[i]) < rough_bell_error)
                rejected = !is_under_bell(bits[i]);
            out[places[i]] = xs[i];
            places[again] = places[i];
            bits[again] = bits[i];
            again += rejected;
        }
        count = again;
        for (size_t i = 0; i < count; i++)
            bits[i] = random_bits(bits[i], 0);
    }
}

void random_truncated_normals(float *out, size_t count, uint64_t stream, uint64_t first) {
    for (size_t at = 0; at < count; at += NORMAL_STRIP)
        fill_normal_strip(out + at, size_min(count - at, NORMAL_STRIP), stream, first + at);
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

void random_passes(size_t *places, size_t length, uint64_t position, size_t count, uint64_t seed) {
    for (size_t done = 0, run; done < length; done += run) {
        const uint64_t pass = (position + done) / count;
        const size_t first = (position + done) % count;
        run = size_min(length - done, count - first);
        for (size_t i = 0; i < run; i++)
            places[done + i] = first + i;
        random_permute_all(places + done, run, random_stream(seed, RANDOM_SHUFFLE, pass), count);
    }
}
