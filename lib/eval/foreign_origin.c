/* Another trainer's checkpoints, which may be half written, written again or removed at any time.
 *
 * The owner's commit is what accounts for a step, so the files of the model directory are ordered
 * around it. A new best's copy and a new line of the ledger come before, and count for nothing if
 * the commit does not follow. Removing the old copy and replacing a line come after, when the
 * evaluator tidies up, as it also does at each start. */
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "base/warnings.h"
#include "checkpoint/model_dir.h"
#include "eval/best_copy.h"
#include "eval/evaluator.h"
#include "eval/foreign_checkpoint.h"
#include "eval/turns.h"

enum {
    UNSEEN_MAX = 1000 /* steps that one checkpoint can tell of */
};

/* A scan may take this share of the time, within these bounds on the pause after it. */
static const double scanning_share = 0.02, shortest_pause_seconds = 0.2, longest_pause_seconds = 5;

struct foreign_checkpoints {
    struct ledger ledger;
    struct turn_rules rules;
    bool opened;      /* the ledger has been read */
    bool is_watching; /* it has listed the folder since then */
    bool has_listed;  /* this job has, in any of its attempts */
    json_t *warnings; /* of the last listing, or NULL */

    bool has_folders; /* in the model directory */
    bool is_tidy;
    struct step_set unstored; /* whose lines replace stored ones */
};

static void release(void *state) {
    struct foreign_checkpoints *foreign = state;
    ledger_done(&foreign->ledger);
    json_decref(foreign->warnings);
    step_set_done(&foreign->unstored);
}

static bool is_accounted(const struct continuous_eval *eval, const struct ledger_line *line) {
    return step_set_has(&eval->accounted, line->entry.step);
}

/* Listing */

static bool open_ledger(struct continuous_eval *eval, struct error *error) {
    struct foreign_checkpoints *foreign = eval->state;
    const struct run_setup *setup = &eval->setup;
    struct ledger *ledger = &foreign->ledger;
    ledger->folder =
        path_format("%s/ledger", model_dir_eval_logs(setup->model_dir, setup->owner).text);
    foreign->has_listed =
        eval->accounted.count || (setup->owner && file_exists(ledger->folder.text));
    const bool replaces = !foreign->has_listed && eval->spec->job.if_exists == IF_EXISTS_REPLACE;
    if ((replaces && !model_dir_clear(setup->model_dir, error)) ||
        (!foreign->has_listed && !file_remove(ledger->folder.text, error)) ||
        !ledger_open(ledger, error))
        return false;
    for (struct ledger_line *line = ledger->lines; line < ledger->lines + ledger->count; line++) {
        line->changed_at = line->pending_since = clock_monotonic();
        if (is_accounted(eval, line))
            continue;
        json_decref(line->results);
        line->results = NULL;
    }
    foreign->rules = (struct turn_rules){
        ledger, &eval->accounted, eval->spec->trainer.evaluate_checkpoints == EVALUATE_LATEST,
        .timeout_seconds = continuous_eval_timeout_seconds(eval)};
    return true;
}

static void note_change(const struct turn_rules *rules, struct ledger_line *line,
                        const struct watched_entry *entry, double now) {
    if (line->entry.stamp == entry->stamp && strcmp(line->entry.name, entry->name) == 0)
        return;
    if (!line->entry.stamp || !turn_is_pending(rules, line))
        line->pending_since = now;
    line->entry = *entry;
    line->changed_at = now;
    free(line->flaw);
    line->flaw = NULL;
    line->warned = false;
}

static void take_listing(struct continuous_eval *eval, const struct watched_listing *listing) {
    struct foreign_checkpoints *foreign = eval->state;
    struct ledger *ledger = &foreign->ledger;
    const struct watched_entry *entry = listing->entries, *end = entry + listing->count;
    const double now = clock_monotonic();
    /* While the folder stays empty, only a restart makes it look away. Without one, a first entry
     * of a late step is of a run that was resumed. */
    const bool are_late = foreign->has_listed && (ledger->count || !foreign->is_watching);
    for (size_t i = 0; i < listing->count; i++) {
        if (ledger_find(ledger, entry[i].step))
            continue;
        struct ledger_line *line = ledger_add(ledger, &entry[i], are_late);
        line->changed_at = line->pending_since = now;
        if (is_accounted(eval, line)) /* its line was lost */
            line->settled_stamp = line->entry.stamp;
    }
    for (struct ledger_line *line = ledger->lines; line < ledger->lines + ledger->count; line++) {
        struct watched_entry absent = line->entry;
        absent.stamp = 0;
        const bool is_there = entry < end && entry->step == line->entry.step;
        note_change(&foreign->rules, line, is_there ? entry++ : &absent, now);
    }
    foreign->has_listed = foreign->is_watching = true;
    turn_rules_update(&foreign->rules, listing, now);
    json_decref(foreign->warnings);
    foreign->warnings = json_incref(listing->warnings);
}

