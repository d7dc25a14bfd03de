/* Uploads. A file has no name while it arrives, so that even a kill leaves nothing. Where the file
 * system cannot do that, and for the moment before its rename, it has one that start-up removes. */
#include "daemon/files/uploads.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "daemon/files/state_dir.h"

struct upload {
    const struct roots *roots;
    const struct disk *disk;
    char name[UPLOAD_NAME_MAX + 1];
    int fd;
    struct path temporary;
    bool linked; /* it is at `temporary` */
};

static struct path path_by_descriptor(int fd) {
    return path_format("/proc/self/fd/%d", fd);
}

static bool fail_storing(const struct upload *upload, struct error *error) {
    return fail_errno(error, errno, "cannot store the upload %s", upload->name);
}

static bool create(struct upload *upload, struct error *error) {
    struct path folder = roots_upload(upload->roots, "");
    if (!folder_make(folder.text, error))
        return false;
    upload->temporary = temporary_path(folder.text);
    upload->fd = open(folder.text, O_WRONLY | O_TMPFILE | O_CLOEXEC, 0600);
    if (upload->fd >= 0 && file_exists(path_by_descriptor(upload->fd).text))
        return true;
    if (upload->fd >= 0)
        close(upload->fd);
    upload->fd = open(upload->temporary.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    upload->linked = upload->fd >= 0;
    return upload->linked || fail_storing(upload, error);
}

struct upload *upload_begin(const struct roots *roots, const struct disk *disk, const char *name,
                            uint64_t size_bytes, struct error *error) {
    struct upload *upload = memory_new(1, sizeof *upload);
    *upload = (struct upload){.roots = roots, .disk = disk, .fd = -1};
    text_format(upload->name, sizeof upload->name, "%s", name);
    if (disk_check_room(disk, size_bytes, "the upload", error) && create(upload, error))
        return upload;
    upload_free(upload);
    return NULL;
}

bool upload_append(struct upload *upload, const void *data, size_t size, struct error *error) {
    return disk_check_room(upload->disk, size, "the rest of the upload", error) &&
           file_write_all(upload->fd, upload->name, data, size, error);
}

static json_t *describe(const char *name, const struct stat *status) {
    return json_pack("{s:s, s:s+, s:o, s:o}", "name", name, "path", UPLOAD_PREFIX, name, "bytes",
                     json_size((size_t)status->st_size), "time",
                     json_measure(clock_seconds(status->st_mtim)));
}

json_t *upload_publish(struct upload *upload, bool *replaced, struct error *error) {
    struct path path = roots_upload(upload->roots, upload->name);
    struct stat status;
    bool ok = fsync(upload->fd) == 0 && fstat(upload->fd, &status) == 0;
    if (ok && !upload->linked)
        ok = upload->linked = linkat(AT_FDCWD, path_by_descriptor(upload->fd).text, AT_FDCWD,
                                     upload->temporary.text, AT_SYMLINK_FOLLOW) == 0;
    *replaced = ok && file_exists(path.text);
    if (!ok || rename(upload->temporary.text, path.text) != 0) {
        (void)fail_storing(upload, error);
        return NULL;
    }
    upload->linked = false;
    return folder_sync(roots_upload(upload->roots, "").text, error)
               ? describe(upload->name, &status)
               : NULL;
}

void upload_free(struct upload *upload) {
    if (!upload)
        return;
    if (upload->fd >= 0)
        close(upload->fd);
    if (upload->linked)
        (void)unlink(upload->temporary.text);
    free(upload);
}

json_t *upload_describe(const struct roots *roots, const char *name) {
    struct stat status;
    bool found = lstat(roots_upload(roots, name).text, &status) == 0 && S_ISREG(status.st_mode);
    return found ? describe(name, &status) : NULL;
}

struct upload_listing {
    const char *after;
    char **names;
    size_t count;
};

static void note_name(void *context, const char *name) {
    struct upload_listing *listing = context;
    if (!upload_name_is_valid(name) || strcmp(name, listing->after) <= 0)
        return;
    listing->names = memory_grow(listing->names, listing->count, sizeof *listing->names);
    listing->names[listing->count++] = text_new("%s", name);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

json_t *uploads_list(const struct roots *roots, const char *after, size_t limit, bool *has_more,
                     struct error *error) {
    struct upload_listing listing = {.after = after};
    json_t *rows =
        folder_list(roots_upload(roots, "").text, note_name, &listing, error) ? json_array() : NULL;
    if (listing.count)
        qsort(listing.names, listing.count, sizeof *listing.names, compare_names);
    *has_more = false;
    for (size_t i = 0; i < listing.count; i++) {
        *has_more = json_array_size(rows) == limit;
        json_t *row = rows && !*has_more ? upload_describe(roots, listing.names[i]) : NULL;
        if (row)
            json_array_append_new(rows, row);
        free(listing.names[i]);
    }
    free(listing.names);
    return rows;
}
