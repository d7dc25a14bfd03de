/* The defaults for tables. They work on a spec that has not been checked, and leave alone whatever
 * they do not understand, for its reader to refuse. docs/reference/benchmarks.md says how well they
 * do. */
#include "spec/table_defaults.h"

#include "base/json.h"
#include "base/memory.h"
#include "engine/engine.h"
#include "spec/patch.h"

enum {
    BATCH_SIZE_MIN = 32
};

/* Returns the `units` of the model's last layer, or 0 if it states none. */
static double last_units(const json_t *model) {
    const json_t *layers = json_object_get(model, "layers");
    return json_number_value(
        json_object_get(json_array_get(layers, json_array_size(layers) - 1), "units"));
}

static bool judges_classes(const json_t *metric) {
    static const char *const names[] = {"accuracy",  "top_k_accuracy", "auc", "auc_pr",
                                        "precision", "recall",         "f1"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (spec_is_a(metric, names[i]))
            return true;
    return false;
}

/* Infers the task from the loss, the metrics or the model. */
static enum task task_of(const json_t *spec) {
    const json_t *loss = spec_given(spec, "loss"), *metrics = spec_given(spec, "metrics"),
                 *model = spec_given(spec, "model");
    if (spec_is_a(loss, "softmax_cross_entropy") || spec_is_a(loss, "sigmoid_cross_entropy"))
        return TASK_CLASSIFICATION;
    if (spec_is_a(loss, "mse") || spec_is_a(loss, "mae") || spec_is_a(loss, "huber") ||
        spec_is_a(loss, "quantile"))
        return TASK_REGRESSION;
    for (size_t i = 0; i < json_array_size(metrics); i++) {
        const json_t *metric = json_array_get(metrics, i);
        if (spec_is_a(metric, "rmse") || spec_is_a(metric, "mae") || spec_is_a(metric, "r2"))
            return TASK_REGRESSION;
        if (judges_classes(metric))
            return TASK_CLASSIFICATION;
    }
    if (last_units(model) > 1)
        return TASK_CLASSIFICATION;
    const struct preset *preset = preset_of(model);
    return last_units(model) == 1 || (preset && preset->has_one_output) ? TASK_ONE_OUTPUT
                                                                        : TASK_INFERRED;
}

void data_spec_take_model(struct data_spec *data, const json_t *spec) {
    data->table.task = task_of(spec);
    data->table.has_one_class = spec_is_a(spec_given(spec, "loss"), "softmax_cross_entropy");
    data->table.layers = json_object_get(json_object_get(spec, "model"), "layers");
}

/* Small tables get small batches, and so more steps. Large tables get batches that are worth
 * sharing among threads. */
static size_t choose_batch_size(size_t examples) {
    size_t size = BATCH_SIZE_MIN;
    while (size < 1024 && 4 * size * size <= 8 * examples)
        size *= 2;
    return size;
}

double defaults_choose_epochs(const struct data_facts *facts, double least, double most) {
    return fmin(fmax(2000 / sqrt((double)facts->examples), least), most);
}

static bool has_duration(const json_t *object, const char *stem) {
    for (enum duration_unit unit = DURATION_STEPS; unit <= DURATION_PERCENT; unit++)
        if (spec_given(object, key_path("%s%s", stem, duration_ending(unit)).text))
            return true;
    return false;
}

static bool can_stop_early(const json_t *spec, enum mode mode) {
    const json_t *evals = spec_given(spec_given(spec, "data"), "evals");
    return mode == MODE_TRAIN_AND_EVAL && (!evals || json_object_size(evals));
}

/* A length that the user gives is run to its end, so early stopping is added only to the default
 * length. */
void defaults_fill_length(json_t *spec, enum mode mode, double epochs, int evaluations) {
    json_t *trainer = spec_fill(spec, "trainer", json_object());
    if (spec_given(spec, "stages") || has_duration(trainer, "train"))
        return;
    spec_fill(trainer, "train_epochs", json_real(ceil(epochs)));
    if (!has_duration(trainer, "eval_every") && !spec_given(trainer, "evals_per_epoch"))
        spec_fill(trainer, "eval_every_percent", json_real(1.0 / evaluations));
    if (can_stop_early(spec, mode))
        spec_fill(trainer, "early_stopping", json_pack("{s:i}", "patience", evaluations * 2 / 5));
}

void defaults_fill_steps(json_t *spec, enum mode mode, double steps, size_t interval,
                         size_t patience) {
    json_t *trainer = spec_fill(spec, "trainer", json_object());
    spec_fill(trainer, "steps_per_epoch", json_size(interval));
    if (has_duration(trainer, "train") || !(steps >= 1 && steps < 0x1p53))
        return;
    spec_fill(trainer, "train_steps", json_size((size_t)steps));
    if (patience && can_stop_early(spec, mode))
        spec_fill(trainer, "early_stopping", json_pack("{s:o}", "patience", json_size(patience)));
}

void defaults_fill_optimizer(json_t *spec, const struct preset *preset,
                             const struct data_facts *facts) {
    json_t *optimizer = spec_fill(spec, "optimizer", json_object()), *value;
    if (spec_given(optimizer, "type") && !spec_is_a(optimizer, "adamw"))
        return;
    double batch_size =
        fmax(json_number_value(spec_given(spec_given(spec, "data"), "batch_size")), 1);
    json_t *usual = preset->optimizer && !spec_given(optimizer, "type") &&
                            !spec_given(optimizer, "learning_rate")
                        ? preset->optimizer(facts, batch_size)
                        : json_pack("{s:f, s:f}", "learning_rate", 0.003, "weight_decay", 0.05);
    const char *key;
    json_object_foreach(usual, key, value) {
        spec_fill(optimizer, key, json_incref(value));
    }
    json_decref(usual);
    spec_fill(optimizer, "schedule",
              json_pack("{s:s, s:f}", "type", "cosine", "warmup_percent", 0.05));
}

void defaults_fill_loss(json_t *spec, const struct data_facts *facts) {
    const struct field *labels = &facts->fields[FIELD_LABELS];
    if (labels->shape.rank > 0) {
        spec_fill(spec, "loss", json_string("sigmoid_cross_entropy"));
        spec_fill(spec, "metrics", json_pack("[ss]", "accuracy", "f1"));
    } else if (facts->encoder ? !encoder_classes(facts->encoder) : labels->spread > 0) {
        spec_fill(spec, "loss", json_string("mse"));
        spec_fill(spec, "metrics", json_pack("[sss]", "rmse", "mae", "r2"));
    }
}

/* The plain loss would choose a step at which the model has overfitted the weights away. */
static void add_weighted_loss(json_t *spec) {
    const json_t *data = spec_given(spec, "data");
    json_t *metrics = spec_given(spec, "metrics");
    bool wanted = (spec_given(data, "weight_column") || spec_given(data, "class_weights")) &&
                  json_array_size(metrics) < METRICS_MAX;
    for (size_t i = 0; i < json_array_size(metrics); i++)
        wanted &= !spec_is_a(json_array_get(metrics, i), WEIGHTED_LOSS);
    if (wanted)
        json_array_append_new(metrics, json_string(WEIGHTED_LOSS));
}

void table_fill_defaults(json_t *spec, enum mode mode, const struct data_facts *facts) {
    json_t *first = patch_complete(spec, NULL, 0);
    const json_t *model = spec_given(first, "model");
    const bool text = encoder_text(facts->encoder) != NULL;
    const struct preset *named = preset_of(model) ? preset_of(model) : preset_of_engine(model);
    const struct preset *preset = named ? named : text ? &bert_preset : &tabular_preset;
    const struct engine_type *engine = engine_type_for(model);
    if (!spec_given(model, engine->model_key) && !spec_given(model, "preset"))
        spec_fill(spec_fill(spec, "model", json_object()), "preset", json_string(preset->name));

    size_t classes = encoder_classes(facts->encoder);
    bool one_logit = classes == 2 && last_units(model) != 2;
    spec_fill(spec, "loss",
              json_string(!classes    ? "mse"
                          : one_logit ? "sigmoid_cross_entropy"
                                      : "softmax_cross_entropy"));
    spec_fill(spec, "metrics",
              !classes       ? json_pack("[sss]", "rmse", "mae", "r2")
              : classes == 2 ? json_pack("[ss]", "accuracy", "auc")
                             : json_pack("[s]", "accuracy"));
    json_t *own = spec_given(spec, "model");
    if (preset->fill_training) {
        add_weighted_loss(spec);
        preset->fill_training(
            spec, preset_of(own) || !preset->model_key ? own : spec_given(own, preset->model_key),
            mode, facts);
    }
    spec_fill(spec_fill(spec, "data", json_object()), "batch_size",
              json_size(text ? BATCH_SIZE_MIN : choose_batch_size(facts->examples)));
    if (mode_trains(mode) && !preset->fill_training) {
        if (engine->takes_optimizer)
            defaults_fill_optimizer(spec, preset, facts);
        defaults_fill_length(spec, mode,
                             preset->epoch_scale * defaults_choose_epochs(facts, 2, 100),
                             USUAL_EVALUATIONS);
    }
    json_decref(first);
}