static bool has_news(const struct continuous_eval *eval) {
    const json_t *warnings = ((const struct foreign_checkpoints *)eval->state)->warnings;
    for (size_t i = 0; i < json_array_size(warnings); i++)
        if (!warnings_have(eval->warnings, json_array_get(warnings, i)))
            return true;
    return false;
}

static const char *scored_name(const void *ledger, uint64_t step) {
    const struct ledger_line *line = ledger_find(ledger, step);
    return line && line->results ? line->entry.name : NULL;
}

static bool list(struct continuous_eval *eval, struct backlog *backlog, struct error *error) {
    struct foreign_checkpoints *foreign = eval->state;
    if (!foreign->opened && !(foreign->opened = open_ledger(eval, error)))
        return false;
    const double start = clock_monotonic();
    struct watched_listing listing;
    const bool ok = watched_folder_list(&listing, &eval->spec->watch, eval->setup.opener,
                                        (struct incumbents){scored_name, &foreign->ledger}, error);
    const double pause = (clock_monotonic() - start) / scanning_share;
    if (ok)
        take_listing(eval, &listing);
    watched_listing_done(&listing);
    backlog->ready = ok && (!foreign->is_tidy || has_news(eval) ||
                            turn_next(&foreign->rules, clock_monotonic()));
    backlog->unaccounted = turns_pending(&foreign->rules);
    backlog->locked = backlog->unaccounted > 0 || foreign->rules.awaits_copy;
    backlog->completed = foreign->rules.done;
    backlog->rescan_seconds = fmin(fmax(pause, shortest_pause_seconds), longest_pause_seconds);
    return ok;
}

/* Tidying up */

/* TensorBoard joins points in the order of their writing. A failure here only costs its curves. */
static void redraw_charts(struct continuous_eval *eval) {
    const struct ledger *ledger = &((struct foreign_checkpoints *)eval->state)->ledger;
    struct error error;
    bool ok = reporter_withdraw(&eval->reporter, (uint64_t)-1, &error);
    for (const struct ledger_line *line = ledger->lines; ok && line < ledger->lines + ledger->count;
         line++)
        ok = reporter_chart(&eval->reporter, line->entry.step, line->scored_at, line->results,
                            &error);
    eval->charts_behind = !ok;
}

static bool tidy_up(struct continuous_eval *eval, struct error *error) {
    struct foreign_checkpoints *foreign = eval->state;
    if (!foreign->has_folders &&
        !(foreign->has_folders = model_dir_begin(eval->setup.model_dir, eval->setup.spec, error)))
        return false;
    for (struct step_set *steps = &foreign->unstored; steps->count;) {
        const uint64_t step = step_set_last(steps);
        if (!ledger_store(&foreign->ledger, ledger_find(&foreign->ledger, step), error))
            return false;
        step_set_remove(steps, step);
    }
    if (eval->charts_behind)
        redraw_charts(eval);
    foreign->is_tidy = best_copy_keep_only(&eval->setup, eval->best, error);
    return foreign->is_tidy;
}

struct entry_scoring {
    json_t *results;
    uint64_t digest, data_digest;
};

/* Notes that the line's entry has been dealt with, and keeps any `scoring`. It comes just before
 * the step is reported. */
static bool settle(struct continuous_eval *eval, struct ledger_line *line,
                   const struct entry_scoring *scoring, struct error *error) {
    struct foreign_checkpoints *foreign = eval->state;
    struct ledger_line settled = *line;
    settled.settled_stamp = line->entry.stamp;
    settled.settled_inventory = line->entry.inventory;
    if (scoring) {
        settled.results = scoring->results;
        settled.digest = scoring->digest;
        settled.data_digest = scoring->data_digest;
        settled.scored_at = clock_unix();
    }
    if (is_accounted(eval, line)) {
        step_set_add(&foreign->unstored, line->entry.step);
        foreign->is_tidy = false;
    } else if (!ledger_store(&foreign->ledger, &settled, error)) {
        return false;
    }
    json_incref(settled.results);
    json_decref(line->results);
    *line = settled;
    return true;
}

/* Checkpoints without a score */

static bool report_removal(struct continuous_eval *eval, struct ledger_line *line,
                           struct error *error) {
    if (!settle(eval, line, NULL, error))
        return false;
    const struct path message =
        *line->entry.name
            ? path_format("%s was removed before its turn came", line->entry.name)
            : path_format("going by the Trainer's save_steps, it was written and removed unseen");
    evaluator_report_skip(eval, line->entry.step, "removed", message.text);
    return true;
}

