/* usage: tokenize TOKENIZER_JSON [--lower-case]
 *
 * Answers each line of JSON on its input with one on its output:
 *     {"split": text}                              {"ids", "types", "truncated"}
 *     {"encode": [text, text?], "length": number}  the same
 *     {"decode": ids}                              the text
 *     {"find": token}                              the id
 *     {"chat": messages, "jinja": program}         {"ids", "learnt"}, or a prompt's {"ids"}
 *     {}                                           facts about the tokenizer
 * A failure is answered with {"code", "message", ...}. If it is the file's, nothing follows. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "data/text/conversation.h"
#include "tokenizer/tokenizer.h"

static struct tokenizer *load(const char *path, bool lower_case, struct error *error) {
    FILE *file = fopen(path, "r");
    if (!file) {
        error_set(error, ERROR_NOT_FOUND, "cannot open %s", path);
        return NULL;
    }
    size_t size = fseek(file, 0, SEEK_END) == 0 ? (size_t)ftell(file) : 0;
    char *json = memory_new(size, 1);
    rewind(file);
    size = fread(json, 1, size, file);
    fclose(file);
    struct tokenizer *tokenizer =
        tokenizer_new(json, size, "tokenizer.json", (struct tokenizer_options){lower_case}, error);
    free(json);
    return tokenizer;
}

static json_t *list_ids(const int32_t *ids, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_integer(ids[i]));
    return list;
}

static json_t *describe_tokens(const struct tokens *tokens) {
    json_t *types = json_array();
    for (size_t i = 0; i < tokens->count; i++)
        json_array_append_new(types, json_integer(tokens->types[i]));
    return json_pack("{s:o,s:o,s:b}", "ids", list_ids(tokens->ids, tokens->count), "types", types,
                     "truncated", tokens->truncated);
}

static json_t *describe(const struct tokenizer *tokenizer) {
    struct text_frame frame = tokenizer_frame(tokenizer);
    return json_pack(
        "{s:o,s:o,s:[oo],s:[oo]}", "id_bound", json_size(tokenizer_id_bound(tokenizer)),
        "type_bound", json_size(tokenizer_type_bound(tokenizer)), "frame",
        list_ids(frame.before, frame.before_count), list_ids(frame.after, frame.after_count),
        "frame_sizes", json_size(tokenizer_frame_size(tokenizer, false)),
        json_size(tokenizer_frame_size(tokenizer, true)));
}

static json_t *decode(const struct tokenizer *tokenizer, const json_t *list) {
    size_t count = json_array_size(list);
    int32_t *ids = memory_new(count, sizeof *ids);
    for (size_t i = 0; i < count; i++)
        ids[i] = (int32_t)json_integer_value(json_array_get(list, i));
    char *text = tokenizer_decode(tokenizer, ids, count);
    json_t *answer = json_text(text);
    free(text);
    free(ids);
    return answer;
}

static json_t *converse(const struct tokenizer *tokenizer, const json_t *messages,
                        const char *program) {
    json_t *spelled = chat_template_from_jinja(program), *answer = NULL;
    if (!spelled)
        return json_null();
    const json_t *last = json_array_get(messages, json_array_size(messages) - 1);
    const bool is_example = strcmp(json_member_text(last, "role"), "assistant") == 0;
    struct error error;
    struct chat chat;
    struct conversation said = {0};
    if (chat_init(&chat, tokenizer, spelled, "jinja", &error) &&
        (is_example ? conversation_example(&said, &chat, messages, SIZE_MAX, "chat", &error)
                    : conversation_prompt(&said, &chat, messages, "chat", &error))) {
        json_t *learnt = is_example ? json_array() : NULL;
        for (size_t i = 0; learnt && i < said.tokens.count; i++)
            json_array_append_new(learnt, json_boolean(said.learnt.bytes[i]));
        answer = json_pack("{s:o,s:o*}", "ids", list_ids(said.tokens.ids, said.tokens.count),
                           "learnt", learnt);
    }
    conversation_done(&said);
    chat_done(&chat);
    json_decref(spelled);
    return answer ? answer : json_error(&error);
}

static json_t *answer(const struct tokenizer *tokenizer, struct tokens *tokens,
                      const json_t *request) {
    struct error error;
    const json_t *value = json_object_get(request, "split");
    if (value) {
        bool ok = tokenizer_split(tokenizer, tokens, json_string_value(value),
                                  json_string_length(value), &error);
        return ok ? describe_tokens(tokens) : json_error(&error);
    }
    value = json_object_get(request, "encode");
    if (value) {
        size_t length = (size_t)json_integer_value(json_object_get(request, "length"));
        bool ok = tokenizer_encode(tokenizer, tokens, json_string_value(json_array_get(value, 0)),
                                   json_string_value(json_array_get(value, 1)), length, &error);
        return ok ? describe_tokens(tokens) : json_error(&error);
    }
    value = json_object_get(request, "decode");
    if (value)
        return decode(tokenizer, value);
    value = json_object_get(request, "chat");
    if (value)
        return converse(tokenizer, value, json_member_text(request, "jinja"));
    value = json_object_get(request, "find");
    return value ? json_integer(tokenizer_find(tokenizer, json_string_value(value)))
                 : describe(tokenizer);
}

static void print(json_t *value) {
    char *text = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY);
    puts(text);
    free(text);
    json_decref(value);
}

int main(int argc, char **argv) {
    bool lower_case = argc == 3 && strcmp(argv[2], "--lower-case") == 0;
    if (argc != 2 + lower_case) {
        fputs("usage: tokenize TOKENIZER_JSON [--lower-case]\n", stderr);
        return 2;
    }
    struct error error;
    struct tokenizer *tokenizer = load(argv[1], lower_case, &error);
    if (!tokenizer) {
        print(json_error(&error));
        return 0;
    }
    struct tokens tokens = {0};
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, stdin) > 0;) {
        json_t *request = json_loads(line, JSON_ALLOW_NUL, NULL);
        print(answer(tokenizer, &tokens, request));
        json_decref(request);
    }
    free(line);
    tokens_done(&tokens);
    tokenizer_free(tokenizer);
    return 0;
}
