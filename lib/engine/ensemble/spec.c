/* Reading `model.ensemble`. Any thread. */
#include <string.h>

#include "base/schema.h"
#include "engine/ensemble/ensemble.h"

enum {
    USUAL_FOLDS = 5
};

struct ensemble_sections {
    json_t *ensemble, *members, *model, *optimizer;
};

#define SECTION(member) offsetof(struct ensemble_sections, member)

static const struct key model_keys[] = {
    {"ensemble", KEY_OBJECT, SECTION(ensemble), "several models, mixed by their out-of-fold loss",
     .required = true},
    {0},
};

static const struct key ensemble_keys[] = {
    {"steps", KEY_SIZE, offsetof(struct ensemble, steps),
     "the parts that the members' training is cut into", .fallback = "32", .min = 1, .max = 1e6},
    {"patience", KEY_SIZE, offsetof(struct ensemble, patience),
     "the steps without improvement after which a member is finished", .fallback = "3", .min = 1,
     .max = 1e6},
    {0},
};

static const struct key list_keys[] = {
    {"members", KEY_LIST, SECTION(members), "the models", .required = true, .min = 1,
     .max = MEMBERS_MAX},
    {0},
};

static const struct key member_keys[] = {
    {"name", KEY_NAME, offsetof(struct member_model, name), "what the member is called",
     .required = true},
    {"steps", KEY_SIZE, offsetof(struct member_model, steps), "the most steps of its own training",
     .required = true, .min = 1, .max = 1e12},
    {"batch_size", KEY_SIZE, offsetof(struct member_model, batch_size),
     "the examples in one of them, or that trees score at a time", .fallback = "256", .min = 1,
     .max = 1 << 20},
    {0},
};

static const struct key member_section_keys[] = {
    {"model", KEY_OBJECT, SECTION(model), "its layers or its trees", .required = true},
    {"optimizer", KEY_OBJECT, SECTION(optimizer), "the optimizer of its layers"},
    {0},
};

json_t *ensemble_schema(const char *name) {
    if (strcmp(name, "Model") != 0)
        return NULL;
    json_t *member = SCHEMA_OBJECT(member_keys, member_section_keys);
    schema_refine(member, "model", schema_ref("Model"));
    schema_refine(member, "optimizer", schema_ref("Optimizer"));
    json_t *settings = SCHEMA_OBJECT(ensemble_keys, list_keys), *model = SCHEMA_OBJECT(model_keys);
    schema_refine_items(settings, "members", member);
    schema_refine(model, "ensemble", settings);
    return model;
}

static bool check_member(const struct ensemble *ensemble, const struct member_model *member,
                         const json_t *model, const char *path, struct error *error) {
    static const char *const foreign[] = {"ensemble", "folds", "preset", "pretrained", "encoder"};
    for (size_t i = 0; i < COUNT_OF(foreign); i++)
        if (json_object_get(model, foreign[i]))
            return fail_key(error, key_path("%s.model", path).text, foreign[i],
                            "is not for a member of an ensemble");
    for (const struct member_model *other = ensemble->members; other < member; other++)
        if (strcmp(other->name, member->name) == 0)
            return fail_key(error, path, "name", "another member is named \"%s\"", member->name);
    return true;
}

static bool read_member(struct ensemble *ensemble, struct member_model *member, json_t *object,
                        const struct engine_spec *outer, const char *path, struct error *error) {
    struct ensemble_sections given = {0};
    const struct key_set sets[] = {{member_keys, member}, {member_section_keys, &given}};
    if (!keys_read_value(object, path, &(struct key){.type = KEY_OBJECT}, &object, error) ||
        !keys_read(object, path, sets, COUNT_OF(sets), error) ||
        !check_member(ensemble, member, given.model, path, error))
        return false;
    const struct engine_type *type = engine_type_for(given.model);
    if (type->takes_optimizer && !given.optimizer)
        json_object_set_new(object, "optimizer", given.optimizer = json_object());
    member->spec = (struct engine_spec){
        .type = type,
        .model = given.model,
        .optimizer = given.optimizer,
        .model_path = key_path("%s.model", path),
        .optimizer_path = key_path("%s.optimizer", path),
        .extensions = outer->extensions,
        .folds = ensemble->engine.folds,
    };
    if (!bag_init(&member->served, &member->spec, error))
        return false;
    ensemble->engine.layer_count += bag_first(&member->served)->layer_count;
    return true;
}

bool ensemble_read(struct ensemble *ensemble, const struct engine_spec *spec, struct error *error) {
    struct ensemble_sections given = {0};
    const struct key_set sets[] = {{ensemble_keys, ensemble}, {list_keys, &given}};
    ensemble->path = key_path("%s.ensemble", spec->model_path.text);
    ensemble->engine.folds = spec->folds ? spec->folds : USUAL_FOLDS;
    if (!keys_read(spec->model, spec->model_path.text, &(struct key_set){model_keys, &given}, 1,
                   error) ||
        !keys_read(given.ensemble, ensemble->path.text, sets, COUNT_OF(sets), error))
        return false;
    ensemble->engine.member_count = json_array_size(given.members);
    ensemble->members = memory_new(ensemble->engine.member_count, sizeof *ensemble->members);
    for (size_t i = 0; i < ensemble->engine.member_count; i++)
        if (!read_member(ensemble, &ensemble->members[i], json_array_get(given.members, i), spec,
                         key_path("%s.members[%zu]", ensemble->path.text, i).text, error))
            return false;
    return true;
}
