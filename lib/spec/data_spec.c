/* The spec's `data` section. Any thread. */
#include "spec/data_spec.h"

#include "base/memory.h"

struct sources {
    json_t *train, *eval, *evals;
};

static const struct key keys[] = {
    {"batch_size", KEY_SIZE, offsetof(struct data_spec, batch_size), "the examples in one step",
     .fallback = "32", .min = 1, .max = 1 << 20},
    {"shuffle", KEY_BOOL, offsetof(struct data_spec, shuffle),
     "whether each pass has its own order", .fallback = "true"},
    {0},
};

static const struct key source_keys[] = {
    {"train", KEY_OBJECT, offsetof(struct sources, train), "the examples to train on"},
    {"eval", KEY_OBJECT, offsetof(struct sources, eval),
     "the examples to evaluate on, or a fraction of the others"},
    {"evals", KEY_OBJECT, offsetof(struct sources, evals), "several sets of those, by name"},
    {0},
};

static const struct key fraction_keys[] = {
    {"fraction", KEY_NUMBER, offsetof(struct eval_spec, fraction),
     "the share of the training examples to hold out", .max = 1, .positive = true},
    {0},
};

void source_inherit_scale(json_t *source, const json_t *from) {
    const json_t *scale = json_object_get(from, "scale");
    if (json_is_number(scale) && json_object_get(source, "inputs") &&
        !json_is_number(json_object_get(source, "scale")))
        json_object_set_new(source, "scale", json_deep_copy(scale));
}

static bool read_source(struct source_spec *out, const struct data_spec *data, json_t *object,
                        struct key_path path, struct error *error) {
    *out =
        (struct source_spec){source_new(object, path.text, data->extensions, error), object, path};
    return out->source != NULL;
}

static bool read_eval(struct data_spec *data, json_t *object, struct key_path split,
                      struct key_path path, struct error *error) {
    struct eval_spec *eval = &data->evals[data->eval_count++];
    eval->split = split;
    source_inherit_scale(object, data->train.json);
    if (!json_object_get(object, "fraction"))
        return read_source(&eval->from, data, object, path, error);
    eval->from.path = path;
    for (const struct eval_spec *other = data->evals; other < eval; other++)
        if (other->fraction)
            return fail_key(error, path.text, "fraction", "only one set can be a fraction");
    return keys_read(object, path.text, &(struct key_set){fraction_keys, eval}, 1, error);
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

bool data_spec_read(struct data_spec *data, json_t *object, const char *path,
                    const struct extension *extensions, struct error *error) {
    data->extensions = extensions;
    data->path = key_path("%s", path);
    struct sources given = {0};
    struct key_set sets[] = {{keys, data}, {source_keys, &given}};
    if (!keys_read(object, path, sets, COUNT_OF(sets), error))
        return false;
    if (given.eval && given.evals)
        return fail_key(error, path, "evals", "eval is given too; keep one of them");
    if (given.train &&
        !read_source(&data->train, data, given.train, key_path("%s.train", path), error))
        return false;
    if (given.eval)
        return read_eval(data, given.eval, key_path("val"), key_path("%s.eval", path), error);
    return read_named_evals(data, given.evals, error);
}

void data_spec_done(struct data_spec *data) {
    source_free(data->train.source);
    for (size_t i = 0; i < data->eval_count; i++)
        source_free(data->evals[i].from.source);
}
