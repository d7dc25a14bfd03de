/* Opening a pretrained model. */
#include "pretrained/pretrained.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/meter.h"
#include "data/text/chat_template.h"
#include "pretrained/decoder_folder.h"

enum {
    /* A longer default would make a step slow beyond what anybody expects. */
    DEFAULT_LENGTH_MAX = 512,
};

bool pretrained_blame(const struct pretrained *pretrained, struct error *error) {
    if (error->code == ERROR_STOPPED || pretrained->overlay)
        return false;
    if (error->code != ERROR_FORBIDDEN && error->code != ERROR_NO_MEMORY)
        error->code = ERROR_BAD_DATA;
    return fail_at(error, "model", "pretrained");
}

/* Puts the file's name in front of an error that is set. */
static bool blame_file(const struct pretrained *pretrained, const char *file, struct error *error) {
    struct error named;
    if (strncmp(error->message, file, strlen(file)) == 0)
        error_set(&named, error->code, "%s/%s", pretrained->path.text, error->message);
    else
        error_set(&named, error->code, "%s/%s: %s", pretrained->path.text, file, error->message);
    memcpy(named.hint, error->hint, sizeof named.hint);
    *error = named;
    return false;
}

static bool parse(const struct pretrained *pretrained, const char *file, json_t **json,
                  struct error *error) {
    return (assets_parse(pretrained->assets, file, json, error) ||
            blame_file(pretrained, file, error)) &&
           meter_check(error);
}

/* What the assets say */

static bool choose_architecture(struct pretrained *pretrained, struct error *error) {
    if (!parse(pretrained, CONFIG_FILE, &pretrained->config_json, error))
        return false;
    pretrained->architecture = architecture_of(pretrained->config_json, error);
    return pretrained->architecture || blame_file(pretrained, CONFIG_FILE, error);
}

/* A special token is a string, or an object with its `content`. */
static int32_t find_special(const struct tokenizer *tokenizer, const json_t *token) {
    const char *text =
        json_string_value(json_is_object(token) ? json_object_get(token, "content") : token);
    return text ? tokenizer_find(tokenizer, text) : NO_ID;
}

static int32_t find_mask(const struct tokenizer *tokenizer, const json_t *settings,
                         const json_t *specials) {
    const int32_t found[] = {find_special(tokenizer, json_object_get(settings, "mask_token")),
                             find_special(tokenizer, json_object_get(specials, "mask_token")),
                             tokenizer_find(tokenizer, "[MASK]"),
                             tokenizer_find(tokenizer, "<mask>")};
    size_t index = 0;
    while (index + 1 < COUNT_OF(found) && found[index] == NO_ID)
        index++;
    return found[index];
}

static size_t limit_length(size_t length, const json_t *settings, const char *key) {
    const double limit = json_number_value(json_object_get(settings, key));
    return limit >= 1 && limit < (double)length ? (size_t)limit : length;
}

static bool check_tokenizer(const struct pretrained *pretrained, struct error *error) {
    const struct tokenizer *tokenizer = pretrained->assets->tokenizer;
    if (!tokenizer)
        return fail(error, ERROR_BAD_DATA, "%s has no " TOKENIZER_FILE, pretrained->path.text);
    return tokenizer_id_bound(tokenizer) <= pretrained->config.vocabulary ||
           fail(
               error, ERROR_BAD_DATA,
               "%s/" TOKENIZER_FILE " has %zu tokens, but the vocab_size in " CONFIG_FILE " is %zu",
               pretrained->path.text, tokenizer_id_bound(tokenizer), pretrained->config.vocabulary);
}

