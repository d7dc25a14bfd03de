/* Applying a rule to a model's parameters.
 *
 * Normally each piece of a gradient is applied as it arrives, and then forgotten. Clipping, loss
 * scaling and a batch that is split must see all of them first, so then they go to a collector. So
 * do those of a large model, whose long step can then be abandoned with no weight changed. */
#include "optim/optimizer.h"

#include <math.h>
#include <stdlib.h>

#include "base/abandon.h"
#include "base/memory.h"
#include "base/schema.h"
#include "base/text.h"
#include "kernels/prefetch.h"
#include "optim/collector.h"
#include "optim/groups.h"
#include "optim/loss_scale.h"

struct param_state {
    size_t offset_bytes;   /* of a trained parameter in each slot's array */
    struct rule_step step; /* written before an update, read by its tiles */
};

struct optimizer {
    struct key_path path;
    struct rule rule;
    double learning_rate, weight_decay, clip_norm, average;
    struct schedule schedule;
    struct groups groups;

    const struct param_list *params;
    struct param_state *states; /* by parameter */
    size_t array_bytes;
    bool scales_loss;
    struct collector *collector; /* or NULL */

    const struct kernels *kernels;
    struct arena arena;
    unsigned char *slots; /* an array for each: in the arena, or in its owner's memory */
    int64_t updates;      /* not counting skipped updates */
    struct loss_scale loss_scale;
};

struct optimizer_sections {
    json_t *schedule, *groups;
};

static const struct key keys[] = {
    {"type", KEY_PICKED},
    {"learning_rate", KEY_NUMBER, offsetof(struct optimizer, learning_rate), "the size of a step",
     .max = 1e30},
    {"weight_decay", KEY_NUMBER, offsetof(struct optimizer, weight_decay),
     "the decay of parameters of rank 2 or more", .max = 1e30},
    {"clip_norm", KEY_NUMBER, offsetof(struct optimizer, clip_norm),
     "the largest norm of all gradients together", .max = 1e30, .positive = true},
    {"average", KEY_NUMBER, offsetof(struct optimizer, average),
     "the decay of a moving average of the weights, which is then evaluated and served", .max = 1},
    {0},
};

static const struct key part_keys[] = {
    {"schedule", KEY_ANY, offsetof(struct optimizer_sections, schedule),
     "how the learning rate changes", .fallback = "{}"},
    {"groups", KEY_LIST, offsetof(struct optimizer_sections, groups),
     "parameters with settings of their own", .max = PATTERNS_MAX},
    {0},
};

static const char *rule_name_at(size_t index) {
    const struct rule_type *type = rule_type_at(index);
    return type ? type->name : NULL;
}

static void set_default(json_t *object, const char *key, double value) {
    const json_t *given = json_object_get(object, key);
    if (!given || json_is_null(given))
        json_object_set_new(object, key, json_real(value));
}

static const struct key type_key = {
    "type", KEY_CHOICE, 0, "the update rule", .fallback = "\"adamw\"", .choice_at = rule_name_at};

static bool read_optimizer(struct optimizer *optimizer, json_t *object, struct error *error) {
    const char *path = optimizer->path.text;
    int index;
    if (!keys_read_one(object, path, &type_key, &index, error))
        return false;
    const struct rule_type *type = optimizer->rule.type = rule_type_at((size_t)index);
    schedule_spell_out(object);
    set_default(object, "learning_rate", type->learning_rate);
    set_default(object, "weight_decay", type->weight_decay);

    struct optimizer_sections parts = {0};
    struct key_set sets[] = {
        {keys, optimizer}, {type->keys, &optimizer->rule}, {part_keys, &parts}};
    return keys_read(object, path, sets, COUNT_OF(sets), error) &&
           rule_check(&optimizer->rule, path, error) &&
           schedule_read(&optimizer->schedule, parts.schedule, key_path("%s.schedule", path).text,
                         error) &&
           groups_read(&optimizer->groups, parts.groups, key_path("%s.groups", path).text, error);
}

