/* Continuing a text and filling in its masks. Each token that is chosen takes one run of the model,
 * and a request may ask for only so many. One thread at a time. */
#include "predict/prompts.h"

#include <math.h>
#include <string.h>

#include "base/json.h"
#include "base/random.h"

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

static bool has_codec(const struct predictor *predictor, bool with_mask) {
    const struct prompt_codec *codec = predictor_preprocessor(predictor)->codec;
    return predictor_scores_each_input(predictor) && codec && (codec->mask != NO_ID) == with_mask &&
           codec->vocabulary <= predictor_loss(predictor)->vocabulary;
}

/* Reading */

static bool is_masked(const struct prompts *prompts) {
    return prompts->codec->mask != NO_ID;
}

/* Counts the tokens of a prompt. If it has a `window`, it keeps those from `first_kept` on. */
struct prompt_tokens {
    int32_t mask;
    size_t count, masks;
    int32_t *window;
    size_t first_kept;
};

static void take_token(void *context, int32_t id) {
    struct prompt_tokens *tokens = context;
    if (tokens->window && tokens->count >= tokens->first_kept)
        tokens->window[tokens->count - tokens->first_kept] = id;
    tokens->count++;
    tokens->masks += id == tokens->mask;
}

static bool tokenize(struct prompt_tokens *tokens, const struct prompts *prompts,
                     const json_t *prompt, const char *path, struct error *error) {
    const struct prompt_codec *codec = prompts->codec;
    tokens->mask = codec->mask;
    return codec->encode(codec, prompt, path, &(struct token_sink){take_token, tokens}, error);
}

/* Checks a prompt, and counts its tokens and the runs of the model that it takes. */
static bool measure(const struct prompts *prompts, const json_t *prompt, const char *path,
                    size_t *count, size_t *runs, struct error *error) {
    struct prompt_tokens tokens = {0};
    if (!tokenize(&tokens, prompts, prompt, path, error))
        return false;
    *count = tokens.count;
    *runs = prompts->max_tokens + tokens.masks;
    if (*count == 0)
        return fail_key(error, path, "", "is empty, and the model needs a token to start from");
    if (is_masked(prompts) && *count > prompts->length)
        return fail_key(error, path, "", "has %zu tokens, and the model reads at most %zu", *count,
                        prompts->length);
    return *runs > 0 || fail_key(error, path, "", "has no " MASK_TEXT " to fill in");
}

/* Keeps the end of a prompt that has been checked. */
static void fill_window(int32_t *window, const struct prompts *prompts, const json_t *prompt) {
    struct error impossible;
    struct prompt_tokens all = {0};
    (void)tokenize(&all, prompts, prompt, "", &impossible);
    const size_t count = size_min(all.count, prompts->length);
    struct prompt_tokens kept = {.window = window, .first_kept = all.count - count};
    (void)tokenize(&kept, prompts, prompt, "", &impossible);
    for (size_t i = count; i < prompts->length; i++)
        window[i] = NO_ID;
}

static bool allocate(struct predict_request *request, struct error *error) {
    struct prompts *prompts = request->state;
    const size_t windows = request->examples * prompts->length;
    const size_t logits = predictor_loss(request->predictor)->outputs;
    if (!arena_init(&request->scratch,
                    (windows + prompts->max_tokens) * sizeof(int32_t) + logits * sizeof(float),
                    "the prompts", error))
        return false;
    prompts->windows = (int32_t *)request->scratch.base;
    prompts->chosen = prompts->windows + windows;
    prompts->logits = (float *)(prompts->chosen + prompts->max_tokens);
    return true;
}

