/* Reading a chat template, and those that have names. */
#include "data/text/chat_template.h"

#include <string.h>

#include "base/memory.h"
#include "base/schema.h"

enum {
    TEXT_BYTES_MAX = 4096
};

const char *const chat_role_names[] = {"system", "user", "assistant", NULL};

#define AT(member) offsetof(struct chat_template, member)

static const struct key keys[] = {
    {"system", KEY_TEXT, AT(turns[ROLE_SYSTEM]), "the system's turn, with " CONTENT_MARK " in it",
     .max = TEXT_BYTES_MAX},
    {"user", KEY_TEXT, AT(turns[ROLE_USER]), "the user's turn, with " CONTENT_MARK " in it",
     .required = true, .max = TEXT_BYTES_MAX},
    {"assistant", KEY_TEXT, AT(turns[ROLE_ASSISTANT]),
     "the assistant's turn, with " CONTENT_MARK " and then a special token", .required = true,
     .max = TEXT_BYTES_MAX},
    {"last_assistant", KEY_TEXT, AT(last_assistant), "the same where it ends the conversation",
     .max = TEXT_BYTES_MAX},
    {"begin", KEY_TEXT, AT(begin), "what comes before the first turn", .max = TEXT_BYTES_MAX},
    {"default_system", KEY_TEXT, AT(default_system),
     "a whole turn, for a conversation that does not start with the system's",
     .max = TEXT_BYTES_MAX},
    {"trim", KEY_BOOL, AT(trim), "whether the white space around a message is removed",
     .fallback = "false"},
    {0},
};

static bool check_turn(const char *turn, const char *path, const char *key, struct error *error) {
    const char *mark = turn ? strstr(turn, CONTENT_MARK) : NULL;
    return !turn || (mark && !strstr(mark + 1, CONTENT_MARK)) ||
           fail_key(error, path, key, "needs " CONTENT_MARK " once, in the place of the message");
}

bool chat_template_read(struct chat_template *template, json_t *object, const char *path,
                        struct error *error) {
    *template = (struct chat_template){0};
    if (!keys_read(object, path, &(struct key_set){keys, template}, 1, error))
        return false;
    for (size_t role = 0; role < COUNT_OF(template->turns); role++)
        if (!check_turn(template->turns[role], path, chat_role_names[role], error))
            return false;
    return check_turn(template->last_assistant, path, "last_assistant", error);
}

/* A turn is `open`, the role, `middle`, the message and `close`. */
static const struct named_template {
    const char *name;
    const char *open, *middle, *close;
    const char *begin;
    bool trim;
    bool ends_text; /* the model's end of a text follows the assistant's message */
} named[] = {
    {"chatml", "<|im_start|>", "\n", "<|im_end|>\n"},
    {"llama3", "<|start_header_id|>", "<|end_header_id|>\n\n", "<|eot_id|>", "<|begin_of_text|>",
     .trim = true},
    {"zephyr", "<|", "|>\n", "</s>\n"},
    {"plain", "### ", "\n", "\n", .ends_text = true},
};

static const char *name_at(size_t index) {
    return index < COUNT_OF(named) ? named[index].name : NULL;
}

static const struct key name_key = {.type = KEY_CHOICE, .choice_at = name_at};

json_t *chat_template_spell(json_t *value, const char *end_of_text, const char *path,
                            struct error *error) {
    int index;
    if (json_is_object(value))
        return json_deep_copy(value);
    if (!keys_read_value(value, path, &name_key, &index, error))
        return NULL;
    const struct named_template *own = &named[index];
    json_t *spelled = json_pack("{s:s*, s:b}", "begin", own->begin, "trim", own->trim);
    for (size_t role = 0; chat_role_names[role]; role++) {
        const bool ends_text = own->ends_text && role == ROLE_ASSISTANT && end_of_text;
        json_object_set_new(spelled, chat_role_names[role],
                            json_sprintf("%s%s%s" CONTENT_MARK "%s%s", own->open,
                                         chat_role_names[role], own->middle,
                                         ends_text ? end_of_text : "", own->close));
    }
    return spelled;
}

json_t *chat_template_schema(void) {
    return schema_either(schema_value(&name_key), SCHEMA_OBJECT(keys));
}
