/* Walks a folder that has a subfolder for each class. Every name is opened, and every link is
 * followed, through the opener, so the walk reaches nothing that a spec could not name. */
#include "data/images/listing.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "data/format.h"
#include "data/images/codec.h"

enum {
    DEPTH_MAX = 8,       /* of folders in a class; links can make them endless */
    NAMES_MAX = 1 << 24, /* in a whole walk */
    EXAMPLES_NAMED = 3,  /* of the files that are passed over for one reason */
    DECODER_VERSION = 1, /* increase it when the same file would give other pixels */
};

/* A file with one of these extensions is meant as an image, so it is never skipped silently. */
static const char *const image_endings[] = {"png",  "jpg", "jpeg", "jpe",  "jfif", "gif",
                                            "bmp",  "tif", "tiff", "webp", "heic", "heif",
                                            "avif", "jxl", "ppm",  "pgm",  NULL};

/* What archivers and file servers leave behind, besides names that start with a dot. */
static const char *const litter[] = {"__MACOSX", "@eaDir", "lost+found", "__pycache__", NULL};

/* What file managers leave among images. */
static const char *const folder_settings[] = {"Thumbs.db", "ehthumbs.db", "desktop.ini", NULL};

/* Why a file that may be an image is skipped. */
enum omission {
    HAS_NO_CLASS,
    HAS_NO_CODEC,
    HAS_NO_ENDING,
    OMISSIONS
};

static const char *const omission_messages[] = {
    [HAS_NO_CLASS] = "they lie beside the classes' folders and so have no class",
    [HAS_NO_CODEC] = "they are not " IMAGE_TYPES,
    [HAS_NO_ENDING] = "the model was made when only PNG and JPEG files were read without an "
                      "image's ending",
};

struct omitted_files {
    size_t count;
    char examples[1024];
};

struct folder_entry {
    char *name;
    mode_t mode;
    uint64_t stamp;
    size_t size_bytes;
};

struct folder_walk {
    struct listing *listing;
    size_t names;
    struct error *error;
    struct omitted_files omitted[OMISSIONS];
};

struct folder_contents {
    struct folder_walk *walk;
    struct folder_entry *entries;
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

static struct folder_entry entry_of(char *name, const struct stat *status) {
    return (struct folder_entry){name, status->st_mode, stamp_of(status), (size_t)status->st_size};
}

static bool note_entry(void *context, const char *name, const struct stat *status) {
    struct folder_contents *contents = context;
    struct folder_walk *walk = contents->walk;
    if (++walk->names > NAMES_MAX)
        return fail(walk->error, ERROR_BAD_DATA, "has more than %d files and folders", NAMES_MAX);
    if (*name != '.' && !is_among(name, litter)) {
        contents->entries =
            memory_grow(contents->entries, contents->count, sizeof(struct folder_entry));
        contents->entries[contents->count++] = entry_of(text_new("%s", name), status);
    }
    return check_stop(walk->listing->stop, walk->error);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const struct folder_entry *)a)->name, ((const struct folder_entry *)b)->name);
}

/* Makes the entry stand for what its link leads to. */
static bool follow(struct folder_entry *entry, const char *path, const struct folder_walk *walk) {
    const struct opener *opener = walk->listing->opener;
    int fd;
    if (!opener->open_folder(opener->context, path, &fd, walk->error) &&
        !opener->open(opener->context, path, &fd, walk->error))
        return false;
    struct stat status;
    bool ok = fstat(fd, &status) == 0 || fail_errno(walk->error, errno, "cannot read %s", path);
    close(fd);
    if (ok)
        *entry = entry_of(entry->name, &status);
    return ok;
}

/* NULL if the file cannot be read. Closes `fd`. */
static const struct file_type *read_type(int fd) {
    unsigned char start[FILE_TYPE_BYTES];
    const ssize_t size = pread(fd, start, sizeof start, 0);
    close(fd);
    return size < 0 ? NULL : file_type_of(start, (size_t)size);
}

