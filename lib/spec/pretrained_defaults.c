/* The defaults for fine-tuning. Like those for tables, they leave alone whatever they do not
 * understand. */
#include "spec/pretrained_defaults.h"

#include "base/json.h"
#include "base/text.h"
#include "pretrained/pretrained.h"
#include "spec/patch.h"
#include "spec/pretrained_model.h"
#include "spec/table_defaults.h"

enum {
    FEW_EXAMPLES = 2000,
    DECODER_BATCH_SIZE = 8,
    EVALUATIONS = 10,
    /* A larger table of tokens would be most of the optimizer's work and memory, for rows of which
     * a user's texts meet few. */
    TRAINED_TABLE_MAX = 64 << 20,
};

static void fill_loss(json_t *spec, const struct data_facts *facts) {
    if (facts->encoder || facts->has_images)
        defaults_fill_loss(spec, facts);
    if (facts->codec)
        spec_fill(spec, "metrics", json_pack("[ss]", "accuracy", "perplexity"));
    else if (data_facts_classes(facts) == 2)
        spec_fill(spec, "metrics", json_pack("[ss]", "accuracy", "auc"));
}

/* An epoch of a head is almost free, since the frozen body's outputs are kept. Other runs are short
 * enough for the rate to fall before the validation loss turns, so that the best weights are late
 * ones. */
static double choose_epochs(enum tune tune, const struct data_facts *facts) {
    const double root = sqrt((double)facts->examples);
    if (facts->codec)
        return fmin(fmax(100 / root, 1), facts->codec->context ? 3 : 5);
    return tune == TUNE_HEAD ? fmin(fmax(3000 / root, 3), 100) : fmin(fmax(250 / root, 1), 20);
}

void pretrained_fill_defaults(json_t *spec, enum mode mode, const struct data_facts *facts) {
    json_t *first = patch_complete(spec, NULL, 0);
    const enum tune tune =
        pretrained_model_tune(json_object_get(first, "model"), facts->pretrained);
    json_decref(first);
    fill_loss(spec, facts);
    spec_fill(spec_fill(spec, "data", json_object()), "batch_size",
              json_size(pretrained_is_decoder(facts->pretrained) ? DECODER_BATCH_SIZE
                        : facts->examples < FEW_EXAMPLES         ? 16
                                                                 : 32));
    if (!mode_trains(mode))
        return;
    defaults_fill_length(spec, mode, choose_epochs(tune, facts), EVALUATIONS);
    spec_fill(json_object_get(spec, "trainer"), "keep_last", json_integer(2));
}

/* A wider transformer needs a lower rate. A ResNet's norms make it bear a higher one. */
static double choose_rate(enum tune tune, const struct model_config *config) {
    const double full = config->depth ? 1e-4 * pow(384.0 / (double)config->width, 1.3) : 3e-4;
    const double rate = tune == TUNE_HEAD   ? 5e-4
                        : tune == TUNE_LORA ? 10 * full
                        : config->patch     ? full / 5
                                            : full;
    return round(rate * 1e6) / 1e6;
}

/* The layers may be the user's own. */
static bool has_layer(const json_t *model, const char *prefix) {
    const json_t *layers = json_object_get(model, "layers");
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const char *name = json_string_value(json_object_get(json_array_get(layers, i), "name"));
        if (name && text_after(name, prefix))
            return true;
    }
    return false;
}

static json_t *choose_groups(enum tune tune, const json_t *model, const struct data_facts *facts) {
    const struct model_config *config = &facts->pretrained->config;
    json_t *groups = json_array();
    if (tune == TUNE_FULL && !facts->codec && has_layer(model, OUTPUT_LAYER))
        json_array_append_new(groups,
                              json_pack("{s:s, s:f}", "match", HEAD_PREFIX ".*", "lr_mult", 10.0));
    if (tune == TUNE_FULL && config->vocabulary * config->width > TRAINED_TABLE_MAX &&
        has_layer(model, "tokens"))
        json_array_append_new(groups,
                              json_pack("{s:s, s:b}", "match", "tokens/.*", "frozen", true));
    return groups;
}

void pretrained_fill_optimizer(json_t *optimizer, const json_t *model,
                               const struct data_facts *facts) {
    const enum tune tune = pretrained_model_tune(model, facts->pretrained);
    const bool has_type = spec_given(optimizer, "type") != NULL;
    if (!has_type || spec_is_a(optimizer, "adamw") || spec_is_a(optimizer, "adam"))
        spec_fill(optimizer, "learning_rate",
                  json_real(choose_rate(tune, &facts->pretrained->config)));
    if (has_type)
        return;
    spec_fill(optimizer, "type", json_string("adamw"));
    spec_fill(optimizer, "weight_decay", json_real(tune == TUNE_HEAD ? 0.1 : 0.01));
    spec_fill(optimizer, "clip_norm", json_real(1));
    spec_fill(optimizer, "schedule",
              json_pack("{s:s, s:f}", "type", "linear", "warmup_percent", 0.06));
    spec_fill(optimizer, "groups", choose_groups(tune, model, facts));
}
