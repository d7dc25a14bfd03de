/* Padding and converting the values of a feed, against formulas for what each place should hold. */
#include <math.h>
#include <stdlib.h>

#include "base/feed.h"
#include "base/memory.h"
#include "base/random.h"
#include "support.h"

struct made_up_sequences {
    size_t longest;
    uint64_t seed;
};

static size_t length_at(const struct made_up_sequences *sequences, size_t row) {
    return random_bits(sequences->seed, row) % (sequences->longest + 1);
}

static int32_t id_at(size_t row, size_t position) {
    return (int32_t)(1000 * row + position);
}

static void read_sequences(void *context, size_t field, size_t first_row, size_t rows,
                           struct field_values out) {
    (void)field;
    for (size_t i = 0; i < rows; i++) {
        out.lengths[i] = (uint32_t)length_at(context, first_row + i);
        for (size_t position = 0; position < out.lengths[i]; position++)
            *out.ids++ = id_at(first_row + i, position);
    }
}

static void expect_padded(uint64_t seed, enum field_length side) {
    struct made_up_sequences sequences = {1 + random_bits(seed, 1000) % 20, seed};
    const size_t longest = sequences.longest, first_row = seed % 7;
    const size_t rows = 1 + random_bits(seed, 1001) % 200;
    const struct field field = field_of_sequences(FIELD_INPUTS, longest, IDS_MAX, side);
    const struct feed feed = {&field, read_sequences, &sequences};
    int32_t *ids = memory_new(rows * longest, sizeof *ids);
    float *numbers = memory_new(rows * longest, sizeof *numbers);
    feed_read_ids(&feed, FIELD_INPUTS, first_row, rows, ids);
    feed_read_numbers(&feed, FIELD_INPUTS, first_row, rows, numbers);

    size_t wrong = 0;
    for (size_t i = 0; i < rows * longest; i++) {
        const size_t row = first_row + i / longest, at = i % longest;
        const size_t length = length_at(&sequences, row);
        const size_t start = side == LENGTH_PADDED_LEFT ? longest - length : 0;
        const int32_t expected =
            at >= start && at < start + length ? id_at(row, at - start) : NO_ID;
        wrong += ids[i] != expected || numbers[i] != (float)expected;
    }
    cr_expect_eq(wrong, 0, "seed %d has %zu wrong values", (int)seed, wrong);
    free(ids);
    free(numbers);
}

Test(feed, sequences_are_padded_on_their_own_side) {
    for (uint64_t seed = 0; seed < 100; seed++) {
        expect_padded(seed, LENGTH_PADDED_RIGHT);
        expect_padded(seed, LENGTH_PADDED_LEFT);
    }
}

static void read_array(void *context, size_t field, size_t first_row, size_t rows,
                       struct field_values out) {
    (void)field;
    for (size_t i = 0; i < rows; i++)
        out.numbers[i] = ((const float *)context)[first_row + i];
}

Test(feed, any_number_gives_an_id) {
    float numbers[] = {0, 7, 7.9F, IDS_MAX - 1, -1, -0.5F, -3, -INFINITY, 1e30F, NAN};
    const int32_t expected[] = {0, 7, 7, IDS_MAX - 1, NO_ID, -2, -2, -2, IDS_MAX, IDS_MAX};
    const struct field field = field_of_numbers(FIELD_INPUTS, (struct shape){0});
    int32_t ids[COUNT_OF(numbers)];
    feed_read_ids(&(struct feed){&field, read_array, numbers}, FIELD_INPUTS, 0, COUNT_OF(ids), ids);
    cr_expect_arr_eq(ids, expected, sizeof ids);
}
