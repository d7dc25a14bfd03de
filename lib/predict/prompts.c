/* Continuing a text and filling in its masks. Each token that is chosen takes one run of the model,
 * and a request may ask for only so many. One thread at a time. */
#include "predict/prompts.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/random.h"

#define MASK "[MASK]"

enum {
    RUNS_MAX = 4096,
    TOKEN_BYTES_MAX = 10, /* as an escaped byte, or as an id and a comma */
    MASK_BYTES_MAX = 40,  /* a probability and a comma */
};

#define AT(member) offsetof(struct prompts, member)

const struct key continuation_keys[] = {
    {"max_tokens", KEY_SIZE, AT(max_tokens), "how many tokens to add to each prompt",
     .fallback = "100", .min = 1, .max = RUNS_MAX},
    {"temperature", KEY_NUMBER, AT(temperature), "what logits are divided by; 0 takes the largest",
     .fallback = "1.0", .max = 100},
    {"seed", KEY_INT, AT(seed), "the seed of the choices", .fallback = "0", .max = 0x1p53},
    {0},
};

const struct key filling_keys[] = {{0}};

static bool has_objective(const struct predictor *predictor, enum objective objective) {
    struct language language;
    return predictor_takes_tokens(predictor) &&
           language_read(&language, predictor_fitted(predictor)) &&
           language.objective == objective &&
           language.vocabulary <= predictor_loss(predictor)->outputs;
}

/* Reading */

static bool is_masked(const struct prompts *prompts) {
    return prompts->language.objective == OBJECTIVE_MASKED;
}

/* A prompt, a token at a time. */
struct cursor {
    const struct prompts *prompts;
    const json_t *prompt;
    size_t at;
};

static size_t prompt_size(const json_t *prompt) {
    return json_is_string(prompt) ? json_string_length(prompt) : json_array_size(prompt);
}

/* NO_ID if it is no token. */
static float take_token(struct cursor *cursor) {
    const size_t mask = cursor->prompts->language.vocabulary;
    const bool masked = is_masked(cursor->prompts);
    if (json_is_string(cursor->prompt)) {
        const char *text = json_string_value(cursor->prompt) + cursor->at;
        bool hidden = masked && strncmp(text, MASK, strlen(MASK)) == 0;
        cursor->at += hidden ? strlen(MASK) : 1;
        return (float)(hidden ? mask : (unsigned char)*text);
    }
    const json_t *item = json_array_get(cursor->prompt, cursor->at++);
    if (masked && json_is_string(item) && strcmp(json_string_value(item), MASK) == 0)
        return (float)mask;
    double id = json_is_number(item) ? json_number_value(item) : NO_ID;
    return id >= 0 && id < (double)mask && id == floor(id) ? (float)id : NO_ID;
}

/* Checks a prompt, and counts its tokens and the runs that it takes. */
static bool measure(const struct prompts *prompts, const json_t *prompt, const char *path,
                    size_t *tokens, size_t *runs, struct error *error) {
    const struct language *language = &prompts->language;
    if (language->bytes ? !json_is_string(prompt) : !json_is_array(prompt))
        return fail_key(error, path, "", "expected %s, as the model was trained on",
                        language->bytes ? "text" : "a list of token ids");
    *tokens = 0;
    *runs = prompts->max_tokens;
    for (struct cursor cursor = {prompts, prompt}; cursor.at < prompt_size(prompt); ++*tokens) {
        float token = take_token(&cursor);
        if (token == NO_ID)
            return fail_key(error, key_path("%s[%zu]", path, *tokens).text, "",
                            "expected a whole number from 0 to %zu", language->vocabulary - 1);
        *runs += token == (float)language->vocabulary;
    }
    if (*tokens == 0)
        return fail_key(error, path, "", "is empty, and the model needs a token to start from");
    if (is_masked(prompts) && *tokens > prompts->length)
        return fail_key(error, path, "", "has %zu tokens, and the model reads at most %zu", *tokens,
                        prompts->length);
    return *runs > 0 || fail_key(error, path, "", "has no " MASK " to fill in");
}

static void fill_window(float *window, const struct prompts *prompts, const json_t *prompt) {
    /* Only a prompt without masks can be too long, and that has a token for each element. */
    size_t size = prompt_size(prompt);
    struct cursor cursor = {prompts, prompt,
                            is_masked(prompts) ? 0 : size - size_min(size, prompts->length)};
    for (size_t i = 0; i < prompts->length; i++)
        window[i] = cursor.at < size ? take_token(&cursor) : NO_ID;
}

static bool allocate(struct predict_request *request, struct error *error) {
    struct prompts *prompts = request->state;
    size_t windows = request->examples * prompts->length;
    size_t logits = predictor_loss(request->predictor)->outputs;

    if (!arena_init(&request->inputs, (windows + logits + prompts->max_tokens) * sizeof(float),
                    "the prompts", error))
        return false;
    prompts->windows = (float *)request->inputs.base;
    prompts->logits = prompts->windows + windows;
    prompts->chosen = prompts->logits + logits;
    return true;
}

