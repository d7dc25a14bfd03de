/* Reads the compact protocol in place, without allocating. */
#include "data/parquet/thrift.h"

enum thrift_type {
    THRIFT_STOP,
    THRIFT_TRUE,
    THRIFT_FALSE,
    THRIFT_BYTE,
    THRIFT_I16,
    THRIFT_I32,
    THRIFT_I64,
    THRIFT_DOUBLE,
    THRIFT_BINARY,
    THRIFT_LIST,
    THRIFT_SET,
    THRIFT_MAP,
    THRIFT_STRUCT,
    THRIFT_UUID,
};

enum {
    DEPTH_MAX = 32,
    LONG_LIST = 15, /* in place of a list's length, which then follows */
};

bool thrift_next(struct byte_cursor *cursor, struct thrift_field *field) {
    const unsigned header = (unsigned)bytes_take_number(cursor, 1), step = header >> 4;
    field->type = header & 0xf;
    if (field->type == THRIFT_STOP)
        return false;
    field->id = step ? field->id + step : (int16_t)bytes_take_zigzag(cursor);
    return !cursor->failed;
}

static size_t checked_count(struct byte_cursor *cursor, uint64_t count) {
    if (count > bytes_left(cursor))
        bytes_fail(cursor);
    return cursor->failed ? 0 : count;
}

static size_t take_list_header(struct byte_cursor *cursor, unsigned *item_type) {
    const unsigned header = (unsigned)bytes_take_number(cursor, 1), count = header >> 4;
    *item_type = header & 0xf;
    return checked_count(cursor, count == LONG_LIST ? bytes_take_varint(cursor) : count);
}

static void skip_value(struct byte_cursor *cursor, unsigned type, unsigned depth);

/* A field has its truth in its type, but an item has a byte for it. */
/* NOLINTNEXTLINE(misc-no-recursion): to DEPTH_MAX */
static void skip_item(struct byte_cursor *cursor, unsigned type, unsigned depth) {
    skip_value(cursor, type == THRIFT_TRUE || type == THRIFT_FALSE ? THRIFT_BYTE : type, depth);
}

/* NOLINTNEXTLINE(misc-no-recursion): to DEPTH_MAX */
static void skip_container(struct byte_cursor *cursor, unsigned type, unsigned depth) {
    if (type == THRIFT_STRUCT) {
        for (struct thrift_field field = {0}; thrift_next(cursor, &field);)
            skip_value(cursor, field.type, depth);
    } else if (type == THRIFT_MAP) {
        size_t count = checked_count(cursor, bytes_take_varint(cursor));
        const unsigned types = count ? (unsigned)bytes_take_number(cursor, 1) : 0;
        for (; count && !cursor->failed; count--) {
            skip_item(cursor, types >> 4, depth);
            skip_item(cursor, types & 0xf, depth);
        }
    } else {
        unsigned item_type;
        for (size_t count = take_list_header(cursor, &item_type); count && !cursor->failed; count--)
            skip_item(cursor, item_type, depth);
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): to DEPTH_MAX */
static void skip_value(struct byte_cursor *cursor, unsigned type, unsigned depth) {
    static const uint8_t sizes[] = {[THRIFT_BYTE] = 1, [THRIFT_DOUBLE] = 8, [THRIFT_UUID] = 16};
    if (type == THRIFT_STOP || type > THRIFT_UUID || depth == DEPTH_MAX)
        bytes_fail(cursor);
    else if (type >= THRIFT_LIST && type <= THRIFT_STRUCT)
        skip_container(cursor, type, depth + 1);
    else if (type >= THRIFT_I16 && type <= THRIFT_I64)
        (void)bytes_take_varint(cursor);
    else
        (void)bytes_take(cursor, type == THRIFT_BINARY ? bytes_take_varint(cursor) : sizes[type]);
}

void thrift_skip(struct byte_cursor *cursor, struct thrift_field field) {
    skip_value(cursor, field.type, 0);
}

static void expect(struct byte_cursor *cursor, bool holds) {
    if (!holds)
        bytes_fail(cursor);
}

bool thrift_bool(struct byte_cursor *cursor, struct thrift_field field) {
    expect(cursor, field.type == THRIFT_TRUE || field.type == THRIFT_FALSE);
    return field.type == THRIFT_TRUE;
}

int64_t thrift_integer(struct byte_cursor *cursor, struct thrift_field field) {
    expect(cursor, field.type >= THRIFT_I16 && field.type <= THRIFT_I64);
    return bytes_take_zigzag(cursor);
}

uint64_t thrift_size(struct byte_cursor *cursor, struct thrift_field field) {
    const int64_t number = thrift_integer(cursor, field);
    expect(cursor, number >= 0);
    return number >= 0 ? (uint64_t)number : 0;
}

struct byte_cursor thrift_binary(struct byte_cursor *cursor, struct thrift_field field) {
    expect(cursor, field.type == THRIFT_BINARY);
    return bytes_split(cursor, bytes_take_varint(cursor));
}

void thrift_enter(struct byte_cursor *cursor, struct thrift_field field) {
    expect(cursor, field.type == THRIFT_STRUCT);
}

size_t thrift_struct_list(struct byte_cursor *cursor, struct thrift_field field) {
    expect(cursor, field.type == THRIFT_LIST);
    unsigned item_type;
    const size_t count = take_list_header(cursor, &item_type);
    expect(cursor, count == 0 || item_type == THRIFT_STRUCT);
    return cursor->failed ? 0 : count;
}
