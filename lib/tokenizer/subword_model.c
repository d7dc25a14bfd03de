/* The table of the types of model. Any thread. */
#include "tokenizer/subword_model.h"

#include "base/memory.h"
#include "tokenizer/part.h"

enum {
    WORD_BYTES_MAX = 256 << 20
};

static const struct subword_model_type *const types[] = {&wordpiece_model, &bpe_model,
                                                         &unigram_model};

static const char *type_name_at(size_t index) {
    return index < COUNT_OF(types) ? types[index]->name : NULL;
}

/* Older files do not name the type. */
static const struct subword_model_type *infer_type(const json_t *part) {
    if (json_object_get(part, "merges"))
        return &bpe_model;
    return json_is_array(json_object_get(part, "vocab")) ? &unigram_model : &wordpiece_model;
}

bool subword_model_read(struct subword_model *model, json_t *part, struct error *error) {
    size_t index;
    if (!json_object_get(part, "type"))
        model->type = infer_type(part);
    else if (part_read_type(part, "model", type_name_at, &index, error))
        model->type = types[index];
    return model->type && model->type->read(model, part, error);
}

void subword_model_done(struct subword_model *model) {
    if (model->state)
        model->type->free_state(model->state);
    lexicon_done(&model->lexicon);
}

bool subword_model_split(const struct subword_model *model, struct text_view word,
                         struct token_work *work) {
    if (word.size > WORD_BYTES_MAX)
        return fail(work->error, ERROR_BAD_DATA,
                    "the text has a word of %zu bytes; the limit is %d", word.size, WORD_BYTES_MAX);
    return word.size == 0 || model->type->split(model, word, work);
}
