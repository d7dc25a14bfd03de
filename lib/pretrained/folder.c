/* Finding and opening the files of a model's folder. */
#include "pretrained/folder.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "params/foreign_file.h"
#include "pretrained/architecture.h"
#include "torch/weight_file.h"

#define PICKLE_FILE "pytorch_model.bin"
#define INDEX_ENDING ".index.json"
#define HEAD_REFERENCE "refs/main"

enum {
    FILE_MAX_BYTES = 64 << 20, /* of any but the weights */
    COMMIT_DIGITS = 40,
    SHARDS_MAX = 256,
};

bool model_folder_has(const struct model_folder *folder, const char *name) {
    struct error ignored;
    struct member *member = member_open(folder->directory, name, &ignored);
    member_close(member);
    return member != NULL;
}

/* Leaves `commit` empty unless the folder is a model's entry in the hub's cache. */
static void read_commit(char commit[COMMIT_DIGITS + 1], const struct model_folder *folder) {
    struct error ignored;
    struct member *member = member_open(folder->directory, HEAD_REFERENCE, &ignored);
    const bool read = member && member_read_at(member, commit, COMMIT_DIGITS, 0, &ignored);
    commit[COMMIT_DIGITS] = '\0';
    if (!read || strspn(commit, "0123456789abcdef") != COMMIT_DIGITS)
        *commit = '\0';
    member_close(member);
}

bool model_folder_open(struct model_folder *folder, const struct opener *opener, const char *path,
                       const atomic_bool *stop, struct error *error) {
    const size_t length = path_trimmed_length(path);
    folder->path = path_format("%.*s", (int)length, path);
    if (!(folder->directory = directory_open(opener, folder->path.text, stop, error)))
        return false;
    char commit[COMMIT_DIGITS + 1];
    read_commit(commit, folder);
    if (!*commit)
        return true;
    directory_close(folder->directory);
    folder->path = path_format("%.*s/snapshots/%s", (int)length, path, commit);
    folder->directory = directory_open(opener, folder->path.text, stop, error);
    return folder->directory != NULL;
}

void model_folder_done(struct model_folder *folder) {
    for (size_t i = 0; i < folder->file_count; i++) {
        safetensors_close(folder->files[i].tensors);
        member_close(folder->files[i].member);
    }
    free(folder->files);
    json_decref(folder->aliases);
    directory_close(folder->directory);
}

static bool fail_to_open(const struct model_folder *folder, const char *name, struct error *error) {
    if (error->code == ERROR_FORBIDDEN && strstr(folder->path.text, "snapshots/"))
        return fail_hint(error,
                         "the hub's cache is made of links, so a data root has to hold all of it");
    if (error->code != ERROR_NOT_FOUND)
        return false;
    error_set(error, ERROR_NOT_FOUND, "%s has no %s", folder->path.text, name);
    if (strcmp(name, CONFIG_FILE) == 0)
        return fail_hint(error, "give a model's folder under a data root, or fetch the model with "
                                "trainctl pull ORG/NAME and give upload:NAME.zip");
    if (strcmp(name, TOKENIZER_FILE) == 0)
        return fail_hint(
            error, "AutoTokenizer.from_pretrained(FOLDER).save_pretrained(FOLDER) writes one");
    return false;
}

bool model_folder_take(const struct model_folder *folder, struct assets *assets, const char *name,
                       bool required, struct error *error) {
    if (assets_find(assets, name))
        return true;
    struct member *member = member_open(folder->directory, name, error);
    if (!member)
        return (!required && error->code == ERROR_NOT_FOUND) || fail_to_open(folder, name, error);
    const uint64_t size = member_size_bytes(member);
    bool ok = size <= FILE_MAX_BYTES ||
              fail(error, ERROR_BAD_DATA, "%s has %" PRIu64 " bytes; the limit is %d",
                   member_path(member), size, FILE_MAX_BYTES);
    void *bytes = ok ? assets_add(assets, name, DTYPE_U8, (struct shape){1, {size}}, error) : NULL;
    ok = bytes && member_read_at(member, bytes, size, 0, error) && member_verify(member, error);
    member_close(member);
    return ok;
}

bool model_folder_parse(const struct model_folder *folder, const char *name, json_t **json,
                        struct error *error) {
    struct assets *holder = assets_new();
    *json = NULL;
    const bool ok = model_folder_take(folder, holder, name, false, error) &&
                    assets_parse(holder, name, json, error);
    assets_unref(holder);
    return ok;
}

/* Weights */

static bool read_member(void *member, void *out, size_t size, uint64_t offset,
                        struct error *error) {
    return member_read_at(member, out, size, offset, error);
}

/* A clone of a repository without Git LFS has a few lines of text in place of each large file. */
static void hint_if_pointer(struct member *member, struct error *error) {
    static const char start[] = "version https://git-lfs";
    char text[sizeof start] = "";
    struct error ignored;
    if (member_read_at(member, text, strlen(start), 0, &ignored) && strcmp(text, start) == 0)
        error_set_hint(error, "it is a Git LFS pointer; run git lfs pull, or use trainctl pull");
}

bool model_folder_open_file(struct model_folder *folder, const char *name, struct error *error) {
    struct member *member = member_open(folder->directory, name, error);
    if (!member)
        return fail_to_open(folder, name, error);
    const struct byte_source source = {read_member, member, member_size_bytes(member)};
    struct safetensors *tensors = weight_file_open_source(&source, member_path(member), error);
    folder->files = memory_grow(folder->files, folder->file_count, sizeof *folder->files);
    folder->files[folder->file_count++] = (struct weight_file){member, tensors};
    if (!tensors)
        hint_if_pointer(member, error);
    return tensors != NULL;
}

