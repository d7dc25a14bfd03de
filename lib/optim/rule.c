/* The table of update rules, with optax's formulas and defaults. Any thread. */
#include "optim/rule.h"

#include <math.h>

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

static const struct key adam_keys[] = {
    {"beta1", KEY_NUMBER, offsetof(struct rule, beta1), "the decay of the gradients' average",
     .fallback = "0.9", .max = 0.9999999},
    {"beta2", KEY_NUMBER, offsetof(struct rule, beta2), "the decay of their squares' average",
     .fallback = "0.999", .max = 0.9999999},
    {"epsilon", KEY_NUMBER, offsetof(struct rule, epsilon), "what is added to that average's root",
     .fallback = "1e-8", .min = 1e-30, .max = 1e30},
    {0},
};

static void apply_adam(const struct rule_arrays *arrays, const struct rule *rule,
                       const struct rule_step *step, const struct kernels *kernels) {
    struct adam_step adam = {
        .rate = step->rate,
        .gradient_scale = step->gradient_scale,
        .decay = step->decay,
        .b1 = (float)rule->beta1,
        .b2 = (float)rule->beta2,
        .epsilon = (float)rule->epsilon,
        .correction1 = step->corrections[0],
        .correction2 = step->corrections[1],
    };
    kernels->adam(arrays->weights, arrays->slots[0], arrays->slots[1], arrays->gradient,
                  arrays->count, &adam);
}

static const struct key adagrad_keys[] = {
    {"initial_accumulator", KEY_NUMBER, offsetof(struct rule, first_slot_value),
     "where the sum of squared gradients starts", .fallback = "0.1", .max = 1e30},
    {"epsilon", KEY_NUMBER, offsetof(struct rule, epsilon), "what is added to that sum",
     .fallback = "1e-7", .max = 1e30},
    {0},
};

static void apply_adagrad(const struct rule_arrays *arrays, const struct rule *rule,
                          const struct rule_step *step, const struct kernels *kernels) {
    struct adagrad_step adagrad = {
        .rate = step->rate,
        .gradient_scale = step->gradient_scale,
        .decay = step->decay,
        .epsilon = (float)rule->epsilon,
    };
    kernels->adagrad(arrays->weights, arrays->slots[0], arrays->gradient, arrays->count, &adagrad);
}

static const struct rule_type rule_types[] = {
    {"sgd", sgd_keys, 0.01, 0, {"velocity"}, apply_sgd},
    {"adam", adam_keys, 0.001, 0, {"mean", "square"}, apply_adam},
    {"adamw", adam_keys, 0.001, 0.0001, {"mean", "square"}, apply_adam},
    {"adagrad", adagrad_keys, 0.01, 0, {"sum"}, apply_adagrad},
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

/* The betas are rounded as the kernel will see them, or the first steps would be a little off. */
struct rule_step rule_begin(const struct rule *rule, uint64_t updates) {
    if (rule->type->apply != apply_adam)
        return (struct rule_step){0};
    double count = (double)updates + 1;
    return (struct rule_step){.corrections = {(float)(1 / (1 - pow((float)rule->beta1, count))),
                                              (float)(1 / (1 - pow((float)rule->beta2, count)))}};
}
