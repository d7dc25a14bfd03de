/* Finding the parts of a checkpoint, and the names by which its tensors are looked up. */
#include "pretrained/overlay.h"

#include <string.h>

#include "base/json.h"
#include "base/name_list.h"
#include "base/text.h"
#include "base/warnings.h"
#include "pretrained/adapter.h"
#include "pretrained/sentence_pooling.h"

#define ADAPTER_PICKLE_FILE "adapter_model.bin"
#define GIVE_BASE "give the model that it was fine-tuned from as model.pretrained"

/* Names */

/* What DistributedDataParallel, torch.compile, a LightningModule and PEFT put around a model. */
static const char *unwrap(const char *name) {
    static const char *const wrappers[] = {"module.", "_orig_mod.", "model.", "net.",
                                           "base_model."};
    for (size_t i = 0; i < COUNT_OF(wrappers);) {
        const char *inner = text_after(name, wrappers[i]);
        name = inner ? inner : name;
        i = inner ? 0 : i + 1;
    }
    return name;
}

/* PEFT also moves a module's own weights one level down when it adapts them. */
static struct path plain_name(const char *name) {
    static const char level[] = ".base_layer";
    const char *plain = unwrap(name), *at = strstr(plain, level);
    return at ? path_format("%.*s%s", (int)(at - plain), plain, at + strlen(level))
              : path_format("%s", plain);
}

static bool add_alias(json_t *aliases, const char *stored, const struct renames *renames,
                      struct error *error) {
    char name[PARAM_NAME_MAX];
    bool removed;
    if (!renames_apply(renames, stored, name, &removed, NULL, error))
        return false;
    const struct path plain = plain_name(name);
    const char *other = json_string_value(json_object_get(aliases, plain.text));
    if (other && !removed)
        return fail(error, ERROR_CONFLICT, "the tensors %s and %s would both be %s", other, stored,
                    plain.text);
    if (!removed)
        json_object_set_new_nocheck(aliases, plain.text, json_string_nocheck(stored));
    return true;
}

static bool add_aliases(struct model_folder *folder, const struct renames *renames,
                        struct error *error) {
    folder->aliases = json_object();
    for (size_t i = 0; i < folder->file_count; i++) {
        const struct safetensors *file = folder->files[i].tensors;
        for (size_t j = 0; j < safetensors_count(file); j++)
            if (!add_alias(folder->aliases, safetensors_at(file, j)->name, renames, error))
                return false;
    }
    return true;
}

/* Files */

static bool open_adapter(struct overlay *overlay, struct model_folder *folder,
                         struct error *error) {
    const char *path = overlay->path.text;
    if (!model_folder_parse(folder, ADAPTER_CONFIG_FILE, &overlay->adapter, error) ||
        !model_folder_parse(folder, LABELS_FILE, &overlay->labels, error))
        return false;
    if (!overlay->adapter)
        return fail(error, ERROR_NOT_FOUND, "%s has no " ADAPTER_CONFIG_FILE, path);
    if (!adapter_check_config(overlay->adapter, error))
        return fail_at(error, path_format("%s/" ADAPTER_CONFIG_FILE, path).text, "");
    if (!overlay->base.file_count) {
        const json_t *base = json_object_get(overlay->adapter, "base_model_name_or_path");
        error_set(error, ERROR_NOT_FOUND,
                  "%s is a PEFT adapter, and lacks the weights of its base%s%s", path,
                  json_is_string(base) ? ", " : "",
                  json_is_string(base) ? json_string_value(base) : "");
        return fail_hint(error, GIVE_BASE);
    }
    const bool is_pickle = !model_folder_has(folder, ADAPTER_WEIGHTS_FILE) &&
                           model_folder_has(folder, ADAPTER_PICKLE_FILE);
    return model_folder_open_file(folder, is_pickle ? ADAPTER_PICKLE_FILE : ADAPTER_WEIGHTS_FILE,
                                  error);
}

