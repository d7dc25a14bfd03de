/* Finding the format of a request, and handing its examples to the model's preprocessor. */
#include "predict/predict_request.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "predict/continuation.h"
#include "predict/filling.h"
#include "predict/recommend.h"
#include "predict/request_format.h"

bool request_encode(const struct request_reader *reader, enum raw_kind kind, struct error *error) {
    struct predict_request *request = reader->request;
    const struct request_body *body = reader->body;
    const struct raw_examples raw = {
        .kind = kind,
        .list = reader->examples,
        .bytes = body->bytes,
        .size = body->size,
        .format = request_body_is_json_lines(body) ? "jsonl" : NULL,
        .budget = body->budget,
        .reserved_bytes = kind == RAW_ROWS ? request_body_memory_bytes(body) : 0,
        .stop = reader->stop,
        .warnings = request->warnings,
    };
    bool ok = preprocessor_encode(&request->encoded, predictor_preprocessor(request->predictor),
                                  &raw, error);
    request->examples = request->encoded.count;
    return ok;
}

static bool accepts(const struct predictor *predictor, enum raw_kind kind) {
    return preprocessor_accepts(predictor_preprocessor(predictor), kind);
}

/* Arrays */

static bool takes_arrays(const struct predictor *predictor) {
    return accepts(predictor, RAW_ARRAYS);
}

static bool check_example_ids(const float *ids, size_t count, size_t vocabulary, size_t example,
                              struct error *error) {
    for (size_t i = 0; i < count; i++) {
        if (ids[i] >= NO_ID && ids[i] < (float)vocabulary && ids[i] == floorf(ids[i]))
            continue;
        error_set(error, ERROR_BAD_DATA,
                  "has the id %.8g, but the embedding takes whole numbers from 0 to %zu",
                  (double)ids[i], vocabulary - 1);
        error_locate(error, key_path("inputs[%zu]", example).text, "");
        return fail_hint(error, "-1 stands for no id");
    }
    return true;
}

/* An embedding would take a bad id for id 0, and predict as if nothing were wrong. */
static bool check_ids(struct predict_request *request, struct error *error) {
    const size_t vocabulary = predictor_vocabulary(request->predictor);
    const size_t size = shape_size(predictor_input_shape(request->predictor));
    if (!vocabulary || !request->examples)
        return true;
    if (!arena_init(&request->scratch, size * sizeof(float), "the inputs", error))
        return false;
    float *ids = (float *)request->scratch.base;
    for (size_t i = 0; i < request->examples; i++) {
        feed_read_numbers(&request->encoded.feed, FIELD_INPUTS, i, 1, ids);
        if (!check_example_ids(ids, size, vocabulary, i, error))
            return false;
    }
    return true;
}

static bool read_arrays(const struct request_reader *reader, struct error *error) {
    if (predictor_takes_tokens(reader->request->predictor)) {
        error_set(error, ERROR_BAD_DATA,
                  "the model answers at every position, which \"inputs\" is not for");
        error_locate(error, "inputs", "");
        return fail_hint(error, "send what its data format takes, or export the model as ONNX");
    }
    return request_encode(reader, RAW_ARRAYS, error) && check_ids(reader->request, error);
}

/* Rows */

static bool takes_rows(const struct predictor *predictor) {
    return accepts(predictor, RAW_ROWS);
}

static bool check_predicts_rows(const struct predictor *predictor, struct error *error) {
    if (!predictor_takes_tokens(predictor))
        return true;
    error_set(error, ERROR_BAD_DATA, "the model answers at every position, which rows are not for");
    return fail_hint(error, "end it in a dense layer, or export the model as ONNX");
}

static bool read_rows(const struct request_reader *reader, struct error *error) {
    return check_predicts_rows(reader->request->predictor, error) &&
           request_encode(reader, RAW_ROWS, error);
}

static bool takes_table_file(const struct predictor *predictor) {
    return accepts(predictor, RAW_TABLE_FILE);
}

static bool read_table_file(const struct request_reader *reader, struct error *error) {
    const struct request_body *body = reader->body;
    if (!check_predicts_rows(reader->request->predictor, error))
        return false;
    /* What it would grow to is not known beforehand, and so cannot be bounded. */
    if (request_body_is_gzip(body)) {
        error_set(error, ERROR_BAD_DATA, "the body is compressed twice");
        return fail_hint(error, "unpack it once with gunzip");
    }
    if (body->media_type && text_after(body->media_type, "multipart/form-data")) {
        error_set(error, ERROR_BAD_DATA, "the body is a form");
        return fail_hint(error, "send the file itself: curl --data-binary @FILE");
    }
    if (request_encode(reader, RAW_TABLE_FILE, error))
        return true;
    if (error->code == ERROR_BAD_DATA && !*error->hint)
        error_set_hint(error, "correct the cell, or leave it empty");
    if (!memchr(body->bytes, '\n', body->size) && !request_body_is_json_lines(body))
        error_set_hint(error, "the body is one line; curl -d drops line breaks, and --data-binary "
                              "keeps them");
    return false;
}

