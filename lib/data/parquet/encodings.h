/* The values of one page, in any encoding but a dictionary's, one at a time. */
#pragma once

#include "base/buffer.h"
#include "data/parquet/packing.h"
#include "data/parquet/schema.h"

/* The numbers are the format's. */
enum parquet_encoding {
    ENCODING_PLAIN = 0,
    ENCODING_OLD_DICTIONARY = 2,
    ENCODING_RUNS = 3,
    ENCODING_DELTAS = 5,
    ENCODING_DELTA_LENGTHS = 6,
    ENCODING_DELTA_STRINGS = 7,
    ENCODING_DICTIONARY = 8,
    ENCODING_SPLIT_BYTES = 9,
};

/* It starts zeroed, and serves one page after another. */
struct value_decoder {
    const struct parquet_column *column;
    enum parquet_encoding encoding;
    struct byte_cursor bytes;
    uint64_t index;
    struct run_decoder runs;
    struct delta_decoder numbers, prefixes; /* the former are values or lengths */
    uint64_t number;                        /* a value that is not in the page as bytes */
    struct buffer joined;                   /* likewise */
};

/* Borrows the column and the bytes. Returns false if the column cannot have that encoding. */
bool values_start(struct value_decoder *values, const struct parquet_column *column,
                  uint64_t encoding, struct byte_cursor bytes);
void values_done(struct value_decoder *values);

/* Gives the next value as the plain encoding has it, with a byte for a boolean and without a length
 * before a string. It is valid until the next call. A fault in the page gives a value that has
 * `failed`; this itself fails only for memory. */
bool values_next(struct value_decoder *values, struct byte_cursor *value, struct error *error);
