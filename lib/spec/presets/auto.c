/* The preset `auto` for a table: an ensemble of a fixed portfolio, scaled to the table. */
#include "base/folds.h"
#include "base/json.h"
#include "spec/folds_defaults.h"
#include "spec/presets/portfolio.h"
#include "spec/table_defaults.h"

enum {
    USUAL_STEPS = 32,
    EVALUATIONS = 4,
    SCORED_ROWS = 1024, /* at a time */
};

static const char *const effort_names[] = {"quick", "normal", "thorough", NULL};

static const struct key keys[] = {
    {"effort", KEY_CHOICE, 0, "how much work goes into the model", .fallback = "\"normal\"",
     .choices = effort_names},
    {0},
};

static void fill_training(json_t *spec, json_t *settings, enum mode mode,
                          const struct data_facts *facts) {
    (void)facts;
    spec_fill(spec_fill(spec, "data", json_object()), "batch_size", json_size(SCORED_ROWS));
    const json_t *given = spec_given(settings, "steps");
    const double steps = json_is_number(given) ? json_number_value(given) : USUAL_STEPS;
    if (!mode_trains(mode))
        return;
    defaults_fill_steps(spec, mode, steps, (size_t)fmax(ceil(steps / EVALUATIONS), 1), 0);
    spec_fill(spec_given(spec, "trainer"), "keep_last", json_integer(1));
}

static bool expand(const struct draft *draft, const void *settings, struct error *error) {
    (void)error;
    const json_t *given = spec_fill(draft->model, "folds", json_size(folds_for(draft->facts)));
    const size_t folds = (size_t)fmin(fmax(json_number_value(given), 1), FOLDS_MAX);
    json_object_set_new(
        draft->model, "ensemble",
        json_pack("{s:o}", "members", portfolio_for(draft, *(const enum effort *)settings, folds)));
    return true;
}

const struct preset auto_preset = {
    .name = "auto",
    .keys = keys,
    .settings_size = sizeof(enum effort),
    .needs_table = true,
    .prepare = folds_prepare_table,
    .expand = expand,
    .model_key = "ensemble",
    .fill_training = fill_training,
};
