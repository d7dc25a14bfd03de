/* Purging a run. Any thread that may block.
 *
 * A save says whose it is, and an evaluation's logs are named after it. The other files are written
 * over by each run that trains in the directory, so they belong to the run that was active when
 * they were last written. Files with names that training never uses are left alone. */
#include "checkpoint/purge.h"

#include <math.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/text.h"
#include "checkpoint/base.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/model_dir.h"
#include "spec/job_spec.h"

struct sweep {
    struct purge purge;
    bool own_saves;
    struct step_set other_saves;
    struct path folder; /* that is being listed */
    bool ok;
    struct error *error;
};

static struct path inside(const struct sweep *sweep, const char *name) {
    return path_format("%s/%s", sweep->purge.model_dir, name);
}

static void remove_path(struct sweep *sweep, struct path path) {
    sweep->ok = sweep->ok && file_remove(path.text, sweep->error);
}

static bool is_of_its_time(const struct sweep *sweep, struct path path) {
    struct stat file;
    return lstat(path.text, &file) == 0 && S_ISREG(file.st_mode) &&
           clock_seconds(file.st_mtim) >= sweep->purge.from &&
           clock_seconds(file.st_mtim) <= sweep->purge.until;
}

static void remove_if_written_by_run(struct sweep *sweep, struct path path) {
    if (is_of_its_time(sweep, path))
        remove_path(sweep, path);
}

/* A link in place of a folder is not followed. */
static void visit_folder(struct sweep *sweep, struct path folder,
                         void (*visit)(void *context, const char *name)) {
    struct stat status;
    if (lstat(folder.text, &status) != 0 || !S_ISDIR(status.st_mode))
        return;
    struct path outer = sweep->folder;
    sweep->folder = folder;
    if (sweep->ok && !folder_list(folder.text, visit, sweep, sweep->error))
        sweep->ok = false;
    sweep->folder = outer;
}

static struct path listed(const struct sweep *sweep, const char *name) {
    return path_format("%s/%s", sweep->folder.text, name);
}

static void visit_save(void *context, const char *name) {
    struct sweep *sweep = context;
    uint64_t step;
    if (!model_dir_read_step(name, "", &step))
        return;
    struct error unreadable;
    struct checkpoint *save = checkpoint_peek(listed(sweep, name).text, &unreadable);
    if (!save) {
        if (is_of_its_time(sweep, listed(sweep, name)))
            remove_path(sweep, listed(sweep, name));
        else if (unreadable.transient) /* it may be sound, and need the exports */
            step_set_add(&sweep->other_saves, step);
    } else if (strcmp(save->owner, sweep->purge.owner) == 0) {
        sweep->own_saves = true;
        remove_path(sweep, listed(sweep, name));
    } else {
        step_set_add(&sweep->other_saves, save->step);
    }
    checkpoint_close(save);
}

static bool is_export_of(const char *file, const char *name) {
    return strcmp(file, path_format("%s.safetensors", name).text) == 0 ||
           model_dir_is_step_file(file, path_format("%s-", name).text);
}

/* A run that goes on from another's save writes that save's exports again, and inherits its best.
 */
static bool is_shared(const struct sweep *sweep, const char *file) {
    const struct step_set *others = &sweep->other_saves;
    if (!others->count)
        return false;
    struct error unreadable;
    struct checkpoint *export = checkpoint_peek(listed(sweep, file).text, &unreadable);
    if (!export)
        return unreadable.transient;
    bool shared = step_set_has(others, export->step) ||
                  (is_export_of(file, "best") && export->step <= step_set_last(others));
    checkpoint_close(export);
    return shared;
}

static void visit_export(void *context, const char *file) {
    struct sweep *sweep = context;
    json_t *parts = json_object_get(json_object_get(sweep->purge.spec, "trainer"), "exports");
    bool known = is_export_of(file, "model") || is_export_of(file, "best");
    for (void *part = json_object_iter(parts); part; part = json_object_iter_next(parts, part))
        known |= is_export_of(file, json_object_iter_key(part));
    if (known && !is_shared(sweep, file))
        remove_if_written_by_run(sweep, listed(sweep, file));
}

static void visit_damaged(void *context, const char *name) {
    if (text_ends_with(name, ".safetensors"))
        remove_if_written_by_run(context, listed(context, name));
}

