/* Telling the tensors that no model reads from those of another model. */
#include "pretrained/leftovers.h"

#include <string.h>

#include "base/name_list.h"
#include "base/text.h"
#include "base/warnings.h"
#include "torch/weight_file.h"

/* PyTorch stores these with the weights, but they are not learnt, or serve only pretraining. */
static bool is_buffer(const char *name) {
    static const char *const endings[] = {"position_ids", "token_type_ids", "num_batches_tracked",
                                          "mask_token",   ".attn.bias",     ".attn.masked_bias",
                                          ".inv_freq"};
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        found |= text_ends_with(name, endings[i]);
    return found;
}

static bool seems_of_body(const struct architecture *architecture, const char *name) {
    static const char *const stems[] = {"embeddings.", "encoder.", "transformer.",
                                        "embedder.",   "layer",    "h."};
    const char *bare = text_after(name, architecture->prefix);
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(stems); i++)
        found |= text_after(bare ? bare : name, stems[i]) != NULL;
    return found;
}

/* A pooler that the head does not read, the tied half of a head for tokens, and BERT's second task.
 * An adapter that trains biases has those of its head twice more. */
static bool is_idle(const struct pretrained *pretrained, const char *name) {
    const struct overlay *overlay = pretrained->overlay;
    static const char *const parts[] = {"pooler.dense.", ".decoder.", "vocab_projector.weight",
                                        "cls.seq_relationship."};
    bool found = overlay->adapter && text_ends_with(name, ".bias") &&
                 (strstr(name, ".original_module.") || strstr(name, ".modules_to_save."));
    for (size_t i = 0; i < COUNT_OF(parts); i++)
        found |= strstr(name, parts[i]) != NULL;
    return found;
}

void leftovers_warn(const struct pretrained *pretrained, const json_t *used, json_t *warnings) {
    struct name_list unused = {0};
    for (size_t i = 0; i < pretrained->folder.file_count; i++) {
        const struct safetensors *file = pretrained->folder.files[i].tensors;
        if (weight_file_passed_over(file))
            warnings_add(warnings, "model.pretrained: %s", weight_file_passed_over(file));
        for (size_t j = 0; j < safetensors_count(file); j++) {
            const char *name = safetensors_at(file, j)->name;
            if (seems_of_body(pretrained->architecture, name) && !is_buffer(name) &&
                !json_object_get(used, name))
                name_list_add(&unused, name);
        }
    }
    if (unused.count)
        warnings_add(warnings, "model.pretrained: the model has no place for %zu tensors of %s: %s",
                     unused.count, pretrained->path.text, unused.text);
}

void leftovers_add_misfits(const struct pretrained *pretrained, const json_t *used,
                           struct misfits *misfits) {
    json_t *stored;
    const char *alias;
    json_object_foreach(pretrained->folder.aliases, alias, stored) {
        const struct tensor *tensor = model_folder_find(&pretrained->folder, "", alias).tensor;
        if (!json_object_get(used, json_string_value(stored)) && !is_buffer(alias) &&
            !is_idle(pretrained, alias))
            misfits_add(misfits, json_string_value(stored),
                        tensor ? &tensor->shape : &(struct shape){0}, NULL, NULL);
    }
}
