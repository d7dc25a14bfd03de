/* A step of an ensemble: training its members further, scoring them, keeping those that improved,
 * and mixing them anew. */
#include <math.h>
#include <string.h>

#include "base/stop.h"
#include "engine/ensemble/ensemble.h"

/* A member's loss has to fall by this share to renew its patience. */
static const double least_improvement = 2e-4;

/* The scored rows */

static void weigh_alike_if_weightless(struct scored_rows *scored) {
    for (size_t i = 0; i < scored->count; i++)
        if (scored->weights[i] > 0)
            return;
    for (size_t i = 0; i < scored->count; i++)
        scored->weights[i] = 1;
}

static void choose_scored_rows(struct ensemble *ensemble) {
    const struct fold_sets *folds = &ensemble->folds;
    struct scored_rows *scored = &ensemble->scored;
    size_t held_out = 0, seen = 0;
    for (size_t fold = 0; fold < folds->count; fold++)
        held_out += folds->sets[fold].held_out;
    const size_t wanted = size_min(held_out, ensemble->scored_capacity);
    for (size_t fold = 0; fold < folds->count; fold++) {
        const struct fold_set *set = &folds->sets[fold];
        seen += set->held_out;
        const struct slice slice = {scored->count, seen * wanted / held_out - scored->count};
        for (size_t i = 0; i < slice.count; i++) {
            const size_t at = set->trained + i * set->held_out / slice.count;
            ensemble->scored_rows[scored->count] = set->rows[at];
            scored->weights[scored->count++] = folds->is_weighted ? set->weights[at] : 1;
        }
        ensemble->scored_slices[fold] = slice;
    }
    weigh_alike_if_weightless(scored);
    struct chosen_rows chosen = {&folds->feed, ensemble->scored_rows};
    const struct feed feed = feed_of_rows(&chosen);
    feed_read_numbers(&feed, FIELD_LABELS, 0, scored->count, scored->labels);
}

/* Some of them, numbered by their place among all, which lets trees cache their scores. */
struct scored_batch {
    struct chosen_rows chosen;
    size_t first;
};

static void identify_scored(void *context, size_t first_row, size_t rows, size_t *examples) {
    const struct scored_batch *batch = OWNER_OF(context, struct scored_batch, chosen);
    for (size_t i = 0; i < rows; i++)
        examples[i] = batch->first + first_row + i;
}

/* Training and scoring one fold of a member */

struct ensemble_step {
    struct ensemble *ensemble;
    const struct engine_step *step;
};

/* The steps of its own that a member has made after so many of the ensemble. The parts grow longer,
 * since a model that is at its best early has to be looked at often. */
static uint64_t member_steps(const struct ensemble *ensemble, const struct member_model *member,
                             uint64_t steps) {
    static const double first_pace = 0.125;
    const double done = (double)steps / (double)ensemble->steps;
    const double share =
        steps < ensemble->steps ? done * (first_pace + (1 - first_pace) * done) : 1;
    return (uint64_t)ceil(share * (double)member->steps);
}

static bool train_fold(const struct ensemble_step *work, struct fold_task *task,
                       struct team *team) {
    const struct ensemble *ensemble = work->ensemble;
    struct member_model *member = task->member;
    const uint64_t end = member_steps(ensemble, member, work->step->index + 1);
    struct fold_step step = {task->fold, member_steps(ensemble, member, work->step->index), team,
                             work->step->stop};
    for (bool changed_early; step.index < end; step.index++) {
        if (abandon_is_due())
            return fail_stopped(&task->error);
        if (!bag_train(&member->live, &ensemble->folds, &step, &changed_early, &task->error))
            return false;
    }
    return true;
}

static bool score_fold(const struct ensemble *ensemble, struct fold_task *task, struct team *team) {
    const struct member_model *member = task->member;
    const struct slice slice = ensemble->scored_slices[task->fold];
    const size_t outputs = ensemble->engine.loss->outputs;
    for (size_t done = 0; done < slice.count && !abandon_is_due(); done += member->batch_size) {
        const size_t first = slice.first + done;
        struct scored_batch batch = {{&ensemble->folds.feed, ensemble->scored_rows + first}, first};
        struct feed feed = feed_of_rows(&batch.chosen);
        feed.identify = identify_scored;
        feed.fold = task->fold + 1;
        struct batch_result result;
        if (!bag_forward(&member->live, &result, member->new_outputs + first * outputs, feed,
                         size_min(slice.count - done, member->batch_size), team, &task->error))
            return false;
    }
    float *scratch = ensemble->scratch + 2 * outputs * (size_t)(task - ensemble->tasks);
    task->loss =
        scored_rows_loss(&ensemble->scored, member->new_outputs, slice.first, slice.count, scratch);
    return true;
}

static void advance_fold(void *context, size_t index, struct team *team) {
    const struct ensemble_step *work = context;
    struct fold_task *task = &work->ensemble->tasks[index];
    task->ok = train_fold(work, task, team) && score_fold(work->ensemble, task, team);
    if (!task->ok && task->error.code == ERROR_DIVERGED) {
        task->ok = true; /* that only finishes the member */
        task->loss = NAN;
    }
}

/* Keeping the best */

