/* Reading the parts of a tokenizer.json: objects that have a `type`, and options that depend on it.
 * Errors are those of base/keys.h, and name a place in the file. */
#pragma once

#include "base/keys.h"
#include "tokenizer/text_view.h"

enum {
    /* The longest token, and the longest text in an option. It bounds the work at each byte. */
    TOKEN_BYTES_MAX = 1024,
};

/* Finds the part's type among those that `name_at` lists. */
bool part_read_type(json_t *part, const char *path, const char *(*name_at)(size_t index),
                    size_t *index, struct error *error);
/* `keys` may be NULL, for a type that has no options. */
bool part_read_options(json_t *part, const char *path, const struct key *keys, void *options,
                       struct error *error);

/* Calls `read` for each of the parts that a Sequence lists under `key`. */
bool part_read_sequence(json_t *list, const char *path, const char *key,
                        bool (*read)(void *owner, json_t *part, const char *path,
                                     struct error *error),
                        void *owner, struct error *error);

/* Borrows a string, which unlike a KEY_TEXT may be empty. `value` is found at `path`.`key`. */
bool part_read_text(const json_t *value, const char *path, const char *key, struct text_view *text,
                    struct error *error);
