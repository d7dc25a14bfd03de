/* Pinned files. A copy is written under its own name, with no temporary file: it counts only once
 * its job is stored, and start-up removes any other. */
#include "daemon/files/pin.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/fs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/memory.h"
#include "base/text.h"
#include "checkpoint/base.h"
#include "checkpoint/model_dir.h"
#include "checkpoint/weights_export.h"
#include "daemon/files/state_dir.h"

enum {
    COPY_BYTES = 1 << 30 /* at a time */
};

static struct path pin_path(const struct roots *roots, const char *name) {
    return path_format("%s/pins/%s", roots->state, name);
}

static struct path link_path(const struct roots *roots, const char *job_id, const char *upload) {
    return path_format("%s/pins/%s.uploads/%s", roots->state, job_id, upload);
}

static struct path base_folder(const struct roots *roots, const char *job_id) {
    return path_format("%s/pins/%s.files", roots->state, job_id);
}

/* Copies */

/* What a file that is pinned by copying is to its job. */
enum source_kind {
    SOURCE_NONE,
    SOURCE_INIT,
    SOURCE_INIT_BASE,
    SOURCE_PRETRAINED,
};

struct pin_source {
    char *path;
    enum source_kind kind;
    int fd; /* -1 for a file of the base that could not be opened */
    struct error failure;
};

/* Data has the ending .bin too, so these go by the name that transformers gives them. */
static bool is_pickled_weights(const char *file) {
    const char *name = strrchr(file, '/');
    return name && text_after(name, "/pytorch_model") && text_ends_with(name, ".bin");
}

/* A model's folder may hold data too, and an archive may hold the folder. */
static bool is_pretrained(const char *file, const char *model) {
    static const char *const endings[] = {".json", ".safetensors", "/refs/main"};
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (path_within(file, model) && text_ends_with(file, endings[i]))
            return true;
    return path_within(model, file) || (path_within(file, model) && is_pickled_weights(file));
}

static bool is_base(const char *path) {
    const char *name = strrchr(path, '/');
    return name && text_ends_with(name, ".safetensors") &&
           text_ends_with(path_format("%.*s", (int)(name - path), path).text, BASE_FOLDER);
}

static bool is_below(const char *path, const char *folder) {
    return path_within(path, folder) && strcmp(path, folder) != 0;
}

/* A watched folder is read as it is now, even if it lies in the base. */
static enum source_kind kind_of(const struct pin *pin, const char *path) {
    if (pin->init_path && strcmp(path, pin->init_path) == 0)
        return SOURCE_INIT;
    if (pin->watched_path && path_within(path, pin->watched_path) &&
        !(pin->pretrained_path && is_below(pin->pretrained_path, pin->watched_path)))
        return SOURCE_NONE;
    if (pin->pretrained_path && is_pretrained(path, pin->pretrained_path))
        return SOURCE_PRETRAINED;
    return pin->init_path && is_base(path) ? SOURCE_INIT_BASE : SOURCE_NONE;
}

static struct path copy_path(const struct pin *pin, const char *path, enum source_kind kind) {
    if (kind == SOURCE_INIT && !pin->is_shared)
        return pin_path(pin->roots, pin->job_id);
    const XXH128_hash_t hash = XXH3_128bits(path, strlen(path));
    return path_format("%s/%016" PRIx64 "%016" PRIx64, base_folder(pin->roots, pin->job_id).text,
                       hash.high64, hash.low64);
}

static struct path absence_path(const struct path *copy) {
    return path_format("%s.absent", copy->text);
}

static bool fail_to_copy(const struct pin_source *source, struct error *error) {
    return fail_errno(error, errno, "cannot keep a copy of %s in the state folder", source->path);
}

