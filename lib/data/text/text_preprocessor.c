/* The preprocessor of a language model. Its tokens are the bytes of a text, ids that the user's own
 * tokenizer has made, or those of a pretrained model. Any thread. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/keys.h"
#include "base/memory.h"
#include "data/arrays/array_preprocessor.h"
#include "data/text/conversation.h"
#include "data/text/language.h"
#include "data/text/token_inputs.h"

/* Bytes */

static bool encode_bytes(const struct prompt_codec *codec, const json_t *prompt, const char *path,
                         const struct token_sink *sink, struct error *error) {
    if (!json_is_string(prompt))
        return fail_key(error, path, "", "expected text, as the model was trained on");
    for (const char *text = json_string_value(prompt); *text;) {
        const bool is_mask =
            codec->mask != NO_ID && strncmp(text, MASK_TEXT, strlen(MASK_TEXT)) == 0;
        sink->take(sink->context, is_mask ? codec->mask : (unsigned char)*text);
        text += is_mask ? strlen(MASK_TEXT) : 1;
    }
    return true;
}

static json_t *decode_bytes(const struct prompt_codec *codec, const int32_t *ids, size_t count,
                            bool continues) {
    (void)codec, (void)continues;
    unsigned char *text = memory_new(count + 1, 1);
    for (size_t i = 0; i < count; i++)
        text[i] = ids[i] > 0 && ids[i] < BYTE_TOKENS ? (unsigned char)ids[i] : '?';
    json_t *decoded = json_text((const char *)text);
    free(text);
    return decoded;
}

/* Ids */

/* NO_ID if the item is no token. */
static int32_t id_of(const struct prompt_codec *codec, const json_t *item) {
    if (json_is_string(item) && strcmp(json_string_value(item), MASK_TEXT) == 0)
        return codec->mask;
    const double id = json_is_number(item) ? json_number_value(item) : NO_ID;
    return id >= 0 && id < (double)codec->vocabulary && id == floor(id) ? (int32_t)id : NO_ID;
}

static bool encode_ids(const struct prompt_codec *codec, const json_t *prompt, const char *path,
                       const struct token_sink *sink, struct error *error) {
    if (!json_is_array(prompt))
        return fail_key(error, path, "",
                        "expected a list of token ids, as the model was trained on");
    for (size_t i = 0; i < json_array_size(prompt); i++) {
        const int32_t id = id_of(codec, json_array_get(prompt, i));
        if (id == NO_ID)
            return fail_key(error, key_path("%s[%zu]", path, i).text, "",
                            "expected a whole number from 0 to %zu", codec->vocabulary - 1);
        sink->take(sink->context, id);
    }
    return true;
}

static json_t *decode_ids(const struct prompt_codec *codec, const int32_t *ids, size_t count,
                          bool continues) {
    (void)codec, (void)continues;
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_integer(ids[i]));
    return list;
}

/* A pretrained model's tokens */

struct tokenized_codec {
    struct prompt_codec codec;
    struct chat chat;
    json_t *stop_ids;
};

static void give(const struct token_sink *sink, const int32_t *ids, size_t count) {
    for (size_t i = 0; i < count; i++)
        sink->take(sink->context, ids[i]);
}

/* A mask takes the space before it, as a word does. */
static bool encode_text(const struct prompt_codec *codec, const json_t *prompt, const char *path,
                        const struct token_sink *sink, struct error *error) {
    if (!json_is_string(prompt))
        return fail_key(error, path, "", "expected text, as the model was trained on");
    const struct text_frame frame = tokenizer_frame(codec->tokenizer);
    struct tokens tokens = {0};
    bool ok = true;
    give(sink, frame.before, frame.before_count);
    for (const char *text = json_string_value(prompt), *mask; ok && text;
         text = mask ? mask + strlen(MASK_TEXT) : NULL) {
        mask = codec->mask != NO_ID ? strstr(text, MASK_TEXT) : NULL;
        size_t size = mask ? (size_t)(mask - text) : strlen(text);
        while (mask && size > 0 && text[size - 1] == ' ')
            size--;
        ok = tokenizer_split(codec->tokenizer, &tokens, text, size, error);
        give(sink, tokens.ids, ok ? tokens.count : 0);
        give(sink, &codec->mask, mask != NULL);
    }
    give(sink, frame.after, codec->context ? 0 : frame.after_count);
    tokens_done(&tokens);
    return ok;
}