struct optimizer *optimizer_new(json_t *object, const char *path, struct error *error) {
    struct optimizer *optimizer = memory_new(1, sizeof *optimizer);
    optimizer->path = key_path("%s", path);
    if (read_optimizer(optimizer, object, error))
        return optimizer;
    optimizer_free(optimizer);
    return NULL;
}

void optimizer_free(struct optimizer *optimizer) {
    if (!optimizer)
        return;
    arena_done(&optimizer->arena);
    groups_done(&optimizer->groups);
    collector_free(optimizer->collector);
    free(optimizer->states);
    free(optimizer);
}

bool optimizer_build(struct optimizer *optimizer, const struct param_list *params,
                     const struct timebase *timebase, bool scales_loss, struct error *error) {
    if (!schedule_build(&optimizer->schedule, timebase, error) ||
        !groups_build(&optimizer->groups, params, timebase, error))
        return false;
    optimizer->params = params;
    optimizer->scales_loss = scales_loss;
    optimizer->states = memory_new(params->count, sizeof *optimizer->states);
    for (size_t i = 0; i < params->count; i++)
        if (params->items[i]->role == PARAM_TRAINED)
            optimizer->states[i].offset_bytes =
                arena_reserve(&optimizer->array_bytes, params->items[i]->size * sizeof(float));
    if (optimizer->array_bytes > 0)
        return true;
    return optimizer->groups.count
               ? fail_key(error, optimizer->path.text, "groups", "freeze every parameter")
               : fail_key(error, "", "model", "has no parameter to train");
}

void optimizer_plan(struct optimizer *optimizer, const struct partition *partition, bool borrows) {
    const bool in_parts = borrows || !partition_is_whole(partition);
    if (in_parts || optimizer->scales_loss || optimizer->clip_norm)
        optimizer->collector = collector_new(optimizer->params, partition, in_parts);
}

static size_t state_bytes(const struct optimizer *optimizer) {
    return size_mul(optimizer->array_bytes, rule_slot_count(&optimizer->rule));
}

size_t optimizer_memory_bytes(const struct optimizer *optimizer) {
    return size_add(state_bytes(optimizer),
                    optimizer->collector ? collector_memory_bytes(optimizer->collector) : 0);
}

static float *array_of(const struct optimizer *optimizer, size_t array, const struct param *param) {
    if (!optimizer->slots)
        return NULL;
    return (float *)(optimizer->slots + array * optimizer->array_bytes +
                     optimizer->states[param->index].offset_bytes);
}

/* Zeros are written too, because an update reads first, and a fresh page that is read and then
 * written faults twice. A sparse table's zeros are not written, since most of them may never be
 * touched. */
static void start_slots(const struct optimizer *optimizer, const struct param *param) {
    enum {
        LINE_FLOATS = CACHE_LINE / sizeof(float) /* a loop of a fixed length is vectorised */
    };
    for (size_t slot = 0; slot < rule_slot_count(&optimizer->rule); slot++) {
        const float value = slot == 0 ? (float)optimizer->rule.first_slot_value : 0;
        float *line = array_of(optimizer, slot, param), *end = line + param->size;
        if (value == 0 && param->sparse)
            continue;
        for (; line < end && !abandon_is_due(); line += LINE_FLOATS)
            for (size_t i = 0; i < LINE_FLOATS; i++)
                line[i] = value;
    }
}

bool optimizer_start(struct optimizer *optimizer, const struct kernels *kernels,
                     struct error *error) {
    if (!arena_init(&optimizer->arena, state_bytes(optimizer), "the optimizer", error) ||
        (optimizer->collector && !collector_start(optimizer->collector, kernels, error)))
        return false;
    optimizer->kernels = kernels;
    optimizer->slots = optimizer->arena.base;
    optimizer->loss_scale = (struct loss_scale){optimizer->scales_loss ? LOSS_SCALE_FIRST : 1};
    for (size_t i = 0; i < optimizer->params->count; i++)
        if (optimizer->params->items[i]->role == PARAM_TRAINED)
            start_slots(optimizer, optimizer->params->items[i]);
    return true;
}

