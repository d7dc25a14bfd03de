/* The training loop. It runs on the job's thread and owns everything here.
 *
 * A run is steps, cut into loops. When a loop ends, its row is reported and its step is "settled":
 * evaluated and saved, where those are due. Between any two steps, and in the middle of settling,
 * the run can be saved for recovery and stopped. A long step is abandoned instead of awaited.
 *
 * Several workers all run this loop, on the same figures, and so take the same turns. Only their
 * leader has a saver, a lock and a listener. */
#include "train/trainer.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

#include "base/abandon.h"
#include "base/clock.h"
#include "base/json.h"
#include "base/stop.h"
#include "checkpoint/model_dir.h"
#include "train/best.h"
#include "train/resume.h"
#include "train/saver.h"
#include "train/workers.h"

static const double backup_seconds = 180, first_profile_seconds = 1, profile_seconds = 10;
/* The most that the saves between long steps may write, on average. */
static const double backup_bytes_per_second = 20e6;
enum {
    HELD_EVENTS_MAX = 4096
};

struct trainer {
    const struct run_setup *setup;
    struct experiment *experiment;
    const struct trainer_spec *settings;
    int lock_fd;
    struct exec_context exec;
    struct reporter reporter;
    json_t *fingerprints;

    size_t stage_index;
    struct stage *stage;
    const struct span *span;
    struct progress progress;

    uint64_t loop_end;
    uint64_t timed_from_step; /* for the loop's speed, which leaves out what came before a resume */
    double timed_from;

    struct saver *saver;       /* NULL in a worker that does not lead */
    struct event announcement; /* of the checkpoint in flight; without fields if there is none */
    uint64_t
        epoch_told_at; /* the step that it resumes from, if an earlier attempt ended its epoch */
    uint64_t saved_step;
    enum save_kind saved_kind;
    double saved_at, profile_due, attended_at;
    bool abandoned; /* the step after `progress.step` */
};

static void send(struct trainer *trainer, enum event_type type, json_t *fields) {
    reporter_send(&trainer->reporter, type, trainer->progress.step, fields);
}

static bool in_last_stage(const struct trainer *trainer) {
    return trainer->stage_index + 1 == trainer->experiment->stage_count;
}

static bool check_weights(const struct trainer *trainer, struct error *error) {
    return workers_check_weights(trainer->exec.collective, trainer->stage->engine, error);
}

/* Saving. */

static bool await_save(struct trainer *trainer, struct error *error) {
    if (!trainer->saver || !saver_in_flight(trainer->saver))
        return true;
    uint64_t size_bytes;
    if (!saver_finish(trainer->saver, &size_bytes, error))
        return false;
    if (trainer->announcement.fields) {
        json_object_set_new(trainer->announcement.fields, "bytes", json_size(size_bytes));
        reporter_release(&trainer->reporter, trainer->announcement);
        trainer->announcement.fields = NULL;
    }
    return true;
}

static bool start_save(struct trainer *trainer, struct save save, struct error *error) {
    if (!trainer->saver)
        return true;
    if (!await_save(trainer, error))
        return false;
    const struct progress *progress = &trainer->progress;
    bool permanent =
        save.kind == SAVE_CHECKPOINT && cadence_hits(&trainer->span->keeps, progress->step);
    json_t *progress_json = progress_to_json(progress, trainer->settings);
    save.step = progress->step;
    save.best = progress->best_step == progress->step;
    save.model_metadata =
        checkpoint_describe_model(trainer->experiment->spec->json, save.step, trainer->stage_index,
                                  trainer->stage->train.dataset);
    holdouts_describe(&trainer->experiment->datasets.holdouts, trainer->stage_index,
                      save.model_metadata);
    save.run_metadata = checkpoint_describe_run(trainer->stage->engine, trainer->setup->owner,
                                                permanent, progress_json, trainer->fingerprints);
    json_decref(progress_json);

    if (!saver_start(trainer->saver, save, trainer->stage->engine, &trainer->stage->loop, error))
        return false;
    trainer->saved_step = save.step;
    trainer->saved_kind = save.kind;
    trainer->saved_at = clock_monotonic();

    if (save.kind == SAVE_CHECKPOINT && !save.on_disk) {
        trainer->announcement = (struct event){EVENT_CHECKPOINT, save.step, clock_unix(),
                                               json_pack("{s:b}", "permanent", permanent)};
        reporter_hold(&trainer->reporter);
    }
    return !trainer->setup->listener.prompt || await_save(trainer, error);
}

