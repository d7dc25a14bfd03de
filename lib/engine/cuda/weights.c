/* Laying out a network's parameters on a GPU, and describing their update. */
#include "engine/cuda/weights.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

static_assert(DEVICE_UPDATE_GRAIN * sizeof(float) == CACHE_LINE, "as the optimizer aligns them");

static const struct param_list *params_of(const struct device_weights *weights) {
    return &weights->network->graph->params;
}

static bool is_updated(const struct device_weights *weights, const struct param *param) {
    return weights->trains && param->role == PARAM_TRAINED;
}

static bool is_averaged(const struct device_weights *weights, const struct param *param) {
    return weight_average_covers(&weights->network->average, param);
}

/* The padding after a table makes rows of its own, which are never marked. */
static size_t count_marks(const struct param *table) {
    return size_div_up(size_round_up(table->size, DEVICE_UPDATE_GRAIN), shape_last(&table->shape));
}

void device_weights_init(struct device_weights *weights, const struct network *network) {
    const struct param_list *params = &network->graph->params;
    const bool trains = network->plan.purpose == ENGINE_TRAINS;
    const size_t trained = trains ? optimizer_layout(network->optimizer).count : 0;
    *weights = (struct device_weights){
        .network = network,
        .trains = trains,
        .has_halves = network->plan.precision == PRECISION_MIXED_BFLOAT16,
        .places = memory_new(params->count + 1, sizeof(size_t)),
        .mark_places = memory_new(params->count + 1, sizeof(size_t)),
        .count = trained,
        .trained_count = trained,
        .gradient_count = trained,
    };
    for (size_t i = 0; i < params->count; i++) {
        const struct param *param = params->items[i];
        if (!is_updated(weights, param)) {
            weights->places[i] = weights->count;
            weights->count += size_round_up(param->size, DEVICE_UPDATE_GRAIN);
            continue;
        }
        weights->places[i] = optimizer_place_of(network->optimizer, param);
        if (param->sparse) {
            weights->mark_places[i] = weights->gradient_count;
            weights->gradient_count += count_marks(param);
        }
    }
}

void device_weights_done(struct device_weights *weights) {
    free(weights->places);
    free(weights->mark_places);
}

static size_t count_slots(const struct device_weights *weights) {
    return weights->trains ? rule_slot_count(optimizer_layout(weights->network->optimizer).rule)
                           : 0;
}

static void *place_unless_empty(struct arena_layout *layout, size_t count, size_t size) {
    return count ? arena_place(layout, count, size) : NULL;
}

void device_weights_place(struct device_weights *weights, struct arena_layout *layout) {
    const struct network *network = weights->network;
    const size_t trained = weights->trained_count, averaged = network->average.values ? trained : 0;
    const size_t halves = weights->has_halves;
    weights->values = place_unless_empty(layout, weights->count, sizeof(float));
    weights->halves = place_unless_empty(layout, halves * weights->count, sizeof(uint16_t));
    weights->gradients = place_unless_empty(layout, weights->gradient_count, sizeof(float));
    weights->slots = place_unless_empty(layout, count_slots(weights) * trained, sizeof(float));
    weights->averages = place_unless_empty(layout, averaged, sizeof(float));
    weights->average_halves = place_unless_empty(layout, halves * averaged, sizeof(uint16_t));
    weights->owners = place_unless_empty(layout, trained / DEVICE_UPDATE_GRAIN, sizeof(uint32_t));
    weights->squares = arena_place(layout, DEVICE_NORM_SUMS + 1, sizeof(double));
    if (!layout->base)
        return;

    for (size_t i = 0; i < params_of(weights)->count; i++) {
        struct param *param = params_of(weights)->items[i];
        param->value = weights->values + weights->places[i];
        if (averaged && is_averaged(weights, param))
            network->average.values[i] = weights->averages + weights->places[i];
    }
    if (weights->trains)
        optimizer_start_at(network->optimizer, weights->slots);
}

static size_t owners_bytes(const struct device_weights *weights) {
    return weights->trained_count / DEVICE_UPDATE_GRAIN * sizeof(uint32_t);
}

