/* The preset `trees`: gradient-boosted trees. Its keys are the engine's, with defaults that suit
 * the table. */
#include "spec/presets/trees.h"

#include "base/json.h"
#include "spec/folds_defaults.h"
#include "spec/table_defaults.h"
#include "trees/settings.h"

enum {
    EVALUATION_ROUNDS = 50,
    PATIENCE = 3,
    SCORED_ROWS = 4096, /* at a time */
    MANY_ROWS = 100000,
    /* A tree of a wider table sees only a part of it, which costs little accuracy. */
    SEEN_COLUMNS_MAX = 100,
};

static json_t *rounded(double value) {
    return json_real(round(value * 1000) / 1000);
}

/* A large table needs more from each tree, and has the rows to fit larger ones. A run that is too
 * short for the usual rate gets a higher one. */
void trees_fill_settings(json_t *settings, const struct data_facts *facts) {
    const double examples = (double)facts->examples;
    const double rounds = fmax(json_number_value(spec_given(settings, "rounds")), 1);
    const double columns = (double)(shape_size(&facts->fields[FIELD_INPUTS].shape) +
                                    facts->fields[FIELD_CATEGORIES].column_count);
    const bool by_leaf =
        spec_given(settings, "leaves") || spec_is_a(spec_given(settings, "growth"), "leaf");
    const double rate = fmin(fmax(0.05 * sqrt(examples / 4000), 0.04), 0.1) * (by_leaf ? 0.6 : 1);
    const double haste = sqrt(fmax(TREES_USUAL_ROUNDS / rounds, 1));
    const double seen = fmin(fmax(SEEN_COLUMNS_MAX / columns, 0.1), by_leaf ? 0.5 : 1);
    spec_fill(settings, "learning_rate", rounded(fmin(rate * haste, 0.3)));
    spec_fill(settings, "column_fraction", rounded(seen));
    spec_fill(settings, "bins", json_size(examples < 10000 ? 128 : BINS_MAX));
    spec_fill(settings, "split_noise", json_real(1));
    if (by_leaf) {
        spec_fill(settings, "leaves", json_size(examples < MANY_ROWS ? 31 : 127));
        spec_fill(settings, "min_leaf_rows", json_size(examples < MANY_ROWS ? 10 : 40));
        spec_fill(settings, "row_fraction", json_real(0.8));
    } else {
        spec_fill(settings, "depth", json_size(examples < MANY_ROWS ? 6 : 8));
    }
}

static void fill_training(json_t *spec, json_t *settings, enum mode mode,
                          const struct data_facts *facts) {
    spec_fill(spec_fill(spec, "data", json_object()), "batch_size", json_size(SCORED_ROWS));
    json_t *steps = spec_given(spec_given(spec, "trainer"), "train_steps");
    const json_t *rounds =
        spec_fill(settings, "rounds",
                  json_is_integer(steps) ? json_copy(steps) : json_size(TREES_USUAL_ROUNDS));
    if (preset_of(settings))
        trees_fill_settings(settings, facts);
    if (mode_trains(mode) && json_is_number(rounds))
        defaults_fill_steps(spec, mode, json_number_value(rounds), EVALUATION_ROUNDS, PATIENCE);
}

static bool expand(const struct draft *draft, const void *given, struct error *error) {
    (void)given, (void)error;
    json_t *settings = json_deep_copy(draft->options);
    json_object_del(settings, "preset");
    json_object_del(settings, "folds");
    json_object_set_new(draft->model, "trees", settings);
    return true;
}

const struct preset trees_preset = {
    .name = "trees",
    .keys = tree_keys,
    .settings_size = sizeof(struct tree_settings),
    .needs_table = true,
    .prepare = folds_prepare_table,
    .expand = expand,
    .model_key = "trees",
    .fill_training = fill_training,
};