/* The forms of a folder's weights. The first that it has is read. */
static const struct weight_storage {
    const char *name;
    const char *shard_ending; /* NULL unless the file is an index of shards */
} weight_storages[] = {
    {WEIGHTS_FILE},
    {WEIGHTS_FILE INDEX_ENDING, ".safetensors"},
    {PICKLE_FILE},
    {PICKLE_FILE INDEX_ENDING, ".bin"},
};

static bool open_shards(struct model_folder *folder, const struct weight_storage *form,
                        json_t *index, struct error *error) {
    json_t *opened = json_object(), *file;
    const char *tensor;
    bool ok = true;
    json_object_foreach(json_object_get(index, "weight_map"), tensor, file) {
        const char *name = json_string_value(file);
        if (!ok || (name && json_object_get(opened, name)))
            continue;
        if (!name || strchr(name, '/') || !text_ends_with(name, form->shard_ending))
            ok = fail(error, ERROR_BAD_DATA, "%s/%s names no %s file beside it for %s",
                      folder->path.text, form->name, form->shard_ending + 1, tensor);
        else if (folder->file_count == SHARDS_MAX)
            ok = fail(error, ERROR_BAD_DATA, "%s has more than %d shards", folder->path.text,
                      SHARDS_MAX);
        else
            ok = json_object_set_new(opened, name, json_true()) == 0 &&
                 model_folder_open_file(folder, name, error);
    }
    json_decref(opened);
    return ok && (folder->file_count > 0 || fail(error, ERROR_BAD_DATA, "%s/%s has no weight_map",
                                                 folder->path.text, form->name));
}

static bool open_index(struct model_folder *folder, const struct weight_storage *form,
                       struct error *error) {
    json_t *index;
    const bool ok = model_folder_parse(folder, form->name, &index, error) &&
                    open_shards(folder, form, index, error);
    json_decref(index);
    return ok;
}

/* A file that is there but cannot be opened is not passed over for another form. */
static bool lacks_file(const struct model_folder *folder, const char *name) {
    struct error error;
    struct member *member = member_open(folder->directory, name, &error);
    member_close(member);
    return !member && error.code == ERROR_NOT_FOUND;
}

bool model_folder_open_weights(struct model_folder *folder, struct error *error) {
    for (size_t i = 0; i < COUNT_OF(weight_storages); i++) {
        const struct weight_storage *form = &weight_storages[i];
        if (!lacks_file(folder, form->name))
            return form->shard_ending ? open_index(folder, form, error)
                                      : model_folder_open_file(folder, form->name, error);
    }
    return fail(error, ERROR_NOT_FOUND, "%s has no " WEIGHTS_FILE " or " PICKLE_FILE,
                folder->path.text);
}

bool model_folder_add_weights(struct model_folder *folder, const char *name, struct error *error) {
    if (model_folder_has(folder, name))
        return model_folder_open_file(folder, name, error);
    if (!text_ends_with(name, "/" WEIGHTS_FILE))
        return true;
    const int folder_length = (int)(strlen(name) - strlen(WEIGHTS_FILE));
    const struct path pickle = path_format("%.*s" PICKLE_FILE, folder_length, name);
    return !model_folder_has(folder, pickle.text) ||
           model_folder_open_file(folder, pickle.text, error);
}

/* Old checkpoints call a LayerNorm's weights gamma and beta. */
static struct key_path older_spelling(const char *name) {
    const char *dot = strrchr(name, '.');
    if (!dot || !strstr(name, "LayerNorm."))
        return key_path("%s", name);
    return key_path("%.*s.%s", (int)(dot - name), name,
                    strcmp(dot, ".weight") == 0 ? "gamma" : "beta");
}

struct found_tensor model_folder_find(const struct model_folder *folder, const char *prefix,
                                      const char *name) {
    const struct key_path older = older_spelling(name);
    const struct key_path names[] = {key_path("%s%s", prefix, name), key_path("%s", name),
                                     key_path("%s%s", prefix, older.text), older};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        const char *stored =
            folder->aliases ? json_string_value(json_object_get(folder->aliases, names[i].text))
                            : names[i].text;
        for (size_t j = 0; stored && j < folder->file_count; j++) {
            const struct tensor *tensor = safetensors_find(folder->files[j].tensors, stored);
            if (tensor)
                return (struct found_tensor){folder->files[j].tensors, tensor};
        }
    }
    return (struct found_tensor){0};
}

bool model_folder_holds(const struct model_folder *folder, const struct safetensors *file) {
    for (size_t i = 0; i < folder->file_count; i++)
        if (folder->files[i].tensors == file)
            return true;
    return false;
}

/* An archive's checksum covers a torch.save file's own, which would take another pass. */
static bool verify_file(const struct model_folder *folder, const struct weight_file *file,
                        struct error *error) {
    if (safetensors_foreign(file->tensors) && !directory_is_archive(folder->directory))
        return safetensors_verify(file->tensors, error);
    return member_verify(file->member, error);
}

bool model_folder_verify(const struct model_folder *folder, struct error *error) {
    for (size_t i = 0; i < folder->file_count; i++)
        if (!verify_file(folder, &folder->files[i], error))
            return false;
    return true;
}
