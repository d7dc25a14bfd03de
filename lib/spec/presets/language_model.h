/* What the presets `gpt` and `bert` share. */
#pragma once

#include "data/text/language.h"
#include "spec/preset.h"

struct language_model {
    size_t width, depth, heads, mlp_width;
    double dropout;
};

extern const struct key language_model_keys[];

/* For a preset's `prepare`. It leaves a spec for a table alone. */
void language_model_prepare(json_t *spec, enum objective objective);
/* For a preset's `optimizer`. */
json_t *language_model_optimizer(const struct data_facts *facts, double batch_size);

/* The layers "tokens", "positions", "blocks" and "norm". */
bool language_model_add_encoder(const struct draft *draft, const struct language_model *model,
                                bool causal, struct error *error);
/* Those and "unembedding", if the data is text with that objective. */
bool language_model_expand(const struct draft *draft, const struct language_model *model,
                           enum objective objective, struct error *error);

/* Takes the first source of an unchecked `data` for text with that objective, if it may be text,
 * and then returns it. */
json_t *language_model_claim_source(json_t *data, enum objective objective);
