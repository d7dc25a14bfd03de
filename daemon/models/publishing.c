/* The comparison is made without a lock. If another version has become current meanwhile, it is
 * made again, with that one. */
#include "daemon/models/publishing.h"

#include <string.h>

#include "base/json.h"
#include "base/stop.h"
#include "checkpoint/weights_export.h"
#include "daemon/models/weights_source.h"
#include "eval/comparison.h"

/* Takes the last three, which may be NULL. */
static json_t *describe(const struct publishing *publishing, json_t *version, json_t *reason,
                        json_t *comparison) {
    return json_pack("{s:s, s:o?, s:o?, s:o?}", "model", publishing->spec->model, "version",
                     version, "reason", reason, "comparison", comparison);
}

static json_t *find_own_version(const struct publishing *publishing) {
    struct error unreadable;
    json_t *model = registry_describe(publishing->registry, publishing->spec->model, &unreadable);
    json_t *versions = json_object_get(model, "versions"), *published = NULL;
    for (size_t i = 0; !published && i < json_array_size(versions); i++) {
        const json_t *version = json_array_get(versions, i);
        const char *job = json_string_value(json_object_get(version, "job"));
        if (job && strcmp(job, publishing->setup->owner) == 0 &&
            json_is_true(json_object_get(version, "published")))
            published = describe(publishing, json_incref(json_object_get(version, "version")), NULL,
                                 json_incref(json_object_get(version, "comparison")));
    }
    json_decref(model);
    return published;
}

/* What the current version has to say against the new one. */
struct challenge {
    size_t current;     /* 0 if there is none */
    json_t *comparison; /* or NULL */
    json_t *objection;  /* a string, or NULL */
};

static void take_comparison(struct challenge *challenge, const struct comparison *comparison) {
    const bool is_in_doubt = comparison->is_unchecked || comparison->may_have_changed;
    challenge->comparison =
        json_pack("{s:s, s:o, s:o, s:o, s:o, s:b}", "metric", comparison->metric.text, "examples",
                  json_size(comparison->examples), "value", json_measure(comparison->challenger),
                  "other_version", json_size(challenge->current), "other_value",
                  json_measure(comparison->incumbent), "other_may_have_trained", is_in_doubt);
    if (!comparison->is_better)
        challenge->objection = json_sprintf(
            "it is not better than version %zu: its %s is %.6g, against %.6g, on %zu examples that "
            "neither %s trained on%s",
            challenge->current, comparison->metric.text, comparison->challenger,
            comparison->incumbent, comparison->examples, is_in_doubt ? "is known to have" : "has",
            comparison->may_have_changed
                ? ". But many of the rows that the current version trained on are not in this "
                  "table. If they are still there with updated cells, the comparison favours it"
                : "");
}

static bool challenge_current(struct challenge *challenge, const struct publishing *publishing,
                              const struct checkpoint *challenger, struct error *error) {
    struct weights_source current = {0};
    struct comparison comparison;
    const bool is_open =
        weights_source_open(&current, &(struct model_reference){publishing->spec->model},
                            publishing->roots, publishing->registry, error);
    const bool is_first = !is_open && error->code == ERROR_NOT_FOUND;
    const bool is_compared = is_open && comparison_make(&comparison, publishing->setup, challenger,
                                                        current.checkpoint, error);
    challenge->current = current.version;
    weights_source_close(&current);
    if (is_compared)
        take_comparison(challenge, &comparison);
    else if (!is_first && !error_is_interruption(error))
        challenge->objection =
            json_text(path_format("it cannot be compared with the current version: %s. To publish "
                                  "it anyway, use `trainctl publish`",
                                  error->message)
                          .text);
    return is_compared || is_first || !error_is_interruption(error);
}

static bool admit_copy(const struct run_setup *setup, const struct checkpoint *checkpoint,
                       struct error *error) {
    const struct run_need need = {weights_export_bytes(checkpoint), .partial = true};
    return setup->admission.admit(setup->admission.context, &need, error);
}

static json_t *try_publishing(const struct publishing *publishing, const struct weights_source *own,
                              struct error *error) {
    struct challenge challenge = {ANY_VERSION};
    if (publishing->spec->if_better &&
        !challenge_current(&challenge, publishing, own->checkpoint, error))
        return NULL;
    if (challenge.objection)
        return describe(publishing, NULL, challenge.objection, challenge.comparison);
    const struct new_version added = {
        own->checkpoint,  publishing->setup->owner, own->metrics, challenge.comparison, true,
        challenge.current};
    json_t *model = admit_copy(publishing->setup, own->checkpoint, error)
                        ? registry_add(publishing->registry, publishing->spec->model, &added, error)
                        : NULL;
    json_t *published = model ? describe(publishing, json_incref(json_object_get(model, "version")),
                                         NULL, json_incref(challenge.comparison))
                              : NULL;
    json_decref(model);
    json_decref(challenge.comparison);
    return published;
}

json_t *publishing_run(const struct publishing *publishing, struct error *error) {
    json_t *published = find_own_version(publishing);
    struct weights_source own = {0};
    if (!published &&
        weights_source_open(&own, &(struct model_reference){.job = publishing->setup->owner},
                            publishing->roots, publishing->registry, error))
        while (!(published = try_publishing(publishing, &own, error)) &&
               error->code == ERROR_CONFLICT &&
               check_stop(&publishing->setup->control->stop, error))
            continue;
    weights_source_close(&own);
    if (!published && !error_is_interruption(error))
        error_locate(error, "publish", "");
    return published;
}
