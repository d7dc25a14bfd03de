/* A page follows its header. Version 1 compresses its levels with its values, and version 2 leaves
 * them plain. The numbers that fields are compared with are their ids in the format. */
#include "data/parquet/pages.h"

#include <zlib.h>

#include "base/file.h"
#include "base/memory.h"
#include "data/parquet/codecs.h"
#include "data/parquet/encodings.h"
#include "data/parquet/thrift.h"

enum page_type {
    PAGE_DATA,
    PAGE_INDEX,
    PAGE_DICTIONARY,
    PAGE_DATA_V2,
};

enum {
    HEADER_BYTES = 512, /* are tried first; statistics can make a header far longer */
    HEADER_BYTES_MAX = 16 << 20,
};

struct page_header {
    uint64_t type, unpacked_bytes, packed_bytes;
    bool has_checksum;
    uint32_t checksum;
    uint64_t count, encoding;
    uint64_t level_encoding;                /* of version 1 */
    uint64_t level_bytes, repetition_bytes; /* of version 2 */
    bool is_plain;                          /* likewise: its values are not compressed */
};

static bool fail_page(const struct page_source *source, const char *part, struct error *error) {
    return fail_parquet(error, source->footer->name, part);
}

bool pages_reserve(struct page_source *source, struct buffer *buffer, size_t size,
                   struct error *error) {
    const size_t before = buffer->capacity;
    if (buffer->bytes && size <= before)
        return true;
    if (size_add(source->held_bytes - before, size) > (size_t)PAGES_MIB_MAX << 20) {
        error_set(error, ERROR_BAD_DATA,
                  "the pages and dictionaries of one row of %s take more than the limit of %d MiB",
                  source->footer->name, PAGES_MIB_MAX);
        return fail_hint(error, "write the file with smaller row groups");
    }
    const bool ok = buffer_reserve(buffer, size, error);
    source->held_bytes += buffer->capacity - before;
    return ok;
}

static void parse_details(struct byte_cursor *cursor, struct page_header *header, bool is_v2) {
    for (struct thrift_field field = {0}; thrift_next(cursor, &field);) {
        if (field.id == 1)
            header->count = thrift_size(cursor, field);
        else if (field.id == (is_v2 ? 4 : 2))
            header->encoding = thrift_size(cursor, field);
        else if (field.id == 3 && header->type == PAGE_DATA)
            header->level_encoding = thrift_size(cursor, field);
        else if (field.id == 5 && is_v2)
            header->level_bytes = thrift_size(cursor, field);
        else if (field.id == 6 && is_v2)
            header->repetition_bytes = thrift_size(cursor, field);
        else if (field.id == 7 && is_v2)
            header->is_plain = !thrift_bool(cursor, field);
        else
            thrift_skip(cursor, field);
    }
}

static struct page_header parse_header(struct byte_cursor *cursor) {
    struct page_header header = {0};
    for (struct thrift_field field = {0}; thrift_next(cursor, &field);) {
        if (field.id == 1) {
            header.type = thrift_size(cursor, field);
        } else if (field.id == 2 || field.id == 3) {
            *(field.id == 2 ? &header.unpacked_bytes : &header.packed_bytes) =
                thrift_size(cursor, field);
        } else if (field.id == 4) {
            header.has_checksum = true;
            header.checksum = (uint32_t)thrift_integer(cursor, field);
        } else if (field.id == 5 || field.id == 7 || field.id == 8) {
            thrift_enter(cursor, field);
            parse_details(cursor, &header, field.id == 8);
        } else {
            thrift_skip(cursor, field);
        }
    }
    return header;
}

static uint64_t bytes_after(const struct page_source *source, uint64_t offset) {
    return source->footer->file_bytes - size_min(offset, source->footer->file_bytes);
}

static bool read_packed(struct page_source *source, struct byte_cursor *bytes, size_t size,
                        uint64_t offset, struct error *error) {
    if (!pages_reserve(source, &source->packed, size, error) ||
        !file_read_at(source->footer->fd, source->footer->name, source->packed.bytes, size, offset,
                      error))
        return false;
    *bytes = bytes_over(source->packed.bytes, size);
    return true;
}