static const char *reason_for(const struct error *flaw) {
    switch (flaw->code) {
    case ERROR_TRUNCATED:
    case ERROR_CORRUPT:
        return "corrupt";
    case ERROR_NOT_FOUND:
        return "incomplete";
    case ERROR_CONFLICT:
    case ERROR_BAD_SPEC:
        return "mismatch";
    case ERROR_DIVERGED:
        return "diverged";
    case ERROR_IO:
    case ERROR_FORBIDDEN:
        return "unreadable";
    default:
        return "unsupported";
    }
}

/* Waits on, or warns, or gives the checkpoint up. Scores from before it was written again stay. */
static bool take_flaw(struct continuous_eval *eval, struct ledger_line *line, struct error *error) {
    const struct foreign_checkpoints *foreign = eval->state;
    const double now = line->tried_at = clock_monotonic();
    if (!line->flaw)
        line->flaw = memory_new(1, sizeof *line->flaw);
    const struct error flaw = *line->flaw = *error;
    const bool is_lost = turn_is_lost(&foreign->rules, line, now);
    const bool was_accounted = is_accounted(eval, line);
    if (is_lost && !settle(eval, line, NULL, error))
        return false;
    char *sentence = foreign_checkpoint_explain(&line->entry, &flaw);
    if (!line->warned && (is_lost || turn_deserves_warning(&foreign->rules, line, now))) {
        reporter_warn(&eval->reporter, line->entry.step, "%s%s",
                      line->results ? "it keeps its scores, but as it is now, " : "", sentence);
        line->warned = true;
    }
    if (is_lost && !was_accounted)
        evaluator_report_skip(eval, line->entry.step, reason_for(&flaw), sentence);
    free(sentence);
    return true;
}

static bool supersede_earlier(struct continuous_eval *eval, const struct ledger_line *newest,
                              struct error *error) {
    const struct ledger *ledger = &((struct foreign_checkpoints *)eval->state)->ledger;
    for (struct ledger_line *line = ledger->lines; line < newest; line++) {
        if (is_accounted(eval, line))
            continue;
        if (!settle(eval, line, NULL, error))
            return false;
        evaluator_report_skip(eval, line->entry.step, "superseded", "a newer one was there");
    }
    return true;
}

/* Adds the steps at which the Trainer must have saved since the last line that was scored. It may
 * have removed them while the daemon was down, or while another checkpoint was being scored.
 * Returns the line's new place. */
static struct ledger_line *add_unseen(struct continuous_eval *eval, struct ledger_line *line) {
    struct ledger *ledger = &((struct foreign_checkpoints *)eval->state)->ledger;
    if (!line->is_late || is_accounted(eval, line))
        return line;
    const struct ledger_line *first = line;
    while (first > ledger->lines && first[-1].is_late && !first[-1].results)
        first--;
    const uint64_t step = line->entry.step,
                   before = first > ledger->lines ? first[-1].entry.step : 0;
    const uint64_t interval =
        watched_entry_interval(&line->entry, before, &eval->spec->watch, eval->setup.opener);
    if (!interval || (step - before) / interval > UNSEEN_MAX)
        return line;
    for (uint64_t unseen = before + interval; unseen < step; unseen += interval)
        if (!ledger_find(ledger, unseen))
            ledger_add(ledger, &(struct watched_entry){unseen}, true)->changed_at =
                clock_monotonic();
    return ledger_find(ledger, step);
}

/* Scoring */

/* The data is read anew for each checkpoint. */
static void warn_of_new_data(const struct ledger *ledger, const struct ledger_line *scored,
                             uint64_t data_digest, json_t *warnings) {
    const struct ledger_line *last = NULL;
    for (const struct ledger_line *line = ledger->lines; line < ledger->lines + ledger->count;
         line++)
        if (line->results && (!last || line->scored_at > last->scored_at))
            last = line;
    if (last && last->data_digest != data_digest)
        warnings_add(warnings,
                     "the examples to evaluate on have changed: the scores of step %" PRIu64
                     " and later ones cannot be compared with earlier ones, though the best is "
                     "chosen among all",
                     scored->entry.step);
}

static void report(struct continuous_eval *eval, const struct ledger_line *line, bool replaces,
                   json_t *best, const json_t *warnings, const json_t *samples) {
    const uint64_t step = line->entry.step;
    reporter_warn_once(&eval->reporter, step, warnings, eval->warnings);
    if (replaces)
        reporter_warn(&eval->reporter, step,
                      "step %" PRIu64
                      " was written again, as %s, and its new scores replace the old",
                      step, line->entry.name);
    eval->charts_behind |= eval->accounted.count && step <= evaluator_last_step(eval);
    json_decref(eval->best);
    eval->best = json_incref(best);
    evaluator_report_scores(eval, step, line->results, samples);
}

