/* Choosing the features of trees, and computing them. Any thread. */
#include "trees/features.h"

#include <math.h>
#include <stdlib.h>

/* The least value that a split without a lower bound still lets pass. */
static const float lowest_number = -3e38F;

static void add_plain(struct tree_features *features, struct plain_feature feature) {
    features->plain = memory_grow(features->plain, features->plain_count, sizeof feature);
    features->plain[features->plain_count++] = feature;
}

static void add_statistics(struct tree_features *features, const struct id_column *column,
                           size_t slot) {
    features->columns =
        memory_grow(features->columns, features->column_count, sizeof *features->columns);
    features->columns[features->column_count++] =
        (struct statistic_column){slot, column->slots, features->table_rows, column->ids};
    features->table_rows += column->ids;
    if (column->slots == 1)
        add_plain(features, (struct plain_feature){FIELD_CATEGORIES, slot});
}

static void add_ids(struct tree_features *features, const struct field *field, size_t one_hot) {
    for (size_t i = 0, slot = 0; i < field->column_count; slot += field->columns[i++].slots) {
        const struct id_column *column = &field->columns[i];
        if (column->meaning == IDS_OF_BINS)
            continue;
        features->id_width = shape_size(&field->shape);
        if (column->meaning == IDS_OF_CALENDAR)
            add_plain(features, (struct plain_feature){FIELD_CATEGORIES, slot});
        else if (column->slots == 1 && column->ids - 1 <= one_hot)
            add_plain(features, (struct plain_feature){FIELD_CATEGORIES, slot, false, column->ids});
        else
            add_statistics(features, column, slot);
    }
}

void tree_features_init(struct tree_features *features, const struct field *fields, size_t outputs,
                        size_t one_hot) {
    const struct field *inputs = &fields[FIELD_INPUTS];
    *features = (struct tree_features){.number_width = shape_size(&inputs->shape),
                                       .statistic_width = size_min(outputs, STATISTIC_WIDTH_MAX)};
    for (size_t i = 0; i < inputs->number_count; i++)
        add_plain(features, (struct plain_feature){FIELD_INPUTS, inputs->numbers[i].index,
                                                   inputs->numbers[i].marks_missing});
    for (size_t i = 0; !inputs->numbers && i < features->number_width; i++)
        add_plain(features, (struct plain_feature){FIELD_INPUTS, i});
    add_ids(features, &fields[FIELD_CATEGORIES], one_hot);
    features->count = features->plain_count + features->column_count * features->statistic_width;
}

void tree_features_done(struct tree_features *features) {
    free(features->plain);
    free(features->columns);
}

struct feature_block *feature_blocks_place(const struct tree_features *features, size_t threads,
                                           struct arena_layout *layout) {
    struct feature_block *blocks = arena_place(layout, threads, sizeof *blocks);
    for (size_t i = 0; i < threads; i++) {
        struct feature_block block;
        block.values = arena_place(layout, features->count, TREE_BLOCK * sizeof(float));
        block.numbers = arena_place(layout, features->number_width, TREE_BLOCK * sizeof(float));
        block.ids = arena_place(layout, features->id_width, TREE_BLOCK * sizeof(int32_t));
        if (blocks)
            blocks[i] = block;
    }
    return blocks;
}

static void read_plain(float *out, const struct tree_features *features,
                       const struct plain_feature *feature, const struct feature_block *block,
                       size_t rows) {
    for (size_t row = 0; feature->field == FIELD_CATEGORIES && row < rows; row++)
        out[row] = (float)block->ids[row * features->id_width + feature->index];
    for (size_t row = 0; feature->field == FIELD_INPUTS && row < rows; row++) {
        const float *x = block->numbers + row * features->number_width + feature->index;
        out[row] = feature->marks_missing && x[1] > 0 ? NAN
                   : x[0] < lowest_number             ? lowest_number
                                                      : x[0];
    }
}

static void read_statistics(float *out, const struct statistic_column *column, const int32_t *ids,
                            const float *table, size_t width) {
    float sums[STATISTIC_WIDTH_MAX] = {0};
    size_t filled = 0;
    for (; filled < column->slots && ids[filled] != NO_ID; filled++)
        for (size_t k = 0; k < width; k++)
            sums[k] += table[statistic_row(column, ids[filled]) * width + k];
    for (size_t k = 0; k < width; k++)
        out[k * TREE_BLOCK] = sums[k] / (float)size_max(filled, 1);
}

void tree_features_read(const struct tree_features *features, const struct feature_block *block,
                        const struct feed *feed, size_t first_row, size_t rows,
                        const float *table) {
    feed_read_numbers(feed, FIELD_INPUTS, first_row, rows, block->numbers);
    if (features->id_width)
        feed_read_ids(feed, FIELD_CATEGORIES, first_row, rows, block->ids);
    float *out = block->values;
    for (size_t i = 0; i < features->plain_count; i++, out += TREE_BLOCK)
        read_plain(out, features, &features->plain[i], block, rows);
    for (size_t i = 0; table && i < features->column_count; i++) {
        const struct statistic_column *column = &features->columns[i];
        for (size_t row = 0; row < rows; row++)
            read_statistics(out + row, column,
                            block->ids + row * features->id_width + column->first_slot, table,
                            features->statistic_width);
        out += features->statistic_width * TREE_BLOCK;
    }
}
