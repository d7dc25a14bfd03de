/* A run's progress, its best and its patience. Owned by the job's thread. */
#include "train/progress.h"

#include <math.h>
#include <string.h>

#include "base/json.h"

void progress_init(struct progress *progress) {
    *progress = (struct progress){.logs = json_object(), .reference = NAN};
}

void progress_done(struct progress *progress) {
    json_decref(progress->logs);
    json_decref(progress->best_metrics);
    json_decref(progress->best_breakdown);
}

void progress_set_breakdown(struct progress *progress, const json_t *breakdown) {
    json_decref(progress->best_breakdown);
    progress->best_breakdown = json_object_size(breakdown) ? json_deep_copy(breakdown) : NULL;
}

static void set_best_metrics(struct progress *progress, const json_t *metrics) {
    json_decref(progress->best_metrics);
    progress->best_metrics = json_is_object(metrics) ? json_deep_copy(metrics) : NULL;
}

/* What the best is measured by. */
static json_t *best_criterion(const struct trainer_spec *trainer) {
    const json_t *best = json_object_get(trainer->json, "best");
    return best ? json_deep_copy(best) : json_null();
}

json_t *progress_to_json(const struct progress *progress, const struct trainer_spec *trainer) {
    json_t *json = json_object();
    json_object_set_new(json, "total_steps", json_size(progress->total_steps));
    json_object_set_new(json, "rate", json_measure(progress->rate));
    json_object_set_new(json, "position", json_size(progress->position));
    json_object_set_new(json, "loop_begin", json_size(progress->loop_begin));
    json_object_set_new(json, "unsettled", json_boolean(progress->loop_end_pending));
    json_object_set_new(json, "logs", json_deep_copy(progress->logs));
    json_object_set_new(json, "best_by", best_criterion(trainer));
    json_object_set_new(json, "best_step", json_size(progress->best_step));
    json_object_set_new(json, "best_value", json_measure(progress->best_value));
    if (progress->best_step && progress->best_metrics)
        json_object_set_new(json, "best_metrics", json_deep_copy(progress->best_metrics));
    if (progress->best_step && progress->best_breakdown)
        json_object_set_new(json, "best_breakdown", json_deep_copy(progress->best_breakdown));
    json_object_set_new(json, "reference", json_measure(progress->reference));
    json_object_set_new(json, "stale_evals", json_size(progress->stale_evals));
    json_object_set_new(json, "stopped_early", json_boolean(progress->stopped_early));
    return json;
}

static uint64_t count_at(const json_t *object, const char *key) {
    json_int_t count = json_integer_value(json_object_get(object, key));
    return count > 0 ? (uint64_t)count : 0;
}

bool progress_from_json(struct progress *progress, const json_t *json, uint64_t step,
                        const struct trainer_spec *trainer) {
    const json_t *logs = json_object_get(json, "logs");
    if (!json_is_object(logs) || count_at(json, "loop_begin") > step)
        return false;
    progress->step = step;
    progress->total_steps = count_at(json, "total_steps");
    progress->rate = json_measure_value(json_object_get(json, "rate"));
    progress->position = count_at(json, "position");
    progress->loop_begin = count_at(json, "loop_begin");
    progress->loop_end_pending = json_is_true(json_object_get(json, "unsettled"));
    json_object_update_new(progress->logs, json_deep_copy(logs));

    json_t *best_by = best_criterion(trainer);
    if (json_equal(best_by, json_object_get(json, "best_by"))) {
        progress->best_step = count_at(json, "best_step");
        progress->best_value = json_measure_value(json_object_get(json, "best_value"));
        set_best_metrics(progress, json_object_get(json, "best_metrics"));
        progress_set_breakdown(progress, json_object_get(json, "best_breakdown"));
        progress->reference = json_measure_value(json_object_get(json, "reference"));
        progress->stale_evals = count_at(json, "stale_evals");
        progress->stopped_early = json_is_true(json_object_get(json, "stopped_early"));
    }
    json_decref(best_by);
    return true;
}

uint64_t progress_stored_best_step(const json_t *json) {
    return count_at(json, "best_step");
}

void progress_record_results(struct progress *progress, json_t *results,
                             const struct trainer_spec *trainer, bool may_stop) {
    /* An earlier stage may have had other sets. */
    json_t *logs = json_pack("{s:O*}", "train", json_object_get(progress->logs, "train"));
    json_object_update(logs, results);
    json_decref(progress->logs);
    progress->logs = logs;
    if (!trainer->best.metric)
        return;
    const char *metric = trainer->best.metric, *slash = strchr(metric, '/');
    const json_t *split = json_object_getn(progress->logs, metric, (size_t)(slash - metric));
    double value = json_measure_value(json_object_get(split, slash + 1));
    double sign = trainer->best.goal == GOAL_MAX ? 1 : -1;

    if (!isnan(value) && (!progress->best_step || sign * value > sign * progress->best_value)) {
        progress->best_step = progress->step;
        progress->best_value = value;
        set_best_metrics(progress, results);
    }
    if (!may_stop || !trainer->early_stopping.patience)
        return;
    if (!isnan(value) && (isnan(progress->reference) || sign * (value - progress->reference) >
                                                            trainer->early_stopping.min_delta)) {
        progress->reference = value;
        progress->stale_evals = 0;
    } else {
        progress->stopped_early = ++progress->stale_evals >= trainer->early_stopping.patience;
    }
}

void progress_forget_best(struct progress *progress) {
    progress->best_step = 0;
    progress->reference = NAN;
    progress->stale_evals = 0;
}

json_t *progress_best(const struct progress *progress, const struct trainer_spec *trainer) {
    if (!progress->best_step)
        return NULL;
    json_t *best =
        json_pack("{s:o, s:s, s:o, s:o*}", "step", json_size(progress->best_step), "metric",
                  trainer->best.metric, "value", json_measure(progress->best_value), "metrics",
                  json_deep_copy(progress->best_metrics));
    if (progress->best_breakdown)
        json_object_update_new(best, json_deep_copy(progress->best_breakdown));
    return best;
}

json_t *progress_metrics(const struct progress *progress) {
    json_t *metrics = json_object(), *values, *value;
    const char *split, *name;
    json_object_foreach(progress->logs, split, values) {
        json_object_foreach(values, name, value) {
            struct key_path full =
                strcmp(split, "train") == 0 ? key_path("%s", name) : key_path("%s/%s", split, name);
            json_object_set_new(metrics, full.text, json_deep_copy(value));
        }
    }
    return metrics;
}