/* Shares the blocks where the file system can, which takes no room. */
static bool copy(int to, const struct pin_source *source, const struct disk *disk,
                 struct error *error) {
    if (source->fd < 0 || ioctl(to, FICLONE, source->fd) == 0)
        return true;
    struct stat status;
    if (fstat(source->fd, &status) != 0)
        return fail_to_copy(source, error);
    if (!disk_check_room(disk, (uint64_t)status.st_size,
                         path_format("the job's copy of %s", source->path).text, error))
        return false;
    off_t offset = 0;
    for (ssize_t count; (count = sendfile(to, source->fd, &offset, COPY_BYTES)) != 0;)
        if (count < 0 && errno != EINTR)
            return fail_to_copy(source, error);
    return true;
}

static bool keep(const struct pin *pin, const struct pin_source *source, const struct disk *disk,
                 struct error *error) {
    const struct path folder = source->kind == SOURCE_INIT && !pin->is_shared
                                   ? pin_path(pin->roots, "")
                                   : base_folder(pin->roots, pin->job_id);
    struct path path = copy_path(pin, source->path, source->kind);
    if (source->fd < 0)
        path = absence_path(&path);
    if (!folder_make(folder.text, error))
        return false;
    const int fd = open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0)
        return (errno == EEXIST && pin->is_shared) || fail_to_copy(source, error);
    const bool ok =
        copy(fd, source, disk, error) && (fsync(fd) == 0 || fail_to_copy(source, error));
    close(fd);
    if (!ok)
        (void)unlink(path.text); /* a sweep's next plan must not take it for whole */
    return ok && folder_sync(folder.text, error);
}

bool pin_copies(const struct pin *pin, bool warm_starts, const struct disk *disk,
                struct error *error) {
    for (size_t i = 0; i < pin->source_count; i++) {
        const struct pin_source *source = &pin->sources[i];
        if ((warm_starts || source->kind == SOURCE_PRETRAINED) && !keep(pin, source, disk, error))
            return false;
    }
    return true;
}

struct path pin_weights_path(const struct pin *pin) {
    return pin_path(pin->roots, pin->job_id);
}

bool pin_weights(const struct pin *pin, const struct checkpoint *weights, const struct disk *disk,
                 struct error *error) {
    return disk_check_room(disk, weights_export_bytes(weights), "the job's copy of the model",
                           error) &&
           folder_make(pin_path(pin->roots, "").text, error) &&
           weights_export(weights, pin_weights_path(pin).text, error);
}

static bool open_unpinned(const struct pin *pin, const char *path, int *fd, struct error *error) {
    return pin->roots->opener.open(pin->roots->opener.context, path, fd, error);
}

/* Returns NULL for a failure that may not be the file's own, and so is not remembered. */
static const struct pin_source *find_source(struct pin *pin, const char *path,
                                            enum source_kind kind, struct error *error) {
    for (size_t i = 0; i < pin->source_count; i++)
        if (strcmp(pin->sources[i].path, path) == 0)
            return &pin->sources[i];
    struct pin_source source = {.kind = kind, .fd = -1};
    if (!open_unpinned(pin, path, &source.fd, &source.failure) &&
        (source.failure.transient || kind == SOURCE_INIT)) {
        *error = source.failure;
        return NULL;
    }
    source.path = text_new("%s", path);
    pin->sources = memory_grow(pin->sources, pin->source_count, sizeof *pin->sources);
    pin->sources[pin->source_count] = source;
    return &pin->sources[pin->source_count++];
}

/* However often planning opens a path, it gets the file that will be copied. */
static bool open_source(struct pin *pin, const char *path, enum source_kind kind, int *fd,
                        struct error *error) {
    const struct pin_source *source = find_source(pin, path, kind, error);
    if (!source)
        return false;
    if (source->fd < 0) {
        *error = source->failure;
        return false;
    }
    return file_reopen(source->fd, path, fd, error);
}

