/* Listing, opening and setting aside the saves of a model directory. */
#include "checkpoint/saves.h"

#include <errno.h>
#include <stdio.h>

#include "checkpoint/exports.h"

bool save_list_read(struct save_list *saves, const char *model_dir, struct error *error) {
    *saves = (struct save_list){.model_dir = model_dir};
    return model_dir_steps(model_dir, CHECKPOINTS_FOLDER, "", &saves->checkpoints, error) &&
           model_dir_steps(model_dir, BACKUP_FOLDER, "", &saves->backups, error);
}

void save_list_done(struct save_list *saves) {
    step_set_done(&saves->checkpoints);
    step_set_done(&saves->backups);
}

/* At the same step, the checkpoint is the later one. */
bool save_list_pop(struct save_list *saves, struct save_file *next) {
    next->is_backup = saves->backups.count &&
                      (!saves->checkpoints.count ||
                       step_set_last(&saves->backups) > step_set_last(&saves->checkpoints));
    struct step_set *from = next->is_backup ? &saves->backups : &saves->checkpoints;
    if (from->count == 0)
        return false;
    next->step = from->steps[--from->count];
    next->path = model_dir_file(
        saves->model_dir, next->is_backup ? BACKUP_FOLDER : CHECKPOINTS_FOLDER, "", next->step);
    return true;
}

struct checkpoint *save_file_open(const struct save_file *save, struct error *error) {
    struct checkpoint *checkpoint = checkpoint_open(save->path.text, error);
    bool ok = checkpoint && safetensors_verify(checkpoint->file, error);
    if (ok && (checkpoint->step != save->step || !checkpoint->progress))
        ok = fail(error, ERROR_CORRUPT, "%s is not the checkpoint of that step", save->path.text);
    if (ok)
        return checkpoint;
    checkpoint_close(checkpoint);
    return NULL;
}

static bool move(const char *path, const char *aside, struct error *error) {
    return rename(path, aside) == 0 || fail_errno(error, errno, "cannot set %s aside", path);
}

bool save_file_set_aside(const char *model_dir, const struct save_file *damaged,
                         const struct trainer_spec *trainer, struct error *error) {
    struct path aside = model_dir_file(model_dir, DAMAGED_FOLDER,
                                       damaged->is_backup ? "backup-" : "", damaged->step);
    if (!folder_make(path_format("%s/" DAMAGED_FOLDER, model_dir).text, error) ||
        (!damaged->is_backup && !exports_remove(model_dir, trainer, damaged->step, error)))
        return false;
    return move(damaged->path.text, aside.text, error);
}

static bool set_export_aside(const char *model_dir, const char *name, uint64_t step,
                             struct error *error) {
    struct path path = path_format("%s/" EXPORTS_FOLDER "/%s.safetensors", model_dir, name);
    struct checkpoint *export = checkpoint_peek(path.text, error);
    if (!export && error->transient)
        return false;
    uint64_t made_at = export ? export->step : 0;
    checkpoint_close(export);
    struct path aside =
        model_dir_file(model_dir, DAMAGED_FOLDER, path_format("%s-", name).text, made_at);
    return made_at <= step ||
           (folder_make(path_format("%s/" DAMAGED_FOLDER, model_dir).text, error) &&
            move(path.text, aside.text, error));
}

bool exports_set_aside(const char *model_dir, const struct trainer_spec *trainer, uint64_t step,
                       struct error *error) {
    bool ok = set_export_aside(model_dir, "best", step, error) &&
              set_export_aside(model_dir, "model", step, error);
    for (size_t i = 0; ok && i < trainer->export_count; i++)
        ok = set_export_aside(model_dir, trainer->exports[i].name, step, error);
    return ok;
}
