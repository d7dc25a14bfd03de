/* From a checkpoint to the files that lib/pretrained lays out. */
#include "predict/hub_export.h"

#include <string.h>

#include "base/text.h"
#include "params/weights.h"
#include "predict/stored_model.h"
#include "pretrained/export.h"
#include "spec/patch.h"
#include "spec/preset.h"

#define USE_FOLDER "export it as huggingface, which has all of its weights"

/* An adapter is of use only if the rest of the model is still that of the pretrained folder. */
static bool check_body_is_pretrained(const struct checkpoint *checkpoint, struct error *error) {
    if (json_is_object(json_object_get(json_object_get(checkpoint->spec, "trainer"), "init_from")))
        return fail(error, ERROR_UNSUPPORTED,
                    "the model started from trainer.init_from, so its adapter may not suit the "
                    "pretrained weights") ||
               fail_hint(error, USE_FOLDER);
    for (size_t stage = 0; stage < checkpoint->stage; stage++) {
        json_t *given = json_pack("{s:s}", "mode", "eval");
        json_t *earlier = patch_complete(given, checkpoint->spec, stage);
        const json_t *tune = json_object_get(json_object_get(earlier, "model"), "tune");
        const bool kept_body =
            spec_is_a(tune, tune_names[TUNE_HEAD]) || spec_is_a(tune, tune_names[TUNE_LORA]);
        json_decref(earlier);
        json_decref(given);
        if (!kept_body)
            return fail(error, ERROR_UNSUPPORTED,
                        "stages[%zu] trained the whole model, so its adapter does not suit the "
                        "pretrained weights",
                        stage) ||
                   fail_hint(error, USE_FOLDER);
    }
    return true;
}

static bool check_has_adapter(const struct tuned_model *model, const struct checkpoint *checkpoint,
                              struct error *error) {
    if (model->tuning.tune == TUNE_LORA)
        return check_body_is_pretrained(checkpoint, error);
    error_set(error, ERROR_UNSUPPORTED,
              "the model has no adapter, since its model.tune is \"%s\" and not \"lora\"",
              tune_names[model->tuning.tune]);
    return fail_hint(error, USE_FOLDER);
}

static bool write_archive(const struct checkpoint *checkpoint, bool adapter_only, int fd,
                          struct error *error) {
    struct stored_model stored;
    struct tuned_model model = {0};
    struct export_files files = {0};
    bool ok = stored_model_read(&stored, checkpoint, NULL, error) &&
              tuned_model_init(&model, stored.engine, &stored.spec->stages->engine,
                               stored.preprocessor, checkpoint->file, error) &&
              (!adapter_only || check_has_adapter(&model, checkpoint, error));
    ok = ok && safetensors_verify(checkpoint->file, error);
    ok = ok && (adapter_only ? export_adapter : export_folder)(&files, &model, error);
    ok = ok && export_files_write(&files, fd, error);
    export_files_done(&files);
    tuned_model_done(&model);
    stored_model_done(&stored);
    return ok;
}

bool hub_export_folder(const struct checkpoint *checkpoint, int fd, struct error *error) {
    return write_archive(checkpoint, false, fd, error);
}

bool hub_export_adapter(const struct checkpoint *checkpoint, int fd, struct error *error) {
    return write_archive(checkpoint, true, fd, error);
}

size_t hub_export_adapter_bytes(const struct checkpoint *checkpoint) {
    const struct safetensors *file = checkpoint->file;
    const bool has_table = safetensors_find(file, WEIGHTS_PREFIX "head_tokens/bias") != NULL;
    size_t bytes = 0;
    for (size_t i = 0; i < safetensors_count(file); i++) {
        const char *name = text_after(safetensors_at(file, i)->name, WEIGHTS_PREFIX);
        if (!name ? text_after(safetensors_at(file, i)->name, ASSETS_PREFIX) != NULL
                  : text_after(name, HEAD_PREFIX) || strstr(name, "/lora_") ||
                        (has_table && text_after(name, "tokens/")))
            bytes = size_add(bytes, tensor_size_bytes(safetensors_at(file, i)));
    }
    return bytes;
}
