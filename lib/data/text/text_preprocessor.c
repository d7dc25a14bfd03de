/* The preprocessor of a language model. Its tokens are the bytes of a text, or else ids that the
 * user's own tokenizer has made. Any thread. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/keys.h"
#include "base/memory.h"
#include "data/arrays/array_preprocessor.h"
#include "data/text/language.h"

/* Bytes */

static bool encode_bytes(const struct prompt_codec *tokenizer, const json_t *prompt,
                         const char *path, const struct token_sink *sink, struct error *error) {
    if (!json_is_string(prompt))
        return fail_key(error, path, "", "expected text, as the model was trained on");
    for (const char *text = json_string_value(prompt); *text;) {
        const bool is_mask =
            tokenizer->mask != NO_ID && strncmp(text, MASK_TEXT, strlen(MASK_TEXT)) == 0;
        sink->take(sink->context, is_mask ? tokenizer->mask : (unsigned char)*text);
        text += is_mask ? strlen(MASK_TEXT) : 1;
    }
    return true;
}

static json_t *decode_bytes(const struct prompt_codec *tokenizer, const int32_t *ids,
                            size_t count) {
    (void)tokenizer;
    unsigned char *text = memory_new(count + 1, 1);
    for (size_t i = 0; i < count; i++)
        text[i] = ids[i] > 0 && ids[i] < BYTE_TOKENS ? (unsigned char)ids[i] : '?';
    json_t *decoded = json_text((const char *)text);
    free(text);
    return decoded;
}

/* Ids */

/* NO_ID if the item is no token. */
static int32_t id_of(const struct prompt_codec *tokenizer, const json_t *item) {
    if (json_is_string(item) && strcmp(json_string_value(item), MASK_TEXT) == 0)
        return tokenizer->mask;
    const double id = json_is_number(item) ? json_number_value(item) : NO_ID;
    return id >= 0 && id < (double)tokenizer->vocabulary && id == floor(id) ? (int32_t)id : NO_ID;
}

static bool encode_ids(const struct prompt_codec *tokenizer, const json_t *prompt, const char *path,
                       const struct token_sink *sink, struct error *error) {
    if (!json_is_array(prompt))
        return fail_key(error, path, "",
                        "expected a list of token ids, as the model was trained on");
    for (size_t i = 0; i < json_array_size(prompt); i++) {
        const int32_t id = id_of(tokenizer, json_array_get(prompt, i));
        if (id == NO_ID)
            return fail_key(error, key_path("%s[%zu]", path, i).text, "",
                            "expected a whole number from 0 to %zu", tokenizer->vocabulary - 1);
        sink->take(sink->context, id);
    }
    return true;
}

static json_t *decode_ids(const struct prompt_codec *tokenizer, const int32_t *ids, size_t count) {
    (void)tokenizer;
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_integer(ids[i]));
    return list;
}

/* The type */

/* If the stored language makes no sense, the model has no tokenizer, and can still be exported. */
static bool text_init(struct preprocessor *preprocessor, struct error *error) {
    (void)error;
    struct language language;
    if (!language_read(&language, preprocessor->fitted))
        return true;
    struct prompt_codec *tokenizer = memory_new(1, sizeof *tokenizer);
    *tokenizer = (struct prompt_codec){
        .vocabulary = language.vocabulary,
        .mask = language.objective == OBJECTIVE_MASKED ? (int32_t)language.vocabulary : NO_ID,
        .encode = language.bytes ? encode_bytes : encode_ids,
        .decode = language.bytes ? decode_bytes : decode_ids,
    };
    preprocessor->tokenizer = preprocessor->state = tokenizer;
    return true;
}

static void text_done(struct preprocessor *preprocessor) {
    free(preprocessor->state);
}

const struct preprocessor_type text_preprocessor = {
    .format = "text",
    .init = text_init,
    .done = text_done,
    .readers = {[RAW_ARRAYS] = &array_list_reader},
    .write_onnx = array_write_onnx,
};
