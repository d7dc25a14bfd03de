/* A conversation is written out and tokenized whole, since a token may span two of its parts. Which
 * tokens are a turn's is then found by tokenizing the text up to that turn's two ends. */
#include "data/text/conversation.h"

#include <string.h>

#include "base/field.h"
#include "base/json.h"
#include "base/memory.h"
#include "tokenizer/unicode.h"

static bool find_end_of_turn(int32_t *id, const struct tokenizer *tokenizer, const char *turn,
                             struct error *error) {
    struct tokens tokens = {0};
    const char *rest = turn_rest(turn);
    const bool ok = tokenizer_split(tokenizer, &tokens, rest, strlen(rest), error);
    *id = NO_ID;
    for (size_t i = 0; *id == NO_ID && i < tokens.count; i++)
        *id = tokenizer_special(tokenizer, tokens.ids[i]) ? tokens.ids[i] : NO_ID;
    tokens_done(&tokens);
    return ok;
}

bool chat_init(struct chat *chat, const struct tokenizer *tokenizer, const json_t *spelled,
               const char *path, struct error *error) {
    *chat = (struct chat){tokenizer, json_deep_copy(spelled)};
    const struct chat_template *template = &chat->template;
    if (!chat_template_read(&chat->template, chat->spelled, path, error) ||
        !find_end_of_turn(&chat->end_of_turn, tokenizer, template->turns[ROLE_ASSISTANT], error))
        return false;
    int32_t last = chat->end_of_turn;
    if (template->last_assistant &&
        !find_end_of_turn(&last, tokenizer, template->last_assistant, error))
        return false;
    if (last != chat->end_of_turn)
        return fail_key(error, path, "last_assistant", "has to end as the assistant's turn does");
    if (chat->end_of_turn != NO_ID)
        return true;
    error_set_key(error, path, "",
                  "the assistant's turn does not end in one of the tokenizer's special tokens, so "
                  "the model could not learn where to stop");
    return fail_hint(error, "choose \"plain\", which suits any model, or spell out a template with "
                            "such a token after " CONTENT_MARK);
}

void chat_done(struct chat *chat) {
    json_decref(chat->spelled);
}

void conversation_done(struct conversation *conversation) {
    tokens_done(&conversation->tokens);
    tokens_done(&conversation->part);
    buffer_done(&conversation->learnt);
    buffer_done(&conversation->text);
}

/* Messages */

struct chat_message {
    enum chat_role role;
    struct text_view content;
};

static bool read_message(struct chat_message *message, const struct chat_template *template,
                         json_t *object, const char *path, struct error *error) {
    static const struct key role_key = {
        "role",       KEY_CHOICE,       offsetof(struct chat_message, role),
        "who speaks", .required = true, .choices = chat_role_names};
    if (!json_is_object(object))
        return fail_key(error, path, "", "expected an object with a \"role\" and a \"content\"");
    if (!keys_read_one(object, path, &role_key, message, error))
        return false;
    if (!template->turns[message->role])
        return fail_key(error, path, "role", "the chat template has no turn for the system");
    if (json_array_size(json_object_get(object, "tool_calls")))
        return fail_key(error, path, "tool_calls",
                        "are not supported; write them into the content");
    const json_t *content = json_object_get(object, "content");
    if (!json_is_string(content))
        return fail_key(error, path, "content", "%s", content ? "expected text" : "is required");
    message->content = (struct text_view){json_string_value(content), json_string_length(content)};
    if (strlen(message->content.bytes) < message->content.size)
        return fail_key(error, path, "content", "may not hold the character \\u0000");
    return true;
}

/* As Python's strip, which takes four separators for white space too. */
static struct text_view trim(struct text_view text) {
    size_t first = text.size, end = 0;
    for (size_t at = 0; at < text.size;) {
        const size_t start = at;
        const int32_t character = view_next(text, &at);
        if (unicode_is_space(character) || (character >= 0x1c && character <= 0x1f))
            continue;
        first = size_min(first, start);
        end = at;
    }
    return view_slice(text, size_min(first, end), end);
}

/* Writing */

static bool append(struct buffer *text, const char *more, struct error *error) {
    return !more || buffer_append(text, more, strlen(more), error);
}

static bool append_lead(struct buffer *text, const char *turn, struct error *error) {
    return buffer_append(text, turn, turn_lead_size(turn), error);
}

static const char *turn_of(const struct chat_template *template, enum chat_role role,
                           bool is_last) {
    const bool differs = role == ROLE_ASSISTANT && is_last && template->last_assistant;
    return differs ? template->last_assistant : template->turns[role];
}

