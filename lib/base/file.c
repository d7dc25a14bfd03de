/* Files and folders. Any thread but the daemon's loop. */
#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/text.h"

#define TEMPORARY_PREFIX ".traind-"
#define TEMPORARY_SUFFIX ".tmp"

struct path path_format(const char *format, ...) {
    struct path path;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    return path;
}

size_t path_trimmed_length(const char *path) {
    size_t length = strlen(path);
    while (length > 1 && path[length - 1] == '/')
        length--;
    return length;
}

static struct path parent_of(const char *path) {
    size_t end = path_trimmed_length(path);
    while (end > 0 && path[end - 1] != '/')
        end--;
    return end ? path_format("%.*s", (int)end, path) : path_format(".");
}

bool file_open(const char *path, int *fd, struct error *error) {
    int opened = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (opened < 0)
        return fail_errno(error, errno, "cannot open %s", path);
    struct stat status;
    if (fstat(opened, &status) != 0 || !S_ISREG(status.st_mode)) {
        close(opened);
        return fail(error, ERROR_IO, "%s is not a regular file", path);
    }
    *fd = opened;
    return true;
}

bool folder_open(const char *path, int *fd, struct error *error) {
    int opened = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (opened < 0)
        return fail_errno(error, errno, "cannot open the folder %s", path);
    *fd = opened;
    return true;
}

static bool open_anywhere(void *context, const char *path, int *fd, struct error *error) {
    (void)context;
    return file_open(path, fd, error);
}

static bool open_any_folder(void *context, const char *path, int *fd, struct error *error) {
    (void)context;
    return folder_open(path, fd, error);
}

const struct opener file_opener = {.open = open_anywhere, .open_folder = open_any_folder};

/* NULL at the end, and then `errno` is 0 unless reading failed. */
static const char *next_name(DIR *folder) {
    for (;;) {
        errno = 0;
        const struct dirent *entry = readdir(folder);
        if (!entry || (strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0))
            return entry ? entry->d_name : NULL;
    }
}

bool opener_list(const struct opener *opener, const char *path,
                 bool (*visit)(void *context, const char *name, const struct stat *status),
                 void *context, struct error *error) {
    int fd;
    if (!opener->open_folder)
        return fail(error, ERROR_IO, "%s is not a folder", path);
    if (!opener->open_folder(opener->context, path, &fd, error))
        return false;
    DIR *folder = fdopendir(fd);
    if (!folder) {
        error_set_errno(error, errno, "cannot list %s", path);
        close(fd);
        return false;
    }
    bool ok = true;
    for (const char *name; ok && (name = next_name(folder));) {
        struct stat status;
        ok = fstatat(fd, name, &status, AT_SYMLINK_NOFOLLOW) == 0
                 ? visit(context, name, &status)
                 : errno == ENOENT || fail_errno(error, errno, "cannot read %s/%s", path, name);
    }
    ok = ok && (errno == 0 || fail_errno(error, errno, "cannot list %s", path));
    closedir(folder);
    return ok;
}

