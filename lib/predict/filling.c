/* Filling in a text's masks. Each takes one run of the model, and a request may ask for only so
 * many. One thread at a time. */
#include "predict/filling.h"

#include <math.h>

#include "base/json.h"
#include "generate/generation.h"

enum {
    MASK_BYTES_MAX = 40 /* a probability and a comma */
};

const struct key filling_keys[] = {{0}};

bool filling_suits(const struct predictor *predictor) {
    const struct prompt_codec *codec = predictor_codec(predictor);
    return codec && codec->mask != NO_ID;
}

/* Counts the tokens of a prompt. If it has a `window`, it keeps them. */
struct prompt_tokens {
    int32_t mask;
    size_t count, masks;
    int32_t *window;
};

static void take_token(void *context, int32_t id) {
    struct prompt_tokens *tokens = context;
    if (tokens->window)
        tokens->window[tokens->count] = id;
    tokens->count++;
    tokens->masks += id == tokens->mask;
}

static bool tokenize(struct prompt_tokens *tokens, const struct filling *filling,
                     const json_t *prompt, const char *path, struct error *error) {
    const struct prompt_codec *codec = filling->codec;
    tokens->mask = codec->mask;
    return codec->encode(codec, prompt, path, &(struct token_sink){take_token, tokens}, error);
}

static bool measure(struct prompt_tokens *tokens, const struct filling *filling,
                    const json_t *prompt, const char *path, struct error *error) {
    if (!tokenize(tokens, filling, prompt, path, error) ||
        !prompt_check_length(tokens->count, filling->length, path, error))
        return false;
    return tokens->masks > 0 || fail_key(error, path, "", "has no " MASK_TEXT " to fill in");
}

/* The prompts have been measured. */
static bool keep_prompts(const struct request_reader *reader, struct error *error) {
    struct predict_request *request = reader->request;
    struct filling *filling = request->state;
    const size_t ids = request->examples * filling->length;
    const size_t logits = predictor_loss(request->predictor)->vocabulary;
    if (!arena_init(&request->scratch, ids * sizeof(int32_t) + logits * sizeof(float),
                    "the prompts", error))
        return false;
    filling->windows = (int32_t *)request->scratch.base;
    filling->logits = (float *)(filling->windows + ids);
    for (size_t i = 0; i < ids; i++)
        filling->windows[i] = NO_ID;
    bool ok = true;
    for (size_t i = 0; ok && i < request->examples; i++)
        ok = tokenize(&(struct prompt_tokens){.window = filling->windows + i * filling->length},
                      filling, json_array_get(reader->examples, i), "", error);
    return ok;
}

static double probability_of(const float *logits, size_t count, size_t largest) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += exp((double)logits[i] - logits[largest]);
    return 1 / sum;
}

/* From left to right, so that each choice sees those before it. */
static void write_filling(FILE *out, const struct predict_request *request, size_t index,
                          const atomic_bool *stop) {
    const struct filling *filling = request->state;
    const struct prompt_codec *codec = filling->codec;
    int32_t *window = filling->windows + index * filling->length;
    size_t count = filling->length;
    while (window[count - 1] == NO_ID)
        count--;
    json_t *probabilities = json_array();
    for (size_t i = 0; i < count && !(stop && atomic_load(stop)); i++) {
        if (window[i] != codec->mask)
            continue;
        predictor_run_tokens(request->predictor, filling->logits, window, i);
        const size_t best = logits_find_largest(filling->logits, codec->vocabulary);
        window[i] = (int32_t)best;
        json_array_append_new(
            probabilities, json_measure(probability_of(filling->logits, codec->vocabulary, best)));
    }
    prediction_write_member(out, codec->has_text ? "text" : "tokens",
                            codec->decode(codec, window, count, false));
    fputc(',', out);
    prediction_write_member(out, "probabilities", probabilities);
}

bool filling_read(const struct request_reader *reader, struct error *error) {
    struct predict_request *request = reader->request;
    struct filling *filling = request->state;
    filling->codec = predictor_codec(request->predictor);
    filling->length = shape_size(predictor_input_shape(request->predictor));
    request->write = write_filling;
    request->examples = json_array_size(reader->examples);
    for (size_t i = 0, masks = 0; i < request->examples; i++) {
        struct prompt_tokens tokens = {0};
        if (!measure(&tokens, filling, json_array_get(reader->examples, i),
                     key_path("prompts[%zu]", i).text, error))
            return false;
        masks += tokens.masks;
        if (masks > GENERATED_TOKENS_MAX) {
            error_set_key(error, "", "prompts", "ask for more than %d tokens together",
                          GENERATED_TOKENS_MAX);
            return fail_hint(error, "send them in several requests");
        }
        request->prediction_bytes = size_max(request->prediction_bytes,
                                             prompt_codec_json_bytes(filling->codec, tokens.count) +
                                                 tokens.masks * MASK_BYTES_MAX);
    }
    return keep_prompts(reader, error);
}
