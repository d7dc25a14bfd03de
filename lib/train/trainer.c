/* The beginning and the end of a training run: planning it, loading its data, resuming it, and
 * finishing or stopping it. trainer_state.h says what the trainer's other files do. */
#include "train/trainer.h"

#include <unistd.h>

#include "base/clock.h"
#include "base/json.h"
#include "checkpoint/model_dir.h"
#include "train/best.h"
#include "train/resume.h"
#include "train/trainer_state.h"

static const double first_profile_seconds = 1;

static bool restore(struct trainer *trainer, const struct start *start, struct error *error) {
    struct progress *progress = &trainer->progress;
    if (!restore_run(start, trainer->experiment, progress, &trainer->reporter, error))
        return false;
    const struct safetensors *base = safetensors_base(start->checkpoint->file);
    if (base)
        trainer->base = safetensors_checksum(base);
    /* Under a changed spec, the stage may end where the save was in the middle of a loop. */
    if (progress->step == trainer->span->end && progress->step != progress->loop_begin) {
        progress->loop_begin = progress->step;
        progress->loop_end_pending = true;
    }
    trainer_time_loop(trainer);
    return true;
}

static bool take_first_weights(struct trainer *trainer, const struct start *start,
                               struct error *error) {
    if (!trainer_enter_stage(trainer, start->checkpoint ? start->checkpoint->stage : 0, error) ||
        !exec_poll_control(&trainer->exec, error))
        return false;
    return start->checkpoint ? restore(trainer, start, error) : trainer_initialise(trainer, error);
}

/* A crash may have come after the save that the run resumes from, but before its exports were
 * written or its events were sent. This writes and sends them. */