static bool read_prompts(const struct request_reader *reader, struct error *error) {
    struct predict_request *request = reader->request;
    struct prompts *prompts = request->state;
    prompts->codec = predictor_preprocessor(request->predictor)->codec;
    prompts->length = shape_size(predictor_input_shape(request->predictor));
    request->examples = json_array_size(reader->examples);
    for (size_t i = 0, all_runs = 0; i < request->examples; i++) {
        size_t tokens, runs;
        if (!measure(prompts, json_array_get(reader->examples, i), key_path("prompts[%zu]", i).text,
                     &tokens, &runs, error))
            return false;
        all_runs += runs;
        if (all_runs > RUNS_MAX) {
            error_set_key(error, "", "prompts", "ask for more than %d tokens together", RUNS_MAX);
            return fail_hint(error, "send them in several requests");
        }
        request->prediction_bytes = size_max(
            request->prediction_bytes,
            is_masked(prompts)
                ? tokens * prompts->codec->token_bytes_max * TOKEN_BYTES_MAX + runs * MASK_BYTES_MAX
                : runs * TOKEN_BYTES_MAX);
    }
    if (!allocate(request, error))
        return false;
    for (size_t i = 0; i < request->examples; i++)
        fill_window(prompts->windows + i * prompts->length, prompts,
                    json_array_get(reader->examples, i));
    return true;
}

/* Predicting. A model that has diverged has logits that are not finite; it still names a token. */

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

static size_t count_tokens(const int32_t *window, size_t length) {
    while (length > 0 && window[length - 1] == NO_ID)
        length--;
    return length;
}

static void write_tokens(FILE *out, const struct prompt_codec *codec, const int32_t *ids,
                         size_t count) {
    json_t *decoded = codec->decode(codec, ids, count);
    prediction_write_member(out, json_is_string(decoded) ? "text" : "tokens", decoded);
}

static void write_continuation(FILE *out, const struct predict_request *request, size_t index,
                               const atomic_bool *stop) {
    const struct prompts *prompts = request->state;
    const uint64_t stream = random_bits(random_bits(0, (uint64_t)prompts->seed), index);
    int32_t *window = prompts->windows + index * prompts->length;
    size_t filled = count_tokens(window, prompts->length), count = 0;
    for (; count < prompts->max_tokens && !(stop && atomic_load(stop)); count++) {
        predictor_run_tokens(request->predictor, prompts->logits, window, filled - 1);
        if (filled == prompts->length)
            memmove(window, window + 1, --filled * sizeof *window);
        window[filled++] = prompts->chosen[count] =
            (int32_t)sample(prompts->logits, prompts->codec->vocabulary, prompts->temperature,
                            random_uniform(stream, count));
    }
    write_tokens(out, prompts->codec, prompts->chosen, count);
}

/* From left to right, so that each choice sees those before it. */
static void write_filling(FILE *out, const struct predict_request *request, size_t index,
                          const atomic_bool *stop) {
    const struct prompts *prompts = request->state;
    const size_t vocabulary = prompts->codec->vocabulary;
    const float *logits = prompts->logits;
    int32_t *window = prompts->windows + index * prompts->length;
    size_t count = count_tokens(window, prompts->length);
    json_t *probabilities = json_array();
    for (size_t i = 0; i < count && !(stop && atomic_load(stop)); i++) {
        if (window[i] != prompts->codec->mask)
            continue;
        predictor_run_tokens(request->predictor, prompts->logits, window, i);
        size_t best = find_largest(logits, vocabulary);
        window[i] = (int32_t)best;
        json_array_append_new(probabilities,
                              json_measure(1 / sum_odds(logits, vocabulary, logits[best], 1)));
    }
    write_tokens(out, prompts->codec, window, count);
    fputc(',', out);
    prediction_write_member(out, "probabilities", probabilities);
}

/* The formats */

bool continuation_suits(const struct predictor *predictor) {
    return has_codec(predictor, false);
}

bool filling_suits(const struct predictor *predictor) {
    return has_codec(predictor, true);
}

bool continuation_read(const struct request_reader *reader, struct error *error) {
    reader->request->write = write_continuation;
    return read_prompts(reader, error);
}

bool filling_read(const struct request_reader *reader, struct error *error) {
    reader->request->write = write_filling;
    return read_prompts(reader, error);
}
