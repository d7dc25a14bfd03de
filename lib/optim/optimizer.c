/* Applying a rule to a model's parameters, piece by piece as their gradients arrive. */
#include "optim/optimizer.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/text.h"

struct optimizer {
    int type;
    struct rule rule;
    double learning_rate;

    const struct param_list *params;
    size_t *offsets;   /* by parameter, within a slot */
    size_t slot_bytes; /* a slot holds one array for every trained parameter */

    const struct kernels *kernels;
    struct arena arena;
    struct rule_step step; /* written before a step, read by its tiles */
};

static const char *rule_name_at(size_t index) {
    const struct rule_type *type = rule_type_at(index);
    return type ? type->name : NULL;
}

static const struct key keys[] = {
    {"type", KEY_CHOICE, offsetof(struct optimizer, type), "the update rule", .required = true,
     .choice_at = rule_name_at},
    {"learning_rate", KEY_NUMBER, offsetof(struct optimizer, learning_rate), "the size of a step",
     .required = true, .max = 1e38},
    {0},
};

struct optimizer *optimizer_new(json_t *object, const char *path, struct error *error) {
    struct optimizer *optimizer = memory_new(1, sizeof *optimizer);
    if (keys_read_one(object, path, &keys[0], optimizer, error)) {
        optimizer->rule.type = rule_type_at((size_t)optimizer->type);
        struct key_set sets[] = {{keys, optimizer}, {optimizer->rule.type->keys, &optimizer->rule}};
        if (keys_read(object, path, sets, COUNT_OF(sets), error) &&
            rule_check(&optimizer->rule, path, error))
            return optimizer;
    }
    optimizer_free(optimizer);
    return NULL;
}

void optimizer_free(struct optimizer *optimizer) {
    if (!optimizer)
        return;
    optimizer_stop(optimizer);
    free(optimizer->offsets);
    free(optimizer);
}

bool optimizer_build(struct optimizer *optimizer, const struct param_list *params,
                     struct error *error) {
    (void)error;
    optimizer->params = params;
    optimizer->offsets = memory_new(params->count, sizeof(size_t));
    for (size_t i = 0; i < params->count; i++)
        if (params->items[i]->role == PARAM_TRAINED)
            optimizer->offsets[i] =
                arena_reserve(&optimizer->slot_bytes, params->items[i]->size * sizeof(float));
    return true;
}

size_t optimizer_memory_bytes(const struct optimizer *optimizer) {
    return size_mul(optimizer->slot_bytes, rule_slot_count(&optimizer->rule));
}

bool optimizer_start(struct optimizer *optimizer, const struct kernels *kernels,
                     struct error *error) {
    optimizer->kernels = kernels;
    return arena_init(&optimizer->arena, optimizer_memory_bytes(optimizer), "the optimizer", error);
}

void optimizer_stop(struct optimizer *optimizer) {
    arena_done(&optimizer->arena);
}

static float *slot_of(const struct optimizer *optimizer, size_t slot, const struct param *param) {
    if (!optimizer->arena.base)
        return NULL;
    return (float *)(optimizer->arena.base + slot * optimizer->slot_bytes +
                     optimizer->offsets[param->index]);
}

void optimizer_list_state(struct optimizer *optimizer, struct tensor_list *list) {
    for (size_t slot = 0; slot < rule_slot_count(&optimizer->rule); slot++) {
        const char *slot_name = optimizer->rule.type->slot_names[slot];
        for (size_t i = 0; i < optimizer->params->count; i++) {
            const struct param *param = optimizer->params->items[i];
            if (param->role == PARAM_TRAINED)
                tensor_list_add(list, text_new("optimizer/%s/%s", slot_name, param->name),
                                DTYPE_F32, param->shape, slot_of(optimizer, slot, param));
        }
    }
}

double optimizer_rate(const struct optimizer *optimizer, uint64_t step) {
    (void)step;
    return optimizer->learning_rate;
}

static void apply(void *context, const struct param *param, size_t offset, size_t count,
                  const float *gradient) {
    const struct optimizer *optimizer = context;
    struct rule_arrays arrays = {
        .weights = param->value + offset,
        .gradient = gradient,
        .count = count,
    };
    for (size_t slot = 0; slot < rule_slot_count(&optimizer->rule); slot++)
        arrays.slots[slot] = slot_of(optimizer, slot, param) + offset;
    optimizer->rule.type->apply(&arrays, &optimizer->rule, &optimizer->step, optimizer->kernels);
}

struct gradient_sink optimizer_begin(struct optimizer *optimizer, uint64_t step) {
    optimizer->step =
        (struct rule_step){.rate = (float)optimizer_rate(optimizer, step), .gradient_scale = 1};
    return (struct gradient_sink){apply, optimizer};
}
