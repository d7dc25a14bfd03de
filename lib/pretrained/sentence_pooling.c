/* A sentence-transformers folder lists its modules: the transformer, a pooling, and perhaps a
 * normalization. */
#include "pretrained/sentence_pooling.h"

#include <math.h>
#include <string.h>

#include "base/text.h"

/* In the order in which the older flags join them. */
static const struct {
    const char *name, *flag, *layer;
} modes[POOLING_MODES] = {
    {"cls", "pooling_mode_cls_token", "sequence_first"},
    {"max", "pooling_mode_max_tokens", "sequence_max"},
    {"mean", "pooling_mode_mean_tokens", "sequence_mean"},
};

static const char *member_text(const json_t *modules, size_t index, const char *key) {
    const char *text = json_string_value(json_object_get(json_array_get(modules, index), key));
    return text ? text : "";
}

struct key_path sentence_module_config(const json_t *modules, size_t index) {
    const char *path = member_text(modules, index, "path");
    const bool is_plain =
        *path && *path != '.' && strlen(path) <= NAME_MAX_BYTES && !strpbrk(path, "/\\");
    return is_plain ? key_path("%s/" CONFIG_FILE, path) : (struct key_path){""};
}

static bool refuse_mode(const char *name, struct error *error) {
    return fail(error, ERROR_BAD_DATA,
                "the pooling \"%s\" is not supported; traind knows cls, max and mean, each once",
                name);
}

static bool add_mode(struct sentence_pooling *pooling, const char *name, struct error *error) {
    size_t mode = 0;
    while (mode < POOLING_MODES && strcmp(name, modes[mode].name) != 0)
        mode++;
    for (size_t i = 0; i < pooling->count; i++)
        if (pooling->modes[i] == mode)
            return refuse_mode(name, error);
    if (mode == POOLING_MODES)
        return refuse_mode(name, error);
    pooling->modes[pooling->count++] = mode;
    return true;
}

static bool read_flags(struct sentence_pooling *pooling, json_t *config, struct error *error) {
    const char *key;
    json_t *value;
    size_t set = 0;
    for (size_t i = 0; i < POOLING_MODES; i++)
        if (json_is_true(json_object_get(config, modes[i].flag)))
            pooling->modes[pooling->count++] = i;
    json_object_foreach(config, key, value) {
        bool known = false;
        for (size_t i = 0; i < POOLING_MODES; i++)
            known |= strcmp(key, modes[i].flag) == 0;
        if (text_after(key, "pooling_mode_") && json_is_true(value) && !known)
            return refuse_mode(key, error);
        set += known;
    }
    return pooling->count > 0 ||
           (set == 0 ? add_mode(pooling, "mean", error) : refuse_mode("none", error));
}

static bool read_modes(struct sentence_pooling *pooling, json_t *config, struct error *error) {
    const json_t *given = json_object_get(config, "pooling_mode");
    if (json_is_string(given))
        return add_mode(pooling, json_string_value(given), error);
    for (size_t i = 0; i < json_array_size(given); i++) {
        const char *name = json_string_value(json_array_get(given, i));
        if (!add_mode(pooling, name ? name : "", error))
            return false;
    }
    return pooling->count > 0 || read_flags(pooling, config, error);
}

static bool read_pooling(struct sentence_pooling *pooling, const struct assets *assets,
                         const char *file, struct error *error) {
    json_t *config;
    if (!assets_parse(assets, file, &config, error))
        return false;
    const bool ok = config ? read_modes(pooling, config, error)
                           : fail(error, ERROR_BAD_DATA, "there is no such file");
    json_decref(config);
    return ok;
}

static bool read_modules(struct sentence_pooling *pooling, const json_t *modules,
                         const struct assets *assets, struct key_path *file, struct error *error) {
    static const char *const order[] = {"Transformer", "Pooling", "Normalize"};
    for (size_t i = 0; i < json_array_size(modules); i++) {
        const char *type = member_text(modules, i, "type"), *dot = strrchr(type, '.');
        if (i >= COUNT_OF(order) || strcmp(dot ? dot + 1 : type, order[i]) != 0)
            return fail(error, ERROR_BAD_DATA,
                        "the module \"%s\" is not supported; traind knows Transformer, Pooling and "
                        "Normalize, in that order",
                        type);
    }
    pooling->normalizes = json_array_size(modules) == COUNT_OF(order);
    if (json_array_size(modules) < 2)
        return true;
    if (!*sentence_module_config(modules, 1).text)
        return fail(error, ERROR_BAD_DATA, "the Pooling has no folder of its own");
    *file = sentence_module_config(modules, 1);
    return read_pooling(pooling, assets, file->text, error);
}

/* sentence-transformers would put a default prompt before every text. */
static bool check_no_prompt(const struct assets *assets, struct error *error) {
    json_t *options;
    if (!assets_parse(assets, SENTENCE_OPTIONS_FILE, &options, error))
        return false;
    const char *name = json_string_value(json_object_get(options, "default_prompt_name"));
    const bool has_prompt =
        name && json_string_length(json_object_get(json_object_get(options, "prompts"), name)) > 0;
    json_decref(options);
    return !has_prompt ||
           fail_key(error, "", "default_prompt_name", "is not supported; traind knows only null") ||
           fail_hint(error, "remove it, and put the prompt in front of your texts");
}

bool sentence_pooling_read(struct sentence_pooling *pooling, const struct assets *assets,
                           struct key_path *file, struct error *error) {
    json_t *modules;
    *pooling = (struct sentence_pooling){0};
    *file = key_path(SENTENCE_OPTIONS_FILE);
    if (!check_no_prompt(assets, error))
        return false;
    *file = key_path(MODULES_FILE);
    const bool ok = assets_parse(assets, MODULES_FILE, &modules, error) &&
                    read_modules(pooling, modules, assets, file, error);
    json_decref(modules);
    return ok;
}

void sentence_pooling_add(struct blueprint *blueprint, const struct sentence_pooling *pooling) {
    json_t *names = json_array();
    for (size_t i = 0; i < pooling->count; i++) {
        const size_t mode = pooling->modes[i];
        blueprint_add(blueprint, modes[mode].name, modes[mode].layer, "{s:s, s:b}", "inputs",
                      "blocks", "mask_padding", true);
        json_array_append_new(names, json_string(modes[mode].name));
    }
    if (pooling->count > 1)
        blueprint_add(blueprint, "pooled", "concat", "{s:O}", "inputs", names);
    json_decref(names);
    if (pooling->normalizes)
        blueprint_add(blueprint, "normalized", "l2_norm", "{}");
}

void sentence_pooling_add_gain(struct blueprint *blueprint, const struct sentence_pooling *pooling,
                               const struct model_config *config) {
    if (!pooling->normalizes)
        return;
    blueprint->input_gain = sqrt((double)(pooling->count * config->width));
    blueprint_add(blueprint, "head_gain", "standardize", "{s:[f], s:[f]}", "mean", 0.0, "deviation",
                  1 / blueprint->input_gain);
}
