/* An evaluator's best checkpoint, and the runs that have none or forget it. Any thread. */
#include "train/best.h"

#include <math.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"

#define UNCHECKED "nothing checks for overfitting, and the last weights are served"

/* Reads `trainer`'s `best` into `criterion`, which then borrows from `criterion->json`. Returns
 * whether the results have that metric. */
static bool read_criterion(struct trainer_spec *criterion, const json_t *trainer, json_t *results,
                           const struct metric_list *metrics) {
    json_t *splits = json_array(), *values;
    const char *split;
    json_object_foreach(results, split, values) {
        json_array_append_new(splits, json_string(split));
    }
    json_t *section = json_pack("{s:o*}", "best", json_deep_copy(json_object_get(trainer, "best")));
    struct error unfit;
    *criterion = (struct trainer_spec){0};
    bool found = trainer_spec_read(criterion, section, &unfit) &&
                 trainer_spec_choose_best(criterion, splits, metrics, &unfit) &&
                 !text_after(criterion->best.metric, "train/");
    json_decref(splits);
    if (!found)
        json_decref(section);
    return found;
}

static void keep_if_better(json_t **best, json_t *results, const struct trainer_spec *criterion,
                           uint64_t step) {
    const char *metric = criterion->best.metric, *slash = strchr(metric, '/');
    const json_t *split = json_object_getn(results, metric, (size_t)(slash - metric));
    double value = json_measure_value(json_object_get(split, slash + 1));
    double held = json_measure_value(json_object_get(*best, "value"));
    /* An earlier stage may have had other sets. */
    const char *held_metric = json_string_value(json_object_get(*best, "metric"));
    bool comparable = held_metric && strcmp(held_metric, metric) == 0;
    if (isnan(value) ||
        (comparable && (criterion->best.goal == GOAL_MAX ? value <= held : value >= held)))
        return;
    json_decref(*best);
    *best = json_pack("{s:o, s:s, s:o, s:o}", "step", json_size(step), "metric", metric, "value",
                      json_measure(value), "metrics", json_deep_copy(results));
}

void best_update(json_t **best, json_t *results, uint64_t step, const struct spec *spec,
                 const json_t *trained_with) {
    const json_t *sections[] = {spec->trainer.json, json_object_get(trained_with, "trainer"), NULL};
    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        struct trainer_spec criterion;
        if ((sections[i] && !json_object_get(sections[i], "best")) ||
            !read_criterion(&criterion, sections[i], results, &spec->metrics))
            continue;
        keep_if_better(best, results, &criterion, step);
        trainer_spec_done(&criterion);
        json_decref(criterion.json);
        return;
    }
}

static bool scores_conversations(const struct data_spec *data) {
    const struct source *own = data->evals[0].from.source;
    return source_has_conversations(own ? own : data->train.source);
}

bool best_starts_anew(const struct stage_spec *stage, const struct stage_spec *before) {
    return stage->data.eval_count && before->data.eval_count &&
           scores_conversations(&stage->data) != scores_conversations(&before->data);
}

/* A run is started from its resolved spec, where only these units tell of a table's default length,
 * which counts on early stopping. */
static bool has_default_length(const struct experiment *experiment) {
    const struct trainer_spec *trainer = &experiment->spec->trainer;
    return data_facts_give_defaults(&experiment->probe.facts) &&
           trainer->train.unit == DURATION_EPOCHS && trainer->eval_every.unit == DURATION_PERCENT;
}

const char *best_absence_warning(const struct experiment *experiment) {
    const struct spec *spec = experiment->spec;
    const struct stage_spec *last = &spec->stages[spec->stage_count - 1];
    if (!last->data.eval_count && json_object_get(json_object_get(last->json, "data"), "evals"))
        return "data.evals is empty, so " UNCHECKED "; to hold some examples out, give data.eval";
    if (spec->job.mode == MODE_TRAIN && has_default_length(experiment))
        return "the mode \"train\" makes no evaluations, so " UNCHECKED
               "; the mode \"train_and_eval\" stops early and serves the best";
    return NULL;
}
