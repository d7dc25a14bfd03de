/* The options of Metaspace, in their old and new spellings. Any thread. */
#include "tokenizer/metaspace.h"

#include "base/text.h"

struct metaspace_options {
    const char *replacement;
    enum metaspace_prefix prepend_scheme;
    bool add_prefix_space, split;
};

#define AT(member) offsetof(struct metaspace_options, member)

static const char *const schemes[] = {"always", "first", "never", NULL};

static const struct key keys[] = {
    {"replacement", KEY_TEXT, AT(replacement), "the mark for a space", .required = true, .max = 4},
    {"prepend_scheme", KEY_CHOICE, AT(prepend_scheme), .choices = schemes},
    {"add_prefix_space", KEY_BOOL, AT(add_prefix_space), .fallback = "true"},
    {"split", KEY_BOOL, AT(split), .fallback = "true"},
    {"str_rep", KEY_PICKED}, /* the replacement once more */
    {0},
};

bool metaspace_read(struct metaspace *metaspace, json_t *part, const char *path,
                    struct error *error) {
    struct metaspace_options options = {0};
    if (!part_read_options(part, path, keys, &options, error))
        return false;
    struct text_view mark = view_of(options.replacement);
    if (view_character_end(mark, 0) != mark.size)
        return fail_key(error, path, "replacement", "expected a single character");
    *metaspace = (struct metaspace){
        .prefix = options.add_prefix_space ? options.prepend_scheme : METASPACE_NEVER,
        .split = options.split,
    };
    text_format(metaspace->mark, sizeof metaspace->mark, "%s", options.replacement);
    return true;
}
