/* The language of a source of tokens, and its errors. */
#include "data/text/token_source.h"

bool token_source_find_decoder(struct language *language, const struct dataset *dataset) {
    const struct pretrained_inputs *model = dataset->use->pretrained;
    const struct assets *assets = dataset_assets(dataset);
    if (!assets || !assets->tokenizer || (model && !model->context))
        return false;
    if (language_read(language, dataset_inherited(dataset)) && language->context)
        return true;
    if (model)
        *language = (struct language){.objective = OBJECTIVE_NEXT_TOKEN,
                                      .vocabulary = tokenizer_id_bound(assets->tokenizer),
                                      .tokenized = true,
                                      .context = model->context,
                                      .stop_ids = model->stop_ids,
                                      .template = model->template};
    return model != NULL;
}

bool token_source_fit(struct dataset *dataset, const struct language *language,
                      struct error *error) {
    json_t *fitted = language_write(language);
    const bool ok = dataset_set_fitted(dataset, fitted, error);
    json_decref(fitted);
    return ok;
}

bool token_source_blame_file(const struct dataset *dataset, struct error *error) {
    if (error->code == ERROR_STOPPED)
        return false;
    if (error->code != ERROR_FORBIDDEN && error->code != ERROR_NO_MEMORY)
        error->code = ERROR_BAD_DATA;
    return fail_at(error, dataset->source->path.text, "path");
}
