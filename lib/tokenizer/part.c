/* What the readers of a tokenizer's parts share. Any thread. */
#include "tokenizer/part.h"

/* A path says how deep a part lies. This leaves room for at least four levels. */
enum {
    SEQUENCE_PATH_MAX = 96
};

bool part_read_type(json_t *part, const char *path, const char *(*name_at)(size_t index),
                    size_t *index, struct error *error) {
    const struct key key = {"type", KEY_CHOICE, .help = "the kind of this part", .required = true,
                            .choice_at = name_at};
    int choice = 0;
    bool ok = keys_read_one(part, path, &key, &choice, error);
    *index = (size_t)choice;
    return ok;
}

bool part_read_options(json_t *part, const char *path, const struct key *keys, void *options,
                       struct error *error) {
    static const struct key type_keys[] = {{"type", KEY_PICKED}, {0}};
    const struct key_set sets[] = {{type_keys}, {keys, options}};
    return keys_read(part, path, sets, 2, error);
}

bool part_read_sequence(json_t *list, const char *path, const char *key,
                        bool (*read)(void *owner, json_t *part, const char *path,
                                     struct error *error),
                        void *owner, struct error *error) {
    if (strlen(path) > SEQUENCE_PATH_MAX)
        return fail_key(error, path, "", "sequences are nested too deeply");
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!read(owner, json_array_get(list, i), key_path("%s.%s[%zu]", path, key, i).text, error))
            return false;
    return true;
}

bool part_read_text(const json_t *value, const char *path, const char *key, struct text_view *text,
                    struct error *error) {
    if (!json_is_string(value) || json_string_length(value) > TOKEN_BYTES_MAX)
        return fail_key(error, path, key, "expected a string of at most %d bytes", TOKEN_BYTES_MAX);
    *text = (struct text_view){json_string_value(value), json_string_length(value)};
    return true;
}
