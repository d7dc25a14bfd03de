/* Reads and writes a struct language as JSON. Any thread. */
#include "data/text/language.h"

#include <string.h>

#include "base/field.h"
#include "base/json.h"
#include "data/text/token_inputs.h"

const char *const objective_names[] = {"next_token", "masked", NULL};

json_t *language_write(const struct language *language) {
    json_t *fitted = json_pack("{s:s, s:s, s:b, s:o}", "format", "text", "objective",
                               objective_names[language->objective], "bytes", language->bytes,
                               "vocabulary", json_size(language->vocabulary));
    if (language->context)
        json_object_update_new(fitted, json_pack("{s:o, s:o, s:o*}", "context",
                                                 json_size(language->context), "stop_ids",
                                                 json_deep_copy(language->stop_ids), "template",
                                                 json_deep_copy(language->template)));
    else if (language->tokenized)
        json_object_update_new(fitted, json_pack("{s:i, s:o}", "mask", language->mask,
                                                 "token_types", json_size(language->token_types)));
    return fitted;
}

bool language_read(struct language *language, const json_t *fitted) {
    const char *format, *objective;
    int bytes, mask = NO_ID, types = 0;
    json_int_t vocabulary;
    if (json_unpack((json_t *)fitted, "{s:s, s:s, s:b, s:I, s?i, s?i}", "format", &format,
                    "objective", &objective, "bytes", &bytes, "vocabulary", &vocabulary, "mask",
                    &mask, "token_types", &types) != 0)
        return false;
    bool masked = strcmp(objective, objective_names[OBJECTIVE_MASKED]) == 0;
    *language = (struct language){
        masked ? OBJECTIVE_MASKED : OBJECTIVE_NEXT_TOKEN, bytes,     (size_t)vocabulary,
        mask >= 0 ? mask : (int32_t)vocabulary,           mask >= 0, (size_t)types};
    const json_int_t context = json_integer_value(json_object_get(fitted, "context"));
    if (context > 0 && context <= CONTEXT_MAX && !masked) {
        language->tokenized = true;
        language->context = (size_t)context;
        language->stop_ids = json_object_get(fitted, "stop_ids");
        language->template = json_object_get(fitted, "template");
    }
    return strcmp(format, "text") == 0 && vocabulary > 0 && vocabulary < IDS_MAX &&
           (!bytes || vocabulary == BYTE_TOKENS) && mask < vocabulary && types >= 0 &&
           types <= TOKEN_TYPES_MAX;
}