static void omit(struct folder_walk *walk, enum omission why, const char *path, const char *what) {
    struct omitted_files *omitted = &walk->omitted[why];
    if (++omitted->count <= EXAMPLES_NAMED)
        text_append(omitted->examples, sizeof omitted->examples, "%s%s is %s",
                    omitted->count > 1 ? "; " : "", path, what);
}

/* Checks the contents of a file without an image's extension. Text files, such as notes and labels,
 * are skipped without a warning. */
static bool holds_image(struct folder_walk *walk, const struct folder_entry *entry,
                        const char *path) {
    const struct listing *listing = walk->listing;
    int fd;
    struct error ignored;
    const struct file_type *type =
        listing->opener->open(listing->opener->context, path, &fd, &ignored) ? read_type(fd) : NULL;
    if (type && type->read) {
        if (!listing->needs_endings || type->read == codec_read_png ||
            type->read == codec_read_jpeg)
            return true;
        omit(walk, HAS_NO_ENDING, path, type->name);
    } else if (!(type && type->is_text) && !is_among(entry->name, folder_settings)) {
        omit(walk, HAS_NO_CODEC, path, type ? type->name : "a file that cannot be opened");
    }
    return false;
}

static void take_file(struct folder_walk *walk, const struct folder_entry *entry,
                      const char *path) {
    struct listing *listing = walk->listing;
    if (!is_named_as_image(entry->name) && !holds_image(walk, entry, path))
        return;
    listing->files = memory_grow(listing->files, listing->count, sizeof *listing->files);
    listing->files[listing->count++] =
        (struct listed){text_new("%s", path), json_array_size(listing->classes) - 1, entry->stamp,
                        entry->size_bytes};
    listing->memory_bytes += 3 * sizeof *listing->files + strlen(path);
}

static bool walk_folder(struct folder_walk *walk, const char *path, size_t depth);

/* NOLINTNEXTLINE(misc-no-recursion): at most DEPTH_MAX deep */
static bool take_class(struct folder_walk *walk, const char *name, const char *path) {
    struct listing *listing = walk->listing;
    if (json_array_append_new(listing->classes, json_string(name)) != 0)
        return fail(walk->error, ERROR_BAD_DATA, "the name of %s is not UTF-8", path);
    size_t before = listing->count;
    if (!walk_folder(walk, path, 1))
        return false;
    if (listing->count > before)
        return true;
    const char *others = walk->omitted[HAS_NO_CODEC].examples;
    error_set(walk->error, ERROR_BAD_DATA, "the class %s has no " IMAGE_TYPES " file%s%s", path,
              *others ? "; " : "", others);
    return fail_hint(walk->error, "add some, or remove the folder");
}

/* Files beside the classes belong to none.
 * NOLINTNEXTLINE(misc-no-recursion): at most DEPTH_MAX deep */
