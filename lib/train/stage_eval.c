/* Evaluating a stage's engine on its sets. Owned by the job's thread. */
#include "base/abandon.h"
#include "base/json.h"
#include "base/stop.h"
#include "data/shard.h"
#include "train/stage.h"

/* One pass over an evaluation set, or over the part of it that one fold holds out. */
struct set_evaluation {
    struct stage *stage;
    struct subset set;
    struct slice numbers; /* of its first examples; see recurrence.h */
    size_t fold;          /* as in struct feed */
    bool scores_members;
    const struct exec_context *exec;
    struct error *error;

    size_t position; /* in the set, of this worker's part of the batch */
    bool ok;         /* the last batch went into the tally, in every worker */
};

/* A model with folds has one worker, so these cannot fail where the set's own tally has not. */
static void add_to_breakdown(const struct set_evaluation *evaluation,
                             const struct batch_result *result) {
    struct stage *stage = evaluation->stage;
    if (evaluation->fold)
        (void)tally_add(&stage->fold_tally, result);
    for (size_t i = 0; evaluation->scores_members && i < stage->engine->member_count; i++) {
        struct batch_result own = stage->engine->type->member(stage->engine, i).result;
        own.rows = result->rows;
        own.weights = result->weights;
        (void)tally_add(&stage->member_tallies[i], &own);
    }
}

static double weight_of(const void *context, size_t row) {
    const struct batch_selection *selection = context;
    return dataset_scoring_weight(selection->dataset, selection->indices[row]);
}

/* A row of padding repeats a real example, which goes through the model and is not counted. A
 * worker whose engine fails still adds to the tally, since the others wait for it there. */
static void evaluate_shard(void *unused, void *const *arguments, size_t rows, size_t real_rows) {
    (void)unused;
    struct set_evaluation *evaluation = arguments[0];
    struct stage *stage = evaluation->stage;
    struct batch_selection selection = {
        .feeder = &stage->feeder,
        .dataset = evaluation->set.dataset,
        .indices = arguments[1],
        .order = {.subset = &evaluation->set, .rows = real_rows},
        .position = evaluation->position,
        .numbers = evaluation->numbers,
        .fold = evaluation->fold,
    };
    for (size_t i = real_rows; i < rows; i++)
        selection.indices[i] = selection.indices[0];
    struct batch_result result = {0};
    struct abandon_scope scope;
    abandon_scope_begin(&scope, &evaluation->exec->control->stop);
    bool ran = stage->engine->type->forward(stage->engine, &result, selection_feed(&selection),
                                            rows, evaluation->exec->team, evaluation->error);
    (void)abandon_scope_end(&scope);
    result.rows = real_rows;
    result.weights = (struct row_weights){weight_of, &selection};
    result.abandoned |= !ran;
    evaluation->ok = tally_add(&stage->evaluation, &result);
    if (evaluation->ok)
        add_to_breakdown(evaluation, &result);
    else if (ran)
        (void)fail_stopped(evaluation->error);
}

static bool evaluate_rows(struct set_evaluation *evaluation) {
    struct stage *stage = evaluation->stage;
    const struct exec_context *exec = evaluation->exec;
    const size_t examples = stage_examples_evaluated(stage, &evaluation->set);
    const size_t workers = stage->partition.workers;
    size_t *indices = feeder_indices(&stage->feeder);
    struct sharded_call call = {
        .shards = 1,
        .min_shard_rows = size_min(stage->feeder.pass_rows, size_div_up(examples, workers)),
        .arguments = {{evaluation}, {indices, DTYPE_U64, 1}},
        .argument_count = 2,
        .function = evaluate_shard,
    };
    stage->whole_set_is_drawn = false;
    for (struct slice batch = {0}; batch.first < examples; batch.first += batch.count) {
        if (!exec_poll_control(exec, evaluation->error))
            return false;
        batch.count = size_min(examples - batch.first, call.min_shard_rows * workers);
        struct slice shard = slice_of(batch, collective_rank(exec->collective), workers);
        call.rows = shard.count;
        evaluation->position = shard.first;
        subset_sample(indices, &evaluation->set, shard.first, shard.count, false, 0);
        if (shard.count)
            pad_shard_unpad(&call, feeder_spare(&stage->feeder));
        else
            evaluation->ok = tally_add(&stage->evaluation, &(struct batch_result){0}) ||
                             fail_stopped(evaluation->error);
        if (!evaluation->ok)
            return false;
    }
    return true;
}

