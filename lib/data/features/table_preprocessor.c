/* The preprocessor of tables. It reads the rows that a user sends into a table in memory, in the
 * style of the table that the model was trained on, and encodes them as training did. Any thread.
 */
#include "data/features/table_preprocessor.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/meter.h"
#include "data/features/drift.h"
#include "data/features/encoded_rows.h"
#include "data/features/onnx_encoder.h"
#include "data/preprocessor_type.h"
#include "data/table/reader.h"

enum {
    LONG_TEXT_BYTES = 32,
    LONG_TEXT_COPIES = 4, /* while a cell is read, listed among the categories, and stored */
};

/* Reading */

/* Counts the bytes that lie in stretches without punctuation that are too long to be numbers. */
static size_t long_text_bytes(const struct raw_examples *raw) {
    static const bool ends_text[UCHAR_MAX + 1] = {
        [','] = true, [';'] = true, ['\t'] = true, ['|'] = true, ['\n'] = true, ['"'] = true};
    size_t bytes = 0;
    for (size_t begin = 0, end = 0; begin < raw->size; begin = ++end) {
        while (end < raw->size && !ends_text[(unsigned char)raw->bytes[end]])
            end++;
        bytes += end - begin >= LONG_TEXT_BYTES ? end - begin : 0;
    }
    return bytes;
}

/* The caller's estimate leaves out the copies of long cells, and the cells of columns that a list's
 * rows do not mention. */
static bool reserve_for_table(const struct raw_examples *raw, size_t columns, struct error *error) {
    if (!raw->budget.reserve)
        return true;
    const size_t cells = size_mul(json_array_size(raw->list), columns * sizeof(double));
    const size_t bytes =
        size_add(cells > raw->reserved_bytes ? cells : 0, LONG_TEXT_COPIES * long_text_bytes(raw));
    return bytes == 0 || raw_examples_reserve(raw, bytes, "the rows", error);
}

struct unpacking {
    const struct raw_examples *raw;
    size_t reserved_bytes;
};

static bool reserve_unpacked(void *context, size_t bytes, struct error *error) {
    struct unpacking *unpacking = context;
    const size_t more = bytes - size_min(bytes, unpacking->reserved_bytes);
    unpacking->reserved_bytes += more;
    return raw_examples_reserve(unpacking->raw, more, "the rows", error);
}

/* What a compressed format grows to shows only as it is read, and so is measured. */
static struct table *read_file(const struct raw_examples *raw, const struct table_request *request,
                               struct error *error) {
    const bool is_compressed = table_reader_for_bytes(raw->bytes, raw->size) != NULL;
    struct meter meter = {is_compressed ? reserve_unpacked : NULL, &(struct unpacking){raw}};
    meter_start(&meter);
    struct table *table =
        table_from_bytes(raw->bytes, raw->size, "the body", raw->format, request, error);
    if (meter_stop(&meter, error))
        return table;
    table_close(table);
    return NULL;
}

static struct table *open_table(const struct preprocessor *preprocessor,
                                const struct raw_examples *raw, struct error *error) {
    const struct encoder *encoder = preprocessor->state;
    if (!reserve_for_table(raw, encoder->feature_count, error))
        return NULL;
    struct column_request *columns;
    struct table_request request = encoder_request(encoder, false, 0, &columns);
    json_t *style = table_complete_style(request.style, preprocessor->source);
    request.style = style;
    request.stop = raw->stop;
    request.keeps_filler = true;
    request.target = encoder->target.name;
    struct table *table =
        raw->list ? table_from_rows(raw->list, &request, error) : read_file(raw, &request, error);
    json_decref(style);
    free(columns);
    return table;
}

/* Rows that name only other columns are meant for another model, not rows of missing cells. */
static bool check_names(const struct table *table, const json_t *rows, struct error *error) {
    bool named = false;
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const char *name;
        json_t *cell;
        json_object_foreach(json_array_get(rows, i), name, cell) {
            if (table_find(table, name))
                return true;
            named = true;
        }
    }
    if (!named || table->column_count == 0)
        return true;
    error_set(error, ERROR_BAD_DATA, "none has a column that the model uses, such as \"%s\"",
              table->columns[0].name);
    error_locate(error, "rows", "");
    return fail_hint(error, "if every cell is missing, give one as null");
}

static bool encode_rows(struct encoded_examples *encoded, const struct preprocessor *preprocessor,
                        const struct raw_examples *raw, struct error *error) {
    if (raw->list && json_array_size(raw->list) == 0)
        return true;
    struct table *table = open_table(preprocessor, raw, error);
    struct encoding *encoding =
        table ? encoding_open(preprocessor->state, table, raw->stop, error) : NULL;
    if (!encoded_rows_init(encoded, table, encoding))
        return false;
    json_array_extend(raw->warnings, table->warnings);
    encoding_warn(encoding, false, raw->warnings);
    drift_warn(encoding, raw->warnings);
    return check_names(table, raw->list, error);
}

/* The type */

static bool table_init(struct preprocessor *preprocessor, struct error *error) {
    struct encoder *encoder = preprocessor->state =
        encoder_new(preprocessor->fitted, preprocessor_tokenizer(preprocessor), error);
    if (!encoder)
        return false;
    memcpy(preprocessor->fields, encoder->fields, sizeof preprocessor->fields);
    preprocessor->labels =
        (struct label_names){.names = encoder->target.labels,
                             .target = encoder->target.name,
                             .offset = target_offset(&encoder->target),
                             .positive_is_rarer = encoder->target.positive_is_rarer};
    preprocessor->input_scale = 1;
    preprocessor->fitted_examples = encoder->rows;
    return true;
}

static void table_done(struct preprocessor *preprocessor) {
    encoder_free(preprocessor->state);
}

static bool table_write_onnx(const struct preprocessor *preprocessor, struct onnx_builder *builder,
                             const char **fields, json_t **columns, struct error *error) {
    *columns = onnx_write_table(builder, preprocessor->state, fields, error);
    return *columns != NULL;
}

static const struct raw_reader row_reader = {.encode = encode_rows};

const struct preprocessor_type table_preprocessor = {
    .member = "table",
    .init = table_init,
    .done = table_done,
    .readers = {[RAW_ROWS] = &row_reader, [RAW_TABLE_FILE] = &row_reader},
    .write_onnx = table_write_onnx,
};

const struct encoder *preprocessor_encoder(const struct preprocessor *preprocessor) {
    return preprocessor && preprocessor->type == &table_preprocessor ? preprocessor->state : NULL;
}
