/* Recommending from a model that was trained on interactions. One thread at a time. */
#include "predict/recommend.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "data/interactions/popularity.h"
#include "data/vocabulary.h"

const struct key recommend_keys[] = {
    {"k", KEY_SIZE, offsetof(struct recommendation, k), "how many items to recommend",
     .fallback = "10", .min = 1, .max = PRIOR_LABELS_MAX},
    {0},
};

static const json_t *items_of(const struct predictor *predictor) {
    return json_object_get(predictor_fitted(predictor), "labels");
}

bool recommend_suits(const struct predictor *predictor) {
    const char *format = json_string_value(json_object_get(predictor_fitted(predictor), "format"));
    return format && strcmp(format, "interactions") == 0 && predictor_takes_tokens(predictor) &&
           json_array_size(items_of(predictor)) <= shape_last(predictor_output_shape(predictor));
}

static void write_json(FILE *out, json_t *value) {
    char *text = json_print(value, false);
    fputs(text, out);
    free(text);
    json_decref(value);
}

static const json_t *popular_of(const struct predictor *predictor) {
    return json_object_get(predictor_fitted(predictor), "popular");
}

/* The model sees the latest items, but none of the history is recommended. */
static void score_items(const struct predict_request *request, size_t index, size_t items) {
    const struct recommendation *state = request->state;
    const size_t length = shape_size(predictor_input_shape(request->predictor)),
                 first = state->starts[index], end = state->starts[index + 1];
    if (first == end && popularity_to_logits(state->logits, items, popular_of(request->predictor)))
        return;
    for (size_t back = 1; back <= length; back++)
        state->window[length - back] = back <= end - first ? state->ids[end - back] : NO_ID;
    predictor_run_tokens(request->predictor, state->logits, state->window, length - 1);
    for (size_t i = first; i < end; i++)
        state->logits[(size_t)state->ids[i]] = -INFINITY;
}

static void write_best(FILE *out, const struct predict_request *request, size_t index,
                       const atomic_bool *stop) {
    (void)stop;
    const struct recommendation *state = request->state;
    const json_t *items = items_of(request->predictor);
    const size_t count = json_array_size(items);
    score_items(request, index, count);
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
    fputs("\"items\":", out);
    write_json(out, chosen);
    fputs(",\"scores\":", out);
    write_json(out, chances);
}

/* What a request has that the model does not know, and the first of each. */
struct unknowns {
    size_t items, histories;
    const json_t *first_item;
    size_t first_history;
};

/* Appends the ids of the items that the model knows. */
static bool read_history(struct recommendation *state, struct unknowns *unknowns, size_t at,
                         const json_t *history, const struct vocabulary *known,
                         struct error *error) {
    if (!json_is_array(history))
        return fail_key(error, key_path("histories[%zu]", at).text, "",
                        "expected a list of items, oldest first");
    size_t end = state->starts[at];
    for (size_t i = 0; i < json_array_size(history); i++) {
        const json_t *item = json_array_get(history, i);
        if (!json_is_string(item) && !json_is_number(item))
            return fail_key(error, key_path("histories[%zu][%zu]", at, i).text, "",
                            "expected an item, as the data spells it");
        const size_t id = vocabulary_find_json(known, item);
        if (id != NO_WORD)
            state->ids[end++] = (float)id;
        else if (unknowns->items++ == 0)
            unknowns->first_item = item;
    }
    state->starts[at + 1] = end;
    if (end == state->starts[at] && unknowns->histories++ == 0)
        unknowns->first_history = at;
    return true;
}

static void warn_of_unknowns(const struct predict_request *request, const struct unknowns *unknowns,
                             size_t named) {
    if (unknowns->items) {
        char *first = json_print(unknowns->first_item, false);
        char *message =
            text_new("%zu of the %zu items in the histories are unknown to the model and "
                     "are passed over; the first is %.100s",
                     unknowns->items, named, first);
        json_array_append_new(request->warnings, json_text(message));
        free(message);
        free(first);
    }
    if (unknowns->histories)
        json_array_append_new(
            request->warnings,
            json_sprintf("%zu of the %zu histories have no item that the model knows, and get %s; "
                         "the first is histories[%zu]",
                         unknowns->histories, request->examples,
                         popular_of(request->predictor) ? "the most popular items"
                                                        : "its answer to an empty history",
                         unknowns->first_history));
}

static bool read_histories(const struct reading *reading, size_t named, struct error *error) {
    const struct predict_request *request = reading->request;
    struct vocabulary *known = vocabulary_new(items_of(request->predictor));
    struct unknowns unknowns = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < request->examples; i++)
        ok = read_history(request->state, &unknowns, i, json_array_get(reading->examples, i), known,
                          error);
    vocabulary_free(known);
    warn_of_unknowns(request, &unknowns, named);
    return ok;
}

bool recommend_read(const struct reading *reading, struct error *error) {
    struct predict_request *request = reading->request;
    struct recommendation *state = request->state;
    const json_t *items = items_of(request->predictor);
    size_t count = json_array_size(reading->examples), named = 0, longest = 0;
    for (size_t i = 0; i < count; i++)
        named += json_array_size(json_array_get(reading->examples, i));
    for (size_t i = 0; i < json_array_size(items); i++)
        longest = size_max(longest, json_dumpb(json_array_get(items, i), NULL, 0, JSON_ENCODE_ANY));
    size_t length = shape_size(predictor_input_shape(request->predictor)),
           outputs = shape_last(predictor_output_shape(request->predictor));
    if (!arena_init(&request->inputs,
                    (count + 1) * sizeof(size_t) + (named + length + outputs) * sizeof(float),
                    "the histories", error))
        return false;
    state->starts = (size_t *)request->inputs.base;
    state->ids = (float *)(state->starts + count + 1);
    state->window = state->ids + named;
    state->logits = state->window + length;
    request->examples = count;
    request->write = write_best;
    request->prediction_bytes = state->k * (longest + 32);
    return read_histories(reading, named, error);
}
