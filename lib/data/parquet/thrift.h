/* Thrift's compact protocol, in which a Parquet file has its footer and its pages' headers. A value
 * of the wrong type is a fault of the cursor, like one that is cut short. Any thread. */
#pragma once

#include "data/parquet/bytes.h"

/* A field of a struct, or an item of a list. It starts zeroed for each struct. */
struct thrift_field {
    int64_t id;
    unsigned type;
};

/* Moves to the struct's next field, whose value the caller then reads or skips. It returns false at
 * the end of the struct, and after a fault. */
bool thrift_next(struct byte_cursor *cursor, struct thrift_field *field);

void thrift_skip(struct byte_cursor *cursor, struct thrift_field field);
bool thrift_bool(struct byte_cursor *cursor, struct thrift_field field);
int64_t thrift_integer(struct byte_cursor *cursor, struct thrift_field field);
/* An integer that is not negative. */
uint64_t thrift_size(struct byte_cursor *cursor, struct thrift_field field);
struct byte_cursor thrift_binary(struct byte_cursor *cursor, struct thrift_field field);
/* Checks that the value is a struct, whose fields thrift_next then gives. */
void thrift_enter(struct byte_cursor *cursor, struct thrift_field field);
/* The number of structs in a list, which follow. It is at most the number of bytes left. */
size_t thrift_struct_list(struct byte_cursor *cursor, struct thrift_field field);
