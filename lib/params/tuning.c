/* Reads the keys that say how a model is fine-tuned. Any thread. */
#include "params/tuning.h"

#include <string.h>

#include "base/memory.h"
#include "base/schema.h"

const char *const tune_names[] = {"full", "head", "lora", NULL};
const char *const frozen_dtype_names[] = {"float32", "float16", "bfloat16", NULL};

#define AT(member) offsetof(struct tuning_choice, member)

const struct key tuning_keys[] = {
    {"pretrained", KEY_TEXT, AT(pretrained), "a model's folder in Hugging Face's layout",
     .max = 4096},
    {"tune", KEY_CHOICE, AT(tune), "which weights are trained", .choices = tune_names},
    {"lora", KEY_OBJECT, AT(lora), "the adapters of the tune \"lora\""},
    {"frozen_dtype", KEY_CHOICE, AT(frozen_dtype),
     "how a frozen body's matrices are held in memory", .choices = frozen_dtype_names},
    {0},
};

static const struct key lora_keys[] = {
    {"rank", KEY_SIZE, offsetof(struct lora_settings, rank), "the width of an adapter's middle",
     .fallback = "8", .min = 1, .max = 1024},
    {"alpha", KEY_NUMBER, offsetof(struct lora_settings, alpha),
     "an adapter's output is multiplied by alpha / rank", .fallback = "16.0", .max = 1e6,
     .positive = true},
    {"dropout", KEY_NUMBER, offsetof(struct lora_settings, dropout),
     "the rate on an adapter's input", .fallback = "0.0", .max = 0.95},
    {0},
};

static const struct key match_keys[] = {
    {"match", KEY_ANY, 0, "a regex for the dense layers that get an adapter", .fallback = "\".*\""},
    {0},
};

static bool read_lora(struct tuning *tuning, json_t *object, const char *path,
                      struct error *error) {
    json_t *match;
    const struct key_set sets[] = {{lora_keys, &tuning->lora}, {match_keys, &match}};
    if (!keys_read(object, path, sets, COUNT_OF(sets), error))
        return false;
    tuning->match = pattern_new(match, key_path("%s.match", path).text, error);
    return tuning->match != NULL;
}

bool tuning_read(struct tuning *tuning, json_t *model, const char *path, struct error *error) {
    struct tuning_choice choice = {.tune = -1};
    *tuning = (struct tuning){0};
    for (const struct key *key = tuning_keys; key->name; key++)
        if (!keys_read_one(model, path, key, &choice, error))
            return false;
    if (choice.tune < 0 && choice.lora)
        json_object_set_new(model, "tune", json_string(tune_names[choice.tune = TUNE_LORA]));
    tuning->given = choice.tune >= 0;
    tuning->tune = tuning->given ? (enum tune)choice.tune : TUNE_FULL;
    tuning->frozen_dtype = (enum frozen_dtype)choice.frozen_dtype;
    if (tuning->tune != TUNE_LORA)
        return !choice.lora || fail_key(error, path, "lora", "has no effect with the tune \"%s\"",
                                        tune_names[tuning->tune]);
    if (!choice.lora)
        json_object_set_new(model, "lora", choice.lora = json_object());
    return read_lora(tuning, choice.lora, key_path("%s.lora", path).text, error);
}

void tuning_done(struct tuning *tuning) {
    pattern_free(tuning->match);
}

bool tuning_adapts(const struct tuning *tuning, const char *name, bool *adapts,
                   struct error *error) {
    const char *slash = strrchr(name, '/');
    return pattern_match(tuning->match, name, adapts, error) &&
           (*adapts || !slash || pattern_match(tuning->match, slash + 1, adapts, error));
}

void tuning_refine_schema(json_t *model) {
    json_t *lora = SCHEMA_OBJECT(lora_keys, match_keys);
    schema_refine(lora, "match", pattern_schema());
    schema_refine(model, "lora", lora);
}
