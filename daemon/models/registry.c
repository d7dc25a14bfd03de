/* Changes take turns under one lock, which is not held while weights are copied. */
#include "daemon/models/registry.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/text.h"
#include "checkpoint/weights_export.h"
#include "daemon/files/state_dir.h"

#define DELETED_PREFIX ".deleted-"

enum {
    MANIFEST_FORMAT = 1,
    VERSIONS_MAX = 1000,
    HISTORY_MAX = 1000,
    OPENING_TRIES = 4,
};

struct registry {
    struct path folder;
    const struct disk *disk;
    pthread_mutex_t changing;
};

static struct path folder_of(const struct registry *registry, const char *name) {
    return path_format("%s/%s", registry->folder.text, name);
}

static struct path manifest_of(const struct registry *registry, const char *name) {
    return path_format("%s/%s/model.json", registry->folder.text, name);
}

static struct path weights_of(const struct registry *registry, const char *name, size_t number) {
    return path_format("%s/%s/%zu.safetensors", registry->folder.text, name, number);
}

static void tidy(void *context, const char *name) {
    const struct path folder = folder_of(context, name);
    struct error ignored;
    if (text_after(name, DELETED_PREFIX))
        (void)file_remove(folder.text, &ignored);
    else
        folder_sweep(folder.text);
}

struct registry *registry_open(const char *state_dir, const struct disk *disk) {
    struct registry *registry = memory_new(1, sizeof *registry);
    registry->folder = path_format("%s/models", state_dir);
    registry->disk = disk;
    pthread_mutex_init(&registry->changing, NULL);
    struct error ignored;
    folder_sweep(registry->folder.text);
    (void)folder_list(registry->folder.text, tidy, registry, &ignored);
    return registry;
}

void registry_close(struct registry *registry) {
    if (registry)
        pthread_mutex_destroy(&registry->changing);
    free(registry);
}

/* The manifest */

static size_t number_in(const json_t *object, const char *key) {
    return (size_t)json_integer_value(json_object_get(object, key));
}

static json_t *read_manifest(const struct registry *registry, const char *name,
                             struct error *error) {
    const struct path path = manifest_of(registry, name);
    int fd;
    if (!file_open(path.text, &fd, error)) {
        if (error->code == ERROR_NOT_FOUND) {
            error_set(error, ERROR_NOT_FOUND, "there is no model \"%s\"", name);
            error_set_hint(error, "GET /v1/models lists them");
        }
        return NULL;
    }
    FILE *file = fdopen(fd, "r");
    json_t *manifest = file ? json_loadf(file, 0, NULL) : NULL;
    (void)(file ? fclose(file) : close(fd));
    const size_t format = number_in(manifest, "format");
    if (format == MANIFEST_FORMAT && json_is_array(json_object_get(manifest, "versions")) &&
        json_is_array(json_object_get(manifest, "history")))
        return manifest;
    json_decref(manifest);
    if (format > MANIFEST_FORMAT)
        error_set(error, ERROR_UNSUPPORTED, "the model \"%s\" is from a newer release", name);
    else
        error_set(error, ERROR_CORRUPT, "%s is damaged", path.text);
    return NULL;
}

static bool write_manifest(const struct registry *registry, const char *name,
                           const json_t *manifest, struct error *error) {
    char *text = json_print(manifest, false);
    const bool ok = file_publish(manifest_of(registry, name).text, 0600,
                                 &(struct chunk){text, strlen(text)}, 1, error);
    free(text);
    return ok;
}

/* Takes the manifest, and gives the model unless something has failed. */
static json_t *to_model(json_t *manifest, const char *name, bool ok) {
    json_t *model = ok ? json_pack("{s:s, s:o, s:O, s:O}", "name", name, "version",
                                   json_size(number_in(manifest, "version")), "versions",
                                   json_object_get(manifest, "versions"), "history",
                                   json_object_get(manifest, "history"))
                       : NULL;
    json_decref(manifest);
    return model;
}

static bool find_version(size_t *index, const json_t *manifest, const char *name, size_t number,
                         struct error *error) {
    const json_t *versions = json_object_get(manifest, "versions");
    for (*index = 0; *index < json_array_size(versions); ++*index)
        if (number_in(json_array_get(versions, *index), "version") == number)
            return true;
    error_set(error, ERROR_NOT_FOUND, "the model \"%s\" has no version %zu", name, number);
    return fail_hint(error, "GET /v1/models/%s lists those that it has", name);
}

