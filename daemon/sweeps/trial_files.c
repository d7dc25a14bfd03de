/* A folder is changed only under its lock, since another process may have come to train there. */
#include "daemon/sweeps/trial_files.h"

#include <string.h>
#include <unistd.h>

#include "base/text.h"
#include "checkpoint/model_dir.h"

#define TRIAL_PREFIX "trial-"

struct path trial_model_dir(const char *sweep_dir, size_t trial) {
    return path_format("%s/" TRIAL_PREFIX "%zu", sweep_dir, trial);
}

bool is_trial_folder(const char *name) {
    const char *number = text_after(name, TRIAL_PREFIX);
    return number && *number && !number[strspn(number, "0123456789")];
}

static bool is_folder(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

static bool has_own_run(const struct path *folder) {
    return file_exists(path_format("%s/" SPEC_FILE, folder->text).text);
}

static void note_trial_folder(void *found, const char *name) {
    *(bool *)found |= is_trial_folder(name);
}

bool trial_files_check_absent(const struct roots *roots, const char *sweep_dir,
                              struct error *error) {
    const struct path folder = path_format("%s/%s", roots->runs, sweep_dir);
    bool found = has_own_run(&folder);
    if (!folder_list(folder.text, note_trial_folder, &found, error))
        return false;
    if (!found)
        return true;
    error_set(error, ERROR_CONFLICT, "it has the files of an earlier job");
    error_locate(error, "model_dir", "");
    return fail_hint(error, "choose another, or set if_exists to \"replace\"");
}

static bool change_locked(const char *model_dir, bool (*change)(const char *, struct error *),
                          struct error *error) {
    int lock_fd;
    if (!is_folder(model_dir))
        return true;
    if (!model_dir_lock(model_dir, &lock_fd, error))
        return false;
    const bool ok = change(model_dir, error);
    close(lock_fd);
    return ok;
}

static bool clear_and_remove(const char *model_dir, struct error *error) {
    if (!model_dir_clear(model_dir, error))
        return false;
    (void)unlink(path_format("%s/" LOCK_FILE, model_dir).text);
    (void)rmdir(model_dir); /* it stays if it has files that are not training's */
    return true;
}

struct clearing {
    struct path folder;
    bool ok;
    struct error *error;
};

static void clear_if_trial(void *context, const char *name) {
    struct clearing *clearing = context;
    if (clearing->ok && is_trial_folder(name))
        clearing->ok = change_locked(path_format("%s/%s", clearing->folder.text, name).text,
                                     clear_and_remove, clearing->error);
}

bool trial_files_clear(const struct roots *roots, const char *sweep_dir, struct error *error) {
    struct clearing clearing = {path_format("%s/%s", roots->runs, sweep_dir), true, error};
    return folder_list(clearing.folder.text, clear_if_trial, &clearing, error) && clearing.ok &&
           (!has_own_run(&clearing.folder) ||
            change_locked(clearing.folder.text, clear_and_remove, error));
}

bool trial_files_remove_weights(const struct roots *roots, const char *sweep_dir, size_t trial,
                                struct error *error) {
    return change_locked(
        path_format("%s/%s", roots->runs, trial_model_dir(sweep_dir, trial).text).text,
        model_dir_remove_weights, error);
}
