/* The schema is a message of Arrow's IPC format, which is a FlatBuffer. A table there starts with
 * the distance back to its vtable, which has the offset of each field. Places count from the
 * buffer's start, and 0 stands for one that is absent. */
#include "data/parquet/arrow_schema.h"

#include <stdlib.h>

#include "base/base64.h"
#include "base/memory.h"
#include "base/text.h"

enum {
    TEXT_BYTES_MAX = 16 << 20,
    PREFIX_BYTES = 8, /* a marker, and the message's length */
    /* The numbers of fields in their tables, and of a type in its union. */
    MESSAGE_HEADER = 2,
    SCHEMA_FIELDS = 1,
    FIELD_TYPE_TAG = 2,
    FIELD_TYPE = 3,
    DURATION_UNIT = 0,
    TYPE_DURATION = 18,
};

static uint64_t number_at(struct byte_cursor buffer, uint64_t place, size_t size) {
    (void)bytes_take(&buffer, place);
    return bytes_take_number(&buffer, size);
}

static uint64_t follow(struct byte_cursor buffer, uint64_t place) {
    return place ? place + number_at(buffer, place, 4) : 0;
}

static uint64_t field_of(struct byte_cursor buffer, uint64_t table, uint64_t field) {
    const uint64_t vtable = table - (uint64_t)(int32_t)number_at(buffer, table, 4),
                   slot = 4 + 2 * field;
    const uint64_t offset =
        table && slot < number_at(buffer, vtable, 2) ? number_at(buffer, vtable + slot, 2) : 0;
    return offset ? table + offset : 0;
}

static void mark(struct parquet_column *column, struct byte_cursor buffer, uint64_t field) {
    static const int64_t units_per_second[] = {1, 1000, 1000000, 1000000000};
    const uint64_t tag = field_of(buffer, field, FIELD_TYPE_TAG);
    if (!tag || number_at(buffer, tag, 1) != TYPE_DURATION || column->physical != PHYSICAL_INT64)
        return;
    const uint64_t place =
        field_of(buffer, follow(buffer, field_of(buffer, field, FIELD_TYPE)), DURATION_UNIT);
    const uint64_t unit = place ? number_at(buffer, place, 2) : 1;
    if (unit >= COUNT_OF(units_per_second))
        return;
    column->logical = LOGICAL_DURATION;
    column->units_per_second = units_per_second[unit];
}

static void mark_all(struct parquet_column *columns, size_t count, struct byte_cursor buffer) {
    const uint64_t schema =
        follow(buffer, field_of(buffer, number_at(buffer, 0, 4), MESSAGE_HEADER));
    const uint64_t fields = follow(buffer, field_of(buffer, schema, SCHEMA_FIELDS));
    for (size_t i = 0; fields && i < count && number_at(buffer, fields, 4) == count; i++)
        mark(&columns[i], buffer, follow(buffer, fields + 4 + 4 * i));
}

void arrow_schema_mark_durations(struct parquet_column *columns, size_t count,
                                 struct byte_cursor base64) {
    if (bytes_left(&base64) > TEXT_BYTES_MAX)
        return;
    char *text = text_new("%.*s", (int)bytes_left(&base64), (const char *)base64.at);
    unsigned char *bytes = memory_new(bytes_left(&base64) + 1, 1);
    size_t size;
    if (base64_decode(bytes, &size, text) && size > PREFIX_BYTES)
        mark_all(columns, count, bytes_over(bytes + PREFIX_BYTES, size - PREFIX_BYTES));
    free(bytes);
    free(text);
}
