/* Walks a folder that has a subfolder for each class. The directory opens every name, and follows
 * every link, through the opener, so the walk reaches nothing that a spec could not name. */
#include "data/images/listing.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <xxhash.h>

#include "archive/litter.h"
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
    struct member_status status;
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

static bool note_entry(void *context, const char *name, const struct member_status *status) {
    struct folder_contents *contents = context;
    struct folder_walk *walk = contents->walk;
    if (++walk->names > NAMES_MAX)
        return fail(walk->error, ERROR_BAD_DATA, "has more than %d files and folders", NAMES_MAX);
    if (!name_is_litter(name)) {
        contents->entries =
            memory_grow(contents->entries, contents->count, sizeof(struct folder_entry));
        contents->entries[contents->count++] = (struct folder_entry){text_new("%s", name), *status};
    }
    return check_stop(walk->listing->stop, walk->error);
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const struct folder_entry *)a)->name, ((const struct folder_entry *)b)->name);
}

static const char *name_in(const struct listing *listing, const char *path) {
    return path + size_min(listing->prefix_length, strlen(path));
}

/* NULL if the file cannot be read, or `member` is NULL. Closes it. */
static const struct file_type *read_type(struct member *member) {
    unsigned char start[FILE_TYPE_BYTES];
    struct error ignored;
    const size_t size = member ? size_min(member_size_bytes(member), sizeof start) : 0;
    const bool ok = member && member_read_at(member, start, size, 0, &ignored);
    member_close(member);
    return ok ? file_type_of(start, size) : NULL;
}

static void omit(struct folder_walk *walk, enum omission why, const char *path, const char *what) {
    struct omitted_files *omitted = &walk->omitted[why];
    if (++omitted->count <= EXAMPLES_NAMED)
        text_append(omitted->examples, sizeof omitted->examples, "%s%s is %s",
                    omitted->count > 1 ? "; " : "", path, what);
}

/* Checks the contents of a file without an image's extension. Text files, such as notes and labels,
 * are skipped without a warning. */
static bool holds_image(struct folder_walk *walk, const char *path) {
    const struct listing *listing = walk->listing;
    struct error ignored;
    const struct file_type *type =
        read_type(member_open(listing->directory, name_in(listing, path), &ignored));
    if (type && type->read) {
        if (!listing->needs_endings || type->read == codec_read_png ||
            type->read == codec_read_jpeg)
            return true;
        omit(walk, HAS_NO_ENDING, path, type->name);
    } else if (!(type && type->is_text)) {
        omit(walk, HAS_NO_CODEC, path, type ? type->name : "a file that cannot be opened");
    }
    return false;
}

static void take_file(struct folder_walk *walk, const struct folder_entry *entry,
                      const char *path) {
    struct listing *listing = walk->listing;
    if (listing->is_flat && strcmp(name_in(listing, path), METADATA_FILE) == 0)
        return;
    if (!file_is_named_as_image(entry->name) && !holds_image(walk, path))
        return;
    listing->files = memory_grow(listing->files, listing->count, sizeof *listing->files);
    listing->files[listing->count++] =
        (struct listed){text_new("%s", path), json_array_size(listing->classes) - 1,
                        entry->status.stamp, entry->status.size_bytes};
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
    const struct listing *listing = walk->listing;
    struct member_status *status = &entry->status;
    if (!check_stop(listing->stop, walk->error) ||
        (S_ISLNK(status->mode) &&
         !directory_follow(listing->directory, name_in(listing, path), status, walk->error)))
        return false;
    if (S_ISDIR(status->mode))
        return depth ? walk_folder(walk, path, depth + 1) : take_class(walk, entry->name, path);
    if (S_ISREG(status->mode) && depth)
        take_file(walk, entry, path);
    else if (S_ISREG(status->mode) && file_is_named_as_image(entry->name))
        omit(walk, HAS_NO_CLASS, path, "one");
    return true;
}

