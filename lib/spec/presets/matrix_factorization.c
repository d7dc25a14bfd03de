/* A user's vector times an item's, plus a bias for each. */
#include <strings.h>

#include "base/json.h"
#include "spec/preset.h"

struct settings {
    const char *columns[2];
    size_t width;
};

/* The first keys are in the order of the columns. */
static const struct key keys[] = {
    {"user", KEY_TEXT, offsetof(struct settings, columns[0]),
     "the column of users; the first by default", .max = 4096},
    {"item", KEY_TEXT, offsetof(struct settings, columns[1]),
     "the column of items; the second by default", .max = 4096},
    {"width", KEY_SIZE, offsetof(struct settings, width), "the length of each vector",
     .fallback = "64", .min = 1, .max = 4096},
    {0},
};

/* The categorical feature of that name, or without one the first that is not `other`. */
static const char *find_column(const struct encoder *encoder, const char *name, const char *other) {
    for (const struct feature *at = encoder->features;
         at < encoder->features + encoder->feature_count; at++)
        if (at->type == FEATURE_CATEGORICAL && (!name || strcasecmp(at->name, name) == 0) &&
            (!other || strcasecmp(at->name, other) != 0))
            return at->name;
    return NULL;
}

static bool expand(const struct draft *draft, const void *given, struct error *error) {
    struct settings settings = *(const struct settings *)given;
    if (draft->outputs != 1)
        return fail_key(error, draft->path, "preset",
                        "predicts one number or one of two classes, not %zu outputs",
                        draft->outputs);
    for (size_t i = 0; i < 2; i++) {
        const char *name = settings.columns[i];
        if (name && !find_column(draft->facts->encoder, name, NULL))
            return fail_key(error, draft->path, keys[i].name,
                            "the table has no categorical column \"%s\"", name);
        const char *column = settings.columns[i] =
            find_column(draft->facts->encoder, name, settings.columns[1 - i]);
        if (!column)
            return fail_key(error, draft->path, keys[i].name,
                            "needs a categorical column of its own");
        draft_add(draft, keys[i].name, "embedding", "{s:s, s:[s], s:o, s:b, s:f, s:f}", "inputs",
                  "categories", "columns", column, "width", json_size(settings.width), "sparse",
                  true, "deviation", 0.05, "unknown_rate", 0.01);
        draft_add(draft, key_path("%s_bias", keys[i].name).text, "embedding",
                  "{s:s, s:[s], s:i, s:b, s:f, s:f}", "inputs", "categories", "columns", column,
                  "width", 1, "sparse", true, "deviation", 0.0, "unknown_rate", 0.01);
    }
    draft_add(draft, "affinity", "dot", "{s:[ss]}", "inputs", "user", "item");
    draft_add(draft, "score", "add", "{s:[sss]}", "inputs", "affinity", "user_bias", "item_bias");
    return true;
}

/* Plain descent with a penalty for each use of a row, which lets rare users and items move little.
 * Adam would give them the longest steps of all, and overfit. The figures are for one example, as
 * far as that is stable: the steps of all of a batch's examples of one user add up. */
static json_t *optimizer(const struct data_facts *facts, double batch_size) {
    double rate = fmin(0.012 * batch_size, 3);
    for (size_t i = 0; i < facts->encoder->feature_count; i++)
        if (facts->encoder->features[i].words)
            rate =
                fmin(rate, 0.1 * (double)(1 + json_array_size(facts->encoder->features[i].words)));
    return json_pack("{s:s, s:f, s:f, s:[{s:s, s:f, s:f}]}", "type", "sgd", "learning_rate", rate,
                     "weight_decay", 0.2 / batch_size, "groups", "match", ".*_bias/embedding",
                     "lr_mult", 0.3, "weight_decay", 0.1 / batch_size);
}

const struct preset matrix_factorization_preset = {
    .name = "matrix_factorization",
    .keys = keys,
    .settings_size = sizeof(struct settings),
    .needs_table = true,
    .expand = expand,
    .optimizer = optimizer,
    .epoch_scale = 6,
};
