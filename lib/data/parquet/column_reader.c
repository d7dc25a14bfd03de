/* A chunk starts with its dictionary, if it has one, and any of its pages may do without that.
 * The entries are turned into cells once, except for numbers. Those are quick to convert, and they
 * are looked up at random, so it matters more that they fit in the processor's cache. */
#include "data/parquet/column_reader.h"

#include "base/memory.h"
#include "data/parquet/cells.h"

struct dictionary_entry {
    struct parsed_cell parsed;
    size_t text_offset, text_size;
};

void column_reader_start(struct column_reader *reader, struct column_chunk chunk) {
    reader->chunk = chunk;
    reader->left = reader->entry_count = 0;
}

void column_reader_done(struct column_reader *reader) {
    buffer_done(&reader->entry_texts);
    buffer_done(&reader->entries);
    values_done(&reader->values);
    buffer_done(&reader->text);
    buffer_done(&reader->page);
}

static bool refuse(struct column_reader *reader, const char *fault) {
    reader->fault = fault;
    return false;
}

static bool refuse_as_damaged(struct column_reader *reader) {
    return refuse(reader, "the file is damaged: its page has no valid value for this cell");
}

/* The text goes to `room`, from `offset` on. */
static inline bool convert(struct column_reader *reader, struct chunk value, struct buffer *room,
                           size_t offset, struct cell *cell, struct parsed_cell *parsed,
                           struct error *error) {
    const size_t needed = offset + parquet_text_bytes(value.size);
    if (needed > room->capacity && !pages_reserve(reader->source, room, needed, error))
        return false;
    reader->fault =
        parquet_to_cell(cell, parsed, room->bytes + offset, value, reader->column, reader->rules);
    return !reader->fault;
}

static bool read_value(struct column_reader *reader, struct buffer *room, size_t offset,
                       struct cell *cell, struct parsed_cell *parsed, struct error *error) {
    struct byte_cursor value;
    if (!values_next(&reader->values, &value, error))
        return false;
    return value.failed ? refuse_as_damaged(reader)
                        : convert(reader, (struct chunk){value.at, bytes_left(&value)}, room,
                                  offset, cell, parsed, error);
}

static bool keeps_raw_entries(const struct parquet_column *column) {
    return column->width && column->physical < PHYSICAL_BYTES &&
           column->logical != LOGICAL_DECIMAL && column->logical != LOGICAL_TIME;
}

static bool copy_entries(struct column_reader *reader, const struct parquet_page *page,
                         struct error *error) {
    const size_t size = page->count * reader->column->width;
    if (!pages_reserve(reader->source, &reader->entries, size, error))
        return false;
    memcpy(reader->entries.bytes, page->values.at, size);
    reader->entry_count = page->count;
    return true;
}

static bool read_dictionary(struct column_reader *reader, const struct parquet_page *page,
                            struct error *error) {
    const size_t least_bits = size_max(8 * reader->column->width, 1);
    if (page->count > 8 * bytes_left(&page->values) / least_bits)
        return refuse_as_damaged(reader);
    const bool is_raw = keeps_raw_entries(reader->column);
    reader->entry_bytes = is_raw ? reader->column->width : sizeof(struct dictionary_entry);
    if (is_raw && page->count)
        return copy_entries(reader, page, error);
    (void)values_start(&reader->values, reader->column, ENCODING_PLAIN, page->values);
    reader->entry_count = 0;
    for (size_t used = 0; reader->entry_count < page->count; reader->entry_count++) {
        struct dictionary_entry entry;
        struct cell cell;
        const size_t at = reader->entry_count * sizeof entry;
        if (!pages_reserve(reader->source, &reader->entries, at + sizeof entry, error) ||
            !read_value(reader, &reader->entry_texts, used, &cell, &entry.parsed, error))
            return false;
        entry.text_offset = (size_t)(cell.text - reader->entry_texts.bytes);
        entry.text_size = cell.size;
        used = entry.text_offset + cell.size + 1;
        memcpy(reader->entries.bytes + at, &entry, sizeof entry);
    }
    return true;
}

/* It stays one index ahead, so that the entry is on its way while the other columns are read. */
static uint64_t take_index(struct column_reader *reader) {
    const uint64_t index = reader->next_index, next = runs_next(&reader->indices);
    reader->next_index = reader->indices.bytes.failed ? UINT64_MAX : next;
    if (next < reader->entry_count)
        __builtin_prefetch(reader->entries.bytes + next * reader->entry_bytes);
    return index;
}

static bool start_page(struct column_reader *reader, struct parquet_page page) {
    reader->left = page.count;
    reader->levels = (struct run_decoder){page.levels, 1};
    reader->has_indices =
        page.encoding == ENCODING_DICTIONARY || page.encoding == ENCODING_OLD_DICTIONARY;
    if (!reader->has_indices)
        return values_start(&reader->values, reader->column, page.encoding, page.values) ||
               refuse(reader, "its page has an encoding that cannot be read");
    const unsigned width = (unsigned)bytes_take_number(&page.values, 1);
    reader->indices = (struct run_decoder){page.values, width};
    if (width > 32)
        return refuse_as_damaged(reader);
    (void)take_index(reader);
    return true;
}

static bool read_page(struct column_reader *reader, struct error *error) {
    if (reader->chunk.is_encrypted)
        return refuse(reader, "the column is encrypted");
    if (reader->chunk.is_elsewhere)
        return refuse(reader, "the column is kept in another file");
    struct parquet_page page;
    if (!pages_read(&page, &reader->page, reader->source, &reader->chunk,
                    reader->column->is_optional, error))
        return false;
    return page.is_dictionary ? read_dictionary(reader, &page, error) : start_page(reader, page);
}

bool column_reader_next(struct column_reader *reader, struct cell *cell, struct parsed_cell *parsed,
                        struct error *error) {
    while (reader->left == 0)
        if (!read_page(reader, error))
            return false;
    reader->left--;
    if (reader->column->is_optional && runs_next(&reader->levels) == 0) {
        *cell = cell_from_nothing(parsed);
        return !reader->levels.bytes.failed || refuse_as_damaged(reader);
    }
    if (!reader->has_indices)
        return read_value(reader, &reader->text, 0, cell, parsed, error);
    const uint64_t index = take_index(reader);
    if (index >= reader->entry_count)
        return refuse_as_damaged(reader);
    const size_t width = reader->column->width;
    if (keeps_raw_entries(reader->column))
        return convert(reader, (struct chunk){reader->entries.bytes + index * width, width},
                       &reader->text, 0, cell, parsed, error);
    const struct dictionary_entry *entry = (struct dictionary_entry *)reader->entries.bytes + index;
    *cell = (struct cell){reader->entry_texts.bytes + entry->text_offset, entry->text_size};
    *parsed = entry->parsed;
    return true;
}
