/* Reading `layout` and `rename`. Any thread. */
#include "params/weight_naming.h"

#include "base/schema.h"

static const char *const layout_names[] = {"flax", "pytorch", NULL};

struct naming_settings {
    int layout; /* in layout_names, or -1 */
    json_t *rename;
};

static const struct key keys[] = {
    {"layout", KEY_CHOICE, offsetof(struct naming_settings, layout),
     "the framework whose names and shapes the tensors have", .choices = layout_names},
    {"rename", KEY_LIST, offsetof(struct naming_settings, rename),
     "rules of the form [regex, text or null]", .max = PATTERNS_MAX},
    {0},
};

const struct key weight_naming_keys[] = {{"layout", KEY_PICKED}, {"rename", KEY_PICKED}, {0}};

bool weight_naming_read(struct weight_naming *naming, json_t *object, const char *path,
                        struct error *error) {
    struct naming_settings settings = {.layout = -1};
    for (const struct key *key = keys; key->name; key++)
        if (!keys_read_one(object, path, key, &settings, error))
            return false;
    naming->layout = (enum naming_layout)(NAMING_FLAX + settings.layout);
    return renames_read(&naming->renames, settings.rename, key_path("%s.rename", path).text, error);
}

void weight_naming_done(struct weight_naming *naming) {
    renames_done(&naming->renames);
}

void weight_naming_add_schema(json_t *object) {
    json_t *both = SCHEMA_OBJECT(keys);
    schema_refine_items(both, "rename", rename_schema());
    json_object_update(json_object_get(object, "properties"), json_object_get(both, "properties"));
    json_decref(both);
}

const char *naming_layout_name(enum naming_layout layout) {
    return layout == NAMING_UNSTATED ? NULL : layout_names[layout - NAMING_FLAX];
}