static bool back_up(struct trainer *trainer, struct error *error) {
    return start_save(trainer, (struct save){.kind = SAVE_BACKUP}, error);
}

static void write_profile(struct trainer *trainer) {
    const struct engine *engine = trainer->stage->engine;
    json_t *figures =
        trainer->saver && engine->type->profile ? engine->type->profile(engine) : NULL;
    if (!figures)
        return;
    json_t *profile =
        json_pack("{s:s?, s:o, s:o, s:s}", "job", trainer->setup->owner, "step",
                  json_size(trainer->progress.step), "stage", json_size(trainer->stage_index),
                  "kernels", engine->type->numerics(engine).kernels);
    json_object_update_new(profile, figures);
    model_dir_write_profile(trainer->setup->model_dir, profile);
    trainer->profile_due = clock_monotonic() + profile_seconds;
}

/* Stages. */

static bool end_scope(struct abandon_scope *scope, bool ok, struct error *error) {
    return (abandon_scope_end(scope) || fail_stopped(error)) && ok;
}

static bool enter_stage(struct trainer *trainer, size_t index, struct error *error) {
    trainer->stage_index = index;
    trainer->stage = &trainer->experiment->stages[index];
    trainer->span = &trainer->experiment->spans[index];
    trainer->exec.useful_threads = trainer->stage->engine->needs.useful_threads;
    struct abandon_scope scope;
    abandon_scope_begin(&scope, &trainer->setup->control->stop);
    return end_scope(&scope, stage_start(trainer->stage, error), error);
}

/* Weights are random at first, except those that a warm start of the first stage gives. */
static bool initialise(struct trainer *trainer, struct error *error) {
    struct abandon_scope scope;
    abandon_scope_begin(&scope, &trainer->setup->control->stop);
    struct experiment *experiment = trainer->experiment;
    struct engine *engine = trainer->stage->engine;
    struct team *team = trainer->exec.team;
    bool ok = trainer->stage_index == 0
                  ? experiment_initialise(experiment, team, error)
                  : engine->type->initialise(engine, (uint64_t)experiment->spec->seed, team, error);
    return end_scope(&scope, ok, error);
}

static bool inherit(const struct stage *stage, const struct stage *before, struct error *error) {
    struct tree *inherited = stage_inheritance(stage, before, error);
    bool ok = inherited && engine_copy_weights(stage->engine, before->engine, inherited, error);
    tree_free(inherited);
    return ok;
}

static bool next_stage(struct trainer *trainer, struct error *error) {
    struct stage *finished = trainer->stage;
    if (!enter_stage(trainer, trainer->stage_index + 1, error))
        return false;
    if (!initialise(trainer, error) || !inherit(trainer->stage, finished, error))
        return false;
    if (trainer->stage->train.dataset != finished->train.dataset)
        trainer->progress.position = 0;
    stage_done(finished);
    send(trainer, EVENT_STAGE, json_pack("{s:o}", "stage", json_size(trainer->stage_index)));
    return true;
}

/* Loops. */

static void time_loop(struct trainer *trainer) {
    const struct span *span = trainer->span;
    uint64_t step = trainer->progress.step;
    uint64_t end =
        size_max(trainer->progress.loop_begin + trainer->settings->steps_per_loop, step + 1);
    const struct cadence *cuts[] = {&span->epochs, &span->evals, &span->checkpoints, &span->keeps};
    for (size_t i = 0; i < COUNT_OF(cuts); i++)
        end = size_min(end, cadence_next(cuts[i], step));
    trainer->loop_end = size_min(end, span->end);
    trainer->timed_from_step = step;
    trainer->timed_from = clock_monotonic();
}

