/* A bitmap with running counts, so that finding the n-th row takes a binary search and a short
 * scan. */
#include "data/row_set.h"

#include <assert.h>

#include "base/random.h"

enum {
    BLOCK_WORDS = 4
};

static size_t count_blocks(const struct row_set *set) {
    return size_div_up(set->rows, (size_t)64 * BLOCK_WORDS);
}

/* A population count by hand, because without a flag for the instruction the compiler's builtin is
 * a function call. */
static size_t count_bits(uint64_t x) {
    x -= x >> 1 & 0x5555555555555555;
    x = (x & 0x3333333333333333) + (x >> 2 & 0x3333333333333333);
    return ((x + (x >> 4)) & 0x0f0f0f0f0f0f0f0f) * 0x0101010101010101 >> 56;
}

bool row_set_init(struct row_set *set, size_t rows, struct error *error) {
    *set = (struct row_set){.rows = rows};
    size_t blocks = count_blocks(set), bits_bytes = blocks * BLOCK_WORDS * sizeof *set->bits;
    if (!arena_init(&set->memory, bits_bytes + blocks * sizeof *set->before, "a table's split",
                    error))
        return false;
    set->bits = (uint64_t *)set->memory.base;
    set->before = (size_t *)(set->memory.base + bits_bytes);
    return true;
}

void row_set_seal(struct row_set *set) {
    set->count = 0;
    for (size_t block = 0; block < count_blocks(set); block++) {
        set->before[block] = set->count;
        for (size_t i = 0; i < BLOCK_WORDS; i++)
            set->count += count_bits(set->bits[block * BLOCK_WORDS + i]);
    }
}

void row_set_done(struct row_set *set) {
    arena_done(&set->memory);
}

void row_set_add_all(struct row_set *set, const struct row_set *other) {
    assert(set->rows == other->rows);
    for (size_t word = 0; word < size_div_up(set->rows, 64); word++)
        set->bits[word] |= other->bits[word];
}

void row_set_invert(struct row_set *set) {
    for (size_t row = 0; row < set->rows; row++)
        row_set_toggle(set, row);
}

size_t row_set_at(const struct row_set *set, size_t index) {
    assert(index < set->count);
    if (set->count == set->rows)
        return index;
    size_t block = 0;
    for (size_t blocks = count_blocks(set); blocks > 1; blocks -= blocks / 2)
        block += set->before[block + blocks / 2] <= index ? blocks / 2 : 0;
    size_t word = block * BLOCK_WORDS, left = index - set->before[block];
    for (; count_bits(set->bits[word]) <= left; word++)
        left -= count_bits(set->bits[word]);

    size_t bit = 0;
    for (size_t half = 32; half > 0; half /= 2) {
        size_t low = count_bits(set->bits[word] >> bit & (((uint64_t)1 << half) - 1));
        bit += low <= left ? half : 0;
        left -= low <= left ? low : 0;
    }
    return word * 64 + bit;
}

size_t row_set_spread(const struct row_set *set, size_t index, size_t count) {
    size_t first = index * set->count / count, next = (index + 1) * set->count / count;
    return row_set_at(set, first + random_bits(0, index) % (next - first));
}
