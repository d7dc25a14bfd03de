/* Reads and checks the spec's `trainer` section. Any thread. */
#include "spec/trainer_spec.h"

#include <string.h>

#include "base/memory.h"
#include "base/schema.h"
#include "base/text.h"
#include "optim/duration.h"

#define AT(member) offsetof(struct trainer_spec, member)

static const char *const evaluate_names[] = {"all", "latest", NULL};
static const char *const precision_names[] = {"float32", "mixed_float16", "mixed_bfloat16", NULL};
static const char *const goal_names[] = {"min", "max", NULL};
static const char *const checkpoint_names[] = {"latest", "best", NULL};

static const struct key keys[] = {
    {"train", KEY_DURATION, AT(train), "the length of the whole run", .positive = true},
    {"steps_per_loop", KEY_SIZE, AT(steps_per_loop), "the steps in one row of metrics",
     .fallback = "100", .min = 1, .max = 1e15},
    {"steps_per_epoch", KEY_NUMBER, AT(steps_per_epoch), "what counts as an epoch", .max = 1e15,
     .positive = true},
    {"eval_every", KEY_DURATION, AT(eval_every), "the interval of evaluations", .positive = true},
    {"evals_per_epoch", KEY_SIZE, AT(evals_per_epoch), "the evaluations in each epoch", .min = 1,
     .max = 1e9},
    {"eval_batches", KEY_SIZE, AT(eval_batches), "the most batches in one evaluation", .min = 1,
     .max = 1e12},
    {"checkpoint_every", KEY_DURATION, AT(checkpoint_every), "the interval of checkpoints",
     .positive = true},
    {"keep_last", KEY_SIZE, AT(keep_last), "how many of the newest checkpoints stay",
     .fallback = "5", .min = 1, .max = 1e9},
    {"keep_every", KEY_DURATION, AT(keep_every), "the interval of checkpoints that stay for good",
     .positive = true},
    {"micro_batches", KEY_SIZE, AT(micro_batches), "the passes that each batch is cut into",
     .fallback = "1", .min = 1, .max = 1 << 20},
    {"precision", KEY_CHOICE, AT(precision), "how activations and their gradients are held",
     .fallback = "\"float32\"", .choices = precision_names},
    {"run_post_eval", KEY_BOOL, AT(run_post_eval), "whether to evaluate the last weights once more",
     .fallback = "false"},
    {"evaluate_checkpoints", KEY_CHOICE, AT(evaluate_checkpoints),
     "which checkpoints a continuous evaluator scores", .fallback = "\"all\"",
     .choices = evaluate_names},
    {"continuous_eval_timeout", KEY_NUMBER, AT(continuous_eval_timeout),
     "the seconds that it waits for a new one", .max = 1e9},
    {0},
};

struct trainer_sections {
    json_t *best, *early_stopping, *init_from, *exports, *checkpoint, *samples;
    json_t *only; /* of init_from */
};

static const struct key part_keys[] = {
    {"best", KEY_OBJECT, offsetof(struct trainer_sections, best),
     "what makes a checkpoint the best"},
    {"early_stopping", KEY_OBJECT, offsetof(struct trainer_sections, early_stopping),
     "when to end a run that has stopped improving"},
    {"init_from", KEY_OBJECT, offsetof(struct trainer_sections, init_from),
     "a file with weights to start from"},
    {"exports", KEY_OBJECT, offsetof(struct trainer_sections, exports),
     "sub-models to write, each a name and a regex"},
    {"checkpoint", KEY_ANY, offsetof(struct trainer_sections, checkpoint),
     "the weights that the mode eval scores: latest (the default), best or a step"},
    {"samples", KEY_OBJECT, offsetof(struct trainer_sections, samples),
     "what a language model generates at each evaluation"},
    {0},
};

static const struct key checkpoint_name_key = {.type = KEY_CHOICE, .choices = checkpoint_names};
static const struct key checkpoint_step_key = {.type = KEY_SIZE, .min = 1, .max = 1e15};

static const struct key best_keys[] = {
    {"metric", KEY_TEXT, AT(best.metric), "a split and a metric, as val/loss", .max = 256},
    {"goal", KEY_CHOICE, AT(best.goal), "which way is better", .choices = goal_names},
    {0},
};

static const struct key early_stopping_keys[] = {
    {"patience", KEY_SIZE, AT(early_stopping.patience),
     "the evaluations in a row without improvement that end the run", .required = true, .min = 1,
     .max = 1e9},
    {"min_delta", KEY_NUMBER, AT(early_stopping.min_delta),
     "the change that an improvement must exceed", .fallback = "0.0", .max = 1e38},
    {0},
};

