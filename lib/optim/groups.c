/* Reads parameter groups from the spec and assigns parameters to them. Owned by the job's
 * thread. */
#include "optim/groups.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/schema.h"

struct group_sections {
    json_t *match, *schedule;
};

static const struct key part_keys[] = {
    {"match", KEY_ANY, offsetof(struct group_sections, match), "a regex for its parameters' names",
     .required = true},
    {"schedule", KEY_ANY, offsetof(struct group_sections, schedule),
     "a schedule in place of the optimizer's"},
    {0},
};

static const struct key keys[] = {
    {"frozen", KEY_BOOL, offsetof(struct group, frozen), "whether they stay as they are",
     .fallback = "false"},
    {"lr_mult", KEY_NUMBER, offsetof(struct group, lr_mult), "a factor on their learning rate",
     .fallback = "1.0", .max = 1e30},
    {"weight_decay", KEY_NUMBER, offsetof(struct group, weight_decay),
     "their weight decay, whatever their rank", .max = 1e30},
    {0},
};

static const struct group plain = {.lr_mult = 1, .weight_decay = -1};

static bool read_group(struct groups *groups, json_t *object, const char *path,
                       struct error *error) {
    size_t index = groups->count++;
    struct group *group = &groups->items[index];
    struct group_sections parts = {0};
    *group = plain;
    schedule_spell_out(object);
    struct key_set sets[] = {{part_keys, &parts}, {keys, group}};
    if (!keys_read(object, path, sets, COUNT_OF(sets), error) ||
        !(groups->patterns[index] =
              pattern_new(parts.match, key_path("%s.match", path).text, error)))
        return false;
    const char *moves = parts.schedule            ? "schedule"
                        : group->lr_mult != 1     ? "lr_mult"
                        : group->weight_decay > 0 ? "weight_decay"
                                                  : NULL;
    if (group->frozen && moves)
        return fail_key(error, path, moves, "has no effect on a frozen group");
    if (!parts.schedule)
        return true;
    group->schedule = memory_new(1, sizeof *group->schedule);
    return schedule_read(group->schedule, parts.schedule, key_path("%s.schedule", path).text,
                         error);
}

bool groups_read(struct groups *groups, json_t *list, const char *path, struct error *error) {
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!read_group(groups, json_array_get(list, i), key_path("%s[%zu]", path, i).text, error))
            return false;
    groups->items[groups->count] = plain;
    return true;
}

void groups_done(struct groups *groups) {
    for (size_t i = 0; i < groups->count; i++) {
        pattern_free(groups->patterns[i]);
        free(groups->items[i].schedule);
    }
    free(groups->of_param);
}

struct group_assignment {
    struct groups *groups;
    size_t index;
};

static void join(void *context, const struct tree *leaf) {
    const struct group_assignment *joining = context;
    struct param *param = leaf->tensor.data;
    joining->groups->of_param[param->index] = joining->index;
    if (joining->groups->items[joining->index].frozen)
        param->role = PARAM_FROZEN;
}

bool groups_build(struct groups *groups, const struct param_list *params,
                  const struct timebase *timebase, struct error *error) {
    for (size_t i = 0; i < groups->count; i++)
        if (groups->items[i].schedule &&
            !schedule_build(groups->items[i].schedule, timebase, error))
            return false;
    groups->of_param = memory_new(params->count, sizeof *groups->of_param);
    for (size_t i = 0; i < params->count; i++)
        groups->of_param[i] = groups->count;

    struct tree *weights = weights_of_model(params), *masks[PATTERNS_MAX];
    bool ok = tree_masks(masks, weights, groups->patterns, groups->count, false, error);
    for (size_t i = 0; ok && i < groups->count; i++) {
        tree_traverse(masks[i], false, join, &(struct group_assignment){groups, i});
        tree_free(masks[i]);
    }
    tree_free(weights);
    return ok;
}

json_t *group_schema(void) {
    json_t *group = SCHEMA_OBJECT(part_keys, keys);
    schema_refine(group, "match", pattern_schema());
    schema_refine(group, "schedule", schema_ref("Schedule"));
    return group;
}
