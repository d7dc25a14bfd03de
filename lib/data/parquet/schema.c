/* The schema is a tree, written depth first as a list of elements. An element's meaning is its
 * logical type or, in older files, its converted type. The cases are the ids of Thrift's fields. */
#include "data/parquet/schema.h"

#include "base/memory.h"
#include "data/parquet/thrift.h"

enum {
    REPETITION_OPTIONAL = 1,
    REPETITION_REPEATED = 2,
    MILLISECONDS = 1000,
    MICROSECONDS = 1000000,
    NANOSECONDS = 1000000000,
};

struct schema_element {
    struct parquet_column column;
    uint64_t children;
    bool has_type;
};

static void read_converted_type(struct parquet_column *column, uint64_t converted) {
    static const struct {
        enum logical_type logical;
        int64_t units_per_second;
    } types[] = {
        [0] = {LOGICAL_STRING},
        [4] = {LOGICAL_STRING}, /* an enum */
        [5] = {LOGICAL_DECIMAL},
        [6] = {LOGICAL_DATE},
        [7] = {LOGICAL_TIME, MILLISECONDS},
        [8] = {LOGICAL_TIME, MICROSECONDS},
        [9] = {LOGICAL_TIMESTAMP, MILLISECONDS},
        [10] = {LOGICAL_TIMESTAMP, MICROSECONDS},
        [13] = {LOGICAL_UNSIGNED}, /* narrower ones read alike with a sign */
        [14] = {LOGICAL_UNSIGNED},
        [19] = {LOGICAL_STRING}, /* JSON */
    };
    if (converted >= COUNT_OF(types))
        return;
    column->logical = types[converted].logical;
    column->units_per_second = types[converted].units_per_second;
    column->is_utc = true;
}

static int64_t read_time_unit(struct byte_cursor *cursor, struct thrift_field unit) {
    int64_t units = 0;
    thrift_enter(cursor, unit);
    for (struct thrift_field field = {0}; thrift_next(cursor, &field); thrift_skip(cursor, field))
        units = field.id == 1   ? MILLISECONDS
                : field.id == 2 ? MICROSECONDS
                : field.id == 3 ? NANOSECONDS
                                : 0;
    return units;
}

static void read_parameters(struct byte_cursor *cursor, struct parquet_column *column) {
    const enum logical_type type = column->logical;
    const bool is_time = type == LOGICAL_TIME || type == LOGICAL_TIMESTAMP;
    for (struct thrift_field field = {0}; thrift_next(cursor, &field);) {
        if (type == LOGICAL_DECIMAL && field.id == 1)
            column->scale = thrift_integer(cursor, field);
        else if (type == LOGICAL_UNSIGNED && field.id == 2)
            column->logical = thrift_bool(cursor, field) ? LOGICAL_NONE : LOGICAL_UNSIGNED;
        else if (is_time && field.id == 1)
            column->is_utc = thrift_bool(cursor, field);
        else if (is_time && field.id == 2)
            column->units_per_second = read_time_unit(cursor, field);
        else
            thrift_skip(cursor, field);
    }
}

static void read_logical_type(struct byte_cursor *cursor, struct parquet_column *column) {
    static const enum logical_type types[] = {
        [1] = LOGICAL_STRING,    [4] = LOGICAL_STRING,  [5] = LOGICAL_DECIMAL,
        [6] = LOGICAL_DATE,      [7] = LOGICAL_TIME,    [8] = LOGICAL_TIMESTAMP,
        [10] = LOGICAL_UNSIGNED, [12] = LOGICAL_STRING, [14] = LOGICAL_UUID,
        [15] = LOGICAL_FLOAT16};
    for (struct thrift_field field = {0}; thrift_next(cursor, &field);) {
        column->logical = (uint64_t)field.id < COUNT_OF(types) ? types[field.id] : LOGICAL_NONE;
        thrift_enter(cursor, field);
        read_parameters(cursor, column);
    }
}

static void read_field(struct byte_cursor *cursor, struct thrift_field field,
                       struct schema_element *element) {
    struct parquet_column *column = &element->column;
    uint64_t number;
    switch (field.id) {
    case 1:
        number = thrift_size(cursor, field);
        element->has_type = number <= PHYSICAL_FIXED_BYTES;
        column->physical = element->has_type ? (enum physical_type)number : PHYSICAL_BOOLEAN;
        break;
    case 2:
        column->width = (size_t)thrift_integer(cursor, field);
        break;
    case 3:
        number = thrift_size(cursor, field);
        column->is_optional = number == REPETITION_OPTIONAL;
        column->is_nested = number == REPETITION_REPEATED;
        break;
    case 4:
        column->name = thrift_binary(cursor, field);
        break;
    case 5:
        element->children = thrift_size(cursor, field);
        break;
    case 6:
        read_converted_type(column, (uint64_t)thrift_integer(cursor, field));
        break;
    case 7:
        column->scale = thrift_integer(cursor, field);
        break;
    case 10:
        thrift_enter(cursor, field);
        read_logical_type(cursor, column);
        break;
    default:
        thrift_skip(cursor, field);
    }
}

static struct schema_element read_element(struct byte_cursor *cursor, size_t *elements) {
    struct schema_element element = {.column.name = bytes_over("", 0)};
    if (*elements == 0)
        bytes_fail(cursor);
    else
        --*elements;
    for (struct thrift_field field = {0}; thrift_next(cursor, &field);)
        read_field(cursor, field, &element);
    if (element.children > *elements)
        bytes_fail(cursor);
    return element;
}

static bool suits_physical_type(const struct parquet_column *column) {
    const enum physical_type physical = column->physical;
    const bool is_integer = physical == PHYSICAL_INT32 || physical == PHYSICAL_INT64;
    switch (column->logical) {
    case LOGICAL_STRING:
        return physical >= PHYSICAL_BYTES;
    case LOGICAL_DECIMAL:
        return is_integer || physical >= PHYSICAL_BYTES;
    case LOGICAL_TIME:
    case LOGICAL_TIMESTAMP:
        return is_integer && column->units_per_second;
    case LOGICAL_UUID:
        return physical == PHYSICAL_FIXED_BYTES && column->width == 16;
    case LOGICAL_FLOAT16:
        return physical == PHYSICAL_FIXED_BYTES && column->width == 2;
    default:
        return is_integer;
    }
}

size_t parquet_schema_read_root(struct byte_cursor *cursor, size_t *elements) {
    const uint64_t columns = read_element(cursor, elements).children;
    return cursor->failed ? 0 : columns;
}

struct parquet_column parquet_schema_read_column(struct byte_cursor *cursor, size_t *elements,
                                                 size_t *chunks) {
    static const size_t widths[] = {0, 4, 8, 12, 4, 8, 0};
    const struct schema_element top = read_element(cursor, elements);
    struct parquet_column column = top.column;
    column.is_nested |= top.children || !top.has_type;
    column.chunk = *chunks;
    *chunks += top.has_type && !top.children;
    for (uint64_t pending = top.children; pending && !cursor->failed; pending--) {
        const struct schema_element inner = read_element(cursor, elements);
        pending += inner.children;
        *chunks += inner.has_type && !inner.children;
    }
    if (column.physical != PHYSICAL_FIXED_BYTES)
        column.width = widths[column.physical];
    else if (column.width == 0 || column.width > INT32_MAX)
        bytes_fail(cursor);
    if (!suits_physical_type(&column))
        column.logical = LOGICAL_NONE;
    return column;
}
