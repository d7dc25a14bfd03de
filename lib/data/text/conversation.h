/* From a conversation, which is a JSON list of messages, to its tokens. They are those that
 * transformers' apply_chat_template gives. Any thread. */
#pragma once

#include "base/buffer.h"
#include "data/text/chat_template.h"
#include "tokenizer/tokenizer.h"

/* A chat template with the tokenizer that it is for. It is immutable. */
struct chat {
    const struct tokenizer *tokenizer;
    json_t *spelled;
    struct chat_template template;
    int32_t end_of_turn; /* the special token that ends what the assistant says */
};

/* Copies `spelled`, which errors call `path`. Needs chat_done even if it fails. */
bool chat_init(struct chat *chat, const struct tokenizer *tokenizer, const json_t *spelled,
               const char *path, struct error *error);
void chat_done(struct chat *chat);

/* It starts zeroed, and may serve one conversation after another. */
struct conversation {
    struct tokens tokens;
    struct buffer learnt; /* for training, a bool for each token: whether the assistant gives it */

    /* The rest is private. */
    struct buffer text;
    struct tokens part;
};

void conversation_done(struct conversation *conversation);

/* Both of these check `messages`, which errors call `path`. */

/* The tokens of all the turns, and of the start of the assistant's next. */
bool conversation_prompt(struct conversation *conversation, const struct chat *chat,
                         const json_t *messages, const char *path, struct error *error);
/* The tokens of all the turns. `learnt` is right for the first `length` of them. */
bool conversation_example(struct conversation *conversation, const struct chat *chat,
                          const json_t *messages, size_t length, const char *path,
                          struct error *error);
