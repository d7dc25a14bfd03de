/* A row of `encodings` for each way in which a page can hold its values. */
#include "data/parquet/encodings.h"

#include "base/memory.h"

static struct byte_cursor number_value(struct value_decoder *values, uint64_t number, bool failed) {
    values->number = number;
    struct byte_cursor value = bytes_over(&values->number, size_max(values->column->width, 1));
    value.failed = failed;
    return value;
}

static struct byte_cursor next_plain(struct value_decoder *values) {
    struct byte_cursor *bytes = &values->bytes;
    if (values->column->width)
        return bytes_split(bytes, values->column->width);
    if (values->column->physical == PHYSICAL_BYTES) {
        const uint64_t size = bytes_take_number(bytes, 4);
        return bytes->failed ? *bytes : bytes_split(bytes, size);
    }
    const uint64_t index = values->index++;
    return number_value(values, bits_at(*bytes, index, 1), index / 8 >= bytes_left(bytes));
}

static struct byte_cursor next_of_runs(struct value_decoder *values) {
    const uint64_t bit = runs_next(&values->runs);
    return number_value(values, bit, values->runs.bytes.failed);
}

static struct byte_cursor next_of_deltas(struct value_decoder *values) {
    const uint64_t number = deltas_next(&values->numbers);
    return number_value(values, number, values->numbers.bytes.failed);
}

static struct byte_cursor next_by_length(struct value_decoder *values) {
    struct byte_cursor value = bytes_split(&values->bytes, (uint32_t)deltas_next(&values->numbers));
    value.failed |= values->numbers.bytes.failed || values->bytes.failed;
    return value;
}

/* A string starts with some of the one before it. */
static bool next_by_prefix(struct value_decoder *values, struct byte_cursor *value,
                           struct error *error) {
    const size_t shared = (uint32_t)deltas_next(&values->prefixes);
    *value = next_by_length(values);
    value->failed |= values->prefixes.bytes.failed || shared > values->joined.size;
    if (value->failed)
        return true;
    values->joined.size = shared;
    if (!buffer_append(&values->joined, value->at, bytes_left(value), error))
        return false;
    *value = bytes_over(values->joined.bytes, values->joined.size);
    value->failed = values->column->width && values->joined.size != values->column->width;
    return true;
}

/* The first bytes of all values come first, then their second bytes, and so on. */
static bool next_of_split_bytes(struct value_decoder *values, struct byte_cursor *value,
                                struct error *error) {
    const size_t width = values->column->width, count = bytes_left(&values->bytes) / width;
    if (values->index == count) {
        *value = (struct byte_cursor){.failed = true};
        return true;
    }
    if (!buffer_reserve(&values->joined, width, error))
        return false;
    for (size_t i = 0; i < width; i++)
        values->joined.bytes[i] = (char)values->bytes.at[i * count + values->index];
    values->index++;
    *value = bytes_over(values->joined.bytes, width);
    return true;
}

#define OF(type) (1U << PHYSICAL_##type)

/* Each has one of the two functions. */
static const struct {
    unsigned types; /* a bit for each physical type that it is for */
    struct byte_cursor (*next)(struct value_decoder *values);
    bool (*join_next)(struct value_decoder *values, struct byte_cursor *value, struct error *error);
} encodings[] = {
    [ENCODING_PLAIN] = {~0U, next_plain},
    [ENCODING_RUNS] = {OF(BOOLEAN), next_of_runs},
    [ENCODING_DELTAS] = {OF(INT32) | OF(INT64), next_of_deltas},
    [ENCODING_DELTA_LENGTHS] = {OF(BYTES), next_by_length},
    [ENCODING_DELTA_STRINGS] = {OF(BYTES) | OF(FIXED_BYTES), .join_next = next_by_prefix},
    [ENCODING_SPLIT_BYTES] = {~(OF(BOOLEAN) | OF(BYTES)), .join_next = next_of_split_bytes},
};

bool values_start(struct value_decoder *values, const struct parquet_column *column,
                  uint64_t encoding, struct byte_cursor bytes) {
    if (encoding >= COUNT_OF(encodings) || !(encodings[encoding].types >> column->physical & 1))
        return false;
    values->column = column;
    values->encoding = (enum parquet_encoding)encoding;
    values->index = values->joined.size = 0;
    if (encoding == ENCODING_RUNS)
        values->runs = (struct run_decoder){bytes_split(&bytes, bytes_take_number(&bytes, 4)), 1};
    if (encoding == ENCODING_DELTA_STRINGS)
        values->prefixes = deltas_split(&bytes);
    if (encoding >= ENCODING_DELTAS && encoding <= ENCODING_DELTA_STRINGS)
        values->numbers = deltas_split(&bytes);
    if (encoding == ENCODING_SPLIT_BYTES && bytes_left(&bytes) % column->width)
        bytes_fail(&bytes);
    values->bytes = bytes;
    return true;
}

void values_done(struct value_decoder *values) {
    buffer_done(&values->joined);
}

bool values_next(struct value_decoder *values, struct byte_cursor *value, struct error *error) {
    if (!encodings[values->encoding].next)
        return encodings[values->encoding].join_next(values, value, error);
    *value = encodings[values->encoding].next(values);
    return true;
}
