/* Pinned files. A copy is written under its own name, with no temporary file: it counts only once
 * its job is stored, and start-up sweeps away any other. */
#include "daemon/pin.h"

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

enum {
    COPY_BYTES = 1 << 30 /* at a time */
};

static struct path pin_path(const struct roots *roots, const char *job_id) {
    return path_format("%s/pins/%s", roots->state, job_id);
}

const char *pin_source(const struct job_record *record) {
    const json_t *trainer = json_object_get(record->spec, "trainer");
    return json_string_value(json_object_get(json_object_get(trainer, "init_from"), "path"));
}

/* Shares the blocks where the file system can. */
static bool copy(int to, int from) {
    if (ioctl(to, FICLONE, from) == 0)
        return true;
    for (ssize_t count; (count = sendfile(to, from, NULL, COPY_BYTES)) != 0;)
        if (count < 0 && errno != EINTR)
            return false;
    return true;
}

bool pin_make(const struct roots *roots, const char *job_id, int source_fd, struct error *error) {
    struct path folder = pin_path(roots, ""), path = pin_path(roots, job_id);
    if (!folder_make(folder.text, error))
        return false;
    int folder_fd = open(folder.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int fd = folder_fd < 0 ? -1 : open(path.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    bool ok = (fd >= 0 && copy(fd, source_fd) && fsync(fd) == 0 && fsync(folder_fd) == 0) ||
              fail_errno(error, errno, "cannot keep a copy in %s", folder.text);
    if (fd >= 0)
        close(fd);
    if (folder_fd >= 0)
        close(folder_fd);
    if (!ok)
        (void)unlink(path.text);
    return ok;
}

static void on_unlinked(uv_fs_t *request) {
    uv_fs_req_cleanup(request);
    free(request);
}

void pin_release(uv_loop_t *loop, const struct roots *roots, const char *job_id) {
    uv_fs_t *request = memory_new(1, sizeof *request);
    if (uv_fs_unlink(loop, request, pin_path(roots, job_id).text, on_unlinked) != 0)
        on_unlinked(request);
}

struct sweep {
    const struct roots *roots;
    bool (*is_needed)(void *context, const char *job_id);
    void *context;
};

static void remove_if_orphan(void *context, const char *name) {
    const struct sweep *sweep = context;
    if (!sweep->is_needed(sweep->context, name))
        (void)unlink(pin_path(sweep->roots, name).text);
}

void pins_sweep(const struct roots *roots, bool (*is_needed)(void *context, const char *job_id),
                void *context) {
    struct error ignored;
    (void)folder_list(pin_path(roots, "").text, remove_if_orphan,
                      &(struct sweep){roots, is_needed, context}, &ignored);
}

static bool open_pinned(void *context, const char *path, int *fd, struct error *error) {
    const struct pin *pin = context;
    if (pin->source && strcmp(path, pin->source) == 0 && file_exists(pin->copy))
        return file_open(pin->copy, fd, error);
    return pin->roots->opener.open(pin->roots->opener.context, path, fd, error);
}

void pin_init(struct pin *pin, const struct roots *roots, const struct job_record *record) {
    const char *source = pin_source(record);
    *pin = (struct pin){.opener = {.open = open_pinned, .context = pin},
                        .roots = roots,
                        .source = source ? text_new("%s", source) : NULL,
                        .copy = text_new("%s", pin_path(roots, record->id).text)};
}

void pin_done(struct pin *pin) {
    free(pin->source);
    free(pin->copy);
}
