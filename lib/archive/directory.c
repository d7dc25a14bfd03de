/* Sends each call to the opener, for a folder, or to the archive. Nothing is unpacked to disk. */
#include "archive/directory.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>
#include <xxhash.h>

#include "archive/archive.h"
#include "archive/unpacker.h"
#include "base/stop.h"
#include "base/text.h"

#define ARCHIVE_ENDING ".zip"

struct directory {
    const struct opener *opener;
    const atomic_bool *stop;
    char *path;
    struct archive *archive; /* NULL for a folder */
};

struct member {
    struct directory *directory;
    char *path;
    struct member_status status;
    int fd;                   /* in a folder */
    struct unpacker unpacker; /* in an archive */
    FILE *stream;             /* or NULL; in a folder, it has taken `fd` */
    struct arena unpacked;    /* what an archive's stream reads */
};

/* Opening */

size_t archive_path_length(const char *path) {
    for (const char *at = path; (at = strcasestr(at, ARCHIVE_ENDING));) {
        at += strlen(ARCHIVE_ENDING);
        if (*at == '/' || *at == '\0')
            return (size_t)(at - path);
    }
    return 0;
}

bool path_is_folder(const struct opener *opener, const char *path) {
    int fd;
    struct error ignored;
    if (!opener->open_folder || !opener->open_folder(opener->context, path, &fd, &ignored))
        return false;
    close(fd);
    return true;
}

static bool choose_root(struct archive *archive, const char *inner, bool is_tree,
                        struct error *error) {
    inner += strspn(inner, "/");
    if (*inner)
        return archive_enter(archive, inner, error);
    archive_unwrap(archive, is_tree);
    return true;
}

/* Opens the archive in the directory's path, if it has one. A folder may be named like one. */
static bool find_archive(struct directory *directory, bool is_tree, struct error *error) {
    const struct opener *opener = directory->opener;
    const char *path = directory->path;
    for (size_t end = 0, length; (length = archive_path_length(path + end));) {
        end += length;
        const struct path file = path_format("%.*s", (int)end, path);
        int fd;
        if (opener->open(opener->context, file.text, &fd, error)) {
            directory->archive = archive_open(fd, file.text, directory->stop, error);
            return directory->archive &&
                   choose_root(directory->archive, path + end, is_tree, error);
        }
        if (!path_is_folder(opener, file.text))
            return false;
    }
    return true;
}

static struct directory *open_directory(const struct opener *opener, const char *path, bool is_tree,
                                        const atomic_bool *stop, struct error *error) {
    struct directory *directory = memory_new(1, sizeof *directory);
    *directory = (struct directory){opener, stop, text_new("%s", path)};
    if (find_archive(directory, is_tree, error))
        return directory;
    directory_close(directory);
    return NULL;
}

struct directory *directory_open(const struct opener *opener, const char *path,
                                 const atomic_bool *stop, struct error *error) {
    return open_directory(opener, path, false, stop, error);
}

struct directory *directory_open_tree(const struct opener *opener, const char *path,
                                      const atomic_bool *stop, struct error *error) {
    return open_directory(opener, path, true, stop, error);
}

void directory_close(struct directory *directory) {
    if (!directory)
        return;
    archive_close(directory->archive);
    free(directory->path);
    free(directory);
}

void directory_set_stop(struct directory *directory, const atomic_bool *stop) {
    if (directory->stop == stop)
        return;
    directory->stop = stop;
    if (directory->archive)
        directory->archive->input.stop = stop;
}

bool directory_is_archive(const struct directory *directory) {
    return directory->archive != NULL;
}

char *directory_path(const struct directory *directory, const char *name) {
    const bool needs_slash = *name && !text_ends_with(directory->path, "/");
    return text_new("%s%s%s", directory->path, needs_slash ? "/" : "", name);
}

/* Listing */

static struct member_status status_of_file(const struct stat *status) {
    const uint64_t facts[] = {status->st_dev,
                              status->st_ino,
                              (uint64_t)status->st_size,
                              (uint64_t)status->st_mtim.tv_sec,
                              (uint64_t)status->st_mtim.tv_nsec,
                              (uint64_t)status->st_ctim.tv_sec,
                              (uint64_t)status->st_ctim.tv_nsec};
    return (struct member_status){status->st_mode, XXH3_64bits(facts, sizeof facts),
                                  (size_t)status->st_size};
}

static bool read_status(int fd, const char *path, struct member_status *status,
                        struct error *error) {
    struct stat found;
    if (fstat(fd, &found) != 0)
        return fail_errno(error, errno, "cannot read %s", path);
    *status = status_of_file(&found);
    return true;
}

