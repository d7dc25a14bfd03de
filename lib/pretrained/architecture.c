/* The table of architectures, and reading a config.json. Any thread. */
#include "pretrained/architecture.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/text.h"

static const struct architecture *const architectures[] = {
    &bert_architecture, &distilbert_architecture, &roberta_architecture, &xlm_roberta_architecture,
    &gpt2_architecture, &llama_architecture,      &qwen2_architecture,   &qwen3_architecture,
    &vit_architecture,  &dinov2_architecture,     &resnet_architecture,  &timm_architecture};

const struct architecture *architecture_of(const json_t *json, struct error *error) {
    const char *name = json_string_value(json_object_get(json, "model_type"));
    if (json_is_string(json_object_get(json, "architecture")) &&
        (!name || strcmp(name, "timm_wrapper") == 0))
        return &timm_architecture;
    char known[256] = "";
    for (size_t i = 0; i < COUNT_OF(architectures) && architectures[i]->stem; i++) {
        if (name && strcmp(name, architectures[i]->name) == 0)
            return architectures[i];
        text_append(known, sizeof known, "%s, ", architectures[i]->name);
    }
    if (name)
        error_set(error, ERROR_BAD_DATA,
                  "the model_type \"%s\" is not supported; traind knows %sand timm's ResNets", name,
                  known);
    else
        error_set(error, ERROR_BAD_DATA, "it has no model_type; traind knows %sand timm's ResNets",
                  known);
    return NULL;
}

bool config_read_keys(json_t *object, const char *path, const struct key *keys, void *settings,
                      struct error *error) {
    for (const struct key *key = keys; key && key->name; key++)
        if (!keys_read_one(object, path, key, settings, error))
            return false;
    return true;
}

bool config_check_fixed(const json_t *object, const struct fixed_option *fixed,
                        struct error *error) {
    for (; fixed && fixed->name; fixed++) {
        const json_t *value = json_object_get(object, fixed->name);
        json_t *wanted = json_loads(fixed->value, JSON_DECODE_ANY, NULL);
        const bool same = !value || json_is_null(value) || json_equal(value, wanted) ||
                          (json_is_number(value) && json_is_number(wanted) &&
                           json_number_value(value) == json_number_value(wanted));
        json_decref(wanted);
        if (same)
            continue;
        char *given = json_print(value, false);
        error_set_key(error, "", fixed->name, "%.200s is not supported; traind knows only %s",
                      given, fixed->value);
        free(given);
        return false;
    }
    return true;
}

bool architecture_read_config(struct model_config *config, const struct architecture *architecture,
                              const json_t *json, const struct assets *assets,
                              struct error *error) {
    static const struct fixed_option common[] = {
        {"quantization_config", "null"}, {"pruned_heads", "{}"}, {"num_channels", "3"}, {0}};
    json_t *copy = json_deep_copy(json);
    *config = (struct model_config){.head_dropout = -1};
    const bool ok = config_check_fixed(copy, common, error) &&
                    config_check_fixed(copy, architecture->fixed, error) &&
                    config_read_keys(copy, "", architecture->keys, config, error) &&
                    architecture->complete(config, copy, assets, error);
    json_decref(copy);
    return ok;
}

struct key_path spare_name(const char *tensor) {
    return key_path("spare/%s", tensor);
}

struct key_path architecture_name_in_memory(const struct architecture *architecture,
                                            const char *stored) {
    struct key_path name = key_path("%s", stored);
    for (const struct module_rename *rename = architecture->renames; rename && rename->stored;
         rename++) {
        const char *at = strstr(name.text, rename->stored);
        if (at)
            name = key_path("%.*s%s%s", (int)(at - name.text), name.text, rename->in_memory,
                            at + strlen(rename->stored));
    }
    return name;
}