static bool read_header(struct page_header *header, struct page_source *source, uint64_t *offset,
                        struct error *error) {
    const size_t most = size_min(bytes_after(source, *offset), HEADER_BYTES_MAX);
    for (size_t size = 0; size < most;) {
        size = size_min(size ? 8 * size : HEADER_BYTES, most);
        struct byte_cursor cursor;
        if (!read_packed(source, &cursor, size, *offset, error))
            return false;
        *header = parse_header(&cursor);
        if (!cursor.failed) {
            *offset += size - bytes_left(&cursor);
            return true;
        }
    }
    return fail_page(source, "the header of a page cannot be read", error);
}

static bool check_sizes(const struct page_source *source, const struct page_header *header,
                        uint64_t offset, struct error *error) {
    const size_t plain_bytes = size_add(header->level_bytes, header->repetition_bytes);
    if (header->packed_bytes > bytes_after(source, offset) ||
        plain_bytes > size_min(header->packed_bytes, header->unpacked_bytes))
        return fail_page(source, "the sizes of a page are impossible", error);
    if (size_max(header->packed_bytes, header->unpacked_bytes) <= (size_t)PAGE_MIB_MAX << 20)
        return true;
    error_set(error, ERROR_BAD_DATA, "a page of %s is larger than the limit of %d MiB",
              source->footer->name, PAGE_MIB_MAX);
    return fail_hint(error, "write the file with smaller pages or row groups");
}

static bool unpack(struct buffer *room, struct page_source *source,
                   const struct page_header *header, const struct column_chunk *chunk,
                   struct error *error) {
    const struct parquet_codec *codec = parquet_codec_of(header->is_plain ? 0 : chunk->codec);
    if (!codec || !codec->unpack) {
        error_set(error, ERROR_BAD_DATA, "%s is compressed with %s, which cannot be read",
                  source->footer->name, codec ? codec->name : "an unknown codec");
        return fail_hint(error, "write it with Snappy, zstd, gzip, LZ4 or Brotli");
    }
    struct byte_cursor packed;
    if (!read_packed(source, &packed, header->packed_bytes, chunk->offset, error) ||
        !pages_reserve(source, room, header->unpacked_bytes, error))
        return false;
    if (header->has_checksum && crc32_z(0, packed.at, header->packed_bytes) != header->checksum)
        return fail_page(source, "a page does not match its checksum", error);
    const size_t plain_bytes = header->level_bytes + header->repetition_bytes;
    memcpy(room->bytes, packed.at, plain_bytes);
    packed.at += plain_bytes;
    return header->unpacked_bytes == plain_bytes ||
           codec->unpack(room->bytes + plain_bytes, header->unpacked_bytes - plain_bytes, packed) ||
           fail_page(source, "a page cannot be decompressed", error);
}

bool pages_read(struct parquet_page *page, struct buffer *room, struct page_source *source,
                struct column_chunk *chunk, bool is_optional, struct error *error) {
    struct page_header header = {.type = PAGE_INDEX};
    while (header.type == PAGE_INDEX || header.type > PAGE_DATA_V2) {
        chunk->offset += header.packed_bytes;
        if (!read_header(&header, source, &chunk->offset, error) ||
            !check_sizes(source, &header, chunk->offset, error))
            return false;
    }
    if (!unpack(room, source, &header, chunk, error))
        return false;
    chunk->offset += header.packed_bytes;

    struct byte_cursor bytes = bytes_over(room->bytes, header.unpacked_bytes);
    if (header.type == PAGE_DATA && is_optional) {
        if (header.level_encoding != ENCODING_RUNS)
            return fail_page(source, "a page marks its missing cells in an unknown way", error);
        header.level_bytes = bytes_take_number(&bytes, 4);
    }
    (void)bytes_take(&bytes, header.repetition_bytes);
    *page = (struct parquet_page){header.type == PAGE_DICTIONARY, header.count, header.encoding,
                                  bytes_split(&bytes, header.level_bytes)};
    page->values = bytes;
    return true;
}