static bool begin_loop(struct trainer *trainer, struct error *error) {
    uint64_t step = trainer->progress.step;
    if (step == trainer->span->end &&
        !collective_agree(trainer->exec.collective, next_stage(trainer, error), error))
        return false;
    if (step == trainer->span->epochs.origin || cadence_hits(&trainer->span->epochs, step))
        send(trainer, EVENT_EPOCH_BEGIN,
             json_pack("{s:o}", "epoch", json_size(span_epoch(trainer->span, step))));
    send(trainer, EVENT_LOOP_BEGIN, NULL);
    time_loop(trainer);
    return true;
}

static bool take_step(struct trainer *trainer, struct error *error) {
    struct progress *progress = &trainer->progress;
    trainer->abandoned =
        !stage_train(trainer->stage, progress->step, progress->position, &trainer->exec, error);
    if (trainer->abandoned)
        return false;
    const struct engine *engine = trainer->stage->engine;
    if (!isfinite(tally_total_loss(&trainer->stage->loop))) {
        error_set(error, ERROR_DIVERGED, "the loss is no longer finite in step %" PRIu64,
                  progress->step + 1);
        return fail_hint(error, "%s", engine->type->divergence_hint);
    }
    if (engine->type->learning_rate)
        progress->rate = engine->type->learning_rate(engine, progress->step - trainer->span->begin);
    progress->position += stage_step_rows(trainer->stage);
    atomic_store(&trainer->setup->control->step, ++progress->step);
    return true;
}

static void end_loop(struct trainer *trainer) {
    struct progress *progress = &trainer->progress;
    json_t *row = tally_values(&trainer->stage->loop);
    double speed = (double)(progress->step - trainer->timed_from_step) /
                   (clock_monotonic() - trainer->timed_from);
    const struct engine *engine = trainer->stage->engine;
    if (engine->type->learning_rate)
        json_object_set_new(row, "learning_rate", json_measure(progress->rate));
    if (engine->type->add_metrics)
        engine->type->add_metrics(engine, row);
    json_object_set_new(row, "steps_per_second", json_measure(speed));
    json_object_set_new(progress->logs, "train", row);
    send(trainer, EVENT_LOOP_END, json_pack("{s:O}", "metrics", row));

    tally_clear(&trainer->stage->loop);
    progress->loop_begin = progress->step;
    progress->loop_end_pending = true;
}

static bool evaluate(struct trainer *trainer, struct error *error) {
    struct progress *progress = &trainer->progress;
    json_t *results = stage_evaluate(trainer->stage, &trainer->exec, error);
    if (!results)
        return false;
    progress_record_results(progress, results, trainer->settings, in_last_stage(trainer));
    progress->stopped_early &= progress->step < trainer->span->end;
    reporter_send_results(&trainer->reporter, progress->step, results,
                          progress_best(progress, trainer->settings));
    json_decref(results);
    return true;
}

static json_t *describe_epoch(const struct trainer *trainer) {
    return json_pack("{s:o, s:o}", "epoch",
                     json_size(span_epoch(trainer->span, trainer->progress.step - 1)), "metrics",
                     progress_metrics(&trainer->progress));
}

static void end_epoch_if_due(struct trainer *trainer) {
    const struct span *span = trainer->span;
    uint64_t step = trainer->progress.step;
    bool epochs_restart =
        step == span->end && !in_last_stage(trainer) && span[1].epochs.origin == step;
    if ((epochs_restart || cadence_hits(&span->epochs, step)) && step != trainer->epoch_told_at)
        send(trainer, EVENT_EPOCH_END, describe_epoch(trainer));
}

