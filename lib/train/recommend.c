/* Recommending from a model that was trained on interactions. One thread at a time. */
#include "train/recommend.h"

#include <stdlib.h>

#include "base/json.h"

const struct key recommend_keys[] = {
    {"k", KEY_SIZE, offsetof(struct recommendation, k), "how many items to recommend",
     .fallback = "10", .min = 1, .max = 1000},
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

/* The model sees the latest items, but none of the history is recommended. */
static void write_best(FILE *out, const struct question *question, size_t index,
                       const atomic_bool *stop) {
    (void)stop;
    const struct recommendation *state = question->state;
    const json_t *items = items_of(question->predictor);
    size_t length = shape_size(predictor_input_shape(question->predictor)),
           count = json_array_size(items);
    size_t first = state->starts[index], end = state->starts[index + 1];
    for (size_t back = 1; back <= length; back++)
        state->window[length - back] = back <= end - first ? state->ids[end - back] : NO_ID;
    float *logits = state->logits, largest = -INFINITY;
    predictor_run_tokens(question->predictor, logits, state->window, length - 1);
    for (size_t i = first; i < end; i++)
        logits[(size_t)state->ids[i]] = -INFINITY;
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

/* Appends the ids of the items that the model knows. */
static bool read_history(struct recommendation *state, size_t at, const json_t *history,
                         const json_t *index, struct error *error) {
    struct key_path path = key_path("histories[%zu]", at);
    size_t end = state->starts[at];
    for (size_t i = 0; i < json_array_size(history); i++) {
        const json_t *item = json_array_get(history, i);
        if (!json_is_string(item) && !json_is_number(item))
            return fail_key(error, key_path("%s[%zu]", path.text, i).text, "",
                            "expected an item, as the data spells it");
        struct key_path number = json_is_integer(item)
                                     ? key_path("%" JSON_INTEGER_FORMAT, json_integer_value(item))
                                     : key_path("%.15g", json_number_value(item));
        const json_t *id =
            json_object_get(index, json_is_string(item) ? json_string_value(item) : number.text);
        if (id)
            state->ids[end++] = (float)json_integer_value(id);
    }
    state->starts[at + 1] = end;
    return end > state->starts[at] ||
           fail_key(
               error, path.text, "",
               "expected a list of items, oldest first, of which the model knows at least one");
}

bool recommend_read(const struct reading *reading, struct error *error) {
    struct question *question = reading->question;
    struct recommendation *state = question->state;
    const json_t *items = items_of(question->predictor);
    size_t count = json_array_size(reading->examples), named = 0, longest = 0;
    for (size_t i = 0; i < count; i++)
        named += json_array_size(json_array_get(reading->examples, i));
    for (size_t i = 0; i < json_array_size(items); i++)
        longest = size_max(longest, json_dumpb(json_array_get(items, i), NULL, 0, JSON_ENCODE_ANY));
    size_t length = shape_size(predictor_input_shape(question->predictor)),
           outputs = shape_last(predictor_output_shape(question->predictor));
    if (!arena_init(&question->inputs,
                    (count + 1) * sizeof(size_t) + (named + length + outputs) * sizeof(float),
                    "the histories", error))
        return false;
    state->starts = (size_t *)question->inputs.base;
    state->ids = (float *)(state->starts + count + 1);
    state->window = state->ids + named;
    state->logits = state->window + length;
    question->examples = count;
    question->write = write_best;
    question->prediction_bytes = state->k * (longest + 32);

    json_t *index = json_index(items);
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = read_history(state, i, json_array_get(reading->examples, i), index, error);
    json_decref(index);
    return ok;
}
