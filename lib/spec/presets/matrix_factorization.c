/* The preset `matrix_factorization`: the dot product of a user's and an item's embeddings, plus a
 * bias for each. */
#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "base/json.h"
#include "base/text.h"
#include "spec/preset.h"

struct factorization_settings {
    const char *columns[2];
    size_t width;
};

/* The first keys are in the order of the columns. */
static const struct key keys[] = {
    {"user", KEY_TEXT, offsetof(struct factorization_settings, columns[0]),
     "the column of users; the first by default", .max = 4096},
    {"item", KEY_TEXT, offsetof(struct factorization_settings, columns[1]),
     "the column of items; the second by default", .max = 4096},
    {"width", KEY_SIZE, offsetof(struct factorization_settings, width), "the length of each vector",
     .fallback = "64", .min = 1, .max = 4096},
    {0},
};

/* Declaring the columns */

static bool names_column(const json_t *object, const char *key, const char *column) {
    const char *name = json_string_value(json_object_get(object, key));
    return name && strcasecmp(name, column) == 0;
}

/* The caller frees it. */
static char *lower_case_name(const char *name) {
    char *lower = text_new("%s", name);
    for (char *at = lower; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return lower;
}

/* Adds to {a name in lower case: its first declaration}. */
static void index_declaration(json_t *index, const char *name, json_t *declaration) {
    char *key = lower_case_name(name);
    if (!json_object_get(index, key))
        json_object_set_nocheck(index, key, declaration);
    free(key);
}

static json_t *index_declarations(json_t *columns) {
    json_t *index = json_object(), *declaration;
    const char *name;
    json_object_foreach(columns, name, declaration) {
        index_declaration(index, name, declaration);
    }
    return index;
}

static const json_t *declaration_of(const json_t *index, const char *column) {
    char *key = lower_case_name(column);
    const json_t *declaration = json_object_get(index, key);
    free(key);
    return declaration;
}

/* Numeric ids of users and items would be inferred to be numbers. So the two columns that the model
 * names, or else the first ones, are declared categorical, and every other undeclared column is
 * ignored. */
static void declare_columns(json_t *data, const json_t *model, const json_t *names,
                            const char *time_column) {
    json_t *columns = spec_fill(data, "columns", json_object());
    json_t *index = index_declarations(columns);
    size_t open = !spec_given(model, "user") + !spec_given(model, "item");
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < json_array_size(names); i++) {
            const char *name = json_string_value(json_array_get(names, i));
            const json_t *declared = declaration_of(index, name);
            bool named = names_column(model, "user", name) || names_column(model, "item", name);
            if (names_column(data, "target", name) || names_column(data, "weight_column", name))
                continue;
            if (pass == 0) {
                open -= open && !named && spec_is_a(declared, "categorical");
            } else if (!declared) {
                bool taken = open && !named && !(time_column && strcasecmp(name, time_column) == 0);
                json_object_set_new(columns, name,
                                    json_string(named || taken ? "categorical" : "ignore"));
                index_declaration(index, name, json_object_get(columns, name));
                open -= taken;
            }
        }
    }
    json_decref(index);
}

/* The model */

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
    struct factorization_settings settings = *(const struct factorization_settings *)given;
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

/* Plain SGD with weight decay on each use of a row, so that rare users and items move little. Adam
 * would give them the largest steps of all, and overfit. The rates are per example and are scaled
 * to the batch, up to a cap that keeps training stable, since the steps of one user's examples in a
 * batch add up. */
static json_t *optimizer(const struct data_facts *facts, double batch_size) {
    double rate = fmin(0.012 * batch_size, 3);
    for (size_t i = 0; i < facts->encoder->feature_count; i++)
        if (facts->encoder->features[i].categories)
            rate = fmin(
                rate, 0.1 * (double)(1 + json_array_size(facts->encoder->features[i].categories)));
    return json_pack("{s:s, s:f, s:f, s:[{s:s, s:f, s:f}]}", "type", "sgd", "learning_rate", rate,
                     "weight_decay", 0.2 / batch_size, "groups", "match", ".*_bias/embedding",
                     "lr_mult", 0.3, "weight_decay", 0.1 / batch_size);
}

const struct preset matrix_factorization_preset = {
    .name = "matrix_factorization",
    .keys = keys,
    .settings_size = sizeof(struct factorization_settings),
    .needs_table = true,
    .has_one_output = true,
    .declare_columns = declare_columns,
    .expand = expand,
    .optimizer = optimizer,
    .epoch_scale = 6,
};
