/* Recommending from a model that was trained on interactions. One thread at a time. */
#include "predict/recommend.h"

#include <math.h>

#include "base/json.h"

const struct key recommend_keys[] = {
    {"k", KEY_SIZE, offsetof(struct recommendation, k), "how many items to recommend",
     .fallback = "10", .min = 1, .max = PRIOR_LABELS_MAX},
    {0},
};

static const json_t *items_of(const struct predictor *predictor) {
    return predictor_preprocessor(predictor)->labels.names;
}

bool recommend_suits(const struct predictor *predictor) {
    return preprocessor_accepts(predictor_preprocessor(predictor), RAW_HISTORIES) &&
           predictor_scores_each_input(predictor) && items_of(predictor) &&
           json_array_size(items_of(predictor)) <= shape_last(predictor_output_shape(predictor));
}

/* The model sees only the latest items, but no item of the history is recommended. */
static void score_items(const struct predict_request *request, size_t index) {
    const struct recommendation *state = request->state;
    const struct feed *feed = &request->encoded.feed;
    const uint32_t *seen;
    const size_t seen_count = feed->excluded(feed->context, index, &seen);
    if (seen_count == 0 &&
        preprocessor_prior(predictor_preprocessor(request->predictor), state->logits))
        return;
    const size_t length = shape_size(predictor_input_shape(request->predictor));
    feed_read_ids(feed, FIELD_INPUTS, index, 1, state->window);
    predictor_run_tokens(request->predictor, state->logits, state->window, length - 1);
    for (size_t i = 0; i < seen_count; i++)
        state->logits[seen[i]] = -INFINITY;
}

static void write_best(FILE *out, const struct predict_request *request, size_t index,
                       const atomic_bool *stop) {
    (void)stop;
    const struct recommendation *state = request->state;
    const json_t *items = items_of(request->predictor);
    const size_t count = json_array_size(items);
    score_items(request, index);
    float *logits = state->logits, largest = -INFINITY;
    for (size_t i = 0; i < count; i++)
        largest = fmaxf(largest, logits[i]);
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += exp((double)logits[i] - largest);

    json_t *chosen = json_array(), *chances = json_array();
    for (size_t rank = 0; rank < state->k; rank++) {
        size_t best = 0;
        for (size_t i = 1; i < count; i++)
            best = logits[i] > logits[best] ? i : best;
        if (!isfinite(logits[best]))
            break;
        json_array_append(chosen, json_array_get(items, best));
        json_array_append_new(chances, json_measure(exp((double)logits[best] - largest) / sum));
        logits[best] = -INFINITY;
    }
    prediction_write_member(out, "items", chosen);
    fputc(',', out);
    prediction_write_member(out, "scores", chances);
}

/* In bytes, as JSON. */
static size_t longest_item(const json_t *items) {
    size_t longest = 0;
    for (size_t i = 0; i < json_array_size(items); i++)
        longest = size_max(longest, json_dumpb(json_array_get(items, i), NULL, 0, JSON_ENCODE_ANY));
    return longest;
}

bool recommend_read(const struct request_reader *reader, struct error *error) {
    struct predict_request *request = reader->request;
    struct recommendation *state = request->state;
    const size_t length = shape_size(predictor_input_shape(request->predictor));
    const size_t outputs = shape_last(predictor_output_shape(request->predictor));
    if (!arena_init(&request->scratch, length * sizeof(int32_t) + outputs * sizeof(float),
                    "the histories", error))
        return false;
    state->window = (int32_t *)request->scratch.base;
    state->logits = (float *)(state->window + length);
    request->write = write_best;
    request->prediction_bytes = state->k * (longest_item(items_of(request->predictor)) + 32);
    return request_encode(reader, RAW_HISTORIES, error);
}
