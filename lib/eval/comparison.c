/* Each model reads the same source through its own preprocessor, so an index means the same example
 * to both, and its lineage says which it has trained on. The incumbent's outputs are put into the
 * challenger's terms, and both are scored by the challenger's loss, labels and metric. */
#include "eval/comparison.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "eval/held_out.h"
#include "metrics/probabilities.h"
#include "train/overlap.h"

enum {
    EXAMPLES_MIN = 10,
    EXAMPLES_MAX = 100000,
    STRETCH_WITNESSES = 50,
    OUTPUTS_MAX = 1 << 23, /* over all examples */
};

static const double least_probability = 1e-30;

struct rival_model {
    const struct checkpoint *checkpoint;
    struct lineage lineage;
    json_t *spec; /* of its evaluation */
    struct held_out set;
    struct predictions predictions;
};

struct comparing {
    const struct run_setup *setup;
    struct deciding_metric metric;
    struct rival_model challenger, incumbent;
    size_t count;      /* the first so many of the challenger's indices are compared on */
    size_t held_bytes; /* by the models that are open */
    bool may_have_changed;
};

/* Opening */

/* Both models are open at once. */
static bool admit(void *context, const struct run_need *need, struct error *error) {
    struct comparing *comparing = context;
    const struct run_admission *admission = &comparing->setup->admission;
    const struct run_need both = {size_add(comparing->held_bytes, need->bytes),
                                  need->measured_bytes, true};
    comparing->held_bytes = need->partial ? comparing->held_bytes : both.bytes;
    return !admission->admit || admission->admit(admission->context, &both, error);
}

/* Takes `data`, which may be NULL. */
static bool open_model(struct comparing *comparing, struct rival_model *model, json_t *data,
                       const char *split, struct error *error) {
    model->spec = json_pack("{s:s, s:o*}", "mode", "eval", "data", data);
    struct run_setup setup = *comparing->setup;
    setup.spec = model->spec;
    setup.admission = (struct run_admission){admit, comparing};
    return held_out_open(&model->set, &setup, model->checkpoint, split, error);
}

static void read_lineage(struct rival_model *model) {
    const char *text = safetensors_metadata(model->checkpoint->file, LINEAGE_KEY);
    if (text)
        lineage_read(&model->lineage, text);
    model->lineage.incomplete |= !text;
}

/* A model that was cross-validated on this very table has trained on all of it, but can answer for
 * each row out of fold. */
static bool has_own_folds(const struct comparing *comparing) {
    const struct rival_model *model = &comparing->incumbent;
    const json_t *eval = json_object_get(json_object_get(model->checkpoint->spec, "data"), "eval");
    return json_object_get(eval, "folds") && model->lineage.count == 1 &&
           model->lineage.records->fingerprint ==
               dataset_fingerprint(comparing->challenger.set.dataset);
}

static bool open_incumbent(struct comparing *comparing, struct error *error) {
    const struct held_out *set = &comparing->challenger.set;
    const json_t *source =
        set->spec->from.source ? set->spec->from.json : set->stage->spec->data.train.json;
    json_t *data =
        json_pack("{s:o}", has_own_folds(comparing) ? "train" : "eval", json_deep_copy(source));
    if (!open_model(comparing, &comparing->incumbent, data, NULL, error))
        return false;
    /* One fold's model is weaker than the mean of all, so both sides get that handicap. */
    comparing->incumbent.set.takes_turns = set->spec->has_folds;
    const struct held_out *other = &comparing->incumbent.set;
    const char *target = dataset_preprocessor(set->dataset)->labels.target;
    const char *other_target = dataset_preprocessor(other->dataset)->labels.target;
    if ((target && other_target && strcasecmp(target, other_target) != 0) ||
        probabilities_count(set->loss) != probabilities_count(other->loss) ||
        loss_is_multilabel(set->loss) != loss_is_multilabel(other->loss) ||
        (!probabilities_count(set->loss) && set->loss->outputs != other->loss->outputs))
        return fail(error, ERROR_BAD_DATA, "they do not predict the same thing");
    return dataset_examples(set->dataset) == dataset_examples(other->dataset) ||
           fail(error, ERROR_BAD_DATA, "they read different examples from the data");
}