static bool open_copy(const struct pin *pin, const char *path, enum source_kind kind, int *fd,
                      struct error *error) {
    const struct path kept = copy_path(pin, path, kind);
    if (file_exists(kept.text))
        return file_open(kept.text, fd, error);
    if (file_exists(absence_path(&kept).text))
        return fail(error, ERROR_NOT_FOUND, "there was no %s when the job was submitted", path);
    return open_unpinned(pin, path, fd, error);
}

/* Uploads */

/* The name in a path to an upload, or NULL. */
static const char *upload_in(const char *path) {
    const char *name = path ? text_after(path, UPLOAD_PREFIX) : NULL;
    return name && upload_name_is_valid(name) ? name : NULL;
}

/* Succeeds, doing nothing, if `source` is not there or the job has that upload already. */
static bool link_upload(const struct pin *pin, const char *name, const char *source,
                        struct error *error) {
    struct path folder = link_path(pin->roots, pin->job_id, "");
    struct path path = link_path(pin->roots, pin->job_id, name);
    if (file_exists(path.text) || !file_exists(source))
        return true;
    if (!folder_make(folder.text, error))
        return false;
    /* To link(2), a file that is replaced during the call is missing. */
    while (link(source, path.text) != 0 && errno != EEXIST) {
        if (errno != ENOENT || !file_exists(folder.text))
            return fail_errno(error, errno, "cannot keep the upload %s", name);
        if (!file_exists(source))
            return true;
    }
    return folder_sync(folder.text, error);
}

