/* The layout of a model directory. Any thread that may block. */
#include "checkpoint/model_dir.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "checkpoint/base.h"
#include "checkpoint/checkpoint.h"

#define STEP_FILE "%sstep-%09" PRIu64 ".safetensors"

static const char *const folders[] = {CHECKPOINTS_FOLDER, BACKUP_FOLDER, EXPORTS_FOLDER,
                                      LOGS_FOLDER};

static struct path inside(const char *model_dir, const char *name) {
    return path_format("%s/%s", model_dir, name);
}

struct path model_dir_file(const char *model_dir, const char *folder, const char *prefix,
                           uint64_t step) {
    return path_format("%s/%s/" STEP_FILE, model_dir, folder, prefix, step);
}

struct path model_dir_checkpoint(const char *model_dir, uint64_t step) {
    return model_dir_file(model_dir, CHECKPOINTS_FOLDER, "", step);
}

struct path model_dir_best(const char *model_dir) {
    return inside(model_dir, EXPORTS_FOLDER "/best.safetensors");
}

struct path model_dir_eval_logs(const char *model_dir, const char *owner) {
    return path_format("%s/" LOGS_FOLDER "/eval%s%s", model_dir, owner ? "-" : "",
                       owner ? owner : "");
}

struct path model_dir_predictions(const char *model_dir, const char *owner, const char *name) {
    return path_format("%s/" PREDICTIONS_FOLDER "/%s%s%s", model_dir, owner, *name ? "/" : "",
                       name);
}

struct search {
    const char *prefix;
    struct step_set *steps;
};

bool model_dir_read_step(const char *name, const char *prefix, uint64_t *step) {
    const char *rest = text_after(name, prefix);
    if (!rest || !(rest = text_after(rest, "step-")))
        return false;
    *step = strtoull(rest, NULL, 10);
    return *step <= INT64_MAX && strcmp(name, path_format(STEP_FILE, prefix, *step).text) == 0;
}

bool model_dir_is_step_file(const char *name, const char *prefix) {
    uint64_t step;
    return model_dir_read_step(name, prefix, &step);
}

static void add_if_step_file(void *context, const char *name) {
    const struct search *search = context;
    uint64_t step;
    if (model_dir_read_step(name, search->prefix, &step))
        step_set_add(search->steps, step);
}

bool model_dir_steps(const char *model_dir, const char *folder, const char *prefix,
                     struct step_set *steps, struct error *error) {
    return folder_list(inside(model_dir, folder).text, add_if_step_file,
                       &(struct search){prefix, steps}, error);
}

static void add_entry(struct checkpoint_list *list, const char *model_dir, uint64_t step) {
    struct error error;
    struct checkpoint *checkpoint =
        checkpoint_peek(model_dir_checkpoint(model_dir, step).text, &error);
    if (checkpoint) {
        struct checkpoint_entry *entry = &list->entries[list->count++];
        entry->step = step;
        entry->size_bytes = safetensors_size_bytes(checkpoint->file);
        entry->time = checkpoint->time;
        entry->permanent = checkpoint->permanent;
        text_format(entry->owner, sizeof entry->owner, "%s", checkpoint->owner);
    } else if (error.transient) {
        list->unread_step = step;
        list->unread = error;
    }
    checkpoint_close(checkpoint);
}

bool model_dir_list(const char *model_dir, uint64_t last_step, struct checkpoint_list *list,
                    struct error *error) {
    struct step_set steps = {0};
    bool ok = model_dir_steps(model_dir, CHECKPOINTS_FOLDER, "", &steps, error);
    if (ok)
        *list = (struct checkpoint_list){memory_new(steps.count, sizeof *list->entries)};
    for (size_t i = 0; ok && i < steps.count && steps.steps[i] <= last_step; i++)
        add_entry(list, model_dir, steps.steps[i]);
    step_set_done(&steps);
    return ok;
}

/* The lock belongs to the open file, not the process, so jobs in one daemon exclude each other too.
 * Unlike flock, it can be asked about without being taken. */