static bool score(struct continuous_eval *eval, struct ledger_line *line,
                  struct foreign_checkpoint *checkpoint, uint64_t digest, struct error *error) {
    struct foreign_checkpoints *foreign = eval->state;
    json_t *results = foreign_checkpoint_score(checkpoint, error), *best = NULL;
    if (!results)
        return false;
    json_t *warnings = dataset_registry_warnings(&checkpoint->experiment->datasets);
    json_t *samples = json_incref(checkpoint->experiment->stages->samples.latest);
    const struct entry_scoring scoring = {results, digest,
                                          foreign_checkpoint_data_digest(checkpoint)};
    warn_of_new_data(&foreign->ledger, line, scoring.data_digest, warnings);
    const bool replaces = line->results != NULL;
    const struct best_contest contest = {&eval->setup, &eval->spec->watch, &foreign->ledger,
                                         eval->best};
    foreign->is_tidy = false;
    const bool ok = best_copy_challenge(&contest, line, results, checkpoint, &best, error) &&
                    (!foreign->rules.newest_first || supersede_earlier(eval, line, error)) &&
                    settle(eval, line, &scoring, error);
    if (ok)
        report(eval, line, replaces, best, warnings, samples);
    json_decref(samples);
    json_decref(warnings);
    json_decref(best);
    json_decref(results);
    return ok;
}

/* What was read from an entry that has changed meanwhile says nothing. The same weights under a new
 * stamp, as after a chmod or a second copy, are no news. */
static bool examine(struct continuous_eval *eval, struct ledger_line *line, struct error *error) {
    const struct watch_spec *watch = &eval->spec->watch;
    const struct opener *opener = eval->setup.opener;
    struct foreign_checkpoint checkpoint;
    uint64_t digest;
    bool ok =
        foreign_checkpoint_load(&checkpoint, &line->entry, watch, &eval->setup, &digest, error);
    if (!ok && !foreign_checkpoint_is_at_fault(error, eval->scored)) {
        foreign_checkpoint_done(&checkpoint);
        return false;
    }
    if (!watched_entry_is_unchanged(&line->entry, watch, opener)) {
        line->changed_at = line->tried_at = clock_monotonic();
        ok = true;
    } else if (!ok) {
        ok = take_flaw(eval, line, error);
    } else if (line->results && digest == line->digest) {
        ok = settle(eval, line, NULL, error);
    } else {
        ok = score(eval, line, &checkpoint, digest, error);
    }
    foreign_checkpoint_done(&checkpoint);
    return ok;
}

/* Its model would now be completed from `model.pretrained`, and be another. */
static bool has_only_lost_files(const struct ledger_line *line) {
    const struct entry_inventory *now = &line->entry.inventory, *then = &line->settled_inventory;
    return line->results && now->model_stamp && now->model_stamp == then->model_stamp &&
           now->file_count < then->file_count;
}

static bool work(struct continuous_eval *eval, bool *progressed, struct error *error) {
    struct foreign_checkpoints *foreign = eval->state;
    *progressed = true;
    reporter_warn_once(&eval->reporter, evaluator_last_step(eval), foreign->warnings,
                       eval->warnings);
    if (!foreign->is_tidy)
        return tidy_up(eval, error);
    struct ledger_line *line = turn_next(&foreign->rules, clock_monotonic());
    if (!line)
        return true;
    if (!line->entry.stamp)
        return report_removal(eval, line, error);
    if (has_only_lost_files(line))
        return settle(eval, line, NULL, error);
    if (examine(eval, add_unseen(eval, line), error))
        return true;
    /* Data that has been read before may be in the middle of being replaced. */
    error->transient |= eval->scored && error->code == ERROR_BAD_DATA;
    return false;
}

/* Another evaluation of the same weights would give the same bits. */
static json_t *score_newest(struct continuous_eval *eval, struct error *error) {
    (void)error;
    const struct ledger *ledger = &((struct foreign_checkpoints *)eval->state)->ledger;
    for (size_t i = ledger->count; i-- > 0;)
        if (ledger->lines[i].results)
            return json_deep_copy(ledger->lines[i].results);
    return json_object();
}

const struct checkpoint_origin foreign_origin = {
    .place = "checkpoints.path",
    .state_size = sizeof(struct foreign_checkpoints),
    .release = release,
    .list = list,
    .work = work,
    .score_newest = score_newest,
};