static bool encode_conversation(const struct prompt_codec *codec, const json_t *messages,
                                const char *path, const struct token_sink *sink,
                                struct error *error) {
    struct conversation conversation = {0};
    const bool ok = conversation_prompt(&conversation, codec->chat, messages, path, error);
    give(sink, conversation.tokens.ids, ok ? conversation.tokens.count : 0);
    conversation_done(&conversation);
    return ok;
}

static json_t *decode_text(const struct prompt_codec *codec, const int32_t *ids, size_t count,
                           bool continues) {
    char *text =
        (continues ? tokenizer_decode_rest : tokenizer_decode)(codec->tokenizer, ids, count);
    json_t *decoded = json_text(text);
    free(text);
    return decoded;
}

/* A folder's own template that does not suit its tokenizer leaves the model without one. */
static void take_decoder(struct tokenized_codec *own, const struct language *language) {
    struct error unsuited;
    own->codec.context = language->context;
    own->codec.stop_ids = own->stop_ids = json_array();
    json_array_extend(own->stop_ids, (json_t *)language->stop_ids);
    if (!language->template ||
        !chat_init(&own->chat, own->codec.tokenizer, language->template, "", &unsuited))
        return;
    own->codec.chat = &own->chat;
    own->codec.template = own->chat.spelled;
    own->codec.encode_conversation = encode_conversation;
    if (!prompt_codec_stops_at(&own->codec, own->chat.end_of_turn))
        json_array_append_new(own->stop_ids, json_integer(own->chat.end_of_turn));
}

static bool take_tokenizer(struct preprocessor *preprocessor, const struct language *language,
                           struct error *error) {
    const struct tokenizer *tokenizer = preprocessor_tokenizer(preprocessor);
    if (!tokenizer)
        return fail(error, ERROR_CORRUPT, "the stored preprocessing lacks its tokenizer");
    struct tokenized_codec *own = preprocessor->state;
    own->codec.tokenizer = tokenizer;
    own->codec.token_bytes_max = tokenizer_longest_token(tokenizer);
    own->codec.encode = encode_text;
    own->codec.decode = decode_text;
    if (language->context)
        take_decoder(own, language);
    token_inputs_describe(preprocessor->fields, tokenizer,
                          shape_size(&preprocessor->fields[FIELD_INPUTS].shape),
                          language->token_types);
    return true;
}

/* The type */

/* If the stored language makes no sense, the model takes no prompts, and can still be exported. */
static bool text_init(struct preprocessor *preprocessor, struct error *error) {
    struct language language;
    if (!language_read(&language, preprocessor->fitted))
        return true;
    struct tokenized_codec *own = preprocessor->state = memory_new(1, sizeof *own);
    own->codec = (struct prompt_codec){
        .vocabulary = language.vocabulary,
        .mask = language.objective == OBJECTIVE_MASKED ? language.mask : NO_ID,
        .has_text = language.bytes || language.tokenized,
        .token_bytes_max = 1,
        .encode = language.bytes ? encode_bytes : encode_ids,
        .decode = language.bytes ? decode_bytes : decode_ids,
    };
    preprocessor->codec = &own->codec;
    return !language.tokenized || take_tokenizer(preprocessor, &language, error);
}

static void text_done(struct preprocessor *preprocessor) {
    struct tokenized_codec *own = preprocessor->state;
    if (own) {
        chat_done(&own->chat);
        json_decref(own->stop_ids);
    }
    free(own);
}

static bool text_write_onnx(const struct preprocessor *preprocessor, struct onnx_builder *builder,
                            const char **fields, json_t **columns, struct error *error) {
    if (!preprocessor_tokenizer(preprocessor))
        return array_write_onnx(preprocessor, builder, fields, columns, error);
    token_inputs_write_onnx(builder, preprocessor->fields, fields);
    return true;
}

const struct preprocessor_type text_preprocessor = {
    .format = "text",
    .init = text_init,
    .done = text_done,
    .readers = {[RAW_ARRAYS] = &array_list_reader},
    .write_onnx = text_write_onnx,
};
