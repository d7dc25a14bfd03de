/* The input is a tokenizer.json, a zero, and a text. Ids and types keep to their bounds, an input
 * keeps to its length, and decoded text is UTF-8 of a bounded size. */
#include "base/json.h"
#include "support.h"
#include "tokenizer/tokenizer.h"

enum {
    TEXT_TOKENS_MAX = 9
};

static void check_tokens(const struct tokenizer *tokenizer, const struct tokens *tokens) {
    size_t id_bound = tokenizer_id_bound(tokenizer), type_bound = tokenizer_type_bound(tokenizer);
    for (size_t i = 0; i < tokens->count; i++)
        assert((size_t)tokens->ids[i] < id_bound && tokens->types[i] < type_bound);
    char *text = tokenizer_decode(tokenizer, tokens->ids, tokens->count);
    json_t *string = json_string(text);
    assert(string && strlen(text) <= tokens->count * tokenizer_longest_token(tokenizer));
    json_decref(string);
    free(text);
}

static void check_text(const struct tokenizer *tokenizer, const uint8_t *data, size_t size) {
    struct tokens tokens = {0};
    struct error error = {0};
    if (!tokenizer_split(tokenizer, &tokens, (const char *)data, size, &error))
        fuzz_check_error(&error);
    check_tokens(tokenizer, &tokens);

    char *first = fuzz_text(data, size);
    for (int pair = 0; pair < 2; pair++) {
        size_t length = tokenizer_frame_size(tokenizer, pair) + TEXT_TOKENS_MAX;
        if (!tokenizer_encode(tokenizer, &tokens, first, pair ? "ab <s> É" : NULL, length, &error))
            fuzz_check_error(&error);
        assert(tokens.truncated ? tokens.count == length : tokens.count <= length);
        check_tokens(tokenizer, &tokens);
    }
    assert(tokenizer_find(tokenizer, first) < (int32_t)tokenizer_id_bound(tokenizer));
    free(first);
    tokens_done(&tokens);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    size_t file_size = strnlen((const char *)data, size), start = file_size + (file_size < size);
    struct error error = {0};
    struct tokenizer *tokenizer =
        tokenizer_new((const char *)data, file_size, "tokenizer.json",
                      (struct tokenizer_options){size % 2, size % 3 ? NULL : "left"}, &error);
    if (tokenizer)
        check_text(tokenizer, data + start, size - start);
    else
        fuzz_check_error(&error);
    assert(tokenizer || error.code == ERROR_BAD_DATA);
    tokenizer_free(tokenizer);
    return 0;
}
