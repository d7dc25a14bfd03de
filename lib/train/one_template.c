/* Comparing chat templates. */
#include "train/one_template.h"

/* As it is spelled out, or null. */
static const json_t *template_of(const struct preprocessor *preprocessor) {
    const struct prompt_codec *codec = preprocessor->codec;
    return codec && codec->template ? codec->template : json_null();
}

bool one_template_check(const struct dataset_registry *datasets, struct error *error) {
    const struct registered_dataset *first = NULL;
    for (size_t i = 0; i < datasets->count; i++) {
        const struct registered_dataset *item = &datasets->items[i];
        if (!source_has_conversations(item->from->source))
            continue;
        first = first ? first : item;
        if (!json_equal(template_of(dataset_preprocessor(item->dataset)),
                        template_of(dataset_preprocessor(first->dataset))))
            return fail_key(error, item->from->path.text, "template", "differs from that of %s",
                            first->from->path.text) ||
                   fail_hint(error, "a run has one; give it to the first source");
    }
    return true;
}

bool one_template_check_kept(const struct dataset *dataset, const struct preprocessor *stored,
                             struct error *error) {
    if (!stored || json_equal(template_of(dataset_preprocessor(dataset)), template_of(stored)))
        return true;
    error_set(error, ERROR_CONFLICT, "differs from the checkpoint's, which the run has to keep");
    error_set_hint(error, "to go on with another, start a new run with trainer.init_from");
    return fail_at(error, "data.train", "template");
}