static bool read_prompts(const struct reading *reading, struct error *error) {
    struct predict_request *request = reading->request;
    struct prompts *prompts = request->state;
    (void)language_read(&prompts->language, predictor_fitted(request->predictor));
    prompts->length = shape_size(predictor_input_shape(request->predictor));
    request->examples = json_array_size(reading->examples);
    for (size_t i = 0, all_runs = 0; i < request->examples; i++) {
        size_t tokens, runs;
        if (!measure(prompts, json_array_get(reading->examples, i),
                     key_path("prompts[%zu]", i).text, &tokens, &runs, error))
            return false;
        all_runs += runs;
        if (all_runs > RUNS_MAX) {
            error_set_key(error, "", "prompts", "ask for more than %d tokens together", RUNS_MAX);
            return fail_hint(error, "send them in several requests");
        }
        request->prediction_bytes =
            size_max(request->prediction_bytes,
                     is_masked(prompts) ? tokens * TOKEN_BYTES_MAX + runs * MASK_BYTES_MAX
                                        : runs * TOKEN_BYTES_MAX);
    }
    if (!allocate(request, error))
        return false;
    for (size_t i = 0; i < request->examples; i++)
        fill_window(prompts->windows + i * prompts->length, prompts,
                    json_array_get(reading->examples, i));
    return true;
}

/* Answering. A model that has diverged has logits that are not finite; it still names a token. */

static size_t find_largest(const float *logits, size_t count) {
    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        best = logits[i] > logits[best] ? i : best;
    return best;
}

static double sum_odds(const float *logits, size_t count, float largest, double temperature) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += exp(((double)logits[i] - largest) / temperature);
    return sum;
}

static size_t sample(const float *logits, size_t count, double temperature, double uniform) {
    size_t best = find_largest(logits, count);
    if (temperature == 0)
        return best;
    double left = uniform * sum_odds(logits, count, logits[best], temperature);
    for (size_t i = 0; i < count; i++) {
        left -= sum_odds(logits + i, 1, logits[best], temperature);
        if (left < 0)
            return i;
    }
    return best;
}

static size_t count_tokens(const float *window, size_t length) {
    while (length > 0 && window[length - 1] == NO_ID)
        length--;
    return length;
}

/* Takes `value`. */
static void write_member(FILE *out, const char *name, json_t *value) {
    char *text = json_print(value, false);
    fprintf(out, "\"%s\":%s", name, text);
    free(text);
    json_decref(value);
}

static void write_tokens(FILE *out, const struct language *language, const float *tokens,
                         size_t count) {
    if (!language->bytes) {
        fputs("\"tokens\":[", out);
        for (size_t i = 0; i < count; i++)
            fprintf(out, i ? ",%zu" : "%zu", (size_t)tokens[i]);
        fputc(']', out);
        return;
    }
    unsigned char *text = memory_new(count + 1, 1);
    for (size_t i = 0; i < count; i++)
        text[i] = tokens[i] > 0 && tokens[i] < BYTE_TOKENS ? (unsigned char)tokens[i] : '?';
    write_member(out, "text", json_text((const char *)text));
    free(text);
}

static void write_continuation(FILE *out, const struct predict_request *request, size_t index,
                               const atomic_bool *stop) {
    const struct prompts *prompts = request->state;
    const uint64_t stream = random_bits(random_bits(0, (uint64_t)prompts->seed), index);
    float *window = prompts->windows + index * prompts->length;
    size_t filled = count_tokens(window, prompts->length), count = 0;
    for (; count < prompts->max_tokens && !(stop && atomic_load(stop)); count++) {
        predictor_run_tokens(request->predictor, prompts->logits, window, filled - 1);
        if (filled == prompts->length)
            memmove(window, window + 1, --filled * sizeof *window);
        window[filled++] = prompts->chosen[count] =
            (float)sample(prompts->logits, prompts->language.vocabulary, prompts->temperature,
                          random_uniform(stream, count));
    }
    write_tokens(out, &prompts->language, prompts->chosen, count);
}

/* From left to right, so that each choice sees those before it. */
static void write_filling(FILE *out, const struct predict_request *request, size_t index,
                          const atomic_bool *stop) {
    const struct prompts *prompts = request->state;
    const size_t vocabulary = prompts->language.vocabulary;
    const float *logits = prompts->logits;
    float *window = prompts->windows + index * prompts->length;
    size_t count = count_tokens(window, prompts->length);
    json_t *probabilities = json_array();
    for (size_t i = 0; i < count && !(stop && atomic_load(stop)); i++) {
        if (window[i] != (float)vocabulary)
            continue;
        predictor_run_tokens(request->predictor, prompts->logits, window, i);
        size_t best = find_largest(logits, vocabulary);
        window[i] = (float)best;
        json_array_append_new(probabilities,
                              json_measure(1 / sum_odds(logits, vocabulary, logits[best], 1)));
    }
    write_tokens(out, &prompts->language, window, count);
    fputc(',', out);
    write_member(out, "probabilities", probabilities);
}

/* The forms */

bool continuation_suits(const struct predictor *predictor) {
    return has_objective(predictor, OBJECTIVE_NEXT_TOKEN);
}

bool filling_suits(const struct predictor *predictor) {
    return has_objective(predictor, OBJECTIVE_MASKED);
}

bool continuation_read(const struct reading *reading, struct error *error) {
    reading->request->write = write_continuation;
    return read_prompts(reading, error);
}

bool filling_read(const struct reading *reading, struct error *error) {
    reading->request->write = write_filling;
    return read_prompts(reading, error);
}
