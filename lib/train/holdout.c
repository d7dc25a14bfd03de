/* Checking each stage's sets against the model's lineage. Owned by the job's thread.
 *
 * A split is a function of the data, the spec and the records before its own. So a run that finds
 * its data in the last record sets that aside, and arrives at the same split again. */
#include "train/holdout.h"

#include <stdlib.h>

#include "base/hash.h"
#include "base/text.h"
#include "spec/patch.h"
#include "train/dataset_registry.h"
#include "train/redraw.h"
#include "train/stage.h"

void holdouts_inherit(struct holdouts *holdouts, const struct checkpoint *earlier,
                      bool warm_start) {
    const char *text = safetensors_metadata(earlier->file, LINEAGE_KEY);
    *holdouts = (struct holdouts){.has_earlier = true,
                                  .warm_start = warm_start,
                                  .first_stage = warm_start ? 0 : earlier->stage};
    if (text) {
        lineage_read(&holdouts->lineage, text);
        return;
    }
    holdouts->earlier_spec = patch_complete(NULL, earlier->spec, earlier->stage);
    holdouts->earlier_fingerprints = json_deep_copy(earlier->fingerprints);
}

void holdouts_done(struct holdouts *holdouts) {
    for (size_t i = 0; i < holdouts->stage_count; i++) {
        row_set_done(&holdouts->stages[i].kept);
        row_set_done(&holdouts->stages[i].held_out);
        json_decref(holdouts->stages[i].lineage);
    }
    free(holdouts->stages);
    json_decref(holdouts->earlier_spec);
    json_decref(holdouts->earlier_fingerprints);
    lineage_done(&holdouts->lineage);
}

/* One stage, while it is checked. */
struct holdout_check {
    struct dataset_registry *datasets;
    struct stage *stage;
    struct stage_holdout *holdout;
    const struct data_spec *data;
    const struct eval_spec *fraction; /* the set that is one, or NULL */
    const struct eval_spec *folds;    /* likewise */
    struct split_subsets split;       /* without a dataset if the stage reads no training source */
    bool same_examples;               /* the model's last training was on this dataset, */
    bool unchanged;                   /* and on this very split of it */
};

static struct holdout_check check_of(struct dataset_registry *datasets, struct stage *stages,
                                     size_t index) {
    struct stage *stage = &stages[index];
    const struct data_spec *data = &stage->spec->data;
    struct holdout_check check = {datasets, stage, &datasets->holdouts.stages[index], data,
                                  .split = {stage->train, {stage->train.dataset}}};
    for (size_t i = 0; i < data->eval_count; i++) {
        const struct dataset *dataset = stage->evals[i].dataset;
        if (data->evals[i].has_folds) {
            check.folds = &data->evals[i];
            check.split.kept = subset_of_rows(dataset, dataset_kept(dataset));
            check.split.held_out = (struct subset){dataset};
        }
        if (!data->evals[i].fraction)
            continue;
        check.fraction = &data->evals[i];
        check.split.held_out = stage->evals[i];
        if (dataset_kept(dataset))
            check.split.kept = subset_of_rows(dataset, dataset_kept(dataset));
    }
    return check;
}

/* A record without its samples. */
static struct split_record name_split(const struct holdout_check *check) {
    const struct dataset *dataset = check->split.kept.dataset;
    const struct subset *held_out = &check->split.held_out;
    const uint64_t figures[] = {dataset_examples(dataset), held_out->count, held_out->stream};
    uint64_t draw = XXH3_64bits(figures, sizeof figures);
    if (held_out->rows)
        draw = XXH3_64bits_withSeed(held_out->rows->bits,
                                    size_div_up(held_out->rows->rows, 64) * sizeof(uint64_t), draw);
    if (check->folds)
        draw =
            XXH3_64bits_withSeed(check->stage->folds.of_example, dataset_examples(dataset), draw);
    return (struct split_record){dataset_fingerprint(dataset), draw,
                                 dataset_resized_values(dataset)};
}