static bool describe_text(struct pretrained *pretrained, struct error *error) {
    json_t *settings = NULL, *specials = NULL, *sentence = NULL, *generation = NULL;
    struct key_path file;
    const bool ok =
        check_tokenizer(pretrained, error) &&
        parse(pretrained, TOKENIZER_CONFIG_FILE, &settings, error) &&
        parse(pretrained, SPECIAL_TOKENS_FILE, &specials, error) &&
        parse(pretrained, SENTENCE_CONFIG_FILE, &sentence, error) &&
        parse(pretrained, GENERATION_CONFIG_FILE, &generation, error) &&
        (sentence_pooling_read(&pretrained->pooling, pretrained->assets, &file, error) ||
         blame_file(pretrained, file.text, error));
    if (ok) {
        const struct model_config *config = &pretrained->config;
        pretrained->length_max = config->positions - config->first_position;
        const size_t longest = size_min(pretrained->length_max, DEFAULT_LENGTH_MAX);
        pretrained->inputs.length = json_is_number(json_object_get(sentence, "max_seq_length"))
                                        ? limit_length(longest, sentence, "max_seq_length")
                                        : limit_length(longest, settings, "model_max_length");
        pretrained->inputs.token_types = config->token_types;
        pretrained->inputs.mask = find_mask(pretrained->assets->tokenizer, settings, specials);
    }
    if (ok && pretrained_is_decoder(pretrained))
        decoder_folder_describe(pretrained, settings, generation);
    json_decref(generation);
    json_decref(settings);
    json_decref(specials);
    json_decref(sentence);
    return ok;
}

static bool describe_images(struct pretrained *pretrained, struct error *error) {
    struct image_processor *processor = &pretrained->processor;
    const struct architecture *architecture = pretrained->architecture;
    json_t *settings;
    if (!parse(pretrained, PROCESSOR_FILE, &settings, error))
        return false;
    const bool ok =
        architecture->stem
            ? image_processor_read(processor, settings, architecture->image_processor, error)
            : image_processor_read_timm(processor, pretrained->config_json, error);
    json_decref(settings);
    if (ok)
        pretrained->inputs.conversion = conversion_write(&processor->conversion, NULL);
    return ok || blame_file(pretrained, architecture->stem ? PROCESSOR_FILE : CONFIG_FILE, error);
}

static bool describe(struct pretrained *pretrained, struct error *error) {
    pretrained->inputs.assets = pretrained->assets;
    if (!architecture_read_config(&pretrained->config, pretrained->architecture,
                                  pretrained->config_json, pretrained->assets, error))
        return blame_file(pretrained, CONFIG_FILE, error);
    return (pretrained_reads_text(pretrained) ? describe_text : describe_images)(pretrained, error);
}

/* From a folder to the assets */

struct found_tensor pretrained_find(const struct pretrained *pretrained, const char *name,
                                    bool outside) {
    const struct architecture *architecture = pretrained->architecture;
    const char *prefix = outside ? "" : architecture->prefix;
    struct found_tensor found = model_folder_find(&pretrained->folder, prefix, name);
    if (!found.tensor)
        found = model_folder_find(&pretrained->folder, prefix,
                                  architecture_name_in_memory(architecture, name).text);
    if (!found.tensor && pretrained->overlay)
        found = model_folder_find(&pretrained->overlay->base, prefix, name);
    return found;
}

static bool take(struct pretrained *pretrained, const char *name, bool required,
                 struct error *error) {
    const struct model_folder *folder = &pretrained->folder;
    return pretrained->overlay
               ? overlay_take(pretrained->overlay, folder, pretrained->assets, name, required,
                              error)
               : model_folder_take(folder, pretrained->assets, name, required, error);
}

static bool take_modules(struct pretrained *pretrained, struct error *error) {
    json_t *modules;
    bool ok = parse(pretrained, MODULES_FILE, &modules, error);
    for (size_t i = 0; ok && i < json_array_size(modules); i++) {
        const struct key_path file = sentence_module_config(modules, i);
        ok = !*file.text || take(pretrained, file.text, false, error);
    }
    if (ok && modules && !pretrained->overlay)
        ok = model_folder_add_weights(&pretrained->folder, SENTENCE_HEAD_FOLDER "/" WEIGHTS_FILE,
                                      error);
    json_decref(modules);
    return ok;
}

static bool take_decoder_files(struct pretrained *pretrained, struct error *error) {
    static const char *const names[] = {TOKENIZER_CONFIG_FILE, SPECIAL_TOKENS_FILE,
                                        GENERATION_CONFIG_FILE, CHAT_TEMPLATE_FILE};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (!take(pretrained, names[i], false, error))
            return false;
    return take(pretrained, TOKENIZER_FILE, true, error) &&
           decoder_folder_note_dtype(pretrained, error);
}