/* The path may go on into an archive, as "upload:photos.zip/train" does. */
static bool pin_upload(const struct pin *pin, const char *path, struct error *error) {
    const struct path file = path_format("%.*s", (int)strcspn(path, "/"), path);
    const char *name = upload_in(file.text);
    return !name || link_upload(pin, name, roots_upload(pin->roots, name).text, error);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as a request's body may nest */
bool pin_uploads(const struct pin *pin, const json_t *spec, struct error *error) {
    if (json_is_string(spec))
        return pin_upload(pin, json_string_value(spec), error);
    const char *key;
    json_t *member;
    json_object_foreach((json_t *)spec, key, member) {
        if (!pin_uploads(pin, member, error))
            return false;
    }
    for (size_t i = 0; i < json_array_size(spec); i++)
        if (!pin_uploads(pin, json_array_get(spec, i), error))
            return false;
    return true;
}

/* An evaluation takes paths from checkpoints, and means by them what their writer did. Returns
 * where that job would be keeping the upload, or an empty path. */
static struct path trainers_link(const struct pin *pin, const char *name) {
    struct checkpoint_list list;
    struct error unreadable;
    struct path path = {""};
    if (!model_dir_list(pin->model_dir, UINT64_MAX, &list, &unreadable))
        return path;
    const char *owner = list.count ? list.entries[list.count - 1].owner : "";
    if (upload_name_is_valid(owner)) /* so it leads nowhere else */
        path = link_path(pin->roots, owner, name);
    free(list.entries);
    return path;
}

static bool open_upload(const struct pin *pin, const char *path, int *fd, struct error *error) {
    const char *name = upload_in(path);
    struct path kept = link_path(pin->roots, pin->job_id, name);
    if (!file_exists(kept.text)) {
        struct path inherited = trainers_link(pin, name);
        if (pin->use == PIN_DRY_RUN)
            kept = inherited;
        else if (!link_upload(pin, name, inherited.text, error) ||
                 !link_upload(pin, name, roots_upload(pin->roots, name).text, error))
            return false;
    }
    return file_exists(kept.text) ? file_open(kept.text, fd, error)
                                  : open_unpinned(pin, path, fd, error);
}

/* The opener */

static bool open_pinned(void *context, const char *path, int *fd, struct error *error) {
    struct pin *pin = context;
    if (upload_in(path))
        return open_upload(pin, path, fd, error);
    const enum source_kind kind = kind_of(pin, path);
    if (kind == SOURCE_NONE)
        return open_unpinned(pin, path, fd, error);
    return pin->use == PIN_SUBMISSION ? open_source(pin, path, kind, fd, error)
                                      : open_copy(pin, path, kind, fd, error);
}

static bool open_folder(void *context, const char *path, int *fd, struct error *error) {
    const struct opener *opener = &((const struct pin *)context)->roots->opener;
    return opener->open_folder(opener->context, path, fd, error);
}

/* Without the slashes at its end, as its files' paths have it. The caller frees it. */
static char *copy_folder_path(const json_t *value) {
    const char *path = json_string_value(value);
    return path ? text_new("%.*s", (int)path_trimmed_length(path), path) : NULL;
}

static char *find_pretrained(const json_t *spec) {
    const json_t *first_stage = json_array_get(json_object_get(spec, "stages"), 0);
    const json_t *value = json_object_get(json_object_get(first_stage, "model"), "pretrained");
    return copy_folder_path(value ? value
                                  : json_object_get(json_object_get(spec, "model"), "pretrained"));
}

void pin_init(struct pin *pin, const struct roots *roots, const struct job_record *record,
              const json_t *spec, enum pin_use use) {
    const json_t *init = json_object_get(json_object_get(spec, "trainer"), "init_from");
    const char *init_path = json_string_value(json_object_get(init, "path"));
    *pin = (struct pin){.opener = {open_pinned, pin, roots->opener.cache, open_folder},
                        .roots = roots,
                        .use = use,
                        .is_shared = *record->parent != '\0',
                        .model_dir = text_new("%s/%s", roots->runs, record->model_dir),
                        .init_path = init_path ? text_new("%s", init_path) : NULL,
                        .pretrained_path = find_pretrained(spec),
                        .watched_path = copy_folder_path(
                            json_object_get(json_object_get(spec, "checkpoints"), "path"))};
    memcpy(pin->job_id, *record->parent ? record->parent : record->id, sizeof pin->job_id);
}

void pin_done(struct pin *pin) {
    for (size_t i = 0; i < pin->source_count; i++) {
        if (pin->sources[i].fd >= 0)
            close(pin->sources[i].fd);
        free(pin->sources[i].path);
    }
    free(pin->sources);
    free(pin->watched_path);
    free(pin->pretrained_path);
    free(pin->init_path);
    free(pin->model_dir);
}

/* Removing. Whatever a failure leaves behind is removed at the next start. */

struct release {
    uv_work_t work;
    struct path copy, links, base;
};

static void run_release(uv_work_t *work) {
    const struct release *release = work->data;
    struct error ignored;
    (void)unlink(release->copy.text);
    (void)file_remove(release->links.text, &ignored);
    (void)file_remove(release->base.text, &ignored);
}

static void on_released(uv_work_t *work, int status) {
    (void)status;
    free(work->data);
}

void pin_release(uv_loop_t *loop, const struct roots *roots, const char *job_id) {
    struct release *release = memory_new(1, sizeof *release);
    release->work.data = release;
    release->copy = pin_path(roots, job_id);
    release->links = link_path(roots, job_id, "");
    release->base = base_folder(roots, job_id);
    uv_queue_work(loop, &release->work, run_release, on_released);
}

struct orphan_search {
    const struct roots *roots;
    bool (*is_needed)(void *context, const char *job_id);
    void *context;
};

static void remove_if_orphan(void *context, const char *name) {
    const struct orphan_search *search = context;
    struct error ignored;
    if (!search->is_needed(search->context,
                           path_format("%.*s", (int)strcspn(name, "."), name).text))
        (void)file_remove(pin_path(search->roots, name).text, &ignored);
}

void pins_remove_orphans(const struct roots *roots,
                         bool (*is_needed)(void *context, const char *job_id), void *context) {
    struct error ignored;
    (void)folder_list(pin_path(roots, "").text, remove_if_orphan,
                      &(struct orphan_search){roots, is_needed, context}, &ignored);
}
