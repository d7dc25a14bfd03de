/* Reading a decoder's small files. */
#include "pretrained/decoder_folder.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"
#include "data/text/chat_template.h"

#define DTYPE_ASSET "matrix_dtype"

static enum frozen_dtype find_dtype(const struct model_folder *folder) {
    unsigned seen = 0; /* a bit for each type */
    for (size_t i = 0; i < folder->file_count; i++) {
        const struct safetensors *file = folder->files[i].tensors;
        for (size_t j = 0; j < safetensors_count(file); j++)
            if (safetensors_at(file, j)->shape.rank == 2)
                seen |= 1U << safetensors_at(file, j)->dtype;
    }
    return seen == 1U << DTYPE_BF16  ? FROZEN_BFLOAT16
           : seen == 1U << DTYPE_F16 ? FROZEN_FLOAT16
                                     : FROZEN_FLOAT32;
}

/* A checkpoint may have some of its matrices from its base, and an adapter merged into them. */
bool decoder_folder_note_dtype(struct pretrained *pretrained, struct error *error) {
    const char *name =
        frozen_dtype_names[pretrained->overlay ? FROZEN_FLOAT32 : find_dtype(&pretrained->folder)];
    void *text = assets_add(pretrained->assets, DTYPE_ASSET, DTYPE_U8,
                            (struct shape){1, {strlen(name)}}, error);
    return text && memcpy(text, name, strlen(name));
}

/* An asset as a string that the caller frees, or NULL. */
static char *read_text(const struct assets *assets, const char *name) {
    const struct tensor *file = assets_find(assets, name);
    return file ? text_new("%.*s", (int)tensor_size_bytes(file), (const char *)file->data) : NULL;
}

enum frozen_dtype decoder_folder_dtype(const struct pretrained *pretrained) {
    char *name = read_text(pretrained->assets, DTYPE_ASSET);
    enum frozen_dtype dtype = FROZEN_BFLOAT16;
    while (dtype != FROZEN_FLOAT32 && !(name && strcmp(name, frozen_dtype_names[dtype]) == 0))
        dtype--;
    free(name);
    return dtype;
}

/* A config has one id, or a list of them. */
static json_t *list_stop_ids(const json_t *config, const json_t *generation_config) {
    const json_t *given = json_object_get(generation_config, "eos_token_id");
    given = given && !json_is_null(given) ? given : json_object_get(config, "eos_token_id");
    json_t *ids = json_array();
    for (size_t i = 0; i < size_max(json_array_size(given), 1); i++) {
        const json_t *id = json_is_array(given) ? json_array_get(given, i) : given;
        if (json_is_integer(id))
            json_array_append_new(ids, json_deep_copy(id));
    }
    return ids;
}

/* The config may have several templates, of which one is named "default". */
static const char *program_in(const json_t *tokenizer_config) {
    const json_t *given = json_object_get(tokenizer_config, "chat_template");
    for (size_t i = 0; i < json_array_size(given); i++)
        if (strcmp(json_member_text(json_array_get(given, i), "name"), "default") == 0)
            return json_member_text(json_array_get(given, i), "template");
    return json_string_value(given);
}

void decoder_folder_describe(struct pretrained *pretrained, const json_t *tokenizer_config,
                             const json_t *generation_config) {
    struct pretrained_inputs *inputs = &pretrained->inputs;
    char *own_file = read_text(pretrained->assets, CHAT_TEMPLATE_FILE);
    const char *program = own_file ? own_file : program_in(tokenizer_config);
    inputs->context = pretrained->length_max;
    inputs->stop_ids = list_stop_ids(pretrained->config_json, generation_config);
    inputs->template = program ? chat_template_from_jinja(program) : NULL;
    inputs->has_unknown_template = program && !inputs->template;
    free(own_file);
}
