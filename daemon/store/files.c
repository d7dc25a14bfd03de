/* A file is known by its device and inode, which no other file can get while SQLite has it open. */
#include "daemon/store/files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "daemon/host/log.h"

static bool identify(struct store_file *file, struct error *error) {
    return stat(file->path, &file->opened) == 0 ||
           fail_errno(error, errno, "cannot find %s", file->path);
}

bool store_files_init(struct store_files *files, const char *path, struct error *error) {
    /* SQLite puts the log beside the file that a link leads to. */
    char *target = realpath(path, NULL);
    files->main.path = text_new("%s", path);
    files->log.path = text_new("%s-wal", target ? target : path);
    free(target);
    if (!identify(&files->main, error) || !identify(&files->log, error))
        return false;
    store_files_after_writing(files);
    return true;
}

void store_files_done(struct store_files *files) {
    free(files->main.path);
    free(files->log.path);
}

/* What has become of the file, or NULL if nothing is known to have. */
static const char *loss_of(const struct store_file *file, off_t least_bytes) {
    struct stat now;
    if (stat(file->path, &now) != 0)
        return errno == ENOENT || errno == ENOTDIR ? "removed" : NULL;
    if (now.st_dev != file->opened.st_dev || now.st_ino != file->opened.st_ino)
        return "replaced";
    return now.st_size < least_bytes ? "emptied" : NULL;
}

static bool fail_lost(struct store_files *files, const struct store_file *file, const char *loss,
                      struct error *error) {
    error_set(error, ERROR_STOPPED,
              "the store's file %s was %s, so no change to a job would be kept",
              basename(file->path), loss);
    if (!atomic_exchange(&files->logged, true))
        log_error("%s; put it back, or restart traind", error->message);
    return fail_hint(error, "put the file back, or restart traind");
}

bool store_files_check(struct store_files *files, struct error *error) {
    const char *loss = loss_of(&files->main, 1);
    if (loss)
        return fail_lost(files, &files->main, loss, error);
    if (files->damaged)
        return fail_lost(files, files->damaged, "overwritten", error);
    loss = loss_of(&files->log, 0);
    if (loss)
        return fail_lost(files, &files->log, loss, error);
    files->logged = false;
    return true;
}

static bool changed_by_another(const struct store_file *file) {
    const struct stat *then = &file->written;
    struct stat now;
    return stat(file->path, &now) == 0 &&
           (now.st_size != then->st_size || now.st_mtim.tv_sec != then->st_mtim.tv_sec ||
            now.st_mtim.tv_nsec != then->st_mtim.tv_nsec);
}

/* A change by another process does no harm in itself: the sqlite3 shell makes one with a
 * checkpoint. */
bool store_files_before_writing(struct store_files *files, struct database *database,
                                struct error *error) {
    const struct store_file *changed = changed_by_another(&files->main)  ? &files->main
                                       : changed_by_another(&files->log) ? &files->log
                                                                         : NULL;
    if (changed && !loss_of(&files->main, 1) && database_is_damaged(database))
        files->damaged = changed;
    return store_files_check(files, error);
}

void store_files_after_writing(struct store_files *files) {
    (void)stat(files->main.path, &files->main.written);
    (void)stat(files->log.path, &files->log.written);
}
