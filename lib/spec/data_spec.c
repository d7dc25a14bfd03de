/* Reads and compares the spec's `data` section. Any thread. */
#include "spec/data_spec.h"

#include "base/folds.h"
#include "base/json.h"
#include "base/memory.h"
#include "base/schema.h"
#include "spec/preset.h"

struct data_sections {
    json_t *train, *eval, *evals, *augment;
};

static const struct key keys[] = {
    {"batch_size", KEY_SIZE, offsetof(struct data_spec, batch_size), "the examples in one step",
     .fallback = "32", .min = 1, .max = 1 << 20},
    {"shuffle", KEY_BOOL, offsetof(struct data_spec, shuffle),
     "whether each pass has its own order", .fallback = "true"},
    {0},
};

static const struct key section_keys[] = {
    {"train", KEY_OBJECT, offsetof(struct data_sections, train), "the examples to train on"},
    {"eval", KEY_OBJECT, offsetof(struct data_sections, eval),
     "the examples to evaluate on, or a fraction or folds of the others"},
    {"evals", KEY_OBJECT, offsetof(struct data_sections, evals), "several sets of those, by name"},
    {"augment", KEY_OBJECT, offsetof(struct data_sections, augment),
     "random changes to training images"},
    {0},
};

static const struct key fraction_keys[] = {
    {"fraction", KEY_NUMBER, offsetof(struct eval_spec, fraction),
     "the share of the training examples to hold out", .max = 1, .positive = true},
    {0},
};

static const struct key fold_keys[] = {
    {"folds", KEY_SIZE, offsetof(struct eval_spec, folds),
     "the parts of a cross-validation; 0 for as many as suit the table", .max = FOLDS_MAX},
    {0},
};

void source_inherit_scale(json_t *source, const json_t *from) {
    const json_t *scale = json_object_get(from, "scale");
    if (json_is_number(scale) && json_object_get(source, "inputs") &&
        !json_is_number(json_object_get(source, "scale")))
        json_object_set_new(source, "scale", json_deep_copy(scale));
}

json_t *data_spec_first_source(const json_t *data) {
    json_t *source = spec_given(data, spec_given(data, "train") ? "train" : "eval");
    return source ? source : json_object_iter_value(json_object_iter(spec_given(data, "evals")));
}

void data_spec_infer_folders(json_t *data, const struct opener *opener) {
    const bool has_target = spec_given(data, "target") != NULL;
    const char *name;
    json_t *source;
    source_infer_parts(json_object_get(data, "train"), opener);
    source_infer_parts(json_object_get(data, "eval"), opener);
    json_object_foreach(json_object_get(data, "evals"), name, source) {
        source_infer_parts(source, opener);
    }
    source_infer_folder(data_spec_first_source(data), has_target, opener);
}

/* A file to evaluate a model of sequences on is read as the first file is, unless it says
 * otherwise. In another format, it still has to suit the model's length. */
static void inherit_settings(json_t *source, const struct source_spec *first) {
    if (!source_has_sequences(first->source) || !json_object_get(source, "path"))
        return;
    if (!json_object_get(source, "format") || json_members_equal(source, first->json, "format"))
        json_object_update_missing_new(source, json_deep_copy(first->json));
    else if (source_has_text(first->source))
        json_object_update_missing_new(
            source, json_pack("{s:O*}", "length", json_object_get(first->json, "length")));
}

static bool read_source(struct source_spec *out, const struct data_spec *data, json_t *object,
                        struct key_path path, struct error *error) {
    source_infer_format(object, data->train.source, data->table.target != NULL);
    *out =
        (struct source_spec){source_new(object, path.text, data->extensions, error), object, path};
    return out->source != NULL;
}

static double default_fraction(const struct data_spec *data) {
    double usual = source_usual_fraction(data->train.source);
    return usual ? usual : 0.1;
}