bool model_dir_lock(const char *model_dir, int *fd, struct error *error) {
    if (!folder_make(model_dir, error))
        return false;
    int opened =
        open(inside(model_dir, LOCK_FILE).text, O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
    if (opened < 0)
        return fail_errno(error, errno, "cannot lock %s", model_dir);
    if (fcntl(opened, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0) {
        *fd = opened;
        return true;
    }
    int cause = errno;
    close(opened);
    if (cause != EAGAIN && cause != EACCES)
        return fail_errno(error, cause, "cannot lock %s", model_dir);
    error_set(error, ERROR_CONFLICT, "another run is training in %s", model_dir);
    return fail_at(error, "model_dir", "");
}

/* After a failed call on `path`: whether that only means that there is no such file. */
static bool is_absent(const char *path, struct error *error) {
    error_set_errno(error, errno, "cannot read %s", path);
    return !error->transient;
}

static bool read_lock(const char *model_dir, bool *locked, struct error *error) {
    struct path path = inside(model_dir, LOCK_FILE);
    *locked = false;
    int fd = open(path.text, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    /* Another user's lock may be unreadable for good, in a directory that is otherwise open. */
    if (fd < 0)
        return errno == EACCES || is_absent(path.text, error);
    struct flock lock = {.l_type = F_RDLCK};
    *locked = fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    close(fd);
    return true;
}

bool model_dir_is_locked(const char *model_dir) {
    bool locked;
    struct error unknown;
    return read_lock(model_dir, &locked, &unknown) && locked;
}

bool model_dir_status(const char *model_dir, bool *locked, bool *complete, struct error *error) {
    if (!read_lock(model_dir, locked, error))
        return false;
    struct path marker = inside(model_dir, MARKER_FILE);
    *complete = access(marker.text, F_OK) == 0;
    return *complete || is_absent(marker.text, error);
}

static bool publish_json(const char *path, const json_t *value, struct error *error) {
    char *text = json_print(value, true);
    struct chunk chunks[] = {{text, strlen(text)}, {"\n", 1}};
    bool ok = file_publish(path, 0666, chunks, COUNT_OF(chunks), error);
    free(text);
    return ok;
}

void model_dir_sweep(const char *model_dir) {
    folder_sweep(model_dir);
    folder_sweep(inside(model_dir, BASE_FOLDER).text);
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        folder_sweep(inside(model_dir, folders[i]).text);
}

bool model_dir_begin(const char *model_dir, const json_t *spec, struct error *error) {
    if (!file_remove(inside(model_dir, MARKER_FILE).text, error))
        return false;
    model_dir_sweep(model_dir);
    for (size_t i = 0; i < COUNT_OF(folders); i++)
        if (!folder_make(inside(model_dir, folders[i]).text, error))
            return false;
    return publish_json(inside(model_dir, SPEC_FILE).text, spec, error);
}

bool model_dir_complete(const char *model_dir, const json_t *summary, struct error *error) {
    static const char word[] = "COMPLETED";
    return publish_json(inside(model_dir, SUMMARY_FILE).text, summary, error) &&
           file_publish(inside(model_dir, MARKER_FILE).text, 0666,
                        &(struct chunk){word, sizeof word - 1}, 1, error);
}

void model_dir_write_profile(const char *model_dir, json_t *profile) {
    char *text = json_dumps(profile, JSON_INDENT(2) | JSON_REAL_PRECISION(4));
    struct error ignored;
    (void)file_replace(inside(model_dir, PROFILE_FILE).text, (struct chunk){text, strlen(text)},
                       &ignored);
    free(text);
    json_decref(profile);
}

bool model_dir_is_complete(const char *model_dir) {
    return file_exists(inside(model_dir, MARKER_FILE).text);
}

bool model_dir_remove_weights(const char *model_dir, struct error *error) {
    /* The marker goes first: what is left after a crash must not look complete. */
    static const char *const names[] = {MARKER_FILE,    CHECKPOINTS_FOLDER, BACKUP_FOLDER,
                                        EXPORTS_FOLDER, DAMAGED_FOLDER,     BASE_FOLDER};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (!file_remove(inside(model_dir, names[i]).text, error))
            return false;
    return true;
}

bool model_dir_clear(const char *model_dir, struct error *error) {
    return model_dir_remove_weights(model_dir, error) &&
           file_remove(inside(model_dir, LOGS_FOLDER).text, error) &&
           file_remove(inside(model_dir, SPEC_FILE).text, error);
}