/* Choosing the examples */

/* Of a large set, a lineage knows only a sample, which is scattered at random. Where many of those
 * in a row are new, as at the end of a table that has grown, so are the examples among them. */
static void accept_new_stretches(struct overlap *overlap) {
    for (size_t row = 0, witnesses = 0, next = 0; row < overlap->unknown.rows; row++) {
        if (row_set_has(&overlap->unknown, row))
            continue;
        witnesses = row_set_has(&overlap->trained, row) ? 0 : witnesses + 1;
        next = witnesses == 1 ? row : next;
        for (; witnesses >= STRETCH_WITNESSES && next < row; next++)
            row_set_put(&overlap->unknown, next, false);
    }
}

/* A row with one updated cell cannot be told from a new row. What shows is that the old is gone. */
static bool lacks_trained(const struct overlap *overlap, const struct lineage *lineage) {
    size_t found = 0;
    for (size_t row = 0; row < overlap->trained.rows; row++)
        found += row_set_has(&overlap->trained, row);
    return lineage->count && 10 * found < 9 * lineage->records[lineage->count - 1].trained.count;
}

/* Leaves out of the comparison what the model has trained on, or may have. */
static bool leave_out_trained(struct comparing *comparing, const struct rival_model *model,
                              struct error *error) {
    const struct held_out *set = &model->set;
    if (!set->spec->from.source && model == &comparing->challenger)
        return true;
    struct overlap overlap = {0};
    const struct dataset *dataset = set->dataset;
    const struct split_subsets all = {dataset_kept(dataset)
                                          ? subset_of_rows(dataset, dataset_kept(dataset))
                                          : subset_whole(dataset),
                                      {dataset}};
    const bool ok = set->spec->has_folds || overlap_find(&overlap, &model->lineage, &all,
                                                         &comparing->setup->control->stop, error);
    if (ok && !set->spec->has_folds) {
        accept_new_stretches(&overlap);
        comparing->may_have_changed = !comparing->challenger.set.spec->from.source &&
                                      dataset_kept(dataset) &&
                                      lacks_trained(&overlap, &model->lineage);
    }
    size_t *indices = comparing->challenger.set.indices, kept = 0;
    for (size_t i = 0; ok && i < comparing->count; i++) {
        const size_t index = indices[i];
        if (set->spec->has_folds
                ? row_set_has(&set->stage->folds.all_held_out, index)
                : !row_set_has(&overlap.trained, index) && !row_set_has(&overlap.unknown, index))
            indices[kept++] = index;
    }
    comparing->count = kept;
    overlap_done(&overlap);
    return ok;
}

static bool choose_examples(struct comparing *comparing, struct error *error) {
    const struct held_out *set = &comparing->challenger.set;
    comparing->count = set->count;
    if (!leave_out_trained(comparing, &comparing->challenger, error) ||
        !leave_out_trained(comparing, &comparing->incumbent, error))
        return false;
    if (comparing->count < EXAMPLES_MIN)
        return fail(error, ERROR_BAD_DATA,
                    "only %zu of the %zu examples of \"%s\" are known to be new to both, and a "
                    "comparison needs %d",
                    comparing->count, set->count, set->spec->split.text, EXAMPLES_MIN);
    comparing->count = size_min(
        comparing->count, size_min(EXAMPLES_MAX, size_div_up(OUTPUTS_MAX, set->loss->outputs)));
    return true;
}

/* Scoring */

/* `places` has the index among `probabilities` of each of the challenger's classes. */
static void write_logits(float *logits, const double *probabilities, const size_t *places,
                         const struct loss *loss) {
    for (size_t i = 0; i < loss->outputs; i++) {
        const bool is_pair = probabilities_count(loss) > loss->outputs;
        const size_t own = is_pair ? 1 : i;
        const double yes = probabilities[places ? places[own] : own];
        const double no = is_pair                    ? probabilities[places ? places[0] : 0]
                          : loss_is_multilabel(loss) ? 1 - yes
                                                     : 1;
        logits[i] = (float)(log(fmax(yes, least_probability)) - log(fmax(no, least_probability)));
    }
}