static bool settle(struct trainer *trainer, struct error *error) {
    struct progress *progress = &trainer->progress;
    const struct span *span = trainer->span;
    uint64_t step = progress->step;
    bool boundary = step == span->end;
    bool evaluates = trainer->experiment->spec->job.mode == MODE_TRAIN_AND_EVAL &&
                     trainer->stage->spec->data.eval_count > 0;
    if (evaluates && (boundary || cadence_hits(&span->evals, step)) && !evaluate(trainer, error))
        return false;

    progress->loop_end_pending = false;
    if (boundary || progress->stopped_early || cadence_hits(&span->checkpoints, step) ||
        cadence_hits(&span->keeps, step)) {
        if (!check_weights(trainer, error) ||
            !start_save(trainer, (struct save){.kind = SAVE_CHECKPOINT}, error))
            return false;
    } else if (progress->best_step == step && !back_up(trainer, error)) {
        /* The best weights are exported from a save, so that no crash can part the two. */
        return false;
    }
    end_epoch_if_due(trainer);
    return true;
}

/* A stop in a long step that changes the state as it goes loses all since the last save, so between
 * such steps saves come sooner. */
static bool backup_is_due(const struct trainer *trainer, double now) {
    double age = now - trainer->saved_at;
    bool at_risk =
        trainer->stage->changed_early && now - trainer->attended_at > ABANDON_GRACE_SECONDS;
    return trainer->progress.step > trainer->saved_step &&
           (age > backup_seconds ||
            (at_risk && !saver_in_flight(trainer->saver) &&
             age * backup_bytes_per_second > (double)trainer->experiment->snapshot_bytes));
}

/* Between two steps: the saver's news, the owner's wishes, and the clock. */
static bool attend(struct trainer *trainer, struct error *error) {
    if (!trainer->saver)
        return exec_poll_control(&trainer->exec, error);
    bool collect =
        saver_has_finished(trainer->saver) || trainer->reporter.held_count >= HELD_EVENTS_MAX;
    double now = clock_monotonic();
    if (now > trainer->profile_due)
        write_profile(trainer);
    if (collect && !await_save(trainer, error))
        return false;
    if (backup_is_due(trainer, now) && !back_up(trainer, error))
        return false;
    trainer->attended_at = now;
    return exec_poll_control(&trainer->exec, error);
}

static bool train(struct trainer *trainer, struct error *error) {
    const struct progress *progress = &trainer->progress;
    for (;;) {
        if (progress->loop_end_pending && !settle(trainer, error))
            return false;
        if (progress->step == progress->total_steps || progress->stopped_early)
            return true;
        if (!attend(trainer, error) ||
            (progress->step == progress->loop_begin && !begin_loop(trainer, error)) ||
            !take_step(trainer, error))
            return false;
        if (progress->step == trainer->loop_end)
            end_loop(trainer);
    }
}

/* Beginning and end. */

static bool restore(struct trainer *trainer, const struct start *start, struct error *error) {
    struct progress *progress = &trainer->progress;
    if (!resume_restore(start, trainer->experiment, progress, &trainer->reporter, error))
        return false;
    /* Under a changed spec, the stage may end where the save was in the middle of a loop. */
    if (progress->step == trainer->span->end && progress->step != progress->loop_begin) {
        progress->loop_begin = progress->step;
        progress->loop_end_pending = true;
    }
    time_loop(trainer);
    return true;
}

static bool take_first_weights(struct trainer *trainer, const struct start *start,
                               struct error *error) {
    if (!enter_stage(trainer, start->checkpoint ? start->checkpoint->stage : 0, error) ||
        !exec_poll_control(&trainer->exec, error))
        return false;
    return start->checkpoint ? restore(trainer, start, error) : initialise(trainer, error);
}

/* A crash may have come between the save that the run resumes from and its exports or its events.
 */
