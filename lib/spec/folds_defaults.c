/* The defaults for cross-validation. Like those for tables, they leave alone whatever they do not
 * understand. */
#include "spec/folds_defaults.h"

#include "base/json.h"
#include "spec/data_spec.h"

/* Several models of a small table are cheap, and their mean is much better than one. A large table
 * gains more from one model that trains for longer. */
size_t folds_for_examples(size_t examples) {
    return examples <= 100000 ? 5 : 1;
}

void folds_fill_defaults(json_t *spec, const struct data_facts *facts) {
    json_t *set = data_spec_find_folds(spec_given(spec, "data")),
           *model = spec_given(spec, "model");
    const json_t *folds = json_object_get(set, "folds"), *of_model = spec_given(model, "folds");
    if (!json_is_number(folds))
        return;
    if (json_number_value(folds) == 0)
        json_object_set_new(set, "folds",
                            of_model ? json_deep_copy(of_model)
                                     : json_size(folds_for_examples(facts->examples)));
    spec_fill(model, "folds", json_deep_copy(json_object_get(set, "folds")));
}
