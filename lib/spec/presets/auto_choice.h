/* The preset `auto` for data that is no table: it gives way to the model that suits the data, and
 * supplies the settings for which that model has no default. */
#pragma once

#include "base/extension.h"
#include "spec/presets/portfolio.h"

struct auto_kind;

struct auto_choice {
    const struct auto_kind *kind; /* NULL unless `auto` has given way */
    enum effort effort;
};

/* The first step, before an unchecked spec's data is opened. It replaces `auto` by another model,
 * going by the format of the first source. It leaves alone a spec that has another model, a table,
 * or a source that cannot be read. */
bool auto_choice_begin(struct auto_choice *choice, json_t *spec, const struct extension *extensions,
                       struct error *error);

/* The second step, once the data is known. It settles the model for arrays, and writes the loss
 * and the settings for training into `spec`, where it has none. */
bool auto_choice_finish(struct auto_choice *choice, json_t *spec, enum mode mode,
                        const struct data_facts *facts, struct error *error);

/* Tells a run that trains what was picked. NULL if there is nothing to tell. */
const char *auto_choice_warning(const struct auto_choice *choice, enum mode mode);
