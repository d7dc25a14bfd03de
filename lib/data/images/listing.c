/* Walking a folder of classes. Every name is opened through the opener, and a link is looked at
 * only through it, so the walk reaches nothing that a spec could not name. */
#include "data/images/listing.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/memory.h"
#include "base/text.h"
#include "data/format.h"

enum {
    DEPTH_MAX = 8,       /* of folders in a class; links can make them endless */
    NAMES_MAX = 1 << 24, /* in a whole walk */
};

/* A file with such an ending is meant as an image, so it is never passed over in silence. */
static const char *const image_endings[] = {"png",  "jpg", "jpeg", "jpe",  "jfif", "gif",
                                            "bmp",  "tif", "tiff", "webp", "heic", "heif",
                                            "avif", "jxl", "ppm",  "pgm",  NULL};

/* What archivers and file servers leave behind, besides names that start with a dot. */
static const char *const litter[] = {"__MACOSX", "@eaDir", "lost+found", "__pycache__", NULL};

struct entry {
    char *name;
    mode_t mode;
    uint64_t stamp;
};

struct walk {
    struct listing *listing;
    size_t names;
    struct error *error;
};

struct contents {
    struct walk *walk;
    struct entry *entries;
    size_t count;
};

static bool is_among(const char *name, const char *const *names) {
    while (*names && strcasecmp(name, *names) != 0)
        names++;
    return *names != NULL;
}

static bool is_named_as_image(const char *name) {
    const char *dot = strrchr(name, '.');
    return dot && is_among(dot + 1, image_endings);
}

static uint64_t stamp_of(const struct stat *status) {
    const uint64_t facts[] = {status->st_dev,
                              status->st_ino,
                              (uint64_t)status->st_size,
                              (uint64_t)status->st_mtim.tv_sec,
                              (uint64_t)status->st_mtim.tv_nsec,
                              (uint64_t)status->st_ctim.tv_sec,
                              (uint64_t)status->st_ctim.tv_nsec};
    return XXH3_64bits(facts, sizeof facts);
}

static bool note_entry(void *context, const char *name, const struct stat *status) {
    struct contents *contents = context;
    struct walk *walk = contents->walk;
    if (++walk->names > NAMES_MAX)
        return fail(walk->error, ERROR_BAD_DATA, "has more than %d files and folders", NAMES_MAX);
    if (*name != '.' && !is_among(name, litter)) {
        contents->entries = memory_grow(contents->entries, contents->count, sizeof(struct entry));
        contents->entries[contents->count++] =
            (struct entry){text_new("%s", name), status->st_mode, stamp_of(status)};
    }
    return dataset_check_stop(walk->listing->stop, walk->error);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const struct entry *)a)->name, ((const struct entry *)b)->name);
}

/* Makes the entry stand for what its link leads to. */
static bool follow(struct entry *entry, const char *path, const struct walk *walk) {
    const struct opener *opener = walk->listing->opener;
    int fd;
    if (!opener->open_folder(opener->context, path, &fd, walk->error) &&
        !opener->open(opener->context, path, &fd, walk->error))
        return false;
    struct stat status;
    bool ok = fstat(fd, &status) == 0 || fail_errno(walk->error, errno, "cannot read %s", path);
    close(fd);
    if (ok)
        *entry = (struct entry){entry->name, status.st_mode, stamp_of(&status)};
    return ok;
}

static bool starts_as_image(const struct opener *opener, const char *path) {
    int fd;
    struct error ignored;
    if (!opener->open(opener->context, path, &fd, &ignored))
        return false;
    char start[IMAGE_SIGNATURE_BYTES];
    bool announced = file_read_at(fd, path, start, sizeof start, 0, &ignored) &&
                     image_is_announced(start, sizeof start);
    close(fd);
    return announced;
}