/* Overwrites the challenger's outputs and losses with the incumbent's. */
static bool translate(const struct comparing *comparing, struct error *error) {
    const struct rival_model *to = &comparing->challenger, *from = &comparing->incumbent;
    const struct label_names *names = &dataset_preprocessor(to->set.dataset)->labels;
    const struct label_names *other_names = &dataset_preprocessor(from->set.dataset)->labels;
    const struct loss *loss = to->set.loss;
    const size_t classes = probabilities_count(loss);
    size_t *places = label_names_match(names, other_names);
    double *room = memory_new(size_max(classes, loss->outputs), sizeof *room);
    bool ok = true;
    for (size_t i = 0; ok && places && i < classes; i++)
        ok = places[i] != NO_LABEL || fail(error, ERROR_BAD_DATA, "they have different classes");
    for (size_t row = 0; ok && row < comparing->count; row++) {
        const float *in = from->predictions.outputs + row * from->set.loss->outputs;
        float *out = to->predictions.outputs + row * loss->outputs;
        for (size_t i = 0; !classes && i < loss->outputs; i++)
            out[i] = (float)(in[i] + (other_names->offset - names->offset));
        if (classes) {
            (void)probabilities_of(room, in, from->set.loss);
            write_logits(out, room, places, loss);
        }
    }
    loss_evaluate(to->predictions.losses, to->predictions.outputs, to->predictions.labels,
                  comparing->count, loss, (float *)room);
    free(room);
    free(places);
    return ok;
}

static bool predict(const struct comparing *comparing, struct rival_model *model,
                    struct error *error) {
    return predictions_init(&model->predictions, model->set.loss, comparing->count, error) &&
           held_out_predict(&model->set, &model->predictions, 0, comparing->challenger.set.indices,
                            comparing->count, NULL, error);
}

/* A gain within float32's rounding is none, so the same model is not better than itself. */
static bool score(struct comparison *comparison, struct comparing *comparing, struct error *error) {
    struct rival_model *challenger = &comparing->challenger;
    struct held_out *set = &challenger->set;
    const char *name = comparing->metric.name;
    if (!predict(comparing, challenger, error) || !predict(comparing, &comparing->incumbent, error))
        return false;
    json_t *new = held_out_score(set, &challenger->predictions, set->indices, comparing->count);
    json_t *old = translate(comparing, error) ? held_out_score(set, &challenger->predictions,
                                                               set->indices, comparing->count)
                                              : NULL;
    const double gain = deciding_metric_gain(&comparing->metric, new, old);
    *comparison = (struct comparison){.metric = key_path("%s/%s", set->spec->split.text, name),
                                      .examples = comparing->count,
                                      .challenger = json_measure_value(json_object_get(new, name)),
                                      .incumbent = json_measure_value(json_object_get(old, name)),
                                      .is_unchecked = comparing->incumbent.lineage.incomplete,
                                      .may_have_changed = comparing->may_have_changed};
    comparison->is_better = gain > 1e-6 * fabs(comparison->incumbent);
    const bool ok =
        old && (!isnan(gain) || fail(error, ERROR_BAD_DATA,
                                     "%s has no value on the %zu examples that are new to both",
                                     comparison->metric.text, comparing->count));
    json_decref(new);
    json_decref(old);
    return ok;
}

static void rival_model_done(struct rival_model *model) {
    predictions_done(&model->predictions);
    held_out_close(&model->set);
    json_decref(model->spec);
    lineage_done(&model->lineage);
}

bool comparison_make(struct comparison *comparison, const struct run_setup *setup,
                     const struct checkpoint *challenger, const struct checkpoint *incumbent,
                     struct error *error) {
    struct comparing comparing = {setup, .challenger = {challenger}, .incumbent = {incumbent}};
    deciding_metric_read(&comparing.metric, setup->spec);
    read_lineage(&comparing.challenger);
    read_lineage(&comparing.incumbent);
    const bool ok =
        open_model(&comparing, &comparing.challenger, NULL, comparing.metric.split, error) &&
        open_incumbent(&comparing, error) && choose_examples(&comparing, error) &&
        score(comparison, &comparing, error);
    rival_model_done(&comparing.incumbent);
    rival_model_done(&comparing.challenger);
    return ok;
}
