/* Parquet's two ways of packing integers into bits: runs, and deltas. Both give one number at a
 * time, so nothing is allocated, however many a few bytes stand for. A fault sticks to `bytes`. */
#pragma once

#include <string.h>

#include "data/parquet/bytes.h"

/* Number `index` of those of `width` bits, up to 64, that are packed from the low bit. Bits past
 * the end are zeros. */
static inline uint64_t bits_at(struct byte_cursor packed, uint64_t index, unsigned width) {
    const uint64_t bit = index * width, first = bit / 8;
    const size_t left = first < bytes_left(&packed) ? bytes_left(&packed) - first : 0;
    uint64_t low = 0;
    if (left >= sizeof low)
        memcpy(&low, packed.at + first, sizeof low);
    else if (left)
        memcpy(&low, packed.at + first, left);
    const unsigned shift = bit % 8;
    low >>= shift;
    if (shift + width > 64 && left > sizeof low)
        low |= (uint64_t)packed.at[first + sizeof low] << (64 - shift);
    return width < 64 ? low & ((UINT64_C(1) << width) - 1) : low;
}

/* Levels, booleans and indices into a dictionary. Set the first two members, and zero the rest. */
struct run_decoder {
    struct byte_cursor bytes;
    unsigned width; /* in bits, up to 32 */

    uint64_t index, count; /* in the current run */
    bool is_packed;
    struct byte_cursor packed;
    uint64_t repeated;
};

void runs_advance(struct run_decoder *runs);

static inline uint64_t runs_next(struct run_decoder *runs) {
    if (runs->index == runs->count)
        runs_advance(runs);
    const uint64_t index = runs->index++;
    return runs->is_packed ? bits_at(runs->packed, index, runs->width) : runs->repeated;
}

/* The encoding DELTA_BINARY_PACKED. Its sums wrap, so the low half is right for 32-bit numbers. */
struct delta_decoder {
    struct byte_cursor bytes;
    uint64_t miniblocks, miniblock_values; /* in a block, and in each of those */
    uint64_t left;
    bool has_begun;
    uint64_t last, least_delta;
    struct byte_cursor widths, packed; /* of the block's further miniblocks; the current one */
    unsigned width;
    uint64_t index;
};

/* Starts a decoder on the numbers that `bytes` begins with, and moves `bytes` past them all. */
struct delta_decoder deltas_split(struct byte_cursor *bytes);
uint64_t deltas_next(struct delta_decoder *deltas);