static void visit_base(void *context, const char *name) {
    if (text_ends_with(name, ".safetensors") &&
        strspn(name, "0123456789abcdef") == sizeof(struct checksum) - 1)
        remove_path(context, listed(context, name));
}

static void visit_summary(void *context, const char *name) {
    if (text_after(name, "events.out.tfevents."))
        remove_if_written_by_run(context, listed(context, name));
}

static void visit_split(void *context, const char *name) {
    if (strcmp(name, "train") != 0 && strcmp(name, "val") != 0 && !text_after(name, "val_"))
        return;
    visit_folder(context, listed(context, name), visit_summary);
    (void)rmdir(listed(context, name).text);
}

static void note_other_file(void *found, const char *name) {
    *(bool *)found |= strcmp(name, LOCK_FILE) != 0;
}

static void remove_empty_folders(const struct sweep *sweep) {
    static const char *const folders[] = {CHECKPOINTS_FOLDER, BACKUP_FOLDER, EXPORTS_FOLDER,
                                          DAMAGED_FOLDER,     LOGS_FOLDER,   BASE_FOLDER,
                                          PREDICTIONS_FOLDER};
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        (void)rmdir(inside(sweep, folders[i]).text);
    bool found = false;
    struct error unreadable;
    if (folder_list(sweep->purge.model_dir, note_other_file, &found, &unreadable) && !found) {
        (void)unlink(inside(sweep, LOCK_FILE).text);
        (void)rmdir(sweep->purge.model_dir);
    }
}

static void purge_training(struct sweep *sweep, enum if_exists if_exists) {
    /* The marker goes first: what is left after a crash must not look complete. */
    remove_if_written_by_run(sweep, inside(sweep, MARKER_FILE));
    visit_folder(sweep, inside(sweep, CHECKPOINTS_FOLDER), visit_save);
    visit_folder(sweep, inside(sweep, BACKUP_FOLDER), visit_save);
    /* A file's time can lag by a tick of the kernel's clock, so it is not asked without need. */
    if (sweep->own_saves && !sweep->other_saves.count && if_exists != IF_EXISTS_RESUME) {
        sweep->purge.from = -INFINITY;
        remove_if_written_by_run(sweep, inside(sweep, MARKER_FILE));
    }
    visit_folder(sweep, inside(sweep, EXPORTS_FOLDER), visit_export);
    visit_folder(sweep, inside(sweep, DAMAGED_FOLDER), visit_damaged);
    visit_folder(sweep, inside(sweep, LOGS_FOLDER), visit_split);
    remove_if_written_by_run(sweep, inside(sweep, SUMMARY_FILE));
    remove_if_written_by_run(sweep, inside(sweep, PROFILE_FILE));
    if (sweep->other_saves.count)
        return;
    visit_folder(sweep, inside(sweep, BASE_FOLDER), visit_base);
    /* This is what makes a folder a model directory, which it stays while it has saves. */
    remove_if_written_by_run(sweep, inside(sweep, SPEC_FILE));
}

bool purge_run(const struct purge *purge, struct error *error) {
    json_t *spec = json_deep_copy(purge->spec);
    struct job_spec job;
    struct sweep sweep = {.purge = *purge, .ok = job_spec_read(&job, spec, error), .error = error};
    json_decref(spec);
    if (!sweep.ok || !file_exists(purge->model_dir))
        return sweep.ok;

    int lock_fd = -1;
    if (job.mode == MODE_PREDICT)
        remove_path(&sweep, model_dir_predictions(purge->model_dir, purge->owner, ""));
    else if (!mode_trains(job.mode))
        remove_path(&sweep, model_dir_eval_logs(purge->model_dir, purge->owner));
    if ((mode_trains(job.mode) || job.watches) && sweep.ok &&
        (sweep.ok = model_dir_lock(purge->model_dir, &lock_fd, error)))
        purge_training(&sweep, job.if_exists);
    if (sweep.ok && (lock_fd >= 0 || !model_dir_is_locked(purge->model_dir)))
        remove_empty_folders(&sweep);
    if (lock_fd >= 0)
        close(lock_fd);
    step_set_done(&sweep.other_saves);
    return sweep.ok;
}