/* Writes the turns. Unless `bounds` is NULL, it gets two offsets for each of the assistant's: where
 * its message starts, and where the turn ends. */
static bool write_turns(struct buffer *text, struct buffer *bounds,
                        const struct chat_template *template, const json_t *messages,
                        const char *path, struct error *error) {
    const size_t count = json_array_size(messages);
    if (count == 0)
        return fail_key(error, path, "", "%s",
                        messages ? "expected a list of at least one message" : "is required");
    text->size = 0;
    bool ok = append(text, template->begin, error);
    for (size_t i = 0; ok && i < count; i++) {
        struct chat_message message;
        if (!read_message(&message, template, json_array_get(messages, i),
                          key_path("%s[%zu]", path, i).text, error))
            return false;
        const char *turn = turn_of(template, message.role, bounds && i + 1 == count);
        const struct text_view content = template->trim ? trim(message.content) : message.content;
        ok = (i > 0 || message.role == ROLE_SYSTEM ||
              append(text, template->default_system, error)) &&
             append_lead(text, turn, error);
        const size_t start = text->size;
        ok = ok && buffer_append(text, content.bytes, content.size, error) &&
             append(text, turn_rest(turn), error);
        if (ok && bounds && message.role == ROLE_ASSISTANT)
            ok = buffer_append(bounds, (size_t[]){start, text->size}, 2 * sizeof start, error);
    }
    return ok;
}

static bool split(struct tokens *tokens, const struct conversation *conversation,
                  const struct chat *chat, size_t size, struct error *error) {
    return tokenizer_split(chat->tokenizer, tokens, conversation->text.bytes, size, error);
}

bool conversation_prompt(struct conversation *conversation, const struct chat *chat,
                         const json_t *messages, const char *path, struct error *error) {
    struct buffer *text = &conversation->text;
    if (!json_is_array(messages))
        return fail_key(error, path, "", "expected a list of messages") ||
               fail_hint(error, "a conversation is like [{\"role\": \"user\", \"content\": "
                                "\"...\"}], within the list of all");
    if (!write_turns(text, NULL, &chat->template, messages, path, error))
        return false;
    const size_t last = json_array_size(messages) - 1;
    if (strcmp(json_member_text(json_array_get(messages, last), "role"),
               chat_role_names[ROLE_ASSISTANT]) == 0)
        return fail_key(error, key_path("%s[%zu]", path, last).text, "role",
                        "the last message is the assistant's, so there is nothing to answer");
    return append_lead(text, turn_of(&chat->template, ROLE_ASSISTANT, true), error) &&
           split(&conversation->tokens, conversation, chat, text->size, error);
}

/* How many of the conversation's tokens lie wholly within the first `size` bytes of its text. */
static bool count_before(size_t *count, struct conversation *conversation, const struct chat *chat,
                         size_t size, struct error *error) {
    const struct tokens *whole = &conversation->tokens, *part = &conversation->part;
    if (!split(&conversation->part, conversation, chat, size, error))
        return false;
    for (*count = 0; *count < size_min(whole->count, part->count); ++*count)
        if (whole->ids[*count] != part->ids[*count])
            break;
    return true;
}

static bool mark_learnt(struct conversation *conversation, const struct chat *chat,
                        const struct buffer *bounds, size_t length, struct error *error) {
    const size_t *offsets = (const size_t *)bounds->bytes, count = conversation->tokens.count;
    if (!buffer_reserve(&conversation->learnt, count, error))
        return false;
    bool *learnt = memset(conversation->learnt.bytes, false, count);
    for (size_t i = 0, first, end = 0; i < bounds->size / sizeof *offsets && end < length; i += 2) {
        if (!count_before(&first, conversation, chat, offsets[i], error) ||
            !count_before(&end, conversation, chat, offsets[i + 1], error))
            return false;
        while (end > first && conversation->tokens.ids[end - 1] != chat->end_of_turn)
            end--;
        for (; first < end; first++)
            learnt[first] = true;
    }
    return true;
}

bool conversation_example(struct conversation *conversation, const struct chat *chat,
                          const json_t *messages, size_t length, const char *path,
                          struct error *error) {
    struct buffer bounds = {0};
    const bool ok =
        write_turns(&conversation->text, &bounds, &chat->template, messages, path, error) &&
        (bounds.size > 0 ||
         fail_key(error, path, "", "none is the assistant's, so there is nothing to learn")) &&
        split(&conversation->tokens, conversation, chat, conversation->text.size, error) &&
        mark_learnt(conversation, chat, &bounds, length, error);
    buffer_done(&bounds);
    return ok;
}