static const struct key init_keys[] = {
    {"path", KEY_TEXT, AT(init_from.path), "a safetensors or torch.save file", .required = true,
     .max = 4096},
    {0},
};

static const struct key selection_keys[] = {
    {"only", KEY_ANY, offsetof(struct trainer_sections, only), "a regex for the tensors to take"},
    {0},
};

enum {
    SAMPLES_MAX = 16
};

static const struct key sample_keys[] = {
    {"prompts", KEY_LIST, offsetof(struct samples_spec, prompts), "texts to continue", .min = 1,
     .max = SAMPLES_MAX},
    {"conversations", KEY_LIST, offsetof(struct samples_spec, conversations),
     "lists of messages to answer", .min = 1, .max = SAMPLES_MAX},
    {0},
};

static bool read_samples(struct samples_spec *samples, json_t *object, struct error *error) {
    const struct key_set sets[] = {{sample_keys, samples}, {generation_keys, &samples->settings}};
    return keys_read(object, "trainer.samples", sets, COUNT_OF(sets), error) &&
           (!samples->prompts != !samples->conversations ||
            fail_key(error, "trainer", "samples", "needs either prompts or conversations"));
}

static bool read_init_from(struct trainer_spec *trainer, struct trainer_sections *parts,
                           struct error *error) {
    struct init_spec *init = &trainer->init_from;
    struct key_set sets[] = {
        {init_keys, trainer}, {selection_keys, parts}, {weight_naming_keys, NULL}};
    if (!keys_read(parts->init_from, "trainer.init_from", sets, COUNT_OF(sets), error))
        return false;
    if (parts->only && !(init->only = pattern_new(parts->only, "trainer.init_from.only", error)))
        return false;
    return weight_naming_read(&init->naming, parts->init_from, "trainer.init_from", error);
}

static bool read_exports(struct trainer_spec *trainer, json_t *exports, struct error *error) {
    if (json_object_size(exports) > EXPORTS_MAX)
        return fail_key(error, "trainer", "exports", "has %zu entries; the limit is %d",
                        json_object_size(exports), EXPORTS_MAX);
    const char *name;
    json_t *regex;
    json_object_foreach(exports, name, regex) {
        struct key_path path = key_path("trainer.exports.%s", name);
        if (!keys_check_name(name, path.text, error))
            return false;
        if (strcmp(name, "model") == 0 || strcmp(name, "best") == 0 || strstr(name, "-step-"))
            return fail_key(error, path.text, "", "that name is kept for another export");
        struct pattern *pattern = pattern_new(regex, path.text, error);
        if (!pattern)
            return false;
        trainer->exports[trainer->export_count++] = (struct export_spec){name, pattern};
    }
    return true;
}

static bool read_checkpoint(struct chosen_checkpoint *chosen, json_t *value, struct error *error) {
    static const char path[] = "trainer.checkpoint";
    if (json_is_number(value)) {
        chosen->choice = CHECKPOINT_AT_STEP;
        return keys_read_value(value, path, &checkpoint_step_key, &chosen->step, error);
    }
    return keys_read_value(value, path, &checkpoint_name_key, &chosen->choice, error) ||
           fail_hint(error, "give \"latest\", \"best\" or a step, as a number");
}

static bool read_part(struct trainer_spec *trainer, json_t *object, const char *path,
                      const struct key *part, struct error *error) {
    return !object || keys_read(object, path, &(struct key_set){part, trainer}, 1, error);
}

bool trainer_spec_read(struct trainer_spec *trainer, json_t *object, struct error *error) {
    trainer->json = object;
    trainer->best.goal = -1;
    trainer->continuous_eval_timeout = -1;
    struct trainer_sections parts = {0};
    struct key_set sets[] = {{keys, trainer}, {part_keys, &parts}};
    if (!keys_read(object, "trainer", sets, COUNT_OF(sets), error) ||
        !read_part(trainer, parts.best, "trainer.best", best_keys, error) ||
        !read_part(trainer, parts.early_stopping, "trainer.early_stopping", early_stopping_keys,
                   error) ||
        (parts.init_from && !read_init_from(trainer, &parts, error)) ||
        (parts.checkpoint && !read_checkpoint(&trainer->checkpoint, parts.checkpoint, error)) ||
        (parts.samples && !read_samples(&trainer->samples, parts.samples, error)) ||
        !read_exports(trainer, parts.exports, error))
        return false;

    if (trainer->train.unit == DURATION_PERCENT)
        return fail_key(error, "trainer", "train_percent",
                        "the length of the run cannot be a fraction of itself");
    if (trainer->evals_per_epoch && trainer->eval_every.unit)
        return fail_key(error, "trainer", "evals_per_epoch", "%s is given too; keep one of them",
                        duration_key("eval_every", trainer->eval_every).text);
    if (!trainer->evals_per_epoch && !trainer->eval_every.unit) {
        trainer->evals_per_epoch = 1;
        json_object_set_new(object, "evals_per_epoch", json_integer(1));
    }
    return true;
}