static void make_current(json_t *manifest, size_t number, const char *change) {
    json_t *history = json_object_get(manifest, "history");
    json_object_set_new(manifest, "version", json_size(number));
    json_array_append_new(history, json_pack("{s:f, s:s, s:o}", "time", clock_unix(), "change",
                                             change, "version", json_size(number)));
    if (json_array_size(history) > HISTORY_MAX)
        json_array_remove(history, 0);
}

/* Reading */

json_t *registry_describe(const struct registry *registry, const char *name, struct error *error) {
    json_t *manifest = read_manifest(registry, name, error);
    return to_model(manifest, name, manifest != NULL);
}

struct name_listing {
    const struct registry *registry;
    json_t *names;
};

static void insert_name(void *context, const char *name) {
    const struct name_listing *listing = context;
    size_t at = json_array_size(listing->names);
    if (*name == '.' || !file_exists(manifest_of(listing->registry, name).text))
        return;
    while (at > 0 && strcmp(json_string_value(json_array_get(listing->names, at - 1)), name) > 0)
        at--;
    json_array_insert_new(listing->names, at, json_text(name));
}

json_t *registry_list(const struct registry *registry, struct error *error) {
    struct name_listing listing = {registry, json_array()};
    if (folder_list(registry->folder.text, insert_name, &listing, error))
        return listing.names;
    json_decref(listing.names);
    return NULL;
}

/* A version may be replaced and deleted between the two reads. */
bool registry_open_version(struct model_version *version, const struct registry *registry,
                           const char *name, size_t number, struct error *error) {
    for (int tries = 1;; tries++) {
        json_t *manifest = read_manifest(registry, name, error);
        version->number = number ? number : number_in(manifest, "version");
        version->name = path_format("version %zu of the model \"%s\"", version->number, name);
        const bool is_listed =
            manifest && find_version(&(size_t){0}, manifest, name, version->number, error);
        json_decref(manifest);
        if (!is_listed)
            return false;
        if (file_open(weights_of(registry, name, version->number).text, &version->fd, error))
            return true;
        if (error->code != ERROR_NOT_FOUND)
            return false;
        if (tries == OPENING_TRIES)
            return fail(error, ERROR_IO, "the weights of version %zu of \"%s\" are missing",
                        version->number, name);
    }
}

/* Changing */

static json_t *read_or_begin(const struct registry *registry, const char *name,
                             struct error *error) {
    json_t *manifest = read_manifest(registry, name, error);
    if (manifest || error->code != ERROR_NOT_FOUND)
        return manifest;
    return json_pack("{s:i, s:i, s:i, s:[], s:[]}", "format", MANIFEST_FORMAT, "version", 0,
                     "last_version", 0, "versions", "history");
}

static bool check_addition(const json_t *manifest, const char *name,
                           const struct new_version *added, struct error *error) {
    if (added->replaces != ANY_VERSION && added->replaces != number_in(manifest, "version"))
        return fail(error, ERROR_CONFLICT, "the model \"%s\" has changed meanwhile", name);
    if (json_array_size(json_object_get(manifest, "versions")) < VERSIONS_MAX)
        return true;
    error_set(error, ERROR_BAD_SPEC, "the model \"%s\" has the limit of %d versions", name,
              VERSIONS_MAX);
    return fail_hint(error, "delete old ones with DELETE /v1/models/%s?version=N", name);
}