/* A model that has no lineage */

static bool has_same_examples(const struct holdout_check *check, const json_t *earlier_data) {
    const struct holdouts *holdouts = &check->datasets->holdouts;
    const struct subset *kept = &check->split.kept;
    if (holdouts->earlier_fingerprints)
        return fingerprints_train_on(holdouts->earlier_fingerprints, kept->dataset);
    /* An export has no fingerprints, so the name and the size have to do. */
    const size_t fitted_on = dataset_preprocessor(kept->dataset)->fitted_examples;
    return sources_name_same_data(json_object_get(earlier_data, "train"),
                                  check->data->train.json) &&
           (fitted_on ? fitted_on == kept->count : !holdouts->warm_start);
}

static bool has_same_draw(const struct holdout_check *check, const json_t *earlier_spec) {
    return json_integer_value(json_object_get(earlier_spec, "seed")) ==
               (json_int_t)check->datasets->seed &&
           data_spec_same_split(json_object_get(earlier_spec, "data"),
                                json_object_get(check->stage->spec->json, "data"));
}

/* All that can be known is whether the split is still the same. */
static void compare_with_earlier_spec(struct holdout_check *check, bool has_later_stages) {
    struct holdouts *holdouts = &check->datasets->holdouts;
    const json_t *data = json_object_get(holdouts->earlier_spec, "data");
    const json_t *then = json_object_get(data, "train"), *now = check->data->train.json;
    check->same_examples = has_same_examples(check, data);
    check->unchanged = check->same_examples && has_same_draw(check, holdouts->earlier_spec);
    holdouts->lineage.keeps_draws = check->unchanged && !holdouts->warm_start && has_later_stages;
    holdouts->lineage.incomplete = !check->unchanged && sources_may_overlap(then, now);
}

/* The held-out fraction */

static const char *describe_count(char *text, size_t size, size_t count, bool exact) {
    text_format(text, size, "%s%zu", exact ? "" : "about ", count);
    return text;
}

static void warn_of_redraw(const struct holdout_check *check, const struct redraw *redraw,
                           bool applies) {
    const char *path = check->fraction->from.path.text;
    const size_t drawn = check->split.held_out.count;
    char trained[32];
    describe_count(trained, sizeof trained, redraw->trained, redraw->exact);
    const char *groups = redraw->by_group ? ", or on others of their groups" : "";
    if (!applies)
        dataset_registry_warn(
            check->datasets,
            "%s: the model has already trained on %s of the %zu held-out examples%s, so the "
            "metrics are too good. Evaluate on a file of examples that it has not seen",
            path, trained, drawn, groups);
    else if (!check->unchanged)
        dataset_registry_warn(
            check->datasets,
            "%s: the model has already trained on %s of the %zu examples that the fraction "
            "draws%s, so it is evaluated on %zu that it has not trained on instead",
            path, trained, drawn, groups, size_min(check->holdout->held_out.count, drawn));
}

static bool correct_fraction(struct holdout_check *check, struct error *error) {
    const struct lineage *lineage = &check->datasets->holdouts.lineage;
    struct stage_holdout *holdout = check->holdout;
    struct redraw redraw = {&holdout->kept, &holdout->held_out};
    if (!redraw_split(&redraw, lineage, &check->split, check->datasets->stop, error))
        return false;
    if (redraw.trained == 0)
        return true;
    const bool applies =
        !lineage->keeps_draws && holdout->kept.count > 0 && holdout->held_out.count > 0;
    warn_of_redraw(check, &redraw, applies);
    if (!applies)
        return true;
    const struct dataset *dataset = check->split.kept.dataset;
    struct subset *set = &check->stage->evals[check->fraction - check->data->evals];
    check->split = (struct split_subsets){subset_of_rows(dataset, &holdout->kept),
                                          subset_of_rows(dataset, &holdout->held_out)};
    const size_t planned = set->count;
    *set = check->split.held_out;
    set->count = size_min(set->count, planned);
    check->stage->train = check->split.kept;
    return true;
}