static bool finish_pending_save(struct trainer *trainer, const struct start *start,
                                struct error *error) {
    const struct run_setup *setup = trainer->setup;
    const struct checkpoint *save = start->checkpoint;
    if (start->own) {
        atomic_store(&setup->control->saved, true);
        if (!start->is_backup && setup->announced.checkpoint < save->step)
            send(trainer, EVENT_CHECKPOINT,
                 json_pack("{s:b, s:o}", "permanent", save->permanent, "bytes",
                           json_size(safetensors_size_bytes(save->file))));
        if (setup->announced.epoch_end >= save->step)
            trainer->epoch_told_at = save->step;
        if (!trainer->progress.loop_end_pending)
            end_epoch_if_due(trainer);
    }
    struct save owed = {start->is_backup ? SAVE_BACKUP : SAVE_CHECKPOINT, .on_disk = true};
    return resume_restore_best(start, trainer->experiment, setup->model_dir, &trainer->progress,
                               trainer->saver, &trainer->reporter, error) &&
           start_save(trainer, owed, error);
}

static void warn_of_data(struct trainer *trainer) {
    json_t *warnings = dataset_registry_warnings(&trainer->experiment->datasets);
    for (size_t i = 0; i < json_array_size(warnings); i++)
        reporter_warn(&trainer->reporter, trainer->progress.step, "%s",
                      json_string_value(json_array_get(warnings, i)));
    json_decref(warnings);
    const char *unchecked = best_absence_warning(trainer->experiment);
    if (unchecked)
        reporter_warn(&trainer->reporter, trainer->progress.step, "%s", unchecked);
}

static bool load_data(struct trainer *trainer, struct error *error) {
    struct exec_context *exec = &trainer->exec;
    exec->useful_threads = experiment_useful_threads(trainer->experiment);
    exec_resize_team(exec);
    return experiment_load(trainer->experiment, exec->team, &exec->control->stop, error);
}

static bool choose_start(struct trainer *trainer, struct start *start, struct error *error) {
    const struct experiment *experiment = trainer->experiment;
    trainer->saver =
        saver_new(trainer->setup, trainer->settings, experiment->snapshot_bytes, error);
    return trainer->saver &&
           resume_choose(start, experiment, trainer->setup, &trainer->reporter, error);
}

static bool begin(struct trainer *trainer, struct start *start, struct error *error) {
    const struct run_setup *setup = trainer->setup;
    struct experiment *experiment = trainer->experiment;
    bool leads = collective_leads(setup->collective);
    /* Clearing comes last: a spec that replaces a run must not destroy it and then fail to start.
     */
    if ((leads && !model_dir_lock(setup->model_dir, &trainer->lock_fd, error)) ||
        !load_data(trainer, error) || (leads && !choose_start(trainer, start, error)) ||
        !workers_share_start(setup->collective, experiment, start, error) ||
        !take_first_weights(trainer, start, error) || !check_weights(trainer, error) ||
        (start->replaces && !model_dir_clear(setup->model_dir, error)) ||
        (leads && !model_dir_begin(setup->model_dir, experiment->spec->json, error)))
        return false;
    trainer->fingerprints = dataset_registry_fingerprints(&experiment->datasets);
    trainer->saved_at = clock_monotonic();
    trainer->profile_due = trainer->saved_at + first_profile_seconds;
    trainer->progress.total_steps = experiment_total_steps(experiment);

    atomic_store(&setup->control->step, trainer->progress.step);
    send(trainer, EVENT_TRAIN_BEGIN,
         json_pack("{s:o, s:o, s:o*}", "total_steps", json_size(trainer->progress.total_steps),
                   "stage", json_size(trainer->stage_index), "best",
                   progress_best(&trainer->progress, trainer->settings)));
    if (!start->own)
        warn_of_data(trainer);
    return !start->checkpoint || !leads || finish_pending_save(trainer, start, error);
}

static json_t *summarise(const struct trainer *trainer, json_t *post_eval) {
    const struct progress *progress = &trainer->progress;
    return json_pack("{s:o, s:o, s:b, s:O, s:o?, s:O}", "step", json_size(progress->step),
                     "total_steps", json_size(progress->total_steps), "early_stopped",
                     progress->stopped_early, "metrics", progress->logs, "best",
                     progress_best(progress, trainer->settings), "post_eval", post_eval);
}

