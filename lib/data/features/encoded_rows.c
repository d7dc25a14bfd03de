/* A feed over a table's encoding. */
#include "data/features/encoded_rows.h"

#include <stdlib.h>

#include "data/features/binding.h"

enum {
    FED_ROWS_MAX = 64, /* at a time */
};

struct encoded_rows {
    struct table *table;
    struct encoding *encoding;
};

/* Padding repeats the last row. */
static void feed_rows(void *context, size_t field, size_t first_row, size_t rows,
                      struct field_values out) {
    const struct encoded_rows *encoded = context;
    const size_t width = shape_size(&encoded->encoding->encoder->fields[field].shape);
    size_t indices[FED_ROWS_MAX];
    for (size_t done = 0; done < rows; done += FED_ROWS_MAX) {
        const size_t count = size_min(rows - done, FED_ROWS_MAX);
        for (size_t i = 0; i < count; i++)
            indices[i] = size_min(first_row + done + i, encoded->table->rows - 1);
        encoding_read(encoded->encoding, field, indices, count, out);
        for (size_t i = 0; i < count; i++)
            out.ids += out.lengths ? *out.lengths++ : width;
    }
}

static void free_rows(void *context) {
    struct encoded_rows *rows = context;
    encoding_close(rows->encoding);
    table_close(rows->table);
    free(rows);
}

bool encoded_rows_init(struct encoded_examples *encoded, struct table *table,
                       struct encoding *encoding) {
    struct encoded_rows *rows = memory_new(1, sizeof *rows);
    *rows = (struct encoded_rows){table, encoding};
    encoded->count = table ? table->rows : 0;
    encoded->feed = (struct feed){encoding ? encoding->encoder->fields : NULL, feed_rows, rows};
    encoded->free_context = free_rows;
    return encoding != NULL;
}