static bool open_weights(struct overlay *overlay, struct model_folder *folder, const char *file,
                         struct error *error) {
    if (file)
        return model_folder_open_file(folder, file, error);
    const bool is_adapter = model_folder_has(folder, ADAPTER_CONFIG_FILE) ||
                            model_folder_has(folder, ADAPTER_WEIGHTS_FILE) ||
                            model_folder_has(folder, ADAPTER_PICKLE_FILE);
    return (is_adapter ? open_adapter(overlay, folder, error)
                       : model_folder_open_weights(folder, error)) &&
           model_folder_add_weights(folder, SENTENCE_HEAD_FOLDER "/" WEIGHTS_FILE, error);
}

/* A base may have only a tokenizer. */
static bool open_base(struct model_folder *base, const char *path, const struct opener *opener,
                      const atomic_bool *stop, struct error *error) {
    return model_folder_open(base, opener, path, stop, error) &&
           (model_folder_open_weights(base, error) ||
            (error->code == ERROR_NOT_FOUND && !base->file_count));
}

bool overlay_open(struct overlay *overlay, struct model_folder *folder,
                  const struct checkpoint_place *place, const struct opener *opener,
                  const atomic_bool *stop, struct error *error) {
    overlay->has_own_files = !place->file;
    overlay->path = place->file ? path_format("%s/%s", place->folder, place->file)
                                : path_format("%s", place->folder);
    return (!place->base || open_base(&overlay->base, place->base, opener, stop, error)) &&
           model_folder_open(folder, opener, place->folder, stop, error) &&
           open_weights(overlay, folder, place->file, error) &&
           add_aliases(folder, place->renames, error);
}

void overlay_done(struct overlay *overlay) {
    model_folder_done(&overlay->base);
    json_decref(overlay->adapter);
    json_decref(overlay->labels);
}

/* A classifier that was trained from a sentence-transformers model does not pool as that did,
 * unless it has the head that goes with it. */
static bool may_inherit(const struct model_folder *folder, const char *name) {
    return (strcmp(name, MODULES_FILE) != 0 && strcmp(name, SENTENCE_CONFIG_FILE) != 0 &&
            strcmp(name, SENTENCE_OPTIONS_FILE) != 0) ||
           model_folder_has(folder, SENTENCE_HEAD_FOLDER "/" WEIGHTS_FILE);
}

bool overlay_take(const struct overlay *overlay, const struct model_folder *folder,
                  struct assets *assets, const char *name, bool required, struct error *error) {
    const struct model_folder *base = &overlay->base;
    if ((overlay->has_own_files && !model_folder_take(folder, assets, name, false, error)) ||
        (base->directory && may_inherit(folder, name) &&
         !model_folder_take(base, assets, name, false, error)))
        return false;
    if (!required || assets_find(assets, name))
        return true;
    if (base->directory)
        return fail(error, ERROR_NOT_FOUND, "neither %s nor %s has a %s", overlay->path.text,
                    base->path.text, name);
    error_set(error, ERROR_NOT_FOUND, "%s has no %s", overlay->path.text, name);
    return fail_hint(error, GIVE_BASE);
}

static bool inherits(const struct overlay *overlay, const struct model_folder *folder,
                     const char *name) {
    return overlay->base.directory && !(overlay->has_own_files && model_folder_has(folder, name));
}

void overlay_warn(const struct overlay *overlay, const struct model_folder *folder,
                  const struct model_outputs *outputs, size_t vocabulary, json_t *warnings) {
    struct name_list classes = {0};
    for (size_t i = 0; outputs->named && i < json_array_size(outputs->names); i++)
        name_list_add(&classes, json_string_value(json_array_get(outputs->names, i)));
    if (classes.count && !overlay->labels && inherits(overlay, folder, CONFIG_FILE))
        warnings_add(warnings,
                     "a checkpoint does not name its outputs, so they are taken to be those of "
                     "model.pretrained, in its order: %s",
                     classes.text);

    json_t *config = NULL;
    struct error unreadable;
    if (vocabulary && inherits(overlay, folder, TOKENIZER_FILE))
        (void)model_folder_parse(&overlay->base, CONFIG_FILE, &config, &unreadable);
    const size_t original = (size_t)json_integer_value(json_object_get(config, "vocab_size"));
    if (original && original != vocabulary)
        warnings_add(warnings,
                     "a checkpoint has %zu tokens, but no tokenizer, and that of model.pretrained "
                     "is for %zu; save the tokenizer with it",
                     vocabulary, original);
    json_decref(config);
}
