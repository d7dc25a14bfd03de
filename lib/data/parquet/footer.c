/* A file ends with its footer, the footer's length in four bytes, and the magic. The numbers that
 * fields are compared with are their ids in the format's Thrift definition. */
#include "data/parquet/footer.h"

#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/memory.h"
#include "data/parquet/arrow_schema.h"
#include "data/parquet/thrift.h"
#include "data/table/table.h"

#define MAGIC "PAR1"
#define ENCRYPTED_MAGIC "PARE"

enum {
    MAGIC_BYTES = 4,
    TAIL_BYTES = 4 + MAGIC_BYTES,
    FOOTER_MIB_MAX = 256,
};

void parquet_set_damaged(struct error *error, const char *name, const char *part) {
    error_set(error, ERROR_BAD_DATA, "%s is a damaged Parquet file: %s", name, part);
    error_set_hint(error, "export, copy or download the file again");
}

static bool check_magic(const struct parquet_footer *footer, const char *head, const char *tail,
                        struct error *error) {
    if (memcmp(tail, MAGIC, MAGIC_BYTES) == 0)
        return true;
    if (memcmp(tail, ENCRYPTED_MAGIC, MAGIC_BYTES) == 0) {
        error_set(error, ERROR_BAD_DATA, "%s is an encrypted Parquet file", footer->name);
        return fail_hint(error, "export the table without encryption");
    }
    if (memcmp(head, MAGIC, MAGIC_BYTES) == 0)
        return fail_parquet(error, footer->name, "it is cut short, and has no footer");
    error_set(error, ERROR_BAD_DATA, "%s is not a Parquet file", footer->name);
    return fail_hint(error, memcmp(head, "\x1f\x8b", 2) == 0
                                ? "unpack it with gunzip; Parquet has its own compression"
                                : "give the source's \"format\" if it is another kind of table");
}

static bool load(struct parquet_footer *footer, struct error *error) {
    char head[MAGIC_BYTES] = "", tail[TAIL_BYTES] = "";
    const uint64_t size = footer->file_bytes;
    if (!file_read_at(footer->fd, footer->name, head, size_min(size, sizeof head), 0, error))
        return false;
    if (size >= MAGIC_BYTES + TAIL_BYTES &&
        !file_read_at(footer->fd, footer->name, tail, sizeof tail, size - sizeof tail, error))
        return false;
    if (!check_magic(footer, head, tail + TAIL_BYTES - MAGIC_BYTES, error))
        return false;
    struct byte_cursor cursor = bytes_over(tail, sizeof tail);
    const size_t length = footer->bytes.size = bytes_take_number(&cursor, 4);
    if (length > size - MAGIC_BYTES - TAIL_BYTES)
        return fail_parquet(error, footer->name, "its footer is longer than the file");
    if (length > (size_t)FOOTER_MIB_MAX << 20)
        return fail(error, ERROR_BAD_DATA, "the footer of %s is larger than the limit of %d MiB",
                    footer->name, FOOTER_MIB_MAX);
    return buffer_reserve(&footer->bytes, length, error) &&
           file_read_at(footer->fd, footer->name, footer->bytes.bytes, length,
                        size - TAIL_BYTES - length, error);
}

static void read_schema(struct parquet_footer *footer, struct byte_cursor *cursor,
                        size_t elements) {
    const size_t count = footer->column_count = parquet_schema_read_root(cursor, &elements);
    if (count > TABLE_COLUMNS_MAX) {
        bytes_fail(cursor);
        return;
    }
    footer->columns = memory_new(count, sizeof *footer->columns);
    footer->chunks = memory_new(count, sizeof *footer->chunks);
    for (size_t i = 0; i < count; i++)
        footer->columns[i] = parquet_schema_read_column(cursor, &elements, &footer->chunk_count);
    if (elements)
        bytes_fail(cursor);
}

static bool spells(struct byte_cursor bytes, const char *text) {
    return bytes_left(&bytes) == strlen(text) && memcmp(bytes.at, text, strlen(text)) == 0;
}

static void read_key_and_value(struct parquet_footer *footer, struct byte_cursor *cursor) {
    bool is_arrows = false;
    for (struct thrift_field field = {0}; thrift_next(cursor, &field);) {
        if (field.id == 1)
            is_arrows = spells(thrift_binary(cursor, field), ARROW_SCHEMA_KEY);
        else if (field.id == 2 && is_arrows)
            arrow_schema_mark_durations(footer->columns, footer->column_count,
                                        thrift_binary(cursor, field));
        else
            thrift_skip(cursor, field);
    }
}

