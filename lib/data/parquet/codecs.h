/* The compression of Parquet's pages. Any thread. */
#pragma once

#include "data/parquet/bytes.h"

struct parquet_codec {
    const char *name;
    /* Whether `in` unpacks to exactly `size` bytes. NULL for a codec that is not supported. */
    bool (*unpack)(char *out, size_t size, struct byte_cursor in);
};

/* By its number in the format. NULL for a number that has no codec. */
const struct parquet_codec *parquet_codec_of(uint64_t number);