static bool finish_pending_save(struct trainer *trainer, const struct start *start,
                                struct error *error) {
    const struct run_setup *setup = trainer->setup;
    const struct checkpoint *save = start->checkpoint;
    if (start->own) {
        atomic_store(&setup->control->saved, true);
        if (!start->is_backup && setup->announced.checkpoint < save->step)
            trainer_send(trainer, EVENT_CHECKPOINT,
                         json_pack("{s:b, s:o}", "permanent", save->permanent, "bytes",
                                   json_size(safetensors_size_bytes(save->file))));
        if (setup->announced.epoch_end >= save->step)
            trainer->reported_epoch_end = save->step;
        if (!trainer->progress.loop_end_pending)
            trainer_end_epoch_if_due(trainer);
    }
    struct save pending = {start->is_backup ? SAVE_BACKUP : SAVE_CHECKPOINT, .on_disk = true};
    return restore_best_export(start, trainer->experiment, setup->model_dir, &trainer->progress,
                               trainer->saver, &trainer->reporter, error) &&
           trainer_start_save(trainer, pending, error);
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

/* Everything that can go wrong before the model directory is changed. */
static bool prepare(struct trainer *trainer, struct start *start, struct error *error) {
    const bool leads = trainer_leads(trainer);
    if (leads && !model_dir_lock(trainer->setup->model_dir, &trainer->lock_fd, error))
        return false;
    if (!load_data(trainer, error))
        return false;
    if (leads && !choose_start(trainer, start, error))
        return false;
    if (!workers_share_start(trainer->exec.collective, trainer->experiment, start, error))
        return false;
    return take_first_weights(trainer, start, error) && trainer_check_weights(trainer, error);
}

static json_t *describe_data(const struct trainer *trainer) {
    return trainer->setup->trial.is_trial
               ? fingerprints_digest(trainer->fingerprints, trainer->experiment->spec->json)
               : NULL;
}

static bool begin(struct trainer *trainer, struct start *start, struct error *error) {
    const struct run_setup *setup = trainer->setup;
    struct experiment *experiment = trainer->experiment;
    const bool leads = trainer_leads(trainer);
    if (!prepare(trainer, start, error))
        return false;
    /* Only now, so that a spec does not destroy the run that it replaces and then fail to start. */
    if (start->replaces && !model_dir_clear(setup->model_dir, error))
        return false;
    if (leads && !model_dir_begin(setup->model_dir, experiment->spec->json, error))
        return false;
    if (!trainer_store_base(trainer, error))
        return false;
    trainer->fingerprints = dataset_registry_fingerprints(&experiment->datasets);
    trainer->saved_at = clock_monotonic();
    trainer->profile_due = trainer->saved_at + first_profile_seconds;
    trainer->progress.total_steps = experiment_total_steps(experiment);
    rungs_place(trainer->rung_steps, setup->trial.rung_count, experiment);

    atomic_store(&setup->control->step, trainer->progress.step);
    trainer_send(trainer, EVENT_TRAIN_BEGIN,
                 json_pack("{s:o, s:o, s:o*, s:o*}", "total_steps",
                           json_size(trainer->progress.total_steps), "stage",
                           json_size(trainer->stage_index), "best",
                           progress_best(&trainer->progress, trainer->settings), "data",
                           describe_data(trainer)));
    if (!start->own)
        warn_of_data(trainer);
    if (start->checkpoint && leads && !finish_pending_save(trainer, start, error))
        return false;
    return !setup->trial.is_trial || trainer_commit(trainer, error);
}

static json_t *summarise(const struct trainer *trainer, json_t *post_eval) {
    const struct progress *progress = &trainer->progress;
    return json_pack("{s:o, s:o, s:b, s:O, s:o?, s:O}", "step", json_size(progress->step),
                     "total_steps", json_size(progress->total_steps), "early_stopped",
                     progress->stopped_early, "metrics", progress->logs, "best",
                     progress_best(progress, trainer->settings), "post_eval", post_eval);
}

static bool finish(struct trainer *trainer, struct run_result *result, struct error *error) {
    trainer_write_profile(trainer);
    struct save last = {trainer->saved_kind, .on_disk = true, .final = true};
    if (!trainer_start_save(trainer, last, error) || !trainer_await_save(trainer, error))
        return false;
    json_t *post_eval = trainer->settings->run_post_eval
                            ? stage_evaluate(trainer->stage, &trainer->exec, error)
                            : json_object();
    if (!post_eval)
        return false;
    json_t *epoch = trainer_describe_epoch(trainer), *summary = summarise(trainer, post_eval);
    json_object_set_new(epoch, "final", json_true());
    trainer_send(trainer, EVENT_EPOCH_END, epoch);
    bool ok =
        !trainer_leads(trainer) || model_dir_complete(trainer->setup->model_dir, summary, error);
    json_decref(summary);
    if (!collective_agree(trainer->exec.collective, ok, error)) {
        json_decref(post_eval);
        return false;
    }
    trainer_send(trainer, EVENT_TRAIN_END,
                 json_pack("{s:o}", "metrics", progress_metrics(&trainer->progress)));
    *result =
        (struct run_result){trainer->progress.stopped_early ? "early_stopped" : NULL, post_eval};
    return true;
}

/* A run that is stopped saves what it has done. If a step was only half applied it cannot, and it
 * will resume from its last save. Every run waits for the save in flight. */
static void wind_down(struct trainer *trainer, struct error *error) {
    struct error late;
    bool stopped = error->code == ERROR_STOPPED;
    bool half_applied = trainer->abandoned && trainer->stage->changed_early;
    if (stopped && !trainer->abandoned)
        trainer_write_profile(trainer);
    if (half_applied)
        atomic_store(&trainer->setup->control->step, trainer->saved_step);
    bool unsaved = stopped && !half_applied && trainer->progress.step > trainer->saved_step;
    if (((unsaved && !trainer_back_up(trainer, &late)) || !trainer_await_save(trainer, &late)) &&
        stopped)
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
    bool ok = begun && trainer_train(&trainer, error) && finish(&trainer, result, error);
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