void optimizer_list_state(struct optimizer *optimizer, struct tensor_list *list) {
    tensor_list_add(list, text_new("optimizer/updates"), DTYPE_I64, (struct shape){0},
                    &optimizer->updates);
    for (size_t slot = 0; slot < rule_slot_count(&optimizer->rule); slot++) {
        const char *slot_name = optimizer->rule.type->slot_names[slot];
        for (size_t i = 0; i < optimizer->params->count; i++) {
            const struct param *param = optimizer->params->items[i];
            if (param->role == PARAM_TRAINED)
                tensor_list_add(list, text_new("optimizer/%s/%s", slot_name, param->name),
                                DTYPE_F32, param->shape, array_of(optimizer, slot, param));
        }
    }
}

void optimizer_list_loss_scale(struct optimizer *optimizer, struct tensor_list *list) {
    if (!optimizer->scales_loss)
        return;
    tensor_list_add(list, text_new("loss_scale/factor"), DTYPE_F32, (struct shape){0},
                    &optimizer->loss_scale.factor);
    tensor_list_add(list, text_new("loss_scale/finite_steps"), DTYPE_I64, (struct shape){0},
                    &optimizer->loss_scale.finite_steps);
}

double optimizer_rate(const struct optimizer *optimizer, uint64_t step) {
    return schedule_rate(&optimizer->schedule, optimizer->learning_rate, step);
}

float optimizer_loss_scale(const struct optimizer *optimizer) {
    return optimizer->loss_scale.factor;
}

static void apply(void *context, const struct param *param, size_t offset, size_t count,
                  const float *gradient) {
    const struct optimizer *optimizer = context;
    struct rule_arrays arrays = {param->value + offset, {NULL}, gradient, count};
    for (size_t slot = 0; slot < rule_slot_count(&optimizer->rule); slot++)
        arrays.slots[slot] = array_of(optimizer, slot, param) + offset;
    optimizer->rule.type->apply(&arrays, &optimizer->rule, &optimizer->states[param->index].step,
                                optimizer->kernels);
}

static void list_state_to_prefetch(void *context, const struct param *param, size_t offset,
                                   size_t count, struct prefetch_list *prefetches) {
    const struct optimizer *optimizer = context;
    for (size_t slot = 0; slot < rule_slot_count(&optimizer->rule); slot++)
        prefetches->items[prefetches->count++] =
            (struct prefetch_range){array_of(optimizer, slot, param) + offset, count};
}

/* Each row is fetched, with its state, while those before it are updated. */
static void apply_rows(void *context, const struct param *param,
                       const struct sparse_gradient *piece) {
    const struct optimizer *optimizer = context;
    const size_t slots = rule_slot_count(&optimizer->rule), width = shape_last(&param->shape);
    const size_t ahead = prefetch_distance((1 + slots) * width * sizeof(float));
    float *state[RULE_SLOTS_MAX] = {NULL};
    for (size_t slot = 0; slot < slots; slot++)
        state[slot] = array_of(optimizer, slot, param);

    for (size_t i = 0, fetched = 0; i < piece->count; i++) {
        for (; fetched < size_min(i + ahead + 1, piece->count); fetched++) {
            prefetch(param->value + piece->rows[fetched] * width, width * sizeof(float));
            for (size_t slot = 0; slot < slots; slot++)
                prefetch(state[slot] + piece->rows[fetched] * width, width * sizeof(float));
        }
        size_t offset = piece->rows[i] * width;
        struct rule_arrays arrays = {
            param->value + offset, {NULL}, piece->values + i * width, width};
        for (size_t slot = 0; slot < slots; slot++)
            arrays.slots[slot] = state[slot] + offset;
        optimizer->rule.type->apply(&arrays, &optimizer->rule,
                                    &optimizer->states[param->index].step, optimizer->kernels);
    }
}

