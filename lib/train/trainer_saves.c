/* When the trainer saves, and what it stores beside the tensors. saver.c does the writing. */
#include "base/abandon.h"
#include "base/clock.h"
#include "base/json.h"
#include "checkpoint/base.h"
#include "checkpoint/model_dir.h"
#include "train/stage_base.h"
#include "train/trainer_state.h"

static const double backup_seconds = 180, profile_seconds = 10;
/* The most that the saves between long steps may write, on average. */
static const double backup_bytes_per_second = 20e6;
enum {
    HELD_EVENTS_MAX = 4096
};

bool trainer_await_save(struct trainer *trainer, struct error *error) {
    if (!trainer_leads(trainer) || !saver_in_flight(trainer->saver))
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

bool trainer_commit(struct trainer *trainer, struct error *error) {
    return !trainer_leads(trainer) || (trainer_await_save(trainer, error) &&
                                       listener_commit(&trainer->setup->listener, error));
}

bool trainer_store_base(struct trainer *trainer, struct error *error) {
    return !trainer_leads(trainer) ||
           stage_base_store(trainer->stage, trainer->setup->model_dir, &trainer->base, error);
}

bool trainer_start_save(struct trainer *trainer, struct save save, struct error *error) {
    if (!trainer_leads(trainer))
        return true;
    if (!trainer_await_save(trainer, error))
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
    if (*trainer->base.digits)
        json_object_set_new(save.model_metadata, BASE_KEY, json_string(trainer->base.digits));
    save.run_metadata = checkpoint_describe_run(trainer->stage->engine, trainer->setup->owner,
                                                permanent, progress_json, trainer->fingerprints);
    json_decref(progress_json);

    if (!saver_start(trainer->saver, save, trainer->stage, error))
        return false;
    trainer->saved_step = save.step;
    trainer->saved_kind = save.kind;
    trainer->saved_at = clock_monotonic();

    if (save.kind == SAVE_CHECKPOINT && !save.on_disk) {
        trainer->announcement = (struct event){EVENT_CHECKPOINT, save.step, clock_unix(),
                                               json_pack("{s:b}", "permanent", permanent)};
        reporter_hold(&trainer->reporter);
    }
    return !trainer->setup->listener.prompt || trainer_await_save(trainer, error);
}

bool trainer_back_up(struct trainer *trainer, struct error *error) {
    return trainer_start_save(trainer, (struct save){.kind = SAVE_BACKUP}, error);
}

void trainer_write_profile(struct trainer *trainer) {
    const struct engine *engine = trainer->stage->engine;
    json_t *figures =
        trainer_leads(trainer) && engine->type->profile ? engine->type->profile(engine) : NULL;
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

/* A stop in a long step that changes the state as it goes loses all since the last save, so between
 * such steps saves come sooner. */
static bool backup_is_due(const struct trainer *trainer, double now) {
    double age = now - trainer->saved_at;
    bool at_risk =
        trainer->stage->changed_early && now - trainer->last_step_at > ABANDON_GRACE_SECONDS;
    return trainer->progress.step > trainer->saved_step &&
           (age > backup_seconds ||
            (at_risk && !saver_in_flight(trainer->saver) &&
             age * backup_bytes_per_second > (double)trainer->experiment->snapshot_bytes));
}

bool trainer_between_steps(struct trainer *trainer, struct error *error) {
    if (!trainer_leads(trainer))
        return exec_poll_control(&trainer->exec, error);
    bool collect =
        saver_has_finished(trainer->saver) || trainer->reporter.held_count >= HELD_EVENTS_MAX;
    double now = clock_monotonic();
    if (now > trainer->profile_due)
        trainer_write_profile(trainer);
    if (collect && !trainer_await_save(trainer, error))
        return false;
    if (backup_is_due(trainer, now) && !trainer_back_up(trainer, error))
        return false;
    trainer->last_step_at = now;
    return exec_poll_control(&trainer->exec, error);
}
