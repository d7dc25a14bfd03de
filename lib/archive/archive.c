/* People zip either a folder or its contents, and mean the same by both. */
#include "archive/archive.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "archive/litter.h"
#include "base/text.h"

/* It leaves out the time of the last change of status, which every new hard link alters. */
static uint64_t stamp_of(const struct stat *status) {
    const uint64_t facts[] = {status->st_dev, status->st_ino, (uint64_t)status->st_size,
                              (uint64_t)status->st_mtim.tv_sec, (uint64_t)status->st_mtim.tv_nsec};
    return XXH3_64bits(facts, sizeof facts);
}

uint64_t archive_stamp(const struct archive *archive, const struct catalog_entry *file) {
    const uint64_t facts[] = {archive->stamp, file->index, file->size_bytes, file->crc};
    return XXH3_64bits(facts, sizeof facts);
}

struct archive *archive_open(int fd, const char *path, const atomic_bool *stop,
                             struct error *error) {
    struct stat status;
    if (fstat(fd, &status) != 0) {
        error_set_errno(error, errno, "cannot read %s", path);
        close(fd);
        return NULL;
    }
    struct archive *archive = memory_new(1, sizeof *archive);
    archive->path = path_format("%s", path);
    archive->stamp = stamp_of(&status);
    archive->input = (struct zip_input){fd, archive->path.text, (uint64_t)status.st_size, stop};
    if (zip_input_open(&archive->input, error) &&
        catalog_read(&archive->catalog, &archive->input, error))
        return archive;
    archive_close(archive);
    return NULL;
}

void archive_close(struct archive *archive) {
    if (!archive)
        return;
    catalog_done(&archive->catalog);
    zip_input_close(&archive->input);
    free(archive);
}

const struct catalog_entry *archive_file(const struct archive *archive, const char *name) {
    struct path full = path_format("%s%s", archive->root.text, name);
    return catalog_normalize(full.text) ? catalog_find(&archive->catalog, full.text) : NULL;
}

struct catalog_span archive_folder(const struct archive *archive, const char *name) {
    struct path full = path_format("%s%s/", archive->root.text, name);
    return catalog_normalize(full.text) ? catalog_folder(&archive->catalog, full.text)
                                        : (struct catalog_span){0};
}

/* What lies directly in a folder, apart from litter. */
struct folder_census {
    size_t files, folders;
    struct path last_folder;
};

static struct folder_census census_of(const struct archive *archive, const char *folder) {
    struct folder_census census = {0};
    struct catalog_child child;
    for (struct catalog_span rest = archive_folder(archive, folder); catalog_next(&rest, &child);) {
        if (name_is_litter(child.name.text))
            continue;
        census.files += child.file != NULL;
        census.folders += child.file == NULL;
        if (!child.file)
            census.last_folder = child.name;
    }
    return census;
}

static bool unwrap_once(struct archive *archive, bool keeps_a_folder) {
    const struct folder_census census = census_of(archive, "");
    if (census.files > 0 || census.folders != 1 ||
        (keeps_a_folder && census_of(archive, census.last_folder.text).folders == 0))
        return false;
    return text_append(archive->root.text, PATH_MAX, "%s/", census.last_folder.text);
}

void archive_unwrap(struct archive *archive, bool keeps_a_folder) {
    while (unwrap_once(archive, keeps_a_folder))
        continue;
}

static void hint_at_folders(const struct archive *archive, struct error *error) {
    struct catalog_child child;
    for (struct catalog_span rest = archive_folder(archive, ""); catalog_next(&rest, &child);)
        if (!child.file && !name_is_litter(child.name.text))
            text_append(error->hint, sizeof error->hint, "%s %s",
                        *error->hint ? "," : "its folders are", child.name.text);
}

bool archive_enter(struct archive *archive, const char *folder, struct error *error) {
    do {
        const struct catalog_span span = archive_folder(archive, folder);
        if (span.first != span.end) {
            archive->root = path_format("%.*s", (int)span.prefix_length, span.first->name);
            return true;
        }
    } while (unwrap_once(archive, false));
    error_set(error, ERROR_NOT_FOUND, "%s has no folder \"%s\"", archive->path.text, folder);
    hint_at_folders(archive, error);
    return false;
}
