/* A chat template says how the turns of a conversation are written as one text. A model's folder
 * has it as a program in Jinja. traind runs no such program: it recognises the common ones, and has
 * a form of its own for them and for those that a spec spells out. Any thread. */
#pragma once

#include <string.h>

#include "base/keys.h"

#define CHAT_TEMPLATE_FILE "chat_template.jinja"
/* Where a turn has its message. */
#define CONTENT_MARK "{content}"

enum chat_role {
    ROLE_SYSTEM,
    ROLE_USER,
    ROLE_ASSISTANT,
};

/* As a message spells them; ends with NULL. */
extern const char *const chat_role_names[];

/* The size of what a turn has before its message, and what it has after it. */
static inline size_t turn_lead_size(const char *turn) {
    return (size_t)(strstr(turn, CONTENT_MARK) - turn);
}

static inline const char *turn_rest(const char *turn) {
    return turn + turn_lead_size(turn) + strlen(CONTENT_MARK);
}

/* It borrows from its JSON. Any text but the user's and the assistant's turn may be NULL. */
struct chat_template {
    const char *begin;
    const char *turns[ROLE_ASSISTANT + 1]; /* by role; each has one CONTENT_MARK */
    const char *default_system;            /* stands first if the system's turn does not */
    const char *last_assistant;            /* for a turn that ends the conversation */
    bool trim;
};

/* Checks the form that is spelled out, and writes its defaults into it. */
bool chat_template_read(struct chat_template *template, json_t *object, const char *path,
                        struct error *error);

/* Spells out a source's `template`, which may be a name, as a new reference. `end_of_text` is the
 * model's token for that, or NULL. */
json_t *chat_template_spell(json_t *value, const char *end_of_text, const char *path,
                            struct error *error);
/* The JSON Schema of such a value; see base/schema.h. */
json_t *chat_template_schema(void);

/* chat_jinja.c */

/* The spelled form of a program, as a new reference, or NULL if it is not recognised. */
json_t *chat_template_from_jinja(const char *program);
/* The reverse, for a template that has been read from `spelled`. The caller frees it. */
char *chat_template_to_jinja(const struct chat_template *template, const json_t *spelled);