struct gradient_sink optimizer_begin(struct optimizer *optimizer, uint64_t step) {
    const struct groups *groups = &optimizer->groups;
    double rates[PATTERNS_MAX + 1], usual_rate = optimizer_rate(optimizer, step);
    for (size_t i = 0; i <= groups->count; i++) {
        const struct schedule *own = groups->items[i].schedule;
        rates[i] = groups->items[i].lr_mult *
                   (own ? schedule_rate(own, optimizer->learning_rate, step) : usual_rate);
    }
    struct rule_step shared = rule_begin(&optimizer->rule, (uint64_t)optimizer->updates);
    for (size_t i = 0; i < optimizer->params->count; i++) {
        double decay = groups->items[groups->of_param[i]].weight_decay;
        if (decay < 0)
            decay = optimizer->params->items[i]->shape.rank >= 2 ? optimizer->weight_decay : 0;
        struct rule_step *own = &optimizer->states[i].step;
        *own = shared;
        own->rate = (float)rates[groups->of_param[i]];
        own->decay = (float)decay;
        own->gradient_scale = 1;
    }
    return optimizer->collector
               ? collector_begin(optimizer->collector)
               : (struct gradient_sink){apply, apply_rows, optimizer, list_state_to_prefetch};
}

bool optimizer_collects(const struct optimizer *optimizer) {
    return optimizer->collector != NULL;
}

void optimizer_end_pass(struct optimizer *optimizer) {
    if (optimizer->collector)
        collector_end_pass(optimizer->collector);
}

/* Returns false if the update is skipped. */
static bool apply_collected(struct optimizer *optimizer, struct team *team) {
    collector_combine(optimizer->collector, team);
    bool measures = optimizer->scales_loss || optimizer->clip_norm;
    double scale = 1.0 / optimizer->loss_scale.factor;
    double norm = measures ? scale * collector_norm(optimizer->collector, team) : 0;
    if (optimizer->scales_loss) {
        loss_scale_adjust(&optimizer->loss_scale, isfinite(norm));
        if (!isfinite(norm))
            return false;
    }
    if (optimizer->clip_norm && norm > optimizer->clip_norm)
        scale *= optimizer->clip_norm / norm;
    for (size_t i = 0; i < optimizer->params->count; i++)
        optimizer->states[i].step.gradient_scale = (float)scale;
    collector_deliver(optimizer->collector,
                      (struct gradient_sink){apply, apply_rows, optimizer, list_state_to_prefetch},
                      team);
    return true;
}

void optimizer_end(struct optimizer *optimizer, struct team *team) {
    optimizer->updates += !optimizer->collector || apply_collected(optimizer, team);
}

size_t optimizer_end_tiles(const struct optimizer *optimizer) {
    return optimizer->collector ? collector_tiles(optimizer->collector) : 0;
}

struct optimizer_layout optimizer_layout(const struct optimizer *optimizer) {
    return (struct optimizer_layout){&optimizer->rule, optimizer->clip_norm,
                                     optimizer->array_bytes / sizeof(float)};
}

size_t optimizer_place_of(const struct optimizer *optimizer, const struct param *param) {
    return optimizer->states[param->index].offset_bytes / sizeof(float);
}

void optimizer_start_at(struct optimizer *optimizer, float *slots) {
    optimizer->slots = (unsigned char *)slots;
    optimizer->loss_scale = (struct loss_scale){1};
}

const struct rule_step *optimizer_step_of(const struct optimizer *optimizer,
                                          const struct param *param) {
    return &optimizer->states[param->index].step;
}

static json_t *variant_schema(size_t index) {
    const struct rule_type *type = rule_type_at(index);
    json_t *optimizer = SCHEMA_OBJECT(keys, type->keys, part_keys);
    schema_set_default(optimizer, "learning_rate", json_real(type->learning_rate));
    schema_set_default(optimizer, "weight_decay", json_real(type->weight_decay));
    schema_refine(optimizer, "schedule", schema_ref("Schedule"));
    schema_refine_items(optimizer, "groups", schema_ref("Group"));
    return optimizer;
}

json_t *optimizer_schema(void) {
    return schema_variants(&type_key, variant_schema);
}

double optimizer_average_decay(const struct optimizer *optimizer) {
    return optimizer->average;
}