static bool read_eval(struct data_spec *data, json_t *object, struct key_path split,
                      struct key_path path, struct error *error) {
    struct eval_spec *eval = &data->evals[data->eval_count++];
    eval->split = split;
    source_inherit_scale(object, data->train.json);
    inherit_settings(object, data_spec_first(data));
    eval->has_folds = spec_given(object, "folds") != NULL;
    bool splits = json_object_get(object, "time_column") || json_object_get(object, "group_column");
    if (!eval->has_folds && (splits || json_object_size(object) == 0))
        spec_fill(object, "fraction", json_real(default_fraction(data)));
    if (!eval->has_folds && !json_object_get(object, "fraction"))
        return read_source(&eval->from, data, object, path, error);
    eval->from.path = path;
    const char *key = eval->has_folds ? "folds" : "fraction";
    if (data->table.fraction || data->table.has_folds)
        return fail_key(error, path.text, key, "only one set can be a fraction or folds");
    if (eval->has_folds && spec_given(object, "fraction"))
        return fail_key(error, path.text, key, "fraction is given too; keep one of them");
    const struct key_set sets[] = {
        {fraction_keys, eval}, {fold_keys, eval}, {split_keys, &data->table}};
    if (!keys_read(object, path.text, sets, COUNT_OF(sets), error))
        return false;
    data->table.has_folds = eval->has_folds;
    data->table.fraction = eval->fraction;
    if (json_object_size(object) > 1 || !(data->table.time_column || data->table.group_column))
        data->table.split_path = path;
    return true;
}

static bool read_named_evals(struct data_spec *data, json_t *evals, struct error *error) {
    if (json_object_size(evals) > EVALS_MAX)
        return fail_key(error, data->path.text, "evals", "has %zu sets; the limit is %d",
                        json_object_size(evals), EVALS_MAX);
    const char *name;
    json_t *object;
    json_object_foreach(evals, name, object) {
        struct key_path path = key_path("%s.evals.%s", data->path.text, name);
        if (!keys_check_name(name, path.text, error) ||
            !keys_read_value(object, path.text, &(struct key){.type = KEY_OBJECT}, &object,
                             error) ||
            !read_eval(data, object, key_path("val_%s", name), path, error))
            return false;
    }
    return true;
}

/* Whether a key of table_keys says what the target is, and so suits a metadata.csv. */
static bool describes_target(const struct key *key) {
    return strcmp(key->name, "target") == 0 || strcmp(key->name, "columns") == 0 ||
           strcmp(key->name, "positive_label") == 0;
}

static const char *split_key_of(const struct table_spec *table) {
    return table->time_column ? "time_column" : table->group_column ? "group_column" : NULL;
}

bool data_spec_check_split_is_used(const struct data_spec *data, struct error *error) {
    const char *key = split_key_of(&data->table);
    return !key || data->table.fraction || data->table.has_folds ||
           fail_key(error, data->path.text, key,
                    "says how a fraction is held out, and no set is one");
}

static bool check_table_keys(const struct data_spec *data, const json_t *object,
                             struct error *error) {
    const struct table_spec *table = &data->table;
    const struct source *first = data_spec_first(data)->source;
    const char *split_key = split_key_of(table);
    for (size_t i = 0; i < data->eval_count; i++) {
        const struct source_spec *from = &data->evals[i].from;
        if (from->source && source_has_columns(from->source) != source_has_columns(first))
            return fail_key(error, from->path.text, "", "tables and arrays cannot be mixed");
    }
    if (!first || source_has_columns(first))
        return true;
    const bool reads_metadata = table->target && source_has_metadata(first);
    for (const struct key *key = table_keys; key->name; key++)
        if (json_object_get(object, key->name) && !(reads_metadata && describes_target(key)))
            return fail_key(error, data->path.text, key->name, "is for tables only");
    return !split_key || fail_key(error, table->split_path.text, split_key, "is for tables only");
}

bool data_spec_read(struct data_spec *data, json_t *object, const char *path,
                    const struct extension *extensions, struct error *error) {
    data->extensions = extensions;
    data->path = data->table.split_path = key_path("%s", path);
    struct data_sections given = {0};
    struct key_set sets[] = {{keys, data},
                             {section_keys, &given},
                             {table_keys, &data->table},
                             {split_keys, &data->table}};
    if (!keys_read(object, path, sets, COUNT_OF(sets), error))
        return false;
    if (given.augment && !keys_read(given.augment, key_path("%s.augment", path).text,
                                    &(struct key_set){augment_keys, &data->augment}, 1, error))
        return false;
    if (given.eval && given.evals)
        return fail_key(error, path, "evals", "eval is given too; keep one of them");
    if (given.train &&
        !read_source(&data->train, data, given.train, key_path("%s.train", path), error))
        return false;
    double fraction = source_usual_fraction(data->train.source);
    if (fraction && !given.eval && !given.evals)
        json_object_set_new(object, "eval", given.eval = json_pack("{s:f}", "fraction", fraction));
    return (given.eval
                ? read_eval(data, given.eval, key_path("val"), key_path("%s.eval", path), error)
                : read_named_evals(data, given.evals, error)) &&
           table_spec_read(&data->table, path, error) && check_table_keys(data, object, error);
}