static bool take_entry(struct folder_walk *walk, struct folder_entry *entry, const char *path,
                       size_t depth) {
    if (!check_stop(walk->listing->stop, walk->error) ||
        (S_ISLNK(entry->mode) && !follow(entry, path, walk)))
        return false;
    if (S_ISDIR(entry->mode))
        return depth ? walk_folder(walk, path, depth + 1) : take_class(walk, entry->name, path);
    if (S_ISREG(entry->mode) && depth)
        take_file(walk, entry, path);
    else if (S_ISREG(entry->mode) && is_named_as_image(entry->name))
        omit(walk, HAS_NO_CLASS, path, "one");
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): at most DEPTH_MAX deep */
static bool walk_folder(struct folder_walk *walk, const char *path, size_t depth) {
    if (depth > DEPTH_MAX)
        return fail(walk->error, ERROR_BAD_DATA, "%s lies more than %d folders deep", path,
                    DEPTH_MAX);
    struct folder_contents contents = {walk};
    bool ok = opener_list(walk->listing->opener, path, note_entry, &contents, walk->error);
    if (contents.count)
        qsort(contents.entries, contents.count, sizeof(struct folder_entry), compare_names);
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

static void warn_of_omissions(json_t *warnings, const struct folder_walk *walk) {
    for (size_t why = 0; why < OMISSIONS; why++) {
        const struct omitted_files *omitted = &walk->omitted[why];
        if (omitted->count == 0)
            continue;
        char *message = text_new("files are passed over, %zu in all, because %s: %s",
                                 omitted->count, omission_messages[why], omitted->examples);
        json_array_append_new(warnings, json_text(message));
        free(message);
    }
}

bool listing_read(struct listing *listing, const char *path, json_t *warnings,
                  struct error *error) {
    listing->classes = json_array();
    struct folder_walk walk = {listing, .error = error};
    if (!walk_folder(&walk, path, 0))
        return false;
    warn_of_omissions(warnings, &walk);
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

bool listing_keep(struct listing *listing, const unsigned char *kept, struct error *error) {
    const size_t before = listing->count;
    size_t filled = 0; /* the classes before the first that has no file so far */
    listing->count = 0;
    for (size_t i = 0; i < before; i++) {
        if (!kept[i]) {
            free(listing->files[i].path);
            continue;
        }
        filled += listing->files[i].folder == filled;
        listing->files[listing->count++] = listing->files[i];
    }
    if (filled == json_array_size(listing->classes))
        return true;
    error_set(error, ERROR_BAD_DATA, "no image of the class \"%s\" can be read",
              json_string_value(json_array_get(listing->classes, filled)));
    return fail_hint(error, "convert them to " IMAGE_TYPES ", or remove the folder");
}

struct cache_key listing_key(const struct listing *listing, const char *kind, uint64_t variant) {
    uint64_t state[] = {XXH3_64bits(kind, strlen(kind)), DECODER_VERSION, variant};
    for (size_t i = 0; i <= listing->count; i++) {
        XXH128_hash_t hash = XXH3_128bits(state, sizeof state);
        state[0] = hash.high64;
        state[1] = hash.low64;
        state[2] = i < listing->count ? listing->files[i].stamp : 0;
    }
    return (struct cache_key){state[0], state[1]};
}

/* Fails if the file has changed since it was listed. */
static bool open_unchanged(int *fd, const struct listing *listing, size_t index,
                           struct error *error) {
    const struct listed *listed = &listing->files[index];
    if (!listing->opener->open(listing->opener->context, listed->path, fd, error))
        return false;
    struct stat status;
    if (fstat(*fd, &status) == 0 && stamp_of(&status) == listed->stamp)
        return true;
    close(*fd);
    return fail(error, ERROR_BAD_DATA, "%s changed while its folder was read", listed->path);
}

const struct file_type *listing_type_of(const struct listing *listing, size_t index) {
    int fd;
    struct error ignored;
    return open_unchanged(&fd, listing, index, &ignored) ? read_type(fd) : NULL;
}

/* The caller closes its stream. */
static bool open_file(struct image_file *file, const struct listing *listing, size_t index,
                      struct error *error) {
    int fd;
    if (!check_stop(listing->stop, error) || !open_unchanged(&fd, listing, index, error))
        return false;
    *file = (struct image_file){fdopen(fd, "r"), listing->files[index].path, listing->stop};
    if (file->stream)
        return true;
    error_set_errno(error, errno, "cannot read %s", file->name);
    close(fd);
    return false;
}

bool listing_read_header(struct image_header *header, const struct listing *listing, size_t index,
                         struct error *error) {
    struct image_file file;
    if (!open_file(&file, listing, index, error))
        return false;
    bool ok = image_read_header(header, &file, error);
    (void)fclose(file.stream);
    return ok;
}

bool listing_decode(unsigned char *pixels, struct image_findings *findings,
                    const struct listing *listing, size_t index,
                    const struct conversion *conversion, struct error *error) {
    struct image_file file;
    if (!open_file(&file, listing, index, error))
        return false;
    bool ok = image_decode(pixels, findings, conversion, &file, error);
    (void)fclose(file.stream);
    return ok;
}
