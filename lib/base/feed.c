/* Padding and converting a feed's values. Numbers and ids have the same size, so both are done in
 * place, and memcpy keeps the compiler from assuming that the two types do not overlap. */
#include "base/feed.h"

#include <assert.h>
#include <string.h>

#include "base/memory.h"

static_assert(sizeof(float) == sizeof(int32_t), "numbers and ids are converted in place");

enum {
    LENGTHS_AT_ONCE = 64
};

static void fill_with_padding(int32_t *ids, size_t count) {
    for (size_t i = 0; i < count; i++)
        ids[i] = NO_ID;
}

/* Moves sequences that lie end to end into rows of equal width. The last one moves first, so that
 * none is overwritten before its turn. */
static void pad_sequences(int32_t *ids, const uint32_t *lengths, size_t rows,
                          const struct field *field) {
    const size_t width = field->shape.dims[0];
    size_t end = 0;
    for (size_t row = 0; row < rows; row++)
        end += lengths[row];
    for (size_t row = rows; row-- > 0;) {
        const size_t length = lengths[row], padding = width - length;
        const size_t left = field->length == LENGTH_PADDED_LEFT ? padding : 0;
        int32_t *padded = ids + row * width;
        end -= length;
        memmove(padded + left, ids + end, length * sizeof *ids);
        fill_with_padding(padded, left);
        fill_with_padding(padded + left + length, padding - left);
    }
}

/* Reads rows in the field's own type. Returns how many values that makes. */
static size_t read_padded(const struct feed *feed, size_t index, size_t first_row, size_t rows,
                          void *out) {
    const struct field *field = &feed->fields[index];
    const size_t width = shape_size(&field->shape);
    if (width == 0)
        return 0;
    if (field->length == LENGTH_FIXED) {
        feed->read(feed->context, index, first_row, rows, (struct field_values){.ids = out});
        return rows * width;
    }
    assert(field->dtype == DTYPE_I32);
    uint32_t lengths[LENGTHS_AT_ONCE];
    for (size_t done = 0; done < rows; done += LENGTHS_AT_ONCE) {
        const size_t count = size_min(rows - done, LENGTHS_AT_ONCE);
        const struct field_values values = {.ids = (int32_t *)out + done * width,
                                            .lengths = lengths};
        feed->read(feed->context, index, first_row + done, count, values);
        pad_sequences(values.ids, lengths, count, field);
    }
    return rows * width;
}

void feed_read_numbers(const struct feed *feed, size_t field, size_t first_row, size_t rows,
                       float *out) {
    const size_t count = read_padded(feed, field, first_row, rows, out);
    if (feed->fields[field].dtype == DTYPE_F32)
        return;
    for (size_t i = 0; i < count; i++) {
        int32_t id;
        memcpy(&id, out + i, sizeof id);
        const float number = (float)id;
        memcpy(out + i, &number, sizeof number);
    }
}

static int32_t id_of(float number) {
    if (number < 0)
        return number == NO_ID ? NO_ID : NO_ID - 1;
    return number < IDS_MAX ? (int32_t)number : IDS_MAX;
}

void feed_read_ids(const struct feed *feed, size_t field, size_t first_row, size_t rows,
                   int32_t *out) {
    const size_t count = read_padded(feed, field, first_row, rows, out);
    if (feed->fields[field].dtype == DTYPE_I32)
        return;
    for (size_t i = 0; i < count; i++) {
        float number;
        memcpy(&number, out + i, sizeof number);
        const int32_t id = id_of(number);
        memcpy(out + i, &id, sizeof id);
    }
}

static void read_chosen_rows(void *context, size_t index, size_t first_row, size_t rows,
                             struct field_values out) {
    const struct chosen_rows *chosen = context;
    const struct feed *feed = chosen->feed;
    const struct field *field = &feed->fields[index];
    if (feed->gather && field->length == LENGTH_FIXED) {
        feed->gather(feed->context, index, chosen->rows + first_row, rows, out);
        return;
    }
    for (size_t row = first_row; row < first_row + rows; row++) {
        feed->read(feed->context, index, chosen->rows[row], 1, out);
        out.ids += field->length == LENGTH_FIXED ? shape_size(&field->shape) : *out.lengths++;
    }
}

static void gather_chosen_rows(void *context, size_t index, const size_t *rows, size_t count,
                               struct field_values out) {
    const struct chosen_rows *chosen = context;
    const struct feed *feed = chosen->feed;
    size_t strip[LENGTHS_AT_ONCE];
    for (size_t done = 0; done < count; done += COUNT_OF(strip)) {
        const size_t length = size_min(count - done, COUNT_OF(strip));
        for (size_t i = 0; i < length; i++)
            strip[i] = chosen->rows[rows[done + i]];
        feed->gather(feed->context, index, strip, length, out);
        out.ids += length * shape_size(&feed->fields[index].shape);
    }
}

static void identify_chosen_rows(void *context, size_t first_row, size_t rows, size_t *examples) {
    const struct chosen_rows *chosen = context;
    for (size_t i = 0; i < rows; i++)
        chosen->feed->identify(chosen->feed->context, chosen->rows[first_row + i], 1, examples + i);
}

struct feed feed_of_rows(struct chosen_rows *chosen) {
    const struct feed *feed = chosen->feed;
    return (struct feed){feed->fields, read_chosen_rows, chosen,
                         .identify = feed->identify ? identify_chosen_rows : NULL,
                         .gather = feed->gather ? gather_chosen_rows : NULL};
}
