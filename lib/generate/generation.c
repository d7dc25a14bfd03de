/* Reading what is to be generated. */
#include "generate/generation.h"

#include <string.h>

#include "base/schema.h"
#include "tokenizer/tokenizer.h"

enum {
    STOPS_MAX = 16,
    STOP_BYTES_MAX = 256,
};

#define AT(member) offsetof(struct generation_settings, member)

const struct key generation_keys[] = {
    {"max_tokens", KEY_SIZE, AT(max_tokens), "the most tokens to add to each prompt",
     .fallback = "100", .min = 1, .max = GENERATED_TOKENS_MAX},
    {"temperature", KEY_NUMBER, AT(sampling.temperature),
     "what logits are divided by; 0 takes the largest", .fallback = "1.0", .max = 100},
    {"top_p", KEY_NUMBER, AT(sampling.top_p),
     "the probability of the likeliest tokens together, among which one is chosen",
     .fallback = "1.0", .max = 1, .positive = true},
    {"stop", KEY_LIST, AT(stop), "texts or token ids before which an answer ends",
     .max = STOPS_MAX},
    {"seed", KEY_INT, AT(seed), "the seed of the choices", .fallback = "0", .max = 0x1p53},
    {0},
};

static const struct key stop_text_key = {.type = KEY_TEXT, .max = STOP_BYTES_MAX};

void generation_refine_schema(json_t *object) {
    schema_refine_items(object, "stop",
                        schema_either(schema_value(&stop_text_key), schema_type("integer")));
}

/* No special token shows in the text of an answer, so a stop that spells one is made its id. */
static bool resolve_special(json_t *stops, size_t index, const struct tokenizer *tokenizer,
                            const char *path, struct error *error) {
    const json_t *stop = json_array_get(stops, index);
    struct tokens tokens = {0};
    bool ok = tokenizer_split(tokenizer, &tokens, json_string_value(stop), json_string_length(stop),
                              error);
    for (size_t i = 0; ok && i < tokens.count; i++) {
        const char *special = tokenizer_special(tokenizer, tokens.ids[i]);
        if (!special || !strstr(json_string_value(stop), special)) /* as the unknown token */
            continue;
        if (strcmp(json_string_value(stop), special) != 0)
            ok = fail_key(error, path, "", "has the special token %s, which no answer's text has",
                          special) ||
                 fail_hint(error, "give that token alone");
        else
            json_array_set_new(stops, index, json_integer(tokens.ids[i]));
        break;
    }
    tokens_done(&tokens);
    return ok;
}

static bool check_stops(const struct generation *generation, const char *path,
                        struct error *error) {
    const struct prompt_codec *codec = generation->model.codec;
    const struct key id_key = {.type = KEY_SIZE, .max = (double)codec->vocabulary - 1};
    json_t *stops = generation->settings.stop;
    for (size_t i = 0; i < json_array_size(stops); i++) {
        json_t *stop = json_array_get(stops, i);
        const bool is_text = !json_is_number(stop) && codec->has_text;
        union {
            const char *text;
            size_t id;
        } checked;
        const struct key_path place = key_path("%s%sstop[%zu]", path, *path ? "." : "", i);
        if (!keys_read_value(stop, place.text, is_text ? &stop_text_key : &id_key, &checked, error))
            return false;
        if (is_text && codec->tokenizer &&
            !resolve_special(stops, i, codec->tokenizer, place.text, error))
            return false;
    }
    return true;
}

bool prompt_check_length(size_t count, size_t most, const char *path, struct error *error) {
    if (count == 0)
        return fail_key(error, path, "", "is empty, and the model needs a token to start from");
    return count <= most ||
           fail_key(error, path, "", "has %zu tokens, and the model reads at most %zu", count,
                    most);
}

struct token_list {
    struct buffer *ids;
    struct error *error;
    bool ok;
};

static void take_token(void *context, int32_t id) {
    struct token_list *list = context;
    list->ok = list->ok && buffer_append(list->ids, &id, sizeof id, list->error);
}

static bool take_prompt(struct generation *generation, const json_t *prompt, const char *path,
                        struct error *error) {
    const struct prompt_codec *codec = generation->model.codec;
    const size_t first = generation->ids.size / sizeof(int32_t);
    struct token_list list = {&generation->ids, error, true};
    if (!(generation->are_conversations ? codec->encode_conversation : codec->encode)(
            codec, prompt, path, &(struct token_sink){take_token, &list}, error) ||
        !list.ok)
        return false;
    const size_t end = generation->ids.size / sizeof(int32_t), count = end - first;
    generation->longest = size_max(generation->longest, count);
    return prompt_check_length(count, codec->context ? codec->context : SIZE_MAX, path, error) &&
           buffer_append(&generation->ends, &end, sizeof end, error);
}

bool generation_read(struct generation *generation, const struct generation_settings *settings,
                     const struct generating_model *model, const json_t *prompts,
                     bool are_conversations, const char *path, struct error *error) {
    const char *member = are_conversations ? "conversations" : "prompts";
    *generation =
        (struct generation){json_array_size(prompts), *settings, *model, are_conversations};
    generation->settings.stop = json_deep_copy(settings->stop);
    if (are_conversations && !model->codec->chat)
        return fail_key(error, path, member, "the model has no chat template") ||
               fail_hint(error, "give it prompts, or train it on the format \"chat\"");
    if (!check_stops(generation, path, error))
        return false;
    for (size_t i = 0; i < generation->count; i++) {
        const struct key_path place = key_path("%s%s%s[%zu]", path, *path ? "." : "", member, i);
        if (!take_prompt(generation, json_array_get(prompts, i), place.text, error))
            return false;
        if ((i + 1) * settings->max_tokens > GENERATED_TOKENS_MAX)
            return fail_key(error, path, member, "ask for more than %d tokens together",
                            GENERATED_TOKENS_MAX) ||
                   fail_hint(error, "lower max_tokens, or send them in several requests");
    }
    return true;
}

void generation_done(struct generation *generation) {
    json_decref(generation->settings.stop);
    buffer_done(&generation->ids);
    buffer_done(&generation->ends);
}

/* The last token that is chosen does not go through the model. */
struct decoder_size generation_decoder_size(const struct generation *generation, size_t threads) {
    const struct generating_model *model = &generation->model;
    const size_t most = model->codec->context ? model->codec->context : model->window;
    return (struct decoder_size){
        size_min(generation->count, DECODER_SEQUENCES_MAX),
        size_min(generation->longest + generation->settings.max_tokens - 1, most), threads};
}

size_t generation_result_bytes(const struct generation *generation) {
    enum {
        ENDING_BYTES_MAX = 64
    };
    return prompt_codec_json_bytes(generation->model.codec, generation->settings.max_tokens) +
           ENDING_BYTES_MAX;
}