bool file_read_at(int fd, const char *name, void *out, size_t size, uint64_t offset,
                  struct error *error) {
    for (size_t done = 0; done < size;) {
        ssize_t count = pread(fd, (char *)out + done, size - done, (off_t)(offset + done));
        if (count < 0 && errno != EINTR)
            return fail_errno(error, errno, "cannot read %s", name);
        if (count == 0)
            return fail(error, ERROR_TRUNCATED, "%s is cut short", name);
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

bool file_write_all(int fd, const char *name, const void *data, size_t size, struct error *error) {
    for (size_t done = 0; done < size;) {
        ssize_t count = write(fd, (const char *)data + done, size - done);
        if (count < 0 && errno != EINTR)
            return fail_errno(error, errno, "cannot write %s", name);
        done += count > 0 ? (size_t)count : 0;
    }
    return true;
}

/* A name is durable only once the folder that holds it is synced. */
static bool sync_parent(const char *path, struct error *error) {
    struct path parent = parent_of(path);
    int fd = open(parent.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    bool ok =
        (fd >= 0 && fsync(fd) == 0) || fail_errno(error, errno, "cannot sync %s", parent.text);
    if (fd >= 0)
        close(fd);
    return ok;
}

struct chunk_list {
    const struct chunk *chunks;
    size_t count;
};

static bool write_chunks(void *context, int fd, const char *name, struct error *error) {
    const struct chunk_list *list = context;
    for (size_t i = 0; i < list->count; i++)
        if (!file_write_all(fd, name, list->chunks[i].data, list->chunks[i].size, error))
            return false;
    return true;
}

static bool replace(const char *path, mode_t mode,
                    bool (*write)(void *, int, const char *, struct error *), void *context,
                    bool durably, struct error *error) {
    /* A thread publishes one file at a time, so a file with its id is a dead process's. */
    struct path temporary =
        path_format("%s/" TEMPORARY_PREFIX "%d" TEMPORARY_SUFFIX, parent_of(path).text, gettid());
    (void)unlink(temporary.text);
    int fd = open(temporary.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (fd < 0)
        return fail_errno(error, errno, "cannot write %s", path);

    bool ok = write(context, fd, path, error);
    /* A failed fsync is never retried: Linux may have dropped the pages and would then succeed. */
    if (ok && durably && fsync(fd) != 0)
        ok = fail_errno(error, errno, "cannot write %s", path);
    if (close(fd) != 0 && ok)
        ok = fail_errno(error, errno, "cannot write %s", path);
    if (ok && rename(temporary.text, path) != 0)
        ok = fail_errno(error, errno, "cannot write %s", path);
    if (!ok)
        (void)unlink(temporary.text);
    return ok;
}

bool file_publish(const char *path, mode_t mode, const struct chunk *chunks, size_t count,
                  struct error *error) {
    return file_publish_with(path, mode, write_chunks, &(struct chunk_list){chunks, count}, error);
}

bool file_publish_with(const char *path, mode_t mode,
                       bool (*write)(void *context, int fd, const char *name, struct error *error),
                       void *context, struct error *error) {
    return replace(path, mode, write, context, true, error) && sync_parent(path, error);
}

bool file_replace(const char *path, struct chunk chunk, struct error *error) {
    return replace(path, 0666, write_chunks, &(struct chunk_list){&chunk, 1}, false, error);
}

bool file_exists(const char *path) {
    return access(path, F_OK) == 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path) == 0 || errno == ENOENT ? 0 : -1;
}

bool file_remove(const char *path, struct error *error) {
    enum {
        OPEN_FOLDERS = 8
    };
    if (nftw(path, remove_entry, OPEN_FOLDERS, FTW_DEPTH | FTW_PHYS) != 0)
        return errno == ENOENT || fail_errno(error, errno, "cannot remove %s", path);
    return sync_parent(path, error);
}

static bool make_one(const char *path, struct error *error) {
    struct stat status;
    if (stat(path, &status) == 0)
        return S_ISDIR(status.st_mode) || fail(error, ERROR_IO, "%s is not a folder", path);
    if (mkdir(path, 0777) != 0 && errno != EEXIST)
        return fail_errno(error, errno, "cannot make the folder %s", path);
    return sync_parent(path, error);
}

bool folder_make(const char *path, struct error *error) {
    for (const char *slash = path; *slash && (slash = strchr(slash + 1, '/'));)
        if (!make_one(path_format("%.*s", (int)(slash - path), path).text, error))
            return false;
    return make_one(path, error);
}

bool folder_list(const char *path, void (*visit)(void *context, const char *name), void *context,
                 struct error *error) {
    DIR *folder = opendir(path);
    if (!folder)
        return errno == ENOENT || fail_errno(error, errno, "cannot list %s", path);
    for (const char *name; (name = next_name(folder));)
        visit(context, name);
    bool ok = errno == 0 || fail_errno(error, errno, "cannot list %s", path);
    closedir(folder);
    return ok;
}

static void remove_if_temporary(void *folder, const char *name) {
    if (text_after(name, TEMPORARY_PREFIX) && text_ends_with(name, TEMPORARY_SUFFIX))
        (void)unlink(path_format("%s/%s", (const char *)folder, name).text);
}

void folder_sweep(const char *path) {
    struct error ignored;
    (void)folder_list(path, remove_if_temporary, (void *)path, &ignored);
}

bool file_reopen(int open_fd, const char *name, int *fd, struct error *error) {
    *fd = lseek(open_fd, 0, SEEK_SET) == 0 ? fcntl(open_fd, F_DUPFD_CLOEXEC, 0) : -1;
    return *fd >= 0 || fail_errno(error, errno, "cannot read %s", name);
}