/* `file` is NULL for a folder. */
static struct member_status status_of_entry(const struct archive *archive,
                                            const struct catalog_entry *file) {
    return file ? (struct member_status){S_IFREG, archive_stamp(archive, file), file->size_bytes}
                : (struct member_status){S_IFDIR};
}

struct member_visitor {
    bool (*visit)(void *context, const char *name, const struct member_status *status);
    void *context;
};

static bool visit_file(void *context, const char *name, const struct stat *found) {
    const struct member_visitor *visitor = context;
    const struct member_status status = status_of_file(found);
    return visitor->visit(visitor->context, name, &status);
}

static bool list_entries(const struct archive *archive, const char *name, const char *path,
                         const struct member_visitor *visitor, struct error *error) {
    struct catalog_span rest = archive_folder(archive, name);
    if (*name && rest.first == rest.end)
        return fail(error, ERROR_NOT_FOUND, "there is no folder %s", path);
    for (struct catalog_child child; catalog_next(&rest, &child);) {
        const struct member_status status = status_of_entry(archive, child.file);
        if (!visitor->visit(visitor->context, child.name.text, &status))
            return false;
    }
    return true;
}

bool directory_list(struct directory *directory, const char *name,
                    bool (*visit)(void *context, const char *name,
                                  const struct member_status *status),
                    void *context, struct error *error) {
    struct member_visitor visitor = {visit, context};
    char *path = directory_path(directory, name);
    const bool ok = directory->archive
                        ? list_entries(directory->archive, name, path, &visitor, error)
                        : opener_list(directory->opener, path, visit_file, &visitor, error);
    free(path);
    return ok;
}

bool directory_follow(struct directory *directory, const char *name, struct member_status *status,
                      struct error *error) {
    const struct opener *opener = directory->opener;
    char *path = directory_path(directory, name);
    int fd;
    bool ok = opener->open_folder(opener->context, path, &fd, error) ||
              opener->open(opener->context, path, &fd, error);
    if (ok) {
        ok = read_status(fd, path, status, error);
        close(fd);
    }
    free(path);
    return ok;
}

/* Members */

static bool open_in_folder(struct member *member, struct error *error) {
    const struct opener *opener = member->directory->opener;
    return opener->open(opener->context, member->path, &member->fd, error) &&
           read_status(member->fd, member->path, &member->status, error);
}

static bool open_in_archive(struct member *member, const char *name, struct error *error) {
    struct archive *archive = member->directory->archive;
    const struct catalog_entry *file = archive_file(archive, name);
    if (!file)
        return fail(error, ERROR_NOT_FOUND, "there is no %s", member->path);
    member->status = status_of_entry(archive, file);
    member->unpacker = (struct unpacker){&archive->input, file, member->path};
    return true;
}

struct member *member_open(struct directory *directory, const char *name, struct error *error) {
    struct member *member = memory_new(1, sizeof *member);
    *member = (struct member){directory, directory_path(directory, name), .fd = -1};
    if (directory->archive ? open_in_archive(member, name, error) : open_in_folder(member, error))
        return member;
    member_close(member);
    return NULL;
}

void member_close(struct member *member) {
    if (!member)
        return;
    if (member->stream)
        (void)fclose(member->stream);
    else if (member->fd >= 0)
        close(member->fd);
    arena_done(&member->unpacked);
    unpacker_done(&member->unpacker);
    free(member->path);
    free(member);
}

const char *member_path(const struct member *member) {
    return member->path;
}

uint64_t member_size_bytes(const struct member *member) {
    return member->status.size_bytes;
}

uint64_t member_stamp(const struct member *member) {
    return member->status.stamp;
}

bool member_read_at(struct member *member, void *out, size_t size, uint64_t offset,
                    struct error *error) {
    if (!check_stop(member->directory->stop, error))
        return false;
    if (size_add(offset, size) > member->status.size_bytes)
        return fail(error, ERROR_TRUNCATED, "%s is cut short", member->path);
    return member->directory->archive
               ? unpacker_read_at(&member->unpacker, out, size, offset, error)
               : file_read_at(member->fd, member->path, out, size, offset, error);
}

bool member_verify(struct member *member, struct error *error) {
    char none;
    return member_read_at(member, &none, 0, member->status.size_bytes, error);
}

FILE *member_stream(struct member *member, struct error *error) {
    const size_t size = member->status.size_bytes;
    if (!member->directory->archive)
        member->stream = fdopen(member->fd, "r");
    else if (arena_init(&member->unpacked, size_max(size, 1), member->path, error) &&
             member_read_at(member, member->unpacked.base, size, 0, error))
        member->stream = fmemopen(member->unpacked.base, size, "r");
    else
        return NULL;
    if (!member->stream)
        error_set_errno(error, errno, "cannot read %s", member->path);
    return member->stream;
}
