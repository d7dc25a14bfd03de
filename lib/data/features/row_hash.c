/* Hashes a table's rows, so that they can be recognised in another file. A row's hash is of its
 * numbers' values and its categories' ids, in the order of the features, and of its tokens. So it
 * does not depend on how a file spells its cells or orders its columns. */
#include "data/features/row_hash.h"

#include <math.h>
#include <stdlib.h>

#include "base/hash.h"
#include "data/features/binding.h"
#include "data/features/table_dataset.h"

static size_t count_values(const struct encoder *encoder) {
    size_t count = 0;
    for (size_t i = encoder->text_count; i < encoder->feature_count; i++)
        count += encoder->features[i].type == FEATURE_CATEGORICAL ? encoder->features[i].slots : 1;
    return count;
}

/* Gives -0 the bits of 0, and all NaNs the same bits. */
static double canonical(double number) {
    return isnan(number) ? NAN : number + 0.0;
}

static void gather_values(double *values, const struct encoding *encoding, size_t row) {
    const struct table *table = encoding->table;
    for (size_t i = encoding->encoder->text_count; i < encoding->encoder->feature_count; i++) {
        const struct feature *feature = &encoding->encoder->features[i];
        const struct binding *binding = &encoding->features[i];
        if (feature->type == FEATURE_NGRAMS) {
            const char *text = table_cell_text(table, binding->column, row);
            *values++ = (double)(XXH3_64bits(text, strlen(text)) >> 11); /* exact as a double */
            continue;
        }
        if (feature->type != FEATURE_CATEGORICAL) {
            const double number = table_number(table, binding->column, row);
            *values++ = canonical(binding->column->wide ? feature_number(feature, number) : number);
            continue;
        }
        const int32_t *ids = binding_ids(encoding, binding) +
                             table_code(table, binding->column, row) * feature->slots;
        for (size_t slot = 0; slot < feature->slots; slot++)
            *values++ = ids[slot];
    }
}

static void hash_features(const struct encoding *encoding, const size_t *rows, size_t count,
                          const struct hash_sink *sink) {
    const size_t width = count_values(encoding->encoder);
    double *values = memory_new(count * width, sizeof *values);
    for (size_t i = 0; i < count; i++)
        gather_values(values + i * width, encoding, rows[i]);
    for (size_t i = 0; i < count; i++) {
        const uint64_t seed =
            encoding->encoder->tokenized ? token_rows_hash(&encoding->tokens, rows[i]) : 0;
        sink->take(sink->context, rows[i],
                   XXH3_64bits_withSeed(values + i * width, width * sizeof *values, seed));
    }
    free(values);
}

/* Hashes only as much of each text as the model reads. */
static void hash_texts(const struct encoding *encoding, const size_t *rows, size_t count,
                       const struct hash_sink *sink) {
    const struct table *table = encoding->table;
    const struct table_column *column = encoding->features->column;
    const size_t length = shape_size(&encoding->encoder->fields[FIELD_INPUTS].shape);
    for (size_t i = 0; i < count; i++) {
        const char *text = table_cell_text(table, column, rows[i]);
        sink->take(sink->context, rows[i], XXH3_64bits(text, strnlen(text, length)));
    }
}

void row_hash_examples(const struct dataset *dataset, const size_t *rows, size_t count,
                       const struct hash_sink *sink) {
    const struct encoding *encoding = dataset_table(dataset)->encoding;
    if (encoder_text(encoding->encoder) && !encoding->encoder->tokenized)
        hash_texts(encoding, rows, count, sink);
    else
        hash_features(encoding, rows, count, sink);
}
