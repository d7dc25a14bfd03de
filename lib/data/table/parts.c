/* Lists a folder of parts. Writers start the names of their markers and logs with "_" or ".", so
 * those are passed over. A part in an archive is unpacked into a file without a name, since readers
 * seek. */
#include "data/table/parts.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "archive/litter.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/warnings.h"
#include "data/cache.h"
#include "data/images/file_type.h"

#define HIVE_NULL "__HIVE_DEFAULT_PARTITION__"

enum {
    DEPTH_MAX = 8,
    COPY_BYTES = 1 << 20,
};

/* Listing */

struct part_listing {
    struct directory *directory;
    json_t *names; /* of the files, from the top of the directory */
    json_t *folders;
    const char *folder; /* that is being listed, with its slash */
    size_t entries;
    bool refuses_images, is_versioned;
    struct error *error;
};

static bool note_entry(void *context, const char *name, const struct member_status *status) {
    struct part_listing *listing = context;
    listing->is_versioned |= strcmp(name, "_delta_log") == 0 || strcmp(name, ".hoodie") == 0 ||
                             text_ends_with(name, ".metadata.json");
    if (name_is_litter(name) || text_after(name, "~$") || (*name == '_' && !strchr(name, '=')))
        return true;
    if (listing->refuses_images &&
        (file_is_named_as_image(name) || strcasecmp(name, "metadata.csv") == 0))
        return fail(listing->error, ERROR_BAD_DATA, "the folder holds images");
    if (++listing->entries > TABLE_FILES_MAX)
        return fail(listing->error, ERROR_BAD_DATA, "the folder has more than %d files and folders",
                    TABLE_FILES_MAX);
    const struct path path = path_format("%s%s", listing->folder, name);
    struct member_status real = *status;
    if (S_ISLNK(real.mode) &&
        !directory_follow(listing->directory, path.text, &real, listing->error))
        return false;
    if (!text_is_utf8(name, strlen(name)))
        return fail(listing->error, ERROR_BAD_DATA, "the name of %s is not UTF-8", path.text);
    if (S_ISDIR(real.mode) || real.size_bytes > 0)
        json_array_append_new(S_ISDIR(real.mode) ? listing->folders : listing->names,
                              json_string(path.text));
    return true;
}

static size_t depth_of(const char *path) {
    size_t depth = 0;
    for (const char *at = path; (at = strchr(at, '/')); at++)
        depth++;
    return depth;
}

/* Fills `names`, which the caller releases. */
static bool list_files(struct part_listing *listing, struct error *error) {
    listing->names = json_array();
    listing->folders = json_pack("[s]", "");
    listing->error = error;
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(listing->folders); i++) {
        const char *folder = json_string_value(json_array_get(listing->folders, i));
        const struct path prefix = path_format("%s%s", folder, *folder ? "/" : "");
        listing->folder = prefix.text;
        ok =
            depth_of(prefix.text) <= DEPTH_MAX
                ? directory_list(listing->directory, folder, note_entry, listing, error)
                : fail(error, ERROR_BAD_DATA, "%s is more than %d folders deep", folder, DEPTH_MAX);
    }
    json_decref(listing->folders);
    listing->folder = NULL;
    return ok;
}

/* A JSON file of such a name describes the parts beside it. */
static const struct table_reader *reader_of_part(const char *path) {
    const char *name = basename(path);
    const bool describes = text_ends_with(name, ".json") &&
                           (strcasestr(name, "manifest") || strcasestr(name, "metadata") ||
                            strcasestr(name, "schema"));
    return describes ? NULL : table_reader_for_file(path);
}

/* `preferred` if any file is named as its own, or else the reader of the most files, or NULL. */
static const struct table_reader *choose_reader(const json_t *names,
                                                const struct table_reader *preferred) {
    const struct table_reader *best = NULL;
    size_t most = 0;
    for (size_t at = 0; table_reader_at(at); at++) {
        const struct table_reader *reader = table_reader_at(at);
        size_t count = 0;
        for (size_t i = 0; i < json_array_size(names); i++)
            count += reader_of_part(json_string_value(json_array_get(names, i))) == reader;
        if (count && reader == preferred)
            return reader;
        best = count > most ? reader : best;
        most = size_max(most, count);
    }
    return best;
}

static bool may_be_folder(const char *path, const struct opener *opener) {
    return path && (archive_path_length(path) > 0 || path_is_folder(opener, path));
}

const struct table_reader *table_parts_reader(const char *path, const struct opener *opener) {
    struct error ignored;
    struct part_listing listing = {.refuses_images = true};
    if (may_be_folder(path, opener))
        listing.directory = directory_open(opener, path, NULL, &ignored);
    const struct table_reader *reader = listing.directory && list_files(&listing, &ignored)
                                            ? choose_reader(listing.names, NULL)
                                            : NULL;
    json_decref(listing.names);
    directory_close(listing.directory);
    return reader;
}

/* Partitions */

/* Writers escape some characters of a value as a URL does. */
static json_t *unescape(const char *text, size_t size) {
    struct path out = {""};
    for (size_t at = 0, length = 0; at < size; at++, length++) {
        const bool is_escape = text[at] == '%' && at + 2 < size &&
                               strspn(text + at + 1, "0123456789abcdefABCDEF") >= 2;
        out.text[length] = text[at];
        if (is_escape)
            out.text[length] = (char)strtol((char[]){text[at + 1], text[at + 2], 0}, NULL, 16);
        at += is_escape ? 2 : 0;
    }
    const struct cell cell = cell_trim(cell_over(out.text));
    cell.text[cell.size] = '\0';
    return json_text(strcmp(cell.text, HIVE_NULL) == 0 ? "" : cell.text);
}