static bool finish(struct trainer *trainer, struct run_result *result, struct error *error) {
    write_profile(trainer);
    struct save last = {trainer->saved_kind, .on_disk = true, .final = true};
    if (!start_save(trainer, last, error) || !await_save(trainer, error))
        return false;
    json_t *post_eval = trainer->settings->run_post_eval
                            ? stage_evaluate(trainer->stage, &trainer->exec, error)
                            : json_object();
    if (!post_eval)
        return false;
    json_t *epoch = describe_epoch(trainer), *summary = summarise(trainer, post_eval);
    json_object_set_new(epoch, "final", json_true());
    send(trainer, EVENT_EPOCH_END, epoch);
    bool ok = !trainer->saver || model_dir_complete(trainer->setup->model_dir, summary, error);
    json_decref(summary);
    if (!collective_agree(trainer->exec.collective, ok, error)) {
        json_decref(post_eval);
        return false;
    }
    send(trainer, EVENT_TRAIN_END,
         json_pack("{s:o}", "metrics", progress_metrics(&trainer->progress)));
    *result =
        (struct run_result){trainer->progress.stopped_early ? "early_stopped" : NULL, post_eval};
    return true;
}

/* A run that is stopped saves what it has done, unless half a step is in it: then it will go on
 * from its last save. Any run sees out the save in flight. */
static void wind_down(struct trainer *trainer, struct error *error) {
    struct error late;
    bool stopped = error->code == ERROR_STOPPED;
    bool half_applied = trainer->abandoned && trainer->stage->changed_early;
    if (stopped && !trainer->abandoned)
        write_profile(trainer);
    if (half_applied)
        atomic_store(&trainer->setup->control->step, trainer->saved_step);
    bool unsaved = stopped && !half_applied && trainer->progress.step > trainer->saved_step;
    if (((unsaved && !back_up(trainer, &late)) || !await_save(trainer, &late)) && stopped)
        *error = late;
}

static bool check_workers(const struct experiment *experiment, const struct run_setup *setup,
                          struct error *error) {
    size_t wanted = job_workers(&experiment->spec->job), size = collective_size(setup->collective);
    if (wanted == size)
        return true;
    error_set_key(error, "", "workers", "is %zu, but %zu %s started", wanted, size,
                  size == 1 ? "process was" : "processes were");
    return fail_hint(
        error,
        "run it as mpirun -n %zu traind-worker, or change it; a run may go on with any number",
        wanted);
}

bool trainer_run(const struct run_setup *setup, struct run_result *result, struct error *error) {
    struct experiment *experiment = resume_plan(setup, error);
    bool planned = experiment && check_workers(experiment, setup, error);
    if (!collective_agree(setup->collective, planned, error) || !planned) {
        experiment_free(experiment);
        return false;
    }
    struct trainer trainer = {
        .setup = setup,
        .experiment = experiment,
        .settings = &experiment->spec->trainer,
        .lock_fd = -1,
        .exec = {.team = team_new(experiment->threads),
                 .control = setup->control,
                 .collective = setup->collective},
    };
    if (collective_leads(setup->collective))
        reporter_init(&trainer.reporter, &setup->listener,
                      path_format("%s/" LOGS_FOLDER, setup->model_dir));
    else
        reporter_init_silent(&trainer.reporter);
    progress_init(&trainer.progress);

    struct start start = {0};
    bool begun = begin(&trainer, &start, error);
    checkpoint_close(start.checkpoint);
    bool ok = begun && train(&trainer, error) && finish(&trainer, result, error);
    if (!ok)
        (void)collective_agree(setup->collective, false, error);
    if (!ok && begun)
        wind_down(&trainer, error);

    saver_free(trainer.saver);
    json_decref(trainer.announcement.fields);
    json_decref(trainer.fingerprints);
    progress_done(&trainer.progress);
    reporter_done(&trainer.reporter);
    team_free(trainer.exec.team);
    experiment_free(experiment);
    if (trainer.lock_fd >= 0)
        close(trainer.lock_fd);
    return ok;
}
