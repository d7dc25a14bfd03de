/* The formulas that turn a gradient into a change of the weights. */
#pragma once

#include "base/keys.h"
#include "kernels/kernels.h"

enum {
    RULE_SLOTS_MAX = 2
};

/* The settings of all rules. Each rule's keys fill the members that it uses. */
struct rule {
    const struct rule_type *type;
    double momentum;
    bool nesterov;
    double beta1, beta2, epsilon;
    double first_slot_value;
};

/* What one update does to one parameter. */
struct rule_step {
    float rate, decay, gradient_scale;
    float corrections[RULE_SLOTS_MAX]; /* bias corrections of moving averages */
};

/* A run of elements of one parameter. */
struct rule_arrays {
    float *weights;
    float *slots[RULE_SLOTS_MAX];
    const float *gradient;
    size_t count;
};

struct rule_type {
    const char *name;
    const struct key *keys;
    double learning_rate, weight_decay; /* the defaults */
    /* The arrays that it keeps beside each parameter. */
    const char *slot_names[RULE_SLOTS_MAX];
    void (*apply)(const struct rule_arrays *arrays, const struct rule *rule,
                  const struct rule_step *step, const struct kernels *kernels);
};

/* NULL past the end. */
const struct rule_type *rule_type_at(size_t index);

size_t rule_slot_count(const struct rule *rule);
bool rule_check(const struct rule *rule, const char *path, struct error *error);

/* The part of a step that all parameters share, after `updates` earlier ones. */
struct rule_step rule_begin(const struct rule *rule, uint64_t updates);