/* Ranking many examples for many classes takes long enough to be abandoned. */
static json_t *finish_tally(const struct tally *tally, const struct set_evaluation *evaluation) {
    struct abandon_scope scope;
    abandon_scope_begin(&scope, &evaluation->exec->control->stop);
    json_t *values = tally_values(tally);
    bool whole = check_scope_end(&scope, evaluation->error);
    if (!collective_agree(evaluation->exec->collective, whole, evaluation->error)) {
        json_decref(values);
        return NULL;
    }
    json_object_set_new(values, "examples", json_size(tally_examples(tally)));
    return values;
}

static json_t *begin_list(struct stage *stage, const char *name) {
    json_object_set_new(stage->breakdown, name, json_array());
    return json_object_get(stage->breakdown, name);
}

static bool evaluate_folds(const struct set_evaluation *whole) {
    struct stage *stage = whole->stage;
    json_t *list = begin_list(stage, "folds");
    struct set_evaluation part = *whole;
    for (size_t fold = 0; fold < stage->folds.count; fold++) {
        part.set = subset_of_rows(whole->set.dataset, &stage->folds.held_out[fold]);
        part.fold = fold + 1;
        tally_clear(&stage->fold_tally);
        if (!evaluate_rows(&part) ||
            json_array_append_new(list, finish_tally(&stage->fold_tally, &part)) != 0)
            return false;
        const size_t numbered = size_min(part.numbers.count, part.set.count);
        part.numbers = (struct slice){part.numbers.first + numbered, part.numbers.count - numbered};
    }
    return true;
}

static bool list_members(const struct set_evaluation *evaluation) {
    struct stage *stage = evaluation->stage;
    json_t *list = begin_list(stage, "members");
    for (size_t i = 0; i < stage->engine->member_count; i++) {
        const struct ensemble_member member = stage->engine->type->member(stage->engine, i);
        json_t *metrics = finish_tally(&stage->member_tallies[i], evaluation);
        if (!metrics)
            return false;
        json_array_append_new(list, json_pack("{s:s, s:o, s:o}", "name", member.name, "weight",
                                              json_measure(member.weight), "metrics", metrics));
    }
    return true;
}

static json_t *evaluate_set(struct stage *stage, size_t index, const struct exec_context *exec,
                            struct error *error) {
    struct set_evaluation evaluation = {
        .stage = stage,
        .set = stage->evals[index],
        .numbers = stage->recurrence.evals[index],
        .scores_members = index == 0 && stage->engine->member_count > 0,
        .exec = exec,
        .error = error,
    };
    tally_clear(&stage->evaluation);
    for (size_t i = 0; i < stage->engine->member_count; i++)
        tally_clear(&stage->member_tallies[i]);
    if (stage->spec->data.evals[index].has_folds ? !evaluate_folds(&evaluation)
                                                 : !evaluate_rows(&evaluation))
        return NULL;
    if (evaluation.scores_members && !list_members(&evaluation))
        return NULL;
    return finish_tally(&stage->evaluation, &evaluation);
}

json_t *stage_evaluate(struct stage *stage, const struct exec_context *exec, struct error *error) {
    json_t *results = json_object();
    for (size_t i = 0; i < stage->spec->data.eval_count; i++) {
        json_t *values = evaluate_set(stage, i, exec, error);
        if (!values) {
            json_decref(results);
            return NULL;
        }
        json_object_set_new(results, stage->spec->data.evals[i].split.text, values);
    }
    if (samples_take(&stage->samples, exec, error))
        return results;
    json_decref(results);
    return NULL;
}
