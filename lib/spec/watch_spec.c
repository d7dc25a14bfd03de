/* Reads and checks the spec's `checkpoints` section. Any thread. */
#include "spec/watch_spec.h"

#include "base/memory.h"
#include "base/schema.h"
#include "spec/preset.h"

#define SECTION "checkpoints"

static const struct key keys[] = {
    {"path", KEY_TEXT, offsetof(struct watch_spec, path), "the folder to watch, which is only read",
     .required = true, .max = 2048},
    {"done_file", KEY_TEXT, offsetof(struct watch_spec, done_file),
     "a file in it that tells of the end of training", .max = 1024},
    {"match", KEY_PICKED, 0, "a regex for its entries, whose first group is the step"},
    {0},
};

static bool read_match(struct watch_spec *watch, json_t *regex, struct error *error) {
    if (!(watch->match = pattern_new(regex, SECTION ".match", error)))
        return false;
    if (pattern_group_count(watch->match) > 0)
        return true;
    error_set_key(error, SECTION, "match", "has no group to give the step");
    return fail_hint(error, "put the step in brackets, as in \"model_(\\\\d+)\\\\.pt\"");
}

/* The weights are the checkpoints' alone, and nothing but the spec can name the data. */
static bool check_rest(const json_t *spec, struct error *error) {
    const json_t *data = spec_given(spec, "data");
    if (spec_given(spec, "stages"))
        return fail_key(error, "", "stages", "cannot be used with " SECTION);
    if (spec_given(spec_given(spec, "trainer"), "init_from"))
        return fail_key(error, "trainer", "init_from", "cannot be used with " SECTION);
    return spec_given(data, "eval") || json_object_size(spec_given(data, "evals")) ||
           fail_key(error, "data", "eval", "is required: there is nothing to evaluate on");
}

bool watch_spec_read(struct watch_spec *watch, json_t *spec, struct error *error) {
    json_t *section = json_object_get(spec, SECTION), *match = json_object_get(section, "match");
    const struct key_set sets[] = {{keys, watch}, {weight_naming_keys, NULL}};
    return keys_read(section, SECTION, sets, COUNT_OF(sets), error) &&
           (!match || read_match(watch, match, error)) &&
           weight_naming_read(&watch->naming, section, SECTION, error) && check_rest(spec, error);
}

void watch_spec_done(struct watch_spec *watch) {
    pattern_free(watch->match);
    weight_naming_done(&watch->naming);
}

json_t *watch_spec_schema(void) {
    json_t *section = SCHEMA_OBJECT(keys);
    schema_refine(section, "match", pattern_schema());
    weight_naming_add_schema(section);
    return section;
}