/* A crash before the manifest leaves a file that the next version of that number replaces. */
static bool enter_version(const struct registry *registry, const char *name, json_t *manifest,
                          const struct new_version *added, const char *copy, struct error *error) {
    const size_t number = number_in(manifest, "last_version") + 1;
    const struct path folder = folder_of(registry, name), path = weights_of(registry, name, number);
    struct stat status;
    if (!folder_make(folder.text, error))
        return false;
    if (stat(copy, &status) != 0 || rename(copy, path.text) != 0)
        return fail_errno(error, errno, "cannot store %s", path.text);
    json_object_set_new(manifest, "last_version", json_size(number));
    json_array_append_new(
        json_object_get(manifest, "versions"),
        json_pack("{s:o, s:s, s:o, s:f, s:o, s:o, s:b, s:o?}", "version", json_size(number), "job",
                  added->job_id, "step", json_size(added->checkpoint->step), "created_at",
                  clock_unix(), "bytes", json_size((size_t)status.st_size), "metrics",
                  json_deep_copy(added->metrics), "published", added->is_published, "comparison",
                  json_deep_copy(added->comparison)));
    make_current(manifest, number, added->is_published ? "published" : "added");
    return folder_sync(folder.text, error) && write_manifest(registry, name, manifest, error);
}

json_t *registry_add(struct registry *registry, const char *name, const struct new_version *added,
                     struct error *error) {
    const struct path copy = temporary_path(registry->folder.text);
    if (!disk_check_room(registry->disk, weights_export_bytes(added->checkpoint), "the version",
                         error) ||
        !folder_make(registry->folder.text, error) ||
        !weights_export(added->checkpoint, copy.text, error))
        return NULL;
    pthread_mutex_lock(&registry->changing);
    json_t *manifest = read_or_begin(registry, name, error);
    const bool ok = manifest && check_addition(manifest, name, added, error) &&
                    enter_version(registry, name, manifest, added, copy.text, error);
    pthread_mutex_unlock(&registry->changing);
    (void)unlink(copy.text);
    return to_model(manifest, name, ok);
}

/* Weights that have been damaged on disk must not take the place of ones that work. */
static bool verify_version(const struct registry *registry, const char *name, size_t number,
                           struct error *error) {
    struct checkpoint *checkpoint = checkpoint_open(weights_of(registry, name, number).text, error);
    const bool ok = checkpoint && safetensors_verify(checkpoint->file, error);
    checkpoint_close(checkpoint);
    return ok;
}

json_t *registry_restore(struct registry *registry, const char *name, size_t number,
                         struct error *error) {
    pthread_mutex_lock(&registry->changing);
    json_t *manifest = read_manifest(registry, name, error);
    bool ok = manifest && find_version(&(size_t){0}, manifest, name, number, error);
    if (ok && number != number_in(manifest, "version")) {
        make_current(manifest, number, "restored");
        ok = verify_version(registry, name, number, error) &&
             write_manifest(registry, name, manifest, error);
    }
    pthread_mutex_unlock(&registry->changing);
    return to_model(manifest, name, ok);
}

/* The file goes first, so that a deletion that is cut short can be asked for again. */
static bool delete_version(const struct registry *registry, const char *name, json_t *manifest,
                           size_t number, struct error *error) {
    size_t index;
    if (!find_version(&index, manifest, name, number, error))
        return false;
    if (number == number_in(manifest, "version")) {
        error_set(error, ERROR_CONFLICT, "version %zu of the model \"%s\" is its current one",
                  number, name);
        return fail_hint(error, "make another current first, or delete the whole model");
    }
    json_array_remove(json_object_get(manifest, "versions"), index);
    return file_remove(weights_of(registry, name, number).text, error) &&
           write_manifest(registry, name, manifest, error);
}

static bool delete_model(const struct registry *registry, const char *name, struct error *error) {
    const struct path deleted = path_format("%s/" DELETED_PREFIX "%s", registry->folder.text, name);
    if (!file_remove(deleted.text, error))
        return false;
    if (rename(folder_of(registry, name).text, deleted.text) != 0)
        return fail_errno(error, errno, "cannot delete the model \"%s\"", name);
    return folder_sync(registry->folder.text, error) && file_remove(deleted.text, error);
}

json_t *registry_delete(struct registry *registry, const char *name, size_t number,
                        struct error *error) {
    pthread_mutex_lock(&registry->changing);
    json_t *manifest = read_manifest(registry, name, error);
    if (!manifest && !number && error->code == ERROR_CORRUPT)
        manifest = json_pack("{s:[], s:[]}", "versions", "history");
    const bool ok = manifest && (number ? delete_version(registry, name, manifest, number, error)
                                        : delete_model(registry, name, error));
    pthread_mutex_unlock(&registry->changing);
    return to_model(manifest, name, ok);
}