/* NOLINTNEXTLINE(misc-no-recursion): at most DEPTH_MAX deep */
static bool walk_folder(struct folder_walk *walk, const char *path, size_t depth) {
    if (depth > DEPTH_MAX)
        return fail(walk->error, ERROR_BAD_DATA, "%s lies more than %d folders deep", path,
                    DEPTH_MAX);
    struct folder_contents contents = {walk};
    bool ok = directory_list(walk->listing->directory, name_in(walk->listing, path), note_entry,
                             &contents, walk->error);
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

/* A file of an archive is unpacked into memory to be decoded. */
static size_t unpacking_bytes(const struct listing *listing) {
    size_t most = 0;
    for (size_t i = 0; directory_is_archive(listing->directory) && i < listing->count; i++)
        most = size_max(most, listing->files[i].size_bytes);
    return most;
}

bool listing_read(struct listing *listing, const char *path, json_t *warnings,
                  struct error *error) {
    listing->classes = listing->is_flat ? json_pack("[s]", "") : json_array();
    listing->directory = (listing->is_flat ? directory_open : directory_open_tree)(
        listing->opener, path, listing->stop, error);
    if (!listing->directory)
        return false;
    listing->prefix_length = strlen(path) + !text_ends_with(path, "/");
    struct folder_walk walk = {listing, .error = error};
    if (!walk_folder(&walk, path, listing->is_flat ? 1 : 0))
        return false;
    warn_of_omissions(warnings, &walk);
    listing->memory_bytes += unpacking_bytes(listing);
    if (listing->count > 0)
        return true;
    if (listing->is_flat) {
        error_set(error, ERROR_BAD_DATA, "%s has no " IMAGE_TYPES " file in it", path);
        return fail_hint(error, "a folder or an archive holds images; for a table, give its file");
    }
    error_set(error, ERROR_BAD_DATA, "%s has no folder in it", path);
    return fail_hint(error, "each class has a folder, as in pets/cat/1.jpg and pets/dog/1.png; or "
                            "data.target names the column of the labels in " METADATA_FILE);
}

void listing_done(struct listing *listing) {
    for (size_t i = 0; i < listing->count; i++)
        free(listing->files[i].path);
    free(listing->files);
    json_decref(listing->classes);
    directory_close(listing->directory);
}

void listing_remove(struct listing *listing, const unsigned char *kept) {
    const size_t before = listing->count;
    listing->count = 0;
    for (size_t i = 0; i < before; i++) {
        if (kept[i])
            listing->files[listing->count++] = listing->files[i];
        else
            free(listing->files[i].path);
    }
}

bool listing_keep(struct listing *listing, const unsigned char *kept, struct error *error) {
    listing_remove(listing, kept);
    size_t filled = 0; /* the classes before the first that has no file so far */
    for (size_t i = 0; i < listing->count; i++)
        filled += listing->files[i].folder == filled;
    if (filled == json_array_size(listing->classes))
        return true;
    if (listing->is_flat)
        return fail(error, ERROR_BAD_DATA, "none of the images can be read");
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
static struct member *open_unchanged(const struct listing *listing, size_t index,
                                     struct error *error) {
    const struct listed *listed = &listing->files[index];
    directory_set_stop(listing->directory, listing->stop);
    struct member *member = member_open(listing->directory, name_in(listing, listed->path), error);
    if (!member || member_stamp(member) == listed->stamp)
        return member;
    member_close(member);
    error_set(error, ERROR_BAD_DATA, "%s changed while its folder was read", listed->path);
    return NULL;
}

const struct file_type *listing_type_of(const struct listing *listing, size_t index) {
    struct error ignored;
    return read_type(open_unchanged(listing, index, &ignored));
}

/* The caller closes the member, which owns the file's stream. */
static struct member *open_file(struct image_file *file, const struct listing *listing,
                                size_t index, struct error *error) {
    struct member *member =
        check_stop(listing->stop, error) ? open_unchanged(listing, index, error) : NULL;
    *file = (struct image_file){member ? member_stream(member, error) : NULL,
                                listing->files[index].path, listing->stop};
    if (file->stream)
        return member;
    member_close(member);
    return NULL;
}

bool listing_read_header(struct image_header *header, const struct listing *listing, size_t index,
                         struct error *error) {
    struct image_file file;
    struct member *member = open_file(&file, listing, index, error);
    bool ok = member && image_read_header(header, &file, error);
    member_close(member);
    return ok;
}

bool listing_decode(unsigned char *pixels, struct image_findings *findings,
                    const struct listing *listing, size_t index,
                    const struct conversion *conversion, struct error *error) {
    struct image_file file;
    struct member *member = open_file(&file, listing, index, error);
    bool ok = member && image_decode(pixels, findings, conversion, &file, error);
    member_close(member);
    return ok;
}
