/* The table of update rules, with optax's formulas and defaults. Any thread. */
#include "optim/rule.h"

#include "base/memory.h"

static const struct key sgd_keys[] = {
    {"momentum", KEY_NUMBER, offsetof(struct rule, momentum), "the share of velocity that is kept",
     .fallback = "0.0", .max = 1},
    {"nesterov", KEY_BOOL, offsetof(struct rule, nesterov), "whether momentum looks a step ahead",
     .fallback = "false"},
    {0},
};

static void apply_sgd(const struct rule_arrays *arrays, const struct rule *rule,
                      const struct rule_step *step, const struct kernels *kernels) {
    struct sgd_step sgd = {
        .rate = step->rate,
        .momentum = (float)rule->momentum,
        .gradient_scale = step->gradient_scale,
        .decay = step->decay,
        .nesterov = rule->nesterov,
    };
    kernels->sgd(arrays->weights, arrays->slots[0], arrays->gradient, arrays->count, &sgd);
}

static const struct rule_type rule_types[] = {
    {"sgd", sgd_keys, {"velocity"}, apply_sgd},
};

const struct rule_type *rule_type_at(size_t index) {
    return index < COUNT_OF(rule_types) ? &rule_types[index] : NULL;
}

size_t rule_slot_count(const struct rule *rule) {
    if (rule->type->apply == apply_sgd && rule->momentum == 0)
        return 0;
    return rule->type->slot_names[1] ? 2 : 1;
}

bool rule_check(const struct rule *rule, const char *path, struct error *error) {
    if (rule->nesterov && rule->momentum == 0)
        return fail_key(error, path, "nesterov", "needs a momentum above 0");
    return true;
}