void data_spec_done(struct data_spec *data) {
    table_spec_done(&data->table);
    source_free(data->train.source);
    for (size_t i = 0; i < data->eval_count; i++)
        source_free(data->evals[i].from.source);
}

json_t *data_spec_splits(const struct data_spec *data) {
    json_t *splits = json_array();
    for (size_t i = 0; i < data->eval_count; i++)
        json_array_append_new(splits, json_string(data->evals[i].split.text));
    return splits;
}

bool data_spec_splits_at_random(const struct data_spec *data) {
    return (data->table.fraction || data->table.has_folds) && !data->table.time_column;
}

/* Comparing */

static bool same_text(const char *a, const char *b) {
    return a && b ? strcmp(a, b) == 0 : a == b;
}

bool data_spec_same_use(const struct data_spec *left, const struct data_spec *right) {
    const struct table_spec *a = &left->table, *b = &right->table;
    return a->fraction == b->fraction && same_text(a->time_column, b->time_column) &&
           same_text(a->group_column, b->group_column) &&
           same_text(a->weight_column, b->weight_column) && same_text(a->target, b->target) &&
           (a->class_weights == b->class_weights || json_equal(a->class_weights, b->class_weights));
}

const char *data_spec_changed_meaning(const json_t *a, const json_t *b) {
    static const char *const names[] = {"target", "columns", "positive_label", "text", "numbers"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (!json_members_equal(a, b, names[i]))
            return names[i];
    return NULL;
}

static json_t *find_set_with(const json_t *data, const char *key) {
    const char *name;
    json_t *set;
    json_object_foreach(json_object_get(data, "evals"), name, set) {
        if (spec_given(set, key))
            return set;
    }
    set = json_object_get(data, "eval");
    return spec_given(set, key) ? set : NULL;
}

json_t *data_spec_find_folds(const json_t *data) {
    return find_set_with(data, "folds");
}

/* Returns the evaluation set that is given as a fraction or as folds, or NULL. No other set affects
 * the split. */
static const json_t *fraction_of(const json_t *data) {
    const json_t *set = find_set_with(data, "fraction");
    return set ? set : data_spec_find_folds(data);
}

bool data_spec_same_split(const json_t *a, const json_t *b) {
    return (fraction_of(a) == fraction_of(b) || json_equal(fraction_of(a), fraction_of(b))) &&
           json_members_equal(a, b, "time_column") && json_members_equal(a, b, "group_column") &&
           json_members_equal(a, b, "target");
}

bool sources_name_same_data(const json_t *a, const json_t *b) {
    return json_members_equal(a, b, "path") && json_members_equal(a, b, "inputs") &&
           json_members_equal(a, b, "examples");
}

static bool holds_arrays(const json_t *source) {
    return json_object_get(source, "inputs") || json_object_get(source, "examples");
}

bool sources_may_overlap(const json_t *a, const json_t *b) {
    return json_members_equal(a, b, "format") || (holds_arrays(a) && holds_arrays(b));
}

/* The schema */

static json_t *eval_schema(void) {
    return schema_either(SCHEMA_OBJECT(fraction_keys, fold_keys, split_keys), schema_ref("Source"));
}

json_t *data_spec_schema(void) {
    json_t *data = SCHEMA_OBJECT(keys, section_keys, table_keys, split_keys);
    schema_refine(data, "train", schema_ref("Source"));
    schema_refine(data, "eval", eval_schema());
    schema_refine(data, "evals", schema_named(eval_schema(), EVALS_MAX));
    schema_refine(data, "augment", SCHEMA_OBJECT(augment_keys));
    table_spec_refine_schema(data);
    return data;
}