static json_t *partition_of(const char *name) {
    json_t *partition = json_object();
    for (const char *slash; (slash = strchr(name, '/')); name = slash + 1) {
        const char *equals = memchr(name, '=', (size_t)(slash - name));
        json_t *key = equals ? unescape(name, (size_t)(equals - name)) : NULL;
        if (json_string_length(key))
            json_object_set_new(partition, json_string_value(key),
                                unescape(equals + 1, (size_t)(slash - equals - 1)));
        json_decref(key);
    }
    return partition;
}

/* Opening */

static bool copy_member(struct member *member, int fd, struct error *error) {
    void *block = memory_new(COPY_BYTES, 1);
    bool ok = true;
    for (uint64_t at = 0; ok && at < member_size_bytes(member); at += COPY_BYTES) {
        const size_t size = size_min(member_size_bytes(member) - at, COPY_BYTES);
        ok = member_read_at(member, block, size, at, error) &&
             file_write_all(fd, member_path(member), block, size, error);
    }
    free(block);
    return ok;
}

static void forget_unpacked(struct table_parts *parts) {
    if (parts->unpacked_fd >= 0)
        close(parts->unpacked_fd);
    free(parts->unpacked_path);
    parts->unpacked_fd = -1;
    parts->unpacked_path = NULL;
}

static bool unpack(struct table_parts *parts, const char *path, struct error *error) {
    forget_unpacked(parts);
    struct member *member = member_open(parts->directory, path + parts->prefix_length, error);
    const bool ok = member &&
                    cache_open_temporary(parts->outer->cache, member_size_bytes(member),
                                         &parts->unpacked_fd, error) &&
                    copy_member(member, parts->unpacked_fd, error);
    member_close(member);
    parts->unpacked_path = ok ? text_new("%s", path) : NULL;
    return ok;
}

static bool open_in_archive(void *context, const char *path, int *fd, struct error *error) {
    struct table_parts *parts = context;
    const bool is_unpacked = parts->unpacked_path && strcmp(parts->unpacked_path, path) == 0;
    return (is_unpacked || unpack(parts, path, error)) &&
           file_reopen(parts->unpacked_fd, path, fd, error);
}

static int compare_names(const void *a, const void *b) {
    return strverscmp(*(const char *const *)a, *(const char *const *)b);
}

/* Without `reader`, files of any name are parts. "part-2" comes before "part-10". */
static void take_parts(struct table_parts *parts, const json_t *names,
                       const struct table_reader *reader) {
    const char **sorted = memory_new(json_array_size(names), sizeof *sorted), *other = NULL;
    size_t count = json_array_size(names), partitioned = 0;
    for (size_t i = 0; i < count; i++)
        sorted[i] = json_string_value(json_array_get(names, i));
    qsort(sorted, count, sizeof *sorted, compare_names);
    json_t *partitions = json_array();
    for (size_t i = 0; i < count; i++) {
        if (reader && reader_of_part(sorted[i]) != reader) {
            other = other ? other : sorted[i];
            continue;
        }
        char *path = directory_path(parts->directory, sorted[i]);
        parts->prefix_length = strlen(path) - strlen(sorted[i]);
        json_array_append_new(parts->files, json_text(path));
        json_t *partition = partition_of(sorted[i]);
        partitioned += json_object_size(partition);
        json_array_append_new(partitions, partition);
        free(path);
    }
    if (other)
        warnings_add(parts->warnings,
                     "the folder is read as %s, so %zu of its %zu files are left out, such as %s",
                     reader->name, count - json_array_size(parts->files), count, other);
    parts->partitions = partitioned ? json_incref(partitions) : NULL;
    json_decref(partitions);
    free(sorted);
}

static bool open_folder(struct table_parts *parts, const char *path, const atomic_bool *stop,
                        struct error *error) {
    struct part_listing listing = {parts->directory =
                                       directory_open(parts->outer, path, stop, error)};
    bool ok = parts->directory && list_files(&listing, error);
    if (ok && listing.is_versioned) {
        error_set(error, ERROR_BAD_DATA,
                  "%s is a Delta, Iceberg or Hudi table, whose files also hold rows that have "
                  "been replaced or deleted",
                  path);
        ok = fail_hint(error, "export its current rows to a plain folder");
    }
    if (ok) {
        const struct table_reader *named = choose_reader(listing.names, parts->reader);
        take_parts(parts, listing.names, named);
        parts->reader = named ? named : parts->reader;
        if (directory_is_archive(parts->directory))
            parts->opener = (struct opener){open_in_archive, parts, parts->outer->cache};
    }
    json_decref(listing.names);
    return ok && (json_array_size(parts->files) ||
                  fail(error, ERROR_BAD_DATA, "%s has no files with rows in them", path));
}

bool table_parts_open(struct table_parts *parts, const struct table_settings *settings,
                      const struct opener *opener, const atomic_bool *stop, struct error *error) {
    *parts = (struct table_parts){.files = json_array(),
                                  .reader = settings->reader,
                                  .warnings = json_array(),
                                  .opener = *opener,
                                  .outer = opener,
                                  .unpacked_fd = -1};
    const char *path = json_string_value(settings->path);
    if (may_be_folder(path, opener))
        return open_folder(parts, path, stop, error);
    json_t *copy = json_deep_copy(settings->path);
    (void)(path ? json_array_append(parts->files, copy) : json_array_extend(parts->files, copy));
    json_decref(copy);
    return true;
}

void table_parts_close(struct table_parts *parts) {
    forget_unpacked(parts);
    directory_close(parts->directory);
    json_decref(parts->warnings);
    json_decref(parts->partitions);
    json_decref(parts->files);
}
