/* The columns of a Parquet file, from the schema in its footer. Any thread. */
#pragma once

#include "data/parquet/bytes.h"

/* The numbers are the format's. */
enum physical_type {
    PHYSICAL_BOOLEAN,
    PHYSICAL_INT32,
    PHYSICAL_INT64,
    PHYSICAL_INT96,
    PHYSICAL_FLOAT,
    PHYSICAL_DOUBLE,
    PHYSICAL_BYTES,
    PHYSICAL_FIXED_BYTES,
};

/* What the values stand for. One that does not suit the physical type counts as none. */
enum logical_type {
    LOGICAL_NONE,
    LOGICAL_STRING,
    LOGICAL_UNSIGNED,
    LOGICAL_DECIMAL,
    LOGICAL_DATE,
    LOGICAL_TIME,
    LOGICAL_TIMESTAMP,
    LOGICAL_DURATION, /* see arrow_schema.h */
    LOGICAL_UUID,
    LOGICAL_FLOAT16,
};

/* A column at the top of the schema. */
struct parquet_column {
    struct byte_cursor name; /* in the footer */
    bool is_nested;          /* a list, a map or a struct, for which the rest means nothing */
    size_t chunk;            /* its place among the chunks of a row group */
    bool is_optional;
    enum physical_type physical;
    size_t width; /* of a value in bytes; 0 for booleans and for bytes of any length */
    enum logical_type logical;
    int64_t scale;            /* of a decimal: the digits after its point */
    int64_t units_per_second; /* of a time, a timestamp or a duration */
    bool is_utc;              /* of a timestamp */
};

/* Reads the first of the schema's `*elements`, its root, and returns the number of columns. */
size_t parquet_schema_read_root(struct byte_cursor *cursor, size_t *elements);

/* Reads the next column with all that is nested in it, and advances `*chunks` past it. */
struct parquet_column parquet_schema_read_column(struct byte_cursor *cursor, size_t *elements,
                                                 size_t *chunks);