size_t device_weights_room_bytes(const struct device_weights *weights) {
    size_t bytes = size_max(owners_bytes(weights), 1);
    for (size_t i = 0; i < params_of(weights)->count; i++)
        bytes = size_max(bytes, params_of(weights)->items[i]->size * sizeof(float));
    return bytes;
}

struct device_failure device_weights_start(const struct device_weights *weights,
                                           const struct device_module *gpu, struct device *device,
                                           void *room) {
    if (!weights->trains)
        return (struct device_failure){0};
    const struct rule *rule = optimizer_layout(weights->network->optimizer).rule;
    if (weights->slots)
        gpu->fill(device, (struct device_array){weights->slots}, (float)rule->first_slot_value,
                  weights->trained_count);
    uint32_t *owners = room;
    for (size_t i = 0; i < params_of(weights)->count; i++) {
        const struct param *param = params_of(weights)->items[i];
        for (size_t at = 0; is_updated(weights, param) && at < param->size;
             at += DEVICE_UPDATE_GRAIN)
            owners[(weights->places[i] + at) / DEVICE_UPDATE_GRAIN] = i;
    }
    return gpu->copy(device, weights->owners, owners, owners_bytes(weights));
}

struct device_array device_weights_of(const struct device_weights *weights,
                                      const struct param *param, bool training, bool for_product) {
    const bool averaged = !training && is_averaged(weights, param);
    const struct device_array all =
        for_product && weights->has_halves
            ? (struct device_array){averaged ? weights->average_halves : weights->halves, true}
            : (struct device_array){averaged ? weights->averages : weights->values};
    return device_array_at(all, weights->places[param->index]);
}

void device_weights_narrow(const struct device_weights *weights, const struct device_module *gpu,
                           struct device *device) {
    if (weights->halves)
        gpu->assign(device, (struct device_matrix){{weights->halves, true}},
                    (struct device_matrix){{weights->values}}, 1, weights->count);
    if (weights->average_halves)
        gpu->assign(device, (struct device_matrix){{weights->average_halves, true}},
                    (struct device_matrix){{weights->averages}}, 1, weights->trained_count);
}

void device_weights_stage(const struct device_weights *weights, struct device_param_step *steps,
                          uint64_t index) {
    const struct network *network = weights->network;
    const float share = weight_average_share(&network->average, index);
    for (size_t i = 0; i < params_of(weights)->count; i++) {
        const struct param *param = params_of(weights)->items[i];
        const struct rule_step *step = optimizer_step_of(network->optimizer, param);
        steps[i] = (struct device_param_step){
            .rate = step->rate,
            .decay = step->decay,
            .corrections = {step->corrections[0], step->corrections[1]},
            .average_share = is_averaged(weights, param) ? share : 0,
            .width = weights->mark_places[i] ? shape_last(&param->shape) : 0,
            .first = weights->places[i],
            .first_mark = weights->mark_places[i],
        };
    }
}

static enum device_rule rule_of(const struct rule *rule) {
    return strcmp(rule->type->name, "sgd") == 0       ? DEVICE_SGD
           : strcmp(rule->type->name, "adagrad") == 0 ? DEVICE_ADAGRAD
                                                      : DEVICE_ADAM;
}

struct device_update device_weights_update(const struct device_weights *weights,
                                           const struct device_param_step *steps) {
    const struct optimizer_layout layout = optimizer_layout(weights->network->optimizer);
    const struct rule *rule = layout.rule;
    return (struct device_update){
        .rule = rule_of(rule),
        .momentum = (float)rule->momentum,
        .beta1 = (float)rule->beta1,
        .beta2 = (float)rule->beta2,
        .epsilon = (float)rule->epsilon,
        .nesterov = rule->nesterov,
        .count = layout.count,
        .owners = weights->owners,
        .steps = steps,
        .gradients = weights->gradients,
        .weights = weights->values,
        .slots = {weights->slots, count_slots(weights) > 1 ? weights->slots + layout.count : NULL},
        .averages = weights->averages,
        .weight_halves = {weights->halves, true},
        .average_halves = {weights->average_halves, true},
        .clip_norm = layout.clip_norm,
        .squares = weights->squares,
    };
}
