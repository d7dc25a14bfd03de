/* A pretrained model, in Hugging Face's layout: what it reads, which layers it has, and where their
 * weights are. One thread at a time may use it.
 *
 * It is opened from its folder when a run begins. From then on, the assets that are stored with the
 * run tell all but the weights, so the folder is not needed again. */
#pragma once

#include "base/field.h"
#include "params/tuning.h"
#include "pretrained/image_processor.h"
#include "pretrained/overlay.h"
#include "pretrained/sentence_pooling.h"

#define SPECIAL_TOKENS_FILE "special_tokens_map.json"

struct pretrained {
    struct path path; /* for messages */
    struct assets *assets;
    struct model_folder folder; /* zeroed if it was opened from assets */
    struct overlay *overlay;    /* NULL unless the folder is another trainer's checkpoint */

    const struct architecture *architecture;
    json_t *config_json;
    struct model_config config;
    struct sentence_pooling pooling;
    struct image_processor processor;
    struct pretrained_inputs inputs;
    size_t length_max;            /* the tokens that it has positions for */
    struct model_outputs outputs; /* set by pretrained_use_as_is */
};

/* Reads the small files and the headers of the weights. Borrows `opener` and `stop`, which may be
 * NULL. Errors are laid at `model.pretrained`, and any fault of a file is ERROR_BAD_DATA. */
struct pretrained *pretrained_open(const struct opener *opener, const char *path,
                                   const atomic_bool *stop, struct error *error);
/* The same for another trainer's checkpoint. Errors keep their codes, and name no key. */
struct pretrained *pretrained_open_checkpoint(const struct opener *opener,
                                              const struct checkpoint_place *place,
                                              const atomic_bool *stop, struct error *error);
/* Keeps a reference to the assets. */
struct pretrained *pretrained_from_assets(const struct assets *assets, const char *path,
                                          struct error *error);
void pretrained_close(struct pretrained *pretrained);

/* Makes an error that is set one of the folder's. Returns false. */
bool pretrained_blame(const struct pretrained *pretrained, struct error *error);

/* Looks for a tensor under any name that it may have, also in a checkpoint's base. One that belongs
 * to the task's head is `outside` of the body. */
struct found_tensor pretrained_find(const struct pretrained *pretrained, const char *name,
                                    bool outside);

/* For a model that is evaluated without training: if it has a head, its outputs become the classes
 * of the data that is read for it. With `sigmoids`, each output is a yes or a no of its own,
 * whatever the config says. */
void pretrained_use_as_is(struct pretrained *pretrained, bool sigmoids);

static inline bool pretrained_reads_text(const struct pretrained *pretrained) {
    return !pretrained->architecture->image_processor;
}

/* Whether it predicts the next token of a text. */
static inline bool pretrained_is_decoder(const struct pretrained *pretrained) {
    return pretrained->architecture->causal_class != NULL;
}

/* Whether its head is one for tokens, in a model whose loss has that `vocabulary`. */
static inline bool pretrained_predicts_tokens(const struct pretrained *pretrained,
                                              size_t vocabulary) {
    return pretrained_is_decoder(pretrained) || (vocabulary && pretrained_reads_text(pretrained));
}

/* What a model is to do, as far as its layers depend on that. */
struct pretrained_task {
    const struct field *fields; /* FIELD_COUNT of them */
    bool of_tokens; /* it predicts masked or next tokens, and not `outputs` for each example */
    size_t outputs;
    enum tune tune;
};

/* Says that a decoder cannot learn from a table. Returns false. */
bool pretrained_refuse_table(const struct pretrained *pretrained, struct error *error);
/* Fails unless the model can read such fields, and has a head for the task. */
bool pretrained_check_task(const struct pretrained *pretrained, const struct pretrained_task *task,
                           struct error *error);
/* The caller gives the result to blueprint_done. */
struct blueprint pretrained_blueprint(const struct pretrained *pretrained,
                                      const struct pretrained_task *task);
/* Its layers up to the one vector that a head would read of a text, as a new reference. */
json_t *pretrained_frozen_body(const struct pretrained *pretrained);
