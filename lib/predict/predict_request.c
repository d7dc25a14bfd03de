/* Reading the examples to predict. A new kind of body is one reader and one row of `forms`. */
#include "predict/predict_request.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <zlib.h>

#include "base/json.h"
#include "base/text.h"
#include "predict/image_request.h"
#include "predict/prompts.h"
#include "predict/recommend.h"
#include "predict/request_format.h"

enum {
    GZIP_WINDOW_BITS = 16 + MAX_WBITS,
    LONG_TEXT_BYTES = 32,
    LONG_TEXT_COPIES = 4, /* while a cell is read, listed among the words, and stored */
    UNPACK_BYTES = 16384, /* at a time */
};

/* Gzip */

bool request_body_is_gzip(const struct request_body *body) {
    return body->size >= 2 && memcmp(body->bytes, "\x1f\x8b", 2) == 0;
}

/* Tapes, block devices and some archivers pad a file with zeros. */
static bool is_padding(const Bytef *bytes, size_t size) {
    return size == 0 || (*bytes == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
}

bool request_body_unpack(const struct request_body *body, char *out, size_t limit, size_t *size,
                         struct error *error) {
    z_stream stream = {.next_in = (Bytef *)body->bytes, .avail_in = (uInt)body->size};
    if (inflateInit2(&stream, GZIP_WINDOW_BITS) != Z_OK)
        return fail(error, ERROR_NO_MEMORY, "no memory to unpack the body");
    int status = Z_OK;
    for (*size = 0; status == Z_OK && *size <= limit;) {
        Bytef block[UNPACK_BYTES];
        stream.next_out = block;
        stream.avail_out = sizeof block;
        status = inflate(&stream, Z_NO_FLUSH);
        size_t count = sizeof block - stream.avail_out;
        if (out && count <= limit - *size)
            memcpy(out + *size, block, count);
        *size += count;
        if (status == Z_STREAM_END && !is_padding(stream.next_in, stream.avail_in))
            status = inflateReset(&stream); /* another member follows */
    }
    inflateEnd(&stream);
    return status == Z_STREAM_END || *size > limit ||
           fail(error, ERROR_BAD_DATA, "the body is gzip, but damaged or cut short");
}

/* Arrays */

static size_t input_size(const struct predict_request *request) {
    return shape_size(predictor_input_shape(request->predictor));
}

static void run_arrays(const struct predict_request *request, float *outputs, size_t first,
                       size_t count) {
    predictor_run(request->predictor, outputs,
                  (const float *)request->inputs.base + first * input_size(request), count);
}

/* A dimension of 1 says nothing, so it may be there or not, on either side. */
static const json_t *unwrap(const json_t *value) {
    while (json_array_size(value) == 1)
        value = json_array_get(value, 0);
    return value;
}

/* Returns the end of what it wrote, or NULL.
 * NOLINTNEXTLINE(misc-no-recursion): as deep as the shape's rank */
static float *read_array(float *out, const json_t *value, const size_t *dims, size_t rank) {
    value = unwrap(value);
    if (rank == 0) {
        double number = json_is_string(value) ? json_long_integer_value(value)
                        : json_is_true(value) ? 1
                                              : json_number_value(value);
        if (!(json_is_number(value) || json_is_boolean(value) || number != 0) ||
            fabs(number) > FLT_MAX)
            return NULL;
        *out = (float)number;
        return out + 1;
    }
    if (*dims == 1)
        return read_array(out, value, dims + 1, rank - 1);
    if (json_array_size(value) != *dims)
        return NULL;
    for (size_t i = 0; out && i < *dims; i++)
        out = read_array(out, json_array_get(value, i), dims + 1, rank - 1);
    return out;
}

/* An embedding would take a bad id for id 0, and answer as if nothing were wrong. */
static bool check_ids(const struct predict_request *request, struct error *error) {
    const size_t vocabulary = predictor_vocabulary(request->predictor);
    const size_t size = input_size(request);
    const float *inputs = (const float *)request->inputs.base;
    const float scale = predictor_input_scale(request->predictor);
    for (size_t i = 0; vocabulary && i < request->examples * size; i++) {
        float id = scale * inputs[i];
        if (id >= NO_ID && id < (float)vocabulary && id == floorf(id))
            continue;
        error_set(error, ERROR_BAD_DATA,
                  "has the id %.8g, but the embedding takes whole numbers from 0 to %zu",
                  (double)id, vocabulary - 1);
        error_locate(error, key_path("inputs[%zu]", i / size).text, "");
        return fail_hint(error, "-1 stands for no id");
    }
    return true;
}

static bool read_inputs(const struct reading *reading, struct error *error) {
    struct predict_request *request = reading->request;
    const struct shape *shape = predictor_input_shape(request->predictor);
    size_t size = input_size(request);
    if (predictor_takes_tokens(request->predictor)) {
        error_set(error, ERROR_BAD_DATA,
                  "the model answers at every position, which \"inputs\" is not for");
        error_locate(error, "inputs", "");
        return fail_hint(error, "send what its data format takes, or export the model as ONNX");
    }
    request->run = run_arrays;
    request->examples = json_array_size(reading->examples);
    /* Each number takes a byte of the body at least, so no more can be read before one is missed.
     */
    size_t numbers = size_min(size_mul(request->examples, size), reading->body->size);
    if (!arena_init(&request->inputs, (numbers + 1) * sizeof(float), "the inputs", error))
        return false;

    float *out = (float *)request->inputs.base;
    for (size_t i = 0; i < request->examples; i++) {
        const json_t *example = unwrap(json_array_get(reading->examples, i));
        out = json_array_size(example) == size ? read_array(out, example, &size, 1)
                                               : read_array(out, example, shape->dims, shape->rank);
        if (out)
            continue;
        error_set(error, ERROR_BAD_DATA,
                  "expected %zu numbers within float32's range, flat or in the shape %s", size,
                  shape_text(shape).text);
        error_locate(error, key_path("inputs[%zu]", i).text, "");
        return fail_hint(error, "inputs is a list of examples, even if there is only one");
    }
    return check_ids(request, error);
}

/* Tables */

struct table_batch {
    const struct encoding *encoding;
    size_t rows[PREDICTOR_ROWS];
};

static void feed_table(void *context, size_t field, size_t first_row, size_t rows,
                       struct field_values out) {
    const struct table_batch *batch = context;
    encoding_read(batch->encoding, field, batch->rows + first_row, rows, out);
}

static void run_table(const struct predict_request *request, float *outputs, size_t first,
                      size_t count) {
    struct table_batch batch = {.encoding = request->encoding};
    for (size_t i = 0; i < PREDICTOR_ROWS; i++)
        batch.rows[i] = first + size_min(i, count - 1);
    predictor_run_batch(
        request->predictor, outputs,
        (struct feed){predictor_encoder(request->predictor)->fields, feed_table, &batch}, count);
}

/* How much of a body lies in stretches without punctuation that are too long for a number. */
static size_t long_text_bytes(const struct request_body *body) {
    static const bool ends_text[UCHAR_MAX + 1] = {
        [','] = true, [';'] = true, ['\t'] = true, ['|'] = true, ['\n'] = true, ['"'] = true};
    size_t bytes = 0;
    for (size_t begin = 0, end = 0; begin < body->size; begin = ++end) {
        while (end < body->size && !ends_text[(unsigned char)body->bytes[end]])
            end++;
        bytes += end - begin >= LONG_TEXT_BYTES ? end - begin : 0;
    }
    return bytes;
}

/* What request_body_memory_bytes leaves out: the copies of long cells, and the cells of members
 * that rows do not have. */
static bool lend_for_table(const struct reading *reading, size_t columns, struct error *error) {
    const struct request_body *body = reading->body;
    if (!body->budget.reserve)
        return true;
    size_t cells = size_mul(json_array_size(reading->examples), columns * sizeof(double));
    size_t bytes = size_add(cells && cells > request_body_memory_bytes(body) ? cells : 0,
                            LONG_TEXT_COPIES * long_text_bytes(body));
    return bytes == 0 || body->budget.reserve(body->budget.context, bytes, "the rows", error);
}

static struct table *open_table(const struct reading *reading, struct error *error) {
    const struct predictor *predictor = reading->request->predictor;
    const struct request_body *body = reading->body;
    const struct encoder *encoder = predictor_encoder(predictor);
    struct column_request *columns;
    struct table_request request = encoder_request(encoder, false, 0, &columns);
    if (!lend_for_table(reading, request.column_count, error)) {
        free(columns);
        return NULL;
    }
    json_t *style = table_complete_style(request.style, predictor_source(predictor));
    request.style = style;
    request.stop = reading->stop;
    request.target = encoder->target.name;
    struct table *table;
    if (!reading->examples)
        table = table_from_bytes(body->bytes, body->size, "the body", &request, error);
    else
        table = table_from_rows(reading->examples, &request, error);
    json_decref(style);
    free(columns);
    return table;
}

static bool read_table(const struct reading *reading, struct error *error) {
    struct predict_request *request = reading->request;
    const struct encoder *encoder = predictor_encoder(request->predictor);
    request->table = open_table(reading, error);
    if (!request->table)
        return false;
    json_array_extend(request->warnings, request->table->warnings);
    request->run = run_table;
    request->examples = request->table->rows;
    request->encoding = encoding_open(encoder, request->table, reading->stop, error);
    if (request->encoding)
        encoding_warn(request->encoding, false, request->warnings);
    return request->encoding != NULL;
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

static bool read_rows(const struct reading *reading, struct error *error) {
    return json_array_size(reading->examples) == 0 ||
           (read_table(reading, error) &&
            check_names(reading->request->table, reading->examples, error));
}

static bool read_csv(const struct reading *reading, struct error *error) {
    const struct request_body *body = reading->body;
    /* What it would grow to is not known beforehand, and so cannot be bounded. */
    if (request_body_is_gzip(body)) {
        error_set(error, ERROR_BAD_DATA, "the body is compressed twice");
        return fail_hint(error, "unpack it once with gunzip");
    }
    if (body->media_type && text_after(body->media_type, "multipart/form-data")) {
        error_set(error, ERROR_BAD_DATA, "the body is a form");
        return fail_hint(error, "send the file itself: curl --data-binary @FILE");
    }
    if (read_table(reading, error))
        return true;
    if (error->code == ERROR_BAD_DATA && !*error->hint)
        error_set_hint(error, "correct the cell, or leave it empty");
    if (!memchr(body->bytes, '\n', body->size))
        error_set_hint(error, "the body is one line; curl -d drops line breaks, and --data-binary "
                              "keeps them");
    return false;
}

/* The forms */

static bool takes_tables(const struct predictor *predictor) {
    return predictor_encoder(predictor) != NULL;
}

static bool takes_arrays(const struct predictor *predictor) {
    return !takes_tables(predictor);
}

static const struct request_format forms[] = {
    {"inputs", "{\"inputs\": [array, ...]}", takes_arrays, read_inputs},
    {"rows", "{\"rows\": [{column: value, ...}, ...]}", takes_tables, read_rows},
    {"histories", "{\"histories\": [[item, ...], ...], \"k\": 10}", recommend_suits, recommend_read,
     recommend_keys, sizeof(struct recommendation)},
    {NULL, "CSV with a header", takes_tables, read_csv},
    {"prompts", "{\"prompts\": [prompt, ...]}", continuation_suits, continuation_read,
     continuation_keys, sizeof(struct prompts)},
    {"prompts", "{\"prompts\": [prompt with [MASK], ...]}", filling_suits, filling_read,
     filling_keys, sizeof(struct prompts)},
    {"images", "{\"images\": [base64, ...]}", takes_images, read_image_list},
    {NULL, "an image file", takes_images, read_image_body},
};

static const struct {
    const char *name;
    bool json;
} media_types[] = {
    {"application/json", true},
    {"text/csv", false},
    {"text/tab-separated-values", false},
};

bool request_body_is_json(const struct request_body *body) {
    size_t start = json_mark_bytes(body->bytes, body->size);
    while (start < body->size && strchr(" \t\r\n", body->bytes[start]))
        start++;
    if (start == body->size)
        return true; /* which it then fails to be */
    for (size_t i = 0; body->media_type && i < COUNT_OF(media_types); i++)
        if (strncasecmp(body->media_type, media_types[i].name, strlen(media_types[i].name)) == 0)
            return media_types[i].json;
    return body->bytes[start] == '{' || body->bytes[start] == '[';
}

size_t request_body_memory_bytes(const struct request_body *body) {
    /* What each mark stands for in jansson 2.14 and glibc, with the cell that it becomes. */
    static const unsigned short json_costs[UCHAR_MAX + 1] = {
        [','] = 56, ['"'] = 24, [':'] = 64, ['['] = 184, ['{'] = 296};
    static const unsigned short csv_costs[UCHAR_MAX + 1] = {
        [','] = 16, [';'] = 16, ['\t'] = 16, ['|'] = 16, ['\n'] = 32, ['\r'] = 32};
    const unsigned short *costs = request_body_is_json(body) ? json_costs : csv_costs;
    size_t bytes = 2 * body->size;
    for (size_t i = 0; i < body->size; i++)
        bytes += costs[(unsigned char)body->bytes[i]];
    return bytes;
}

static bool hint_at_forms(const struct predictor *predictor, struct error *error) {
    error_set_hint(error, "this model takes");
    const char *joint = "";
    for (const struct request_format *form = forms; form < forms + COUNT_OF(forms); form++) {
        if (form->suits(predictor)) {
            text_append(error->hint, sizeof error->hint, "%s %s", joint, form->usage);
            joint = " or";
        }
    }
    return false;
}

static bool read_options(struct predict_request *request, const struct request_format *form,
                         const json_t *json, struct error *error) {
    const struct key own_keys[] = {{form->member, KEY_PICKED}, {0}};
    request->state = memory_new(1, form->state_size);
    const struct key_set sets[] = {{own_keys, NULL}, {form->options, request->state}};
    json_t *object = json_copy((json_t *)json);
    bool ok = keys_read(object, "", sets, COUNT_OF(sets), error);
    json_decref(object);
    return ok;
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the value, which jansson's parser bounds */
static bool has_zero(const json_t *value) {
    for (size_t i = 0; i < json_array_size(value); i++)
        if (has_zero(json_array_get(value, i)))
            return true;
    return json_is_string(value) && strlen(json_string_value(value)) < json_string_length(value);
}

/* A zero would cut a prompt or an item short. The cells of rows, which are objects, may have one.
 */
static bool check_examples(const struct request_format *form, const json_t *examples,
                           struct error *error) {
    if (!json_is_array(examples))
        return fail_key(error, "", form->member, "expected a list of examples");
    for (size_t i = 0; i < json_array_size(examples); i++)
        if (has_zero(json_array_get(examples, i)))
            return fail_key(error, key_path("%s[%zu]", form->member, i).text, "",
                            "may not hold the character \\u0000");
    return true;
}

bool predict_request_read(struct predict_request *request, const struct request_body *body,
                          struct predictor *predictor, const atomic_bool *stop,
                          struct error *error) {
    *request = (struct predict_request){.predictor = predictor, .warnings = json_array()};
    for (const struct request_format *form = forms; form < forms + COUNT_OF(forms); form++) {
        const json_t *examples = form->member ? json_object_get(body->json, form->member) : NULL;
        bool sent = form->member ? examples && (form->options || json_object_size(body->json) == 1)
                                 : !body->json;
        if (!sent || !form->suits(predictor))
            continue;
        if (examples && !check_examples(form, examples, error))
            return false;
        return (!form->options || read_options(request, form, body->json, error)) &&
               form->read(&(struct reading){request, body, examples, stop}, error);
    }
    if (body->json && json_object_size(body->json) != 1)
        return fail(error, ERROR_BAD_SPEC, "expected an object with one list of examples") ||
               hint_at_forms(predictor, error);
    const char *key = json_object_iter_key(json_object_iter((json_t *)body->json));
    if (key)
        error_set_key(error, "", key, "is not what this model takes");
    else
        error_set(error, ERROR_BAD_DATA, "the body is not JSON");
    return hint_at_forms(predictor, error);
}

void predict_request_done(struct predict_request *request) {
    encoding_close(request->encoding);
    table_close(request->table);
    arena_done(&request->inputs);
    json_decref(request->warnings);
    free(request->state);
}