static bool is_resized(const struct split_record *a, const struct split_record *b) {
    return a->image_values && b->image_values && a->image_values != b->image_values;
}

static void warn_if_unknown(const struct holdout_check *check, const struct split_record *record) {
    const struct lineage *lineage = &check->datasets->holdouts.lineage;
    bool resized = false;
    for (size_t i = 0; i < lineage->count; i++)
        resized |= is_resized(&lineage->records[i], record);
    if (lineage->incomplete || resized)
        dataset_registry_warn(
            check->datasets,
            "%s: the model may have trained on some of the %zu held-out examples, which "
            "would make the metrics too good. That cannot be checked, because %s. Unless "
            "all the examples are new to it, evaluate on a file of ones that are",
            check->fraction->from.path.text, check->split.held_out.count,
            resized ? "it has trained on images of another size"
                    : "it comes from weights that do not record what they were trained on");
}

/* Folds are never corrected, since each of them would need a draw of its own. */
static void warn_of_folds(const struct holdout_check *check) {
    const struct holdouts *holdouts = &check->datasets->holdouts;
    const char *path = check->folds->from.path.text;
    if (holdouts->lineage.count > 0 || holdouts->lineage.incomplete ||
        (holdouts->warm_start && check->stage->trains))
        dataset_registry_warn(check->datasets,
                              "%s: the model has trained before, and not on these folds alone. If "
                              "that was on some of the same rows, the metrics are too good",
                              path);
    if (check->stage->engine->member_count)
        dataset_registry_warn(check->datasets,
                              "%s: the ensemble's members are stopped, mixed and calibrated by the "
                              "same rows that it is scored on, so the metrics are a little "
                              "optimistic. For a strict score, give a fraction or a file here",
                              path);
}

/* Takes the last record out of the lineage if it is of the same split as `record`, which gets its
 * samples unless they are of images of another size. */
static bool take_back(struct lineage *lineage, struct split_record *record) {
    if (lineage->count == 0)
        return false;
    struct split_record *last = &lineage->records[lineage->count - 1];
    const bool resized = is_resized(last, record);
    if (last->draw != record->draw || (last->fingerprint != record->fingerprint && !resized))
        return false;
    if (resized)
        split_record_done(last);
    else
        *record = *last;
    lineage->count--;
    return true;
}

static bool check_split(struct holdout_check *check, bool is_first, struct error *error) {
    struct lineage *lineage = &check->datasets->holdouts.lineage;
    struct split_record record = name_split(check);
    check->same_examples |=
        lineage->count && lineage->records[lineage->count - 1].fingerprint == record.fingerprint;
    check->unchanged |= take_back(lineage, &record);
    lineage->keeps_draws &= check->unchanged || !is_first;
    lineage_make_room(lineage);
    if (check->fraction)
        warn_if_unknown(check, &record);
    if (check->folds)
        warn_of_folds(check);
    bool ok = !check->fraction || lineage->count == 0 || correct_fraction(check, error);
    if (ok && !record.trained.values && (check->stage->trains || check->unchanged))
        ok = overlap_record(&record, &check->split, check->datasets->stop, error);
    if (record.trained.values)
        lineage->records[lineage->count++] = record;
    return ok;
}

/* Evaluation sets that the user supplied */