static void take_file(struct listing *listing, const struct entry *entry, const char *path) {
    if (!is_named_as_image(entry->name) && !starts_as_image(listing->opener, path))
        return;
    listing->files = memory_grow(listing->files, listing->count, sizeof *listing->files);
    listing->files[listing->count++] =
        (struct listed){text_new("%s", path), json_array_size(listing->classes) - 1, entry->stamp};
    listing->memory_bytes += 3 * sizeof *listing->files + strlen(path);
}

static bool walk_folder(struct walk *walk, const char *path, size_t depth);

/* NOLINTNEXTLINE(misc-no-recursion): at most DEPTH_MAX deep */
static bool take_class(struct walk *walk, const char *name, const char *path) {
    struct listing *listing = walk->listing;
    if (json_array_append_new(listing->classes, json_string(name)) != 0)
        return fail(walk->error, ERROR_BAD_DATA, "the name of %s is not UTF-8", path);
    size_t before = listing->count;
    if (!walk_folder(walk, path, 1))
        return false;
    if (listing->count > before)
        return true;
    error_set(walk->error, ERROR_BAD_DATA, "the class %s has no PNG or JPEG file", path);
    return fail_hint(walk->error, "add some, or remove the folder");
}

/* Files beside the classes belong to none.
 * NOLINTNEXTLINE(misc-no-recursion): at most DEPTH_MAX deep */
static bool take_entry(struct walk *walk, struct entry *entry, const char *path, size_t depth) {
    if (!dataset_check_stop(walk->listing->stop, walk->error) ||
        (S_ISLNK(entry->mode) && !follow(entry, path, walk)))
        return false;
    if (S_ISDIR(entry->mode))
        return depth ? walk_folder(walk, path, depth + 1) : take_class(walk, entry->name, path);
    if (S_ISREG(entry->mode) && depth)
        take_file(walk->listing, entry, path);
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): at most DEPTH_MAX deep */
static bool walk_folder(struct walk *walk, const char *path, size_t depth) {
    if (depth > DEPTH_MAX)
        return fail(walk->error, ERROR_BAD_DATA, "%s lies more than %d folders deep", path,
                    DEPTH_MAX);
    struct contents contents = {walk};
    bool ok = opener_list(walk->listing->opener, path, note_entry, &contents, walk->error);
    if (contents.count)
        qsort(contents.entries, contents.count, sizeof(struct entry), compare_names);
    const char *joint = text_ends_with(path, "/") ? "" : "/";
    for (size_t i = 0; i < contents.count; i++) {
        char *inner = text_new("%s%s%s", path, joint, contents.entries[i].name);
        ok = ok && take_entry(walk, &contents.entries[i], inner, depth);
        free(inner);
        free(contents.entries[i].name);
    }
    free(contents.entries);
    return ok;
}

bool listing_read(struct listing *listing, const char *path, struct error *error) {
    listing->classes = json_array();
    if (!walk_folder(&(struct walk){listing, .error = error}, path, 0))
        return false;
    if (listing->count > 0)
        return true;
    error_set(error, ERROR_BAD_DATA, "%s has no folder in it", path);
    return fail_hint(error, "each class has a folder, as in pets/cat/1.jpg and pets/dog/1.png");
}

void listing_done(struct listing *listing) {
    for (size_t i = 0; i < listing->count; i++)
        free(listing->files[i].path);
    free(listing->files);
    json_decref(listing->classes);
}

bool listing_open(struct image_file *file, const struct listing *listing, size_t index,
                  struct error *error) {
    const struct listed *listed = &listing->files[index];
    int fd;
    if (!dataset_check_stop(listing->stop, error) ||
        !listing->opener->open(listing->opener->context, listed->path, &fd, error))
        return false;
    struct stat status;
    bool same = fstat(fd, &status) == 0 && stamp_of(&status) == listed->stamp;
    *file = (struct image_file){same ? fdopen(fd, "r") : NULL, listed->path, listing->stop};
    if (file->stream)
        return true;
    if (same)
        error_set_errno(error, errno, "cannot read %s", listed->path);
    else
        error_set(error, ERROR_BAD_DATA, "%s changed while its folder was read", listed->path);
    close(fd);
    return false;
}
