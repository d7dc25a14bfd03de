/* The folder's own files serve, unless training has made them untrue. */
#include "pretrained/export_decoder.h"

#include <string.h>

#include "base/json.h"
#include "data/text/conversation.h"
#include "pretrained/decoder_folder.h"

/* transformers prefers this file to a template in the tokenizer's config. */
static void add_template(struct export_files *files, const struct tuned_model *model) {
    const struct prompt_codec *codec = model->preprocessor->codec;
    const struct chat *chat = codec ? codec->chat : NULL;
    if (!chat || json_equal(chat->spelled, model->pretrained->inputs.template)) {
        export_files_copy(files, model->pretrained->assets, CHAT_TEMPLATE_FILE);
        return;
    }
    struct export_file *file = export_files_add(files, CHAT_TEMPLATE_FILE);
    file->text = chat_template_to_jinja(&chat->template, chat->spelled);
    file->bytes = (struct chunk){file->text, strlen(file->text)};
}

/* GPT-2's config leaves its end of a text to the tokenizer's class, which transformers cannot tell
 * in an adapter's folder. */
static bool add_tokenizer_config(struct export_files *files, const struct pretrained *pretrained,
                                 struct error *error) {
    const struct assets *assets = pretrained->assets;
    const json_t *end = json_array_get(pretrained->inputs.stop_ids, 0);
    json_t *given,
        *settings =
            json_pack("{s:s*}", "eos_token",
                      end && !assets_find(assets, SPECIAL_TOKENS_FILE)
                          ? tokenizer_special(assets->tokenizer, (int32_t)json_integer_value(end))
                          : NULL);
    const bool ok = assets_parse(assets, TOKENIZER_CONFIG_FILE, &given, error);
    json_object_update_new(settings, given);
    /* transformers writes 10^30 for no limit, which has been parsed as text. None says the same. */
    if (json_long_integer_value(json_object_get(settings, "model_max_length")) > 0)
        json_object_del(settings, "model_max_length");
    export_files_add_json(files, TOKENIZER_CONFIG_FILE, settings);
    return ok;
}

bool export_decoder_files(struct export_files *files, const struct tuned_model *model,
                          struct error *error) {
    const struct assets *assets = model->pretrained->assets;
    const struct prompt_codec *codec = model->preprocessor->codec;
    export_files_copy(files, assets, TOKENIZER_FILE);
    export_files_copy(files, assets, SPECIAL_TOKENS_FILE);
    add_template(files, model);

    json_t *given, *settings = json_object();
    const bool ok = assets_parse(assets, GENERATION_CONFIG_FILE, &given, error);
    json_object_update_new(settings, given);
    if (codec && json_array_size(codec->stop_ids))
        json_object_set_new(settings, "eos_token_id", json_deep_copy(codec->stop_ids));
    export_files_add_json(files, GENERATION_CONFIG_FILE, settings);
    return ok && add_tokenizer_config(files, model->pretrained, error);
}
