/* The input is JSON with `messages` and a `template`, which is a name, a spelled form or a program.
 * A template survives being written as a program, and what is learnt stops at a turn's end. */
#include "base/json.h"
#include "data/text/conversation.h"
#include "support.h"

#define SPECIAL "\"special\": true, \"normalized\": false"

/* Its merges let a token span two parts of a conversation. */
static const struct tokenizer *shared_tokenizer(void) {
    static const char file[] =
        "{\"model\": {\"type\": \"BPE\", \"unk_token\": \"?\","
        " \"vocab\": {\"?\": 0, \"a\": 1, \"b\": 2, \" \": 3, \"ab\": 4, \" b\": 5},"
        " \"merges\": [[\"a\", \"b\"], [\" \", \"b\"]]}, \"added_tokens\": ["
        "{\"content\": \"</s>\", " SPECIAL "},"
        "{\"content\": \"<|im_end|>\", \"lstrip\": true, " SPECIAL "},"
        "{\"content\": \"<|eot_id|>\", \"rstrip\": true, " SPECIAL "}]}";
    static struct tokenizer *tokenizer;
    if (!tokenizer)
        tokenizer = tokenizer_new(file, sizeof file - 1, "tokenizer.json",
                                  (struct tokenizer_options){0}, &(struct error){0});
    assert(tokenizer);
    return tokenizer;
}

static void check_program(const struct chat *chat) {
    char *program = chat_template_to_jinja(&chat->template, chat->spelled);
    json_t *again = chat_template_from_jinja(program);
    assert(json_equal(again, chat->spelled));
    json_decref(again);
    free(program);
}

static void check_messages(const struct chat *chat, const json_t *messages) {
    struct conversation conversation = {0};
    const struct tokens *tokens = &conversation.tokens;
    struct error error = {0};
    if (!conversation_prompt(&conversation, chat, messages, "messages", &error))
        fuzz_check_error(&error);
    if (conversation_example(&conversation, chat, messages, SIZE_MAX, "messages", &error)) {
        const bool *learnt = (const bool *)conversation.learnt.bytes;
        for (size_t i = 0; i < tokens->count; i++) {
            const bool goes_on = i + 1 < tokens->count && learnt[i + 1];
            assert(!learnt[i] || goes_on || tokens->ids[i] == chat->end_of_turn);
        }
    } else {
        fuzz_check_error(&error);
    }
    conversation_done(&conversation);
}

/* Takes `spelled`, which may be NULL. */
static void try_template(json_t *spelled, const json_t *messages) {
    if (!spelled)
        return;
    struct chat chat;
    struct error error = {0};
    if (chat_init(&chat, shared_tokenizer(), spelled, "template", &error)) {
        check_program(&chat);
        check_messages(&chat, messages);
    } else {
        fuzz_check_error(&error);
    }
    chat_done(&chat);
    json_decref(spelled);
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    return fuzz_mutate_json(data, size, max_size, seed);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    json_t *input = json_parse((const char *)data, size, JSON_DATA, &(json_error_t){0});
    json_t *template = json_object_get(input, "template");
    const json_t *messages = json_object_get(input, "messages");
    if (template) {
        struct error error = {0};
        json_t *spelled = chat_template_spell(template, "</s>", "template", &error);
        if (!spelled)
            fuzz_check_error(&error);
        try_template(spelled, messages);
    }
    /* A model's folder may hold a program that is not UTF-8, so the input itself is tried too. */
    char *bytes = fuzz_text(data, size);
    try_template(chat_template_from_jinja(json_member_text(input, "template")), messages);
    try_template(chat_template_from_jinja(bytes), messages);
    free(bytes);
    json_decref(input);
    return 0;
}