/* Images */

static bool takes_images(const struct predictor *predictor) {
    return accepts(predictor, RAW_IMAGES) && !predictor_vocabulary(predictor) &&
           !predictor_takes_tokens(predictor);
}

static bool read_images(const struct request_reader *reader, struct error *error) {
    return request_encode(reader, reader->examples ? RAW_IMAGES : RAW_IMAGE_FILE, error);
}

/* The formats */

static const struct request_format formats[] = {
    {"inputs", "{\"inputs\": [array, ...]}", takes_arrays, read_arrays},
    {"rows", "{\"rows\": [{column: value, ...}, ...]}", takes_rows, read_rows},
    {"histories", "{\"histories\": [[item, ...], ...], \"k\": 10}", recommend_suits, recommend_read,
     recommend_keys, sizeof(struct recommendation)},
    {NULL, "a table's file, such as CSV with a header", takes_table_file, read_table_file},
    {"prompts", "{\"prompts\": [prompt, ...]}", continuation_suits, continuation_read,
     generation_keys, sizeof(struct continuation)},
    {"conversations", "{\"conversations\": [[{\"role\": \"user\", \"content\": text}, ...], ...]}",
     conversations_suit, conversations_read, generation_keys, sizeof(struct continuation)},
    {"prompts", "{\"prompts\": [prompt with [MASK], ...]}", filling_suits, filling_read,
     filling_keys, sizeof(struct filling)},
    {"images", "{\"images\": [base64, ...]}", takes_images, read_images},
    {NULL, "an image file", takes_images, read_images},
};

static bool hint_at_formats(const struct predictor *predictor, struct error *error) {
    error_set_hint(error, "this model takes");
    const char *joint = "";
    for (const struct request_format *format = formats; format < formats + COUNT_OF(formats);
         format++) {
        if (format->suits(predictor)) {
            text_append(error->hint, sizeof error->hint, "%s %s", joint, format->usage);
            joint = " or";
        }
    }
    return false;
}

static bool read_options(struct predict_request *request, const struct request_format *format,
                         const json_t *json, struct error *error) {
    const struct key own_keys[] = {{format->member, KEY_PICKED}, {0}};
    request->state = memory_new(1, format->state_size);
    const struct key_set sets[] = {{own_keys, NULL}, {format->options, request->state}};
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
static bool check_examples(const struct request_format *format, const json_t *examples,
                           struct error *error) {
    if (!json_is_array(examples))
        return fail_key(error, "", format->member, "expected a list of examples");
    for (size_t i = 0; i < json_array_size(examples); i++)
        if (has_zero(json_array_get(examples, i)))
            return fail_key(error, key_path("%s[%zu]", format->member, i).text, "",
                            "may not hold the character \\u0000");
    return true;
}

static bool check_has_embedding(const struct predictor *predictor, struct error *error) {
    if (predictor_embedding_size(predictor))
        return true;
    error_set_key(error, "", "output", "the model has no embedding, since %s",
                  predictor_takes_tokens(predictor)
                      ? "it answers at every position"
                      : "it has no head that reads one learnt vector for each example");
    return fail_hint(error, "a fine-tuned classifier has one, and so has a model that ends in a "
                            "dense layer after a hidden one");
}

bool predict_request_read(struct predict_request *request, const struct request_body *body,
                          struct predictor *predictor, const atomic_bool *stop,
                          struct error *error) {
    *request = (struct predict_request){.predictor = predictor,
                                        .wants_embeddings = body->wants_embeddings,
                                        .warnings = json_array()};
    if (!prediction_format_init(&request->format, predictor,
                                body->threshold ? *body->threshold : NAN, error))
        return false;
    prediction_format_warn(&request->format, predictor, request->warnings);
    if (request->wants_embeddings && !check_has_embedding(predictor, error))
        return false;
    for (const struct request_format *format = formats; format < formats + COUNT_OF(formats);
         format++) {
        const json_t *examples =
            format->member ? json_object_get(body->json, format->member) : NULL;
        bool sent = format->member
                        ? examples && (format->options || json_object_size(body->json) == 1)
                        : !body->json;
        if (!sent || !format->suits(predictor))
            continue;
        if (examples && !check_examples(format, examples, error))
            return false;
        return (!format->options || read_options(request, format, body->json, error)) &&
               format->read(&(struct request_reader){request, body, examples, stop}, error);
    }
    if (body->json && json_object_size(body->json) != 1)
        return fail(error, ERROR_BAD_SPEC, "expected an object with one list of examples") ||
               hint_at_formats(predictor, error);
    const char *key = json_object_iter_key(json_object_iter((json_t *)body->json));
    if (key)
        error_set_key(error, "", key, "is not what this model takes");
    else
        error_set(error, ERROR_BAD_DATA, "the body is not JSON");
    return hint_at_formats(predictor, error);
}

void predict_request_done(struct predict_request *request) {
    if (request->release)
        request->release(request->state);
    encoded_examples_done(&request->encoded);
    arena_done(&request->scratch);
    json_decref(request->warnings);
    free(request->state);
}