static void keep_fold(void *context, size_t index, struct team *team) {
    (void)team;
    struct fold_task *task = &((struct ensemble *)context)->tasks[index];
    const struct member_model *member = task->member;
    task->ok = !member->has_improved ||
               engine_copy_all_weights(member->served.models[task->fold].engine,
                                       member->live.models[task->fold].engine, &task->error);
}

static void judge(const struct ensemble *ensemble, struct member_model *member, double loss,
                  bool is_last) {
    struct member_progress *progress = member->progress;
    const bool renews = loss < progress->best_loss * (1 - least_improvement);
    progress->stale_steps = renews ? 0 : progress->stale_steps + 1;
    member->is_finished =
        is_last || !isfinite(loss) || progress->stale_steps >= (double)ensemble->patience;
    member->has_improved = loss < progress->best_loss;
    if (!member->has_improved)
        return;
    progress->best_loss = loss;
    memcpy(member->best_outputs, member->new_outputs,
           ensemble->scored.count * ensemble->engine.loss->outputs * sizeof(float));
}

/* The folds come first in the order, so that each thread's share has some of every member. */
static size_t list_tasks(struct ensemble *ensemble, uint64_t step) {
    size_t count = 0;
    for (size_t fold = 0; fold < ensemble->engine.folds; fold++) {
        for (size_t i = 0; i < ensemble->engine.member_count; i++) {
            struct member_model *member = &ensemble->members[i];
            if (!member->is_finished &&
                member_steps(ensemble, member, step) < member_steps(ensemble, member, step + 1))
                ensemble->tasks[count++] = (struct fold_task){member, fold};
        }
    }
    return count;
}

static bool check_tasks(const struct ensemble *ensemble, size_t count, struct error *error) {
    for (size_t i = 0; i < count; i++) {
        if (ensemble->tasks[i].ok)
            continue;
        *error = ensemble->tasks[i].error;
        return false;
    }
    return !abandon_has_begun() || fail_stopped(error);
}

static bool advance_members(struct ensemble *ensemble, const struct engine_step *step,
                            struct error *error) {
    const size_t count = list_tasks(ensemble, step->index);
    const size_t active = count / ensemble->engine.folds;
    ensemble_run(ensemble, step->team, count, advance_fold,
                 &(struct ensemble_step){ensemble, step});
    if (!check_tasks(ensemble, count, error))
        return false;
    for (size_t i = 0; i < active; i++) {
        double loss = 0;
        for (size_t task = i; task < count; task += active)
            loss += ensemble->tasks[task].loss;
        judge(ensemble, ensemble->tasks[i].member, loss, step->index + 1 == ensemble->steps);
    }
    ensemble->is_mixed &= count == 0;
    ensemble_run(ensemble, step->team, count, keep_fold, ensemble);
    return check_tasks(ensemble, count, error);
}

/* Mixing */

static bool mix_members(struct ensemble *ensemble, struct team *team, struct error *error) {
    struct mix_search search = {&ensemble->scored, ensemble->engine.member_count,
                                .sum = ensemble->mix_sum, .scratch = ensemble->scratch};
    bool has_any = false;
    for (size_t i = 0; i < search.member_count; i++) {
        const struct member_model *member = &ensemble->members[i];
        search.outputs[i] = isfinite(member->progress->best_loss) ? member->best_outputs : NULL;
        has_any |= search.outputs[i] != NULL;
    }
    if (!has_any) {
        error_set(error, ERROR_DIVERGED, "no member of the ensemble has a finite loss");
        return fail_hint(error, "%s", ensemble->engine.type->divergence_hint);
    }
    if (!ensemble->is_mixed)
        mix_choose(&ensemble->mix, &search, team);
    ensemble->is_mixed = true;
    return true;
}

/* Gives the tally rows that are evenly spread over the training set. */
static bool tally_sample(struct ensemble *ensemble, const struct engine_step *step,
                         struct error *error) {
    size_t rows[ENSEMBLE_TALLIED_ROWS];
    const size_t count = size_min(size_min(step->rows, ensemble->plan.rows), COUNT_OF(rows));
    for (size_t i = 0; i < count; i++)
        rows[i] = i * step->rows / count;
    struct chosen_rows chosen = {&ensemble->folds.feed, rows};
    struct batch_result result;
    return ensemble_predict(ensemble, &result, feed_of_rows(&chosen), count, false, step->team,
                            error) &&
           (tally_add(step->tally, &result) || fail_stopped(error));
}

/* The mix depends only on the members' best outputs, so it can wait for the end of a loop, which is
 * when the weights are evaluated and exported. */
bool ensemble_train_step(struct engine *engine, const struct engine_step *step, bool *changed_early,
                         struct error *error) {
    struct ensemble *ensemble = ensemble_of(engine);
    *changed_early = true;
    if (!ensemble->has_progress)
        return fail(error, ERROR_CONFLICT,
                    "an ensemble can only go on with as many rows as it began with");
    fold_sets_enter_step(&ensemble->folds, step);
    if (ensemble->scored.count == 0)
        choose_scored_rows(ensemble);
    struct abandon_scope scope;
    abandon_scope_begin(&scope, step->stop);
    bool ok = advance_members(ensemble, step, error);
    if (ok && step->ends_loop)
        ok = mix_members(ensemble, step->team, error) && tally_sample(ensemble, step, error);
    return check_scope_end(&scope, error) && ok;
}