static bool take_files(struct pretrained *pretrained, struct error *error) {
    static const char *const for_text[] = {TOKENIZER_CONFIG_FILE, SPECIAL_TOKENS_FILE, MODULES_FILE,
                                           SENTENCE_CONFIG_FILE, SENTENCE_OPTIONS_FILE};
    if (!pretrained_reads_text(pretrained))
        return !pretrained->architecture->stem || take(pretrained, PROCESSOR_FILE, true, error);
    if (pretrained_is_decoder(pretrained))
        return take_decoder_files(pretrained, error);
    for (size_t i = 0; i < COUNT_OF(for_text); i++)
        if (!take(pretrained, for_text[i], false, error))
            return false;
    return take(pretrained, TOKENIZER_FILE, true, error) && take_modules(pretrained, error);
}

static bool take_spares(struct pretrained *pretrained, struct error *error) {
    const struct architecture *architecture = pretrained->architecture;
    for (const char *const *name = architecture->spares; name && *name; name++) {
        const struct found_tensor found = pretrained_find(pretrained, *name, false);
        if (!found.tensor)
            continue;
        float *values = assets_add(pretrained->assets, spare_name(*name).text, DTYPE_F32,
                                   found.tensor->shape, error);
        if (!values || !safetensors_read_floats(found.file, found.tensor, values, error))
            return false;
    }
    return true;
}

/* A checkpoint's weights are open already. */
static bool read_folder(struct pretrained *pretrained, struct error *error) {
    pretrained->path = pretrained->overlay ? pretrained->overlay->path : pretrained->folder.path;
    return take(pretrained, CONFIG_FILE, true, error) && choose_architecture(pretrained, error) &&
           (pretrained->overlay || model_folder_open_weights(&pretrained->folder, error)) &&
           take_files(pretrained, error) && take_spares(pretrained, error) &&
           assets_seal(pretrained->assets, pretrained->path.text, error);
}

static struct pretrained *finish_opening(struct pretrained *pretrained, bool ok,
                                         struct error *error) {
    if (ok && describe(pretrained, error))
        return pretrained;
    (void)pretrained_blame(pretrained, error);
    pretrained_close(pretrained);
    return NULL;
}

struct pretrained *pretrained_open(const struct opener *opener, const char *path,
                                   const atomic_bool *stop, struct error *error) {
    struct pretrained *pretrained = memory_new(1, sizeof *pretrained);
    pretrained->assets = assets_new();
    const bool ok = model_folder_open(&pretrained->folder, opener, path, stop, error) &&
                    read_folder(pretrained, error);
    return finish_opening(pretrained, ok, error);
}

struct pretrained *pretrained_open_checkpoint(const struct opener *opener,
                                              const struct checkpoint_place *place,
                                              const atomic_bool *stop, struct error *error) {
    struct pretrained *pretrained = memory_new(1, sizeof *pretrained);
    pretrained->assets = assets_new();
    pretrained->overlay = memory_new(1, sizeof *pretrained->overlay);
    const bool ok =
        overlay_open(pretrained->overlay, &pretrained->folder, place, opener, stop, error) &&
        read_folder(pretrained, error);
    if (ok)
        json_object_update(pretrained->config_json, pretrained->overlay->labels);
    return finish_opening(pretrained, ok, error);
}

struct pretrained *pretrained_from_assets(const struct assets *assets, const char *path,
                                          struct error *error) {
    struct pretrained *pretrained = memory_new(1, sizeof *pretrained);
    pretrained->path = path_format("%s", path);
    pretrained->assets = assets_ref(assets);
    return finish_opening(pretrained, choose_architecture(pretrained, error), error);
}

void pretrained_close(struct pretrained *pretrained) {
    if (!pretrained)
        return;
    json_decref((json_t *)pretrained->inputs.conversion);
    json_decref((json_t *)pretrained->inputs.stop_ids);
    json_decref((json_t *)pretrained->inputs.template);
    json_decref(pretrained->config_json);
    json_decref(pretrained->outputs.names);
    model_folder_done(&pretrained->folder);
    if (pretrained->overlay)
        overlay_done(pretrained->overlay);
    free(pretrained->overlay);
    assets_unref(pretrained->assets);
    free(pretrained);
}
