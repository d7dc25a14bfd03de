/* Keeping a moving average of weights. */
#include "engine/network/average.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum {
    TILE_FLOATS = 1 << 16
};

static size_t count_params(const struct weight_average *average) {
    return average->values ? average->params->count : 0;
}

static bool is_averaged(const struct param *param) {
    return param->role == PARAM_TRAINED && !param->sparse;
}

static size_t place_values(struct weight_average *average) {
    struct arena_layout layout = {average->memory.base};
    for (size_t i = 0; i < count_params(average); i++)
        if (is_averaged(average->params->items[i]))
            average->values[i] =
                arena_place(&layout, average->params->items[i]->size, sizeof(float));
    return layout.used_bytes;
}

size_t weight_average_plan(struct weight_average *average, const struct param_list *params,
                           double decay) {
    *average = (struct weight_average){params, decay};
    average->values = decay > 0 ? memory_new(params->count, sizeof *average->values) : NULL;
    return place_values(average);
}

bool weight_average_start(struct weight_average *average, struct error *error) {
    if (average->values &&
        !arena_init(&average->memory, place_values(average), "the weights' average", error))
        return false;
    place_values(average);
    return true;
}

void weight_average_done(struct weight_average *average) {
    arena_done(&average->memory);
    free(average->values);
}

bool weight_average_covers(const struct weight_average *average, const struct param *param) {
    return average->values && is_averaged(param);
}

float *weight_average_of(const struct weight_average *average, const struct param *param) {
    return weight_average_covers(average, param) ? average->values[param->index] : param->value;
}

void weight_average_list_updated(const struct weight_average *average, struct tensor_list *list) {
    for (size_t i = 0; i < count_params(average); i++) {
        const struct param *param = average->params->items[i];
        if (is_averaged(param))
            tensor_list_add(list, text_new("updated/%s", param->name), DTYPE_F32, param->shape,
                            param->value);
    }
}

void weight_average_adopt(const struct weight_average *average, const float *values) {
    for (size_t i = 0; i < count_params(average); i++) {
        const struct param *param = average->params->items[i];
        if (average->values[i] == values)
            memcpy(param->value, values, param->size * sizeof *values);
    }
}

void weight_average_reset(const struct weight_average *average) {
    for (size_t i = 0; i < count_params(average); i++) {
        const struct param *param = average->params->items[i];
        if (average->values[i])
            memcpy(average->values[i], param->value, param->size * sizeof(float));
    }
}

struct average_update {
    float *average;
    const struct param *param;
    float share;
    const struct kernels *kernels;
};

static void update_tile(void *context, size_t tile, size_t thread) {
    (void)thread;
    const struct average_update *update = context;
    const size_t first = tile * TILE_FLOATS;
    update->kernels->approach(update->average + first, update->param->value + first,
                              size_min(update->param->size - first, TILE_FLOATS), update->share);
}

/* Early on the decay is lower, so that the first, random weights are soon forgotten. */
float weight_average_share(const struct weight_average *average, uint64_t index) {
    return (float)(1 - fmin(average->decay, (double)index / ((double)index + 9)));
}

void weight_average_update(const struct weight_average *average, uint64_t index,
                           struct team *team) {
    if (!average->values)
        return;
    struct average_update update = {.share = weight_average_share(average, index),
                                    .kernels = kernels_best()};
    for (size_t i = 0; i < count_params(average); i++) {
        update.average = average->values[i];
        update.param = average->params->items[i];
        if (update.average)
            team_run(team, size_div_up(update.param->size, TILE_FLOATS), update_tile, &update);
    }
}

void weight_average_swap(const struct weight_average *average) {
    for (size_t i = 0; i < count_params(average); i++) {
        struct param *param = average->params->items[i];
        float *other = average->values[i];
        if (!other)
            continue;
        average->values[i] = param->value;
        param->value = other;
    }
}
