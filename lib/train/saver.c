/* Writing saves in the background, and removing old ones.
 *
 * Between saver_start and saver_finish its thread owns the snapshot and the save; at all other
 * times the job's thread does. The order of a save is what makes a crash harmless: check, commit
 * the rows, publish, export, prune. Everything after the publishing can be done again. */
#include "train/saver.h"

#include <assert.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

#include "base/memory.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/exports.h"
#include "checkpoint/model_dir.h"
#include "train/snapshot.h"

struct saver {
    const struct run_setup *setup;
    const struct trainer_spec *trainer;
    struct step_set permanent; /* the checkpoints that are known to stay */

    bool in_flight, threaded;
    pthread_t thread;
    atomic_bool finished;

    struct save save;
    struct snapshot snapshot;
    const struct assets *assets;
    const char *divergence_hint;
    uint64_t size_bytes;
    bool ok;
    struct error error;
};

static bool check_finite(const struct saver *saver, struct error *error) {
    const struct tensor *tensor = snapshot_find_not_finite(&saver->snapshot);
    if (!tensor)
        return true;
    error_set(error, ERROR_DIVERGED, "%s is no longer finite at step %" PRIu64, tensor->name,
              saver->save.step);
    return fail_hint(error, "%s", saver->divergence_hint);
}

static bool publish(struct saver *saver, struct error *error) {
    if (!check_finite(saver, error) || !listener_commit(&saver->setup->listener, error))
        return false;
    const struct save *save = &saver->save;
    const char *folder = save->kind == SAVE_CHECKPOINT ? CHECKPOINTS_FOLDER : BACKUP_FOLDER;
    json_object_update(save->run_metadata, save->model_metadata);
    if (!checkpoint_write(model_dir_file(saver->setup->model_dir, folder, "", save->step).text,
                          &saver->snapshot.tensors, saver->assets, save->run_metadata,
                          &saver->size_bytes, error))
        return false;
    atomic_store(&saver->setup->control->saved, true);
    return true;
}

static struct export_source source_of(const struct saver *saver, const json_t *metadata) {
    const struct snapshot *snapshot = &saver->snapshot;
    return (struct export_source){saver->setup->model_dir,
                                  {snapshot->tensors.items, snapshot->weight_count},
                                  metadata,
                                  saver->assets};
}

static bool export(const struct saver *saver, struct error *error) {
    const struct save *save = &saver->save;
    const struct export_source source = source_of(saver, save->model_metadata);
    if (save->final)
        return export_model(&source, "model", error) &&
               export_parts(&source, saver->trainer, 0, error);
    return (!save->best || export_model(&source, "best", error)) &&
           (save->kind != SAVE_CHECKPOINT ||
            export_parts(&source, saver->trainer, save->step, error));
}

static bool prune_backups(const struct saver *saver, struct error *error) {
    const char *model_dir = saver->setup->model_dir;
    struct step_set steps = {0};
    bool ok = model_dir_steps(model_dir, BACKUP_FOLDER, "", &steps, error);
    for (size_t i = 0; ok && i < steps.count; i++)
        if (saver->save.kind != SAVE_BACKUP || steps.steps[i] != saver->save.step)
            ok = file_remove(model_dir_file(model_dir, BACKUP_FOLDER, "", steps.steps[i]).text,
                             error);
    step_set_done(&steps);
    return ok;
}

/* A checkpoint says so itself, since it may be an earlier job's with other settings. */
static bool is_permanent(struct saver *saver, uint64_t step) {
    if (step_set_has(&saver->permanent, step))
        return true;
    struct error error;
    struct checkpoint *checkpoint =
        checkpoint_peek(model_dir_checkpoint(saver->setup->model_dir, step).text, &error);
    bool permanent = checkpoint ? checkpoint->permanent : true; /* when in doubt */
    bool known = checkpoint || !error.transient;
    checkpoint_close(checkpoint);
    if (permanent && known)
        step_set_add(&saver->permanent, step);
    return permanent;
}

static bool prune_checkpoints(struct saver *saver, struct error *error) {
    const char *model_dir = saver->setup->model_dir;
    uint64_t spare_from = atomic_load(&saver->setup->control->spare_from_step);
    struct step_set steps = {0};
    bool ok = model_dir_steps(model_dir, CHECKPOINTS_FOLDER, "", &steps, error);
    for (size_t i = 0; ok && i + saver->trainer->keep_last < steps.count; i++) {
        uint64_t step = steps.steps[i];
        bool spared = spare_from && step >= spare_from &&
                      steps.count - i <= saver->trainer->keep_last + SPARED_MAX;
        if (!spared && !is_permanent(saver, step))
            ok = exports_remove(model_dir, saver->trainer, step, error) &&
                 file_remove(model_dir_checkpoint(model_dir, step).text, error);
    }
    step_set_done(&steps);
    return ok;
}

static bool write_save(struct saver *saver, struct error *error) {
    if (!saver->save.on_disk && !publish(saver, error))
        return false;
    if (!export(saver, error))
        return false;
    return prune_backups(saver, error) && prune_checkpoints(saver, error);
}

static void *saver_main(void *argument) {
    struct saver *saver = argument;
    saver->ok = write_save(saver, &saver->error);
    atomic_store(&saver->finished, true);
    return NULL;
}

struct saver *saver_new(const struct run_setup *setup, const struct trainer_spec *trainer,
                        size_t snapshot_bytes, struct error *error) {
    struct saver *saver = memory_new(1, sizeof *saver);
    saver->setup = setup;
    saver->trainer = trainer;
    atomic_store(&setup->control->save_bytes, snapshot_bytes);
    if (snapshot_init(&saver->snapshot, snapshot_bytes, error))
        return saver;
    free(saver);
    return NULL;
}

void saver_free(struct saver *saver) {
    if (!saver)
        return;
    uint64_t size_bytes;
    struct error error;
    if (saver->in_flight)
        (void)saver_finish(saver, &size_bytes, &error);
    snapshot_done(&saver->snapshot);
    step_set_done(&saver->permanent);
    free(saver);
}

static void save_done(const struct save *save) {
    json_decref(save->model_metadata);
    json_decref(save->run_metadata);
}

bool saver_start(struct saver *saver, struct save save, const struct stage *stage,
                 struct error *error) {
    assert(!saver->in_flight);
    if (!snapshot_take(&saver->snapshot, stage, error)) {
        save_done(&save);
        return false;
    }
    saver->save = save;
    saver->divergence_hint = stage->engine->type->divergence_hint;
    saver->assets = stage_assets(stage);
    saver->in_flight = true;
    atomic_store(&saver->finished, false);
    saver->threaded = pthread_create(&saver->thread, NULL, saver_main, saver) == 0;
    if (!saver->threaded)
        saver_main(saver);
    return true;
}

bool saver_export_best(struct saver *saver, const struct stage *stage, const json_t *metadata,
                       struct error *error) {
    assert(!saver->in_flight);
    if (!snapshot_take_weights(&saver->snapshot, stage, error))
        return false;
    const struct export_source source = source_of(saver, metadata);
    return export_model(&source, "best", error);
}

bool saver_in_flight(const struct saver *saver) {
    return saver->in_flight;
}

bool saver_has_finished(const struct saver *saver) {
    return atomic_load(&saver->finished);
}

bool saver_finish(struct saver *saver, uint64_t *size_bytes, struct error *error) {
    if (saver->threaded)
        pthread_join(saver->thread, NULL);
    saver->in_flight = false;
    save_done(&saver->save);
    *size_bytes = saver->size_bytes;
    if (!saver->ok)
        *error = saver->error;
    return saver->ok;
}