/* The metadata follow the row groups, which `cursor` is at. The file can be read without them. */
static void read_metadata(struct parquet_footer *footer, struct byte_cursor cursor,
                          struct thrift_field field) {
    do {
        if (field.id != 5)
            thrift_skip(&cursor, field);
        for (size_t i = field.id == 5 ? thrift_struct_list(&cursor, field) : 0; i > 0; i--)
            read_key_and_value(footer, &cursor);
    } while (field.id < 5 && thrift_next(&cursor, &field));
}

bool parquet_footer_read(struct parquet_footer *footer, struct error *error) {
    if (!load(footer, error))
        return false;
    struct byte_cursor cursor = bytes_over(footer->bytes.bytes, footer->bytes.size);
    for (struct thrift_field field = {0}; !(footer->columns && footer->groups.at);) {
        if (!thrift_next(&cursor, &field))
            break;
        if (field.id == 2 && !footer->columns) {
            read_schema(footer, &cursor, thrift_struct_list(&cursor, field));
            continue;
        }
        if (field.id == 4) {
            footer->groups = cursor;
            footer->groups_left = thrift_struct_list(&footer->groups, field);
            if (footer->columns)
                read_metadata(footer, cursor, field);
        }
        if (!footer->columns || !footer->groups.at)
            thrift_skip(&cursor, field);
    }
    if (footer->column_count > TABLE_COLUMNS_MAX)
        return fail(error, ERROR_BAD_DATA, "%s has more than %d columns", footer->name,
                    TABLE_COLUMNS_MAX);
    if (cursor.failed || !footer->columns || !footer->groups.at || footer->groups.failed)
        return fail_parquet(error, footer->name, "its footer cannot be read");
    return footer->column_count || fail(error, ERROR_BAD_DATA, "%s has no columns", footer->name);
}

void parquet_footer_done(struct parquet_footer *footer) {
    free(footer->chunks);
    free(footer->columns);
    buffer_done(&footer->bytes);
}

/* Some writers give an offset of 0 for a dictionary page or a data page that is not there. */
static void read_chunk_metadata(struct byte_cursor *cursor, struct column_chunk *chunk) {
    for (struct thrift_field field = {0}; thrift_next(cursor, &field);) {
        if (field.id == 4) {
            chunk->codec = thrift_size(cursor, field);
        } else if (field.id == 9 || field.id == 11) {
            const int64_t offset = thrift_integer(cursor, field);
            if (offset > 0 && (chunk->offset == 0 || (uint64_t)offset < chunk->offset))
                chunk->offset = (uint64_t)offset;
        } else {
            thrift_skip(cursor, field);
        }
    }
}

static struct column_chunk read_chunk(struct byte_cursor *cursor) {
    struct column_chunk chunk = {0};
    for (struct thrift_field field = {0}; thrift_next(cursor, &field);) {
        if (field.id == 1) {
            const struct byte_cursor path = thrift_binary(cursor, field);
            chunk.is_elsewhere = bytes_left(&path) > 0;
        } else if (field.id == 3) {
            thrift_enter(cursor, field);
            read_chunk_metadata(cursor, &chunk);
        } else {
            chunk.is_encrypted |= field.id == 8 || field.id == 9;
            thrift_skip(cursor, field);
        }
    }
    return chunk;
}

static void read_chunks(struct parquet_footer *footer, size_t count) {
    if (count != footer->chunk_count)
        bytes_fail(&footer->groups);
    for (size_t i = 0, column = 0; i < count && !footer->groups.failed; i++) {
        const struct column_chunk chunk = read_chunk(&footer->groups);
        while (column < footer->column_count && footer->columns[column].is_nested)
            column++;
        if (column < footer->column_count && footer->columns[column].chunk == i)
            footer->chunks[column++] = chunk;
    }
}

bool parquet_footer_next_group(struct parquet_footer *footer, struct error *error) {
    struct byte_cursor *cursor = &footer->groups;
    bool has_chunks = false, has_rows = false;
    footer->groups_left--;
    for (struct thrift_field field = {0}; thrift_next(cursor, &field);) {
        has_chunks |= field.id == 1;
        has_rows |= field.id == 3;
        if (field.id == 1)
            read_chunks(footer, thrift_struct_list(cursor, field));
        else if (field.id == 3)
            footer->rows = thrift_size(cursor, field);
        else
            thrift_skip(cursor, field);
    }
    return (!cursor->failed && has_chunks && has_rows) ||
           fail_parquet(error, footer->name, "a row group in its footer cannot be read");
}
