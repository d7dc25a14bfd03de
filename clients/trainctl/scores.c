/* Choosing which of a job's scores to show, and formatting them. */
#include "scores.h"

#include <string.h>

#include "base/json.h"
#include "base/text.h"

bool scores_has_best(const json_t *job) {
    return json_is_object(json_object_get(job, "best"));
}

/* Returns the metrics by split, as a new reference. If `best` has no `metrics`, the result holds
 * only the metric by which it was chosen. */
static json_t *metrics_of(const json_t *best) {
    json_t *metrics = json_object_get(best, "metrics");
    if (json_object_size(metrics))
        return json_incref(metrics);
    const char *split = member_text(best, "metric"), *slash = strchrnul(split, '/');
    return json_pack("{s%:{s:O?}}", split, (size_t)(slash - split), slash + (*slash != '\0'),
                     json_object_get(best, "value"));
}

struct phrase scores_of_best(const json_t *job) {
    const json_t *best = json_object_get(job, "best");
    json_t *metrics = metrics_of(best);
    struct phrase text = phrase_format("best at step %s: %s", phrase_member(best, "step").text,
                                       phrase_of(metrics).text);
    json_decref(metrics);
    return text;
}

/* Returns the split that `metric` names, or else the first evaluation split, or else NULL. */
static const char *choose_split(json_t *splits, const char *metric) {
    const char *split, *first = NULL;
    json_t *values;
    json_object_foreach(splits, split, values) {
        const char *rest = text_after(metric, split);
        if (rest && *rest == '/')
            return split;
        if (!first && strcmp(split, "train") != 0)
            first = split;
    }
    return first;
}

struct phrase scores_in_brief(const json_t *job) {
    const json_t *best = json_object_get(job, "best");
    json_t *splits =
        scores_has_best(job) ? metrics_of(best) : json_incref(json_object_get(job, "metrics"));
    const char *split = choose_split(splits, member_text(best, "metric"));
    json_t *values = split ? json_copy(json_object_get(splits, split)) : NULL;
    json_object_del(values, "examples");
    struct phrase text = phrase_of(NULL);
    if (values && scores_has_best(job))
        text = phrase_format("%s %s at step %s", split, phrase_of(values).text,
                             phrase_member(best, "step").text);
    else if (values)
        text = phrase_format("%s %s", split, phrase_of(values).text);
    json_decref(values);
    json_decref(splits);
    return text;
}

size_t scores_show_splits(const char *prefix, json_t *splits) {
    const char *split;
    json_t *values;
    json_object_foreach(splits, split, values) {
        say("%-12s %s", phrase_format("%s%s", prefix, split).text, phrase_of(values).text);
    }
    return json_object_size(splits);
}

size_t scores_show_best(const json_t *job) {
    if (!scores_has_best(job))
        return 0;
    const json_t *best = json_object_get(job, "best");
    bool trains = text_after(member_text(json_object_get(job, "spec"), "mode"), "train") != NULL;
    const bool is_of_trial = *member_text(best, "job");
    say("%-12s %sstep %s, by %s%s", "best",
        is_of_trial ? phrase_format("trial %s, ", phrase_member(best, "trial").text).text : "",
        phrase_member(best, "step").text, member_text(best, "metric"),
        trains ? "; predict and export use these weights" : "");
    if (is_of_trial)
        say_field("  with", phrase_exact(json_object_get(best, "parameters")).text);
    json_t *metrics = metrics_of(best);
    size_t lines = 1 + is_of_trial + scores_show_splits("  ", metrics);
    json_decref(metrics);
    return lines;
}

void scores_show_breakdown(const json_t *job) {
    json_t *members = json_array(), *folds = json_array(), *item;
    size_t i;
    json_array_foreach(json_object_get(job, "members"), i, item) {
        json_t *metrics = json_copy(json_object_get(item, "metrics"));
        json_object_del(metrics, "examples");
        json_array_append_new(
            members, json_pack("{s:s, s:O?, s:o*}", "member", member_text(item, "name"), "weight",
                               json_object_get(item, "weight"), "metrics", metrics));
    }
    json_array_foreach(json_object_get(job, "folds"), i, item) {
        json_array_append_new(folds,
                              json_pack("{s:o, s:O}", "fold", json_size(i + 1), "metrics", item));
    }
    say_spaced_table(members);
    say_spaced_table(folds);
    json_decref(members);
    json_decref(folds);
}