void trainer_spec_done(struct trainer_spec *trainer) {
    pattern_free(trainer->init_from.only);
    weight_naming_done(&trainer->init_from.naming);
    for (size_t i = 0; i < trainer->export_count; i++)
        pattern_free(trainer->exports[i].pattern);
}

/* Finds the goal of "<split>/<metric>", and appends what it could have been to `known`. */
static bool find_goal(const char *name, const char *split, const struct metric_list *metrics,
                      enum goal *goal, struct error *known) {
    bool found = false;
    for (size_t i = 0; i <= metrics->count; i++) {
        struct key_path full = key_path("%s/%s", split, i ? metrics->items[i - 1].name : "loss");
        text_append(known->hint, sizeof known->hint, " %s", full.text);
        if (strcmp(name, full.text) == 0) {
            *goal = i ? metrics->items[i - 1].type->goal : GOAL_MIN;
            found = true;
        }
    }
    return found;
}

static const char *deciding_loss(const struct metric_list *metrics) {
    for (size_t i = 0; i < metrics->count; i++)
        if (strcmp(metrics->items[i].type->name, WEIGHTED_LOSS) == 0)
            return metrics->items[i].name;
    return "loss";
}

bool trainer_spec_choose_best(struct trainer_spec *trainer, const json_t *splits,
                              const struct metric_list *metrics, struct error *error) {
    json_t *best = json_object_get(trainer->json, "best");
    if (!best)
        json_object_set_new(trainer->json, "best", best = json_object());
    if (!trainer->best.metric) {
        const char *first = json_string_value(json_array_get(splits, 0));
        json_object_set_new(best, "metric", json_sprintf("%s/%s", first, deciding_loss(metrics)));
        trainer->best.metric = json_string_value(json_object_get(best, "metric"));
    }

    enum goal goal = GOAL_MIN;
    struct error known = {.hint = "this run has"};
    bool found = false;
    for (size_t i = 0; i <= json_array_size(splits); i++) {
        const char *split = json_string_value(json_array_get(splits, i));
        found |= find_goal(trainer->best.metric, split ? split : "train", metrics, &goal, &known);
    }
    if (!found) {
        error_set_key(error, "trainer.best", "metric", "no metric is named \"%s\"",
                      trainer->best.metric);
        return fail_hint(error, "%s", known.hint);
    }
    if (trainer->best.goal < 0) {
        trainer->best.goal = (int)goal;
        json_object_set_new(best, "goal", json_string(goal_names[goal]));
    }
    return true;
}

/* What these lists may hold depends on the model. */
static json_t *any_list_schema(void) {
    return json_pack("{s:s, s:{}}", "type", "array", "items");
}

static json_t *samples_schema(void) {
    json_t *samples = SCHEMA_OBJECT(sample_keys, generation_keys);
    generation_refine_schema(samples);
    schema_refine_items(samples, "prompts",
                        schema_either(schema_type("string"), any_list_schema()));
    schema_refine_items(samples, "conversations", any_list_schema());
    return samples;
}

json_t *trainer_spec_schema(void) {
    json_t *init = SCHEMA_OBJECT(init_keys, selection_keys);
    schema_refine(init, "only", pattern_schema());
    weight_naming_add_schema(init);

    json_t *trainer = SCHEMA_OBJECT(keys, part_keys);
    schema_add(trainer, "train_percent", "refused: a run is no fraction of itself",
               schema_type("null"));
    schema_refine(trainer, "best", SCHEMA_OBJECT(best_keys));
    schema_refine(trainer, "early_stopping", SCHEMA_OBJECT(early_stopping_keys));
    schema_refine(trainer, "init_from", init);
    schema_refine(trainer, "samples", samples_schema());
    schema_refine(trainer, "exports", schema_named(pattern_schema(), EXPORTS_MAX));
    schema_refine(trainer, "checkpoint", chosen_checkpoint_schema());
    return trainer;
}

json_t *chosen_checkpoint_schema(void) {
    return schema_either(schema_value(&checkpoint_name_key), schema_value(&checkpoint_step_key));
}