static bool check_set(const struct holdout_check *check, size_t index, struct error *error) {
    const struct subset *set = &check->stage->evals[index];
    const struct holdouts *holdouts = &check->datasets->holdouts;
    const struct lineage *lineage = &holdouts->lineage;
    struct overlap_count count = {0};
    if (!check->data->evals[index].from.source || !dataset_is_loaded(set->dataset))
        return true;
    if (lineage->count && !overlap_count(&count, lineage, set, check->datasets->stop, error))
        return false;
    if (!lineage->count && !dataset_has_sequences(set->dataset) &&
        fingerprints_train_on(holdouts->earlier_fingerprints, set->dataset))
        dataset_registry_warn(
            check->datasets,
            "%s: its %zu examples are the model's training data, so its metrics are too "
            "good. Evaluate on other examples",
            check->data->evals[index].from.path.text, set->count);
    char text[32];
    if (count.examples)
        dataset_registry_warn(
            check->datasets,
            "%s: %s of its %zu examples have the same inputs as examples that the model is "
            "trained on, so its metrics are too good. Evaluate on other examples",
            check->data->evals[index].from.path.text,
            describe_count(text, sizeof text, count.examples, count.exact), set->count);
    return true;
}

/* The whole run */

/* Records the columns that the preprocessor was fitted on. If it was fitted on other data than this
 * stage's, warns of what it cannot pass on to the model. */
static void check_drift(const struct holdout_check *check, bool is_first) {
    struct lineage *lineage = &check->datasets->holdouts.lineage;
    const struct dataset *dataset = check->split.kept.dataset;
    const bool fitted_here = is_first && !check->datasets->inherits_preprocessor;
    const bool has_fitted_columns = fitted_here || (check->unchanged && !lineage->columns);
    json_t *columns = has_fitted_columns ? dataset_column_names(dataset) : NULL;
    if (columns) {
        json_decref(lineage->columns);
        lineage->columns = columns;
    }
    if (fitted_here)
        return;
    const struct drift_check drift = {.spec = &check->data->table,
                                      .path = check->data->train.path.text,
                                      .columns = check->stage->trains,
                                      .fitted_columns = lineage->columns,
                                      .values = !check->same_examples};
    dataset_warn_of_drift(dataset, &drift, check->datasets->warnings);
}

static bool check_stage(struct holdout_check *check, bool is_first, struct error *error) {
    if (check->split.kept.dataset) {
        if (!check_split(check, is_first, error))
            return false;
        check_drift(check, is_first);
    }
    for (size_t i = 0; i < check->data->eval_count; i++)
        if (!check_set(check, i, error))
            return false;
    if (!check->stage->trains)
        return true;
    /* Most stages train on what the one before them did, and share its text. */
    json_t *text = lineage_write(&check->datasets->holdouts.lineage);
    json_t *before = is_first ? NULL : check->holdout[-1].lineage;
    check->holdout->lineage = json_incref(json_equal(text, before) ? before : text);
    json_decref(text);
    return true;
}

bool holdouts_check(struct dataset_registry *datasets, struct stage *stages, size_t count,
                    struct error *error) {
    struct holdouts *holdouts = &datasets->holdouts;
    if (holdouts->stages)
        return true;
    holdouts->stages = memory_new(count, sizeof *holdouts->stages);
    holdouts->stage_count = count;
    const size_t first = stages->trains ? holdouts->first_stage : 0;
    for (size_t i = first; i < count; i++) {
        struct holdout_check check = check_of(datasets, stages, i);
        if (i == first && holdouts->earlier_spec && check.split.kept.dataset)
            compare_with_earlier_spec(&check, i + 1 < count);
        if (!check_stage(&check, i == first, error))
            return false;
    }
    return true;
}

bool holdouts_check_early(struct dataset_registry *datasets, struct stage *stages, size_t count,
                          struct error *error) {
    for (size_t i = 0; i < datasets->count; i++)
        if (datasets->items[i].read && !dataset_is_loaded(datasets->items[i].dataset))
            return true;
    return (!datasets->holdouts.has_earlier && datasets->count == 1 && !stages->folds.count) ||
           holdouts_check(datasets, stages, count, error);
}

void holdouts_describe(const struct holdouts *holdouts, size_t stage, json_t *metadata) {
    if (stage < holdouts->stage_count && holdouts->stages[stage].lineage)
        json_object_set(metadata, LINEAGE_KEY, holdouts->stages[stage].lineage);
}
