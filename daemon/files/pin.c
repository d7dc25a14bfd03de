/* Pinned files. A copy is written under its own name, with no temporary file: it counts only once
 * its job is stored, and start-up removes any other. */
#include "daemon/files/pin.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "checkpoint/model_dir.h"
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

/* The warm start */

/* Shares the blocks where the file system can. */
static bool copy(int to, int from) {
    if (ioctl(to, FICLONE, from) == 0)
        return true;
    off_t offset = 0;
    for (ssize_t count; (count = sendfile(to, from, &offset, COPY_BYTES)) != 0;)
        if (count < 0 && errno != EINTR)
            return false;
    return true;
}

bool pin_warm_start(const struct pin *pin, struct error *error) {
    if (pin->init_fd < 0)
        return true;
    struct path folder = pin_path(pin->roots, ""), path = pin_path(pin->roots, pin->job_id);
    if (!folder_make(folder.text, error))
        return false;
    int fd = open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool ok = (fd >= 0 && copy(fd, pin->init_fd) && fsync(fd) == 0) ||
              fail_errno(error, errno, "cannot keep a copy in %s", folder.text);
    if (fd >= 0)
        close(fd);
    return ok && folder_sync(folder.text, error);
}

static bool open_unpinned(const struct pin *pin, const char *path, int *fd, struct error *error) {
    return pin->roots->opener.open(pin->roots->opener.context, path, fd, error);
}

static bool open_warm_start(struct pin *pin, int *fd, struct error *error) {
    if (pin->use != PIN_SUBMISSION) {
        struct path kept = pin_path(pin->roots, pin->job_id);
        return file_exists(kept.text) ? file_open(kept.text, fd, error)
                                      : open_unpinned(pin, pin->init_path, fd, error);
    }
    if (pin->init_fd < 0 && !open_unpinned(pin, pin->init_path, &pin->init_fd, error))
        return false;
    *fd = lseek(pin->init_fd, 0, SEEK_SET) == 0 ? fcntl(pin->init_fd, F_DUPFD_CLOEXEC, 0) : -1;
    return *fd >= 0 || fail_errno(error, errno, "cannot open %s", pin->init_path);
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
    if (pin->init_path && strcmp(path, pin->init_path) == 0)
        return open_warm_start(pin, fd, error);
    return open_unpinned(pin, path, fd, error);
}

static bool open_folder(void *context, const char *path, int *fd, struct error *error) {
    const struct opener *opener = &((const struct pin *)context)->roots->opener;
    return opener->open_folder(opener->context, path, fd, error);
}

void pin_init(struct pin *pin, const struct roots *roots, const struct job_record *record,
              const json_t *spec, enum pin_use use) {
    const json_t *init = json_object_get(json_object_get(spec, "trainer"), "init_from");
    const char *init_path = json_string_value(json_object_get(init, "path"));
    *pin = (struct pin){.opener = {open_pinned, pin, roots->opener.cache, open_folder},
                        .roots = roots,
                        .use = use,
                        .model_dir = text_new("%s/%s", roots->runs, record->model_dir),
                        .init_path = init_path ? text_new("%s", init_path) : NULL,
                        .init_fd = -1};
    memcpy(pin->job_id, record->id, sizeof pin->job_id);
}

void pin_done(struct pin *pin) {
    if (pin->init_fd >= 0)
        close(pin->init_fd);
    free(pin->init_path);
    free(pin->model_dir);
}

/* Removing. Whatever a failure leaves behind is removed at the next start. */

struct release {
    uv_work_t work;
    struct path copy, links;
};

static void run_release(uv_work_t *work) {
    const struct release *release = work->data;
    struct error ignored;
    (void)unlink(release->copy.text);
    (void)file_remove(release->links.text, &ignored);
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
