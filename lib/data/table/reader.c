/* The table of readers, and the choice of one for a source. Any thread. */
#include "data/table/reader.h"

#include <strings.h>

#include "base/memory.h"

/* The first also gets the files whose names no reader knows. */
static const struct table_reader *const readers[] = {&csv_reader, &parquet_reader, &jsonl_reader,
                                                     &xlsx_reader};

const struct table_reader *table_reader_at(size_t index) {
    return index < COUNT_OF(readers) ? readers[index] : NULL;
}

const struct table_reader *table_reader_for_file(const char *name) {
    const size_t length = strlen(name);
    for (size_t i = 0; i < COUNT_OF(readers); i++)
        for (const char *const *suffix = readers[i]->suffixes; *suffix; suffix++)
            if (strcasecmp(name + length - size_min(length, strlen(*suffix)), *suffix) == 0)
                return readers[i];
    return NULL;
}

const struct table_reader *table_reader_for_bytes(const void *bytes, size_t size) {
    for (size_t i = 0; i < COUNT_OF(readers); i++) {
        const char *magic = readers[i]->magic;
        if (magic && size >= strlen(magic) && memcmp(bytes, magic, strlen(magic)) == 0)
            return readers[i];
    }
    return NULL;
}

const struct table_reader *table_reader_choose(const char *format, const char *file) {
    for (size_t i = 0; format && i < COUNT_OF(readers); i++)
        if (strcmp(format, readers[i]->name) == 0)
            return readers[i];
    const struct table_reader *reader = file ? table_reader_for_file(file) : NULL;
    return reader ? reader : readers[0];
}

const struct table_reader *table_reader_for_source(const json_t *source) {
    const json_t *path = json_object_get(source, "path");
    const json_t *file = json_is_array(path) ? json_array_get(path, 0) : path;
    return table_reader_choose(json_string_value(json_object_get(source, "format")),
                               json_string_value(file));
}
