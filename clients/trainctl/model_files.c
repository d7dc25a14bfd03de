/* A repository often holds the same weights several times over, for as many frameworks. */
#include "model_files.h"

#include <string.h>

#include "base/memory.h"
#include "base/text.h"

#define WEIGHTS "model.safetensors"
#define PICKLE "pytorch_model.bin"
#define INDEX_ENDING ".index.json"
#define MODULES "modules.json"

static const char *const descriptions[] = {
    "config.json",
    "tokenizer.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "preprocessor_config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "generation_config.json",
    "chat_template.jinja",
};

/* The forms of a folder's weights. Only the first that it has is taken. */
static const struct remote_form {
    const char *name;
    const char *shard_ending; /* NULL unless the file is an index of shards */
} weight_forms[] = {
    {WEIGHTS},
    {WEIGHTS INDEX_ENDING, ".safetensors"},
    {PICKLE},
    {PICKLE INDEX_ENDING, ".bin"},
};

struct file_choice {
    struct model_files *chosen;
    struct downloads *downloads;
    const struct repository *repository;
    bool has_weights;
    struct error *error;
};

/* Returns whether the repository has the file. `folder` is empty or ends in a slash. */
static bool choose(struct file_choice *choice, const char *folder, const char *name) {
    struct model_files *chosen = choice->chosen;
    struct remote_file file;
    if (!repository_find(choice->repository, path_format("%s%s", folder, name).text, &file))
        return false;
    for (size_t i = 0; i < chosen->count; i++)
        if (chosen->files[i].name == file.name)
            return true;
    chosen->files = memory_grow(chosen->files, chosen->count, sizeof file);
    chosen->files[chosen->count++] = file;
    chosen->total_bytes += file.size_bytes;
    return true;
}

/* Returns a new reference to the contents of a file that the repository has. */
static json_t *fetch_json(const struct file_choice *choice, const char *folder, const char *name) {
    struct remote_file file;
    struct path path;
    if (!repository_find(choice->repository, path_format("%s%s", folder, name).text, &file) ||
        !download_file(choice->downloads, &file, &path, choice->error))
        return NULL;
    json_error_t fault;
    json_t *json = json_load_file(path.text, 0, &fault);
    if (!json) {
        error_set(choice->error, ERROR_BAD_DATA, "%s is not JSON: %s", file.name, fault.text);
        (void)fail_hub(choice->repository->hub);
    }
    return json;
}

static bool refuse_missing(const struct file_choice *choice, const char *folder, const char *name) {
    error_set(choice->error, ERROR_NOT_FOUND, "%s has no %s%s", choice->repository->id.text, folder,
              name);
    return fail_hub(choice->repository->hub);
}

static bool choose_shards(struct file_choice *choice, const char *folder,
                          const struct remote_form *form) {
    json_t *index = fetch_json(choice, folder, form->name), *shard;
    json_t *shards = json_object_get(index, "weight_map");
    bool ok = index != NULL;
    const char *tensor;
    json_object_foreach(shards, tensor, shard) {
        const char *name = member_text(shards, tensor);
        ok = ok && ((text_ends_with(name, form->shard_ending) && choose(choice, folder, name)) ||
                    refuse_missing(choice, folder, name));
        choice->has_weights = true;
    }
    json_decref(index);
    return ok;
}

static bool choose_folder(struct file_choice *choice, const char *folder) {
    for (size_t i = 0; i < COUNT_OF(descriptions); i++)
        (void)choose(choice, folder, descriptions[i]);
    for (size_t i = 0; i < COUNT_OF(weight_forms); i++) {
        const struct remote_form *form = &weight_forms[i];
        if (!choose(choice, folder, form->name))
            continue;
        choice->has_weights |= !form->shard_ending;
        return !form->shard_ending || choose_shards(choice, folder, form);
    }
    return true;
}

/* The folders of a sentence-transformers model's pooling and other layers. */
static bool choose_modules(struct file_choice *choice) {
    json_t *modules = fetch_json(choice, "", MODULES);
    bool ok = modules != NULL;
    for (size_t i = 0; ok && i < json_array_size(modules); i++) {
        const char *folder = member_text(json_array_get(modules, i), "path");
        ok = !*folder || choose_folder(choice, path_format("%s/", folder).text);
    }
    json_decref(modules);
    return ok;
}

bool model_files_choose(struct model_files *chosen, struct downloads *downloads,
                        struct error *error) {
    struct file_choice choice = {chosen, downloads, downloads->repository, .error = error};
    if (!choose_folder(&choice, ""))
        return false;
    const bool has_modules = choose(&choice, "", MODULES);
    if (has_modules && !choose_modules(&choice))
        return false;
    if (!choice.has_weights)
        return refuse_missing(&choice, "", WEIGHTS " or " PICKLE);
    return has_modules || choose(&choice, "", "config.json") ||
           refuse_missing(&choice, "", "config.json");
}
