/* The preset `trees`: gradient-boosted trees. Its keys are the engine's, with defaults that suit
 * the table. */
#include "base/json.h"
#include "spec/table_defaults.h"
#include "trees/settings.h"

enum {
    USUAL_ROUNDS = 2000,
    EVALUATION_ROUNDS = 50,
    PATIENCE = 3,
    SCORED_ROWS = 4096, /* at a time */
};

static void fill_training(json_t *spec, json_t *settings, enum mode mode,
                          const struct data_facts *facts) {
    (void)facts;
    spec_fill(spec_fill(spec, "data", json_object()), "batch_size", json_size(SCORED_ROWS));
    json_t *trainer = spec_fill(spec, "trainer", json_object());
    json_t *steps = spec_given(trainer, "train_steps");
    const json_t *rounds = spec_fill(
        settings, "rounds", json_is_number(steps) ? json_incref(steps) : json_size(USUAL_ROUNDS));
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
    .prepare = preset_prepare_table,
    .expand = expand,
    .model_key = "trees",
    .fill_training = fill_training,
};
