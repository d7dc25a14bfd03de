/* The defaults for cross-validation. Like those for tables, they leave alone whatever they do not
 * understand. */
#include "spec/folds_defaults.h"

#include "base/json.h"
#include "spec/data_spec.h"

void folds_prepare_table(json_t *spec) {
    preset_prepare_table(spec);
    json_t *data = spec_given(spec, "data");
    if (spec_given(data, "evals") || !spec_given(data, "train"))
        return;
    json_t *eval = spec_fill(data, "eval", json_object());
    const bool by_time = spec_given(eval, "time_column"),
               by_group = spec_given(eval, "group_column");
    if (json_object_size(eval) == (size_t)by_time + by_group)
        spec_fill(eval, "folds", json_integer(0));
}

/* Several models of a small table are cheap, and their mean is much better than one. A large table
 * gains more from one model that trains for longer. Rows in time get one fold too, since the models
 * of earlier folds would lack the latest rows. */
size_t folds_for(const struct data_facts *facts) {
    return facts->examples > 100000 || facts->follows_time ? 1 : size_min(facts->examples, 5);
}

void folds_fill_defaults(json_t *spec, const struct data_facts *facts) {
    json_t *set = data_spec_find_folds(spec_given(spec, "data")),
           *model = spec_given(spec, "model");
    if (facts->stored_folds)
        spec_fill(model, "folds", json_size(facts->stored_folds));
    const json_t *folds = json_object_get(set, "folds"), *of_model = spec_given(model, "folds");
    if (!json_is_number(folds))
        return;
    if (json_number_value(folds) == 0)
        json_object_set_new(set, "folds",
                            of_model ? json_deep_copy(of_model) : json_size(folds_for(facts)));
    spec_fill(model, "folds", json_deep_copy(json_object_get(set, "folds")));
}
