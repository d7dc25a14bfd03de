/* Lists of parameters, and their initialisation. Owned by the job's thread. */
#include "params/param.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "base/abandon.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"

enum {
    FILL_TILE = 16384
};

struct param *param_list_add(struct param_list *list, const char *layer, const char *name,
                             struct shape shape, enum param_init init) {
    struct param *param = memory_new(1, sizeof *param);
    *param = (struct param){
        .name = text_new("%s/%s", layer, name),
        .shape = shape,
        .size = shape_size(&shape),
        .index = list->count,
        .init = init,
    };
    list->items = memory_grow(list->items, list->count, sizeof(struct param *));
    list->items[list->count++] = param;
    return param;
}

void param_list_done(struct param_list *list) {
    for (size_t i = 0; i < list->count; i++) {
        free(list->items[i]->name);
        free(list->items[i]);
    }
    free(list->items);
}

size_t param_list_size(const struct param_list *list) {
    size_t size = 0;
    for (size_t i = 0; i < list->count; i++)
        size = size_add(size, list->items[i]->size);
    return size;
}

struct param_filler {
    const struct param *param;
    uint64_t stream;
    float deviation;
};

static void fill_tile(void *context, size_t tile, size_t thread) {
    (void)thread;
    if (abandon_is_due())
        return;
    const struct param_filler *fill = context;
    const struct param *param = fill->param;
    const size_t first = tile * FILL_TILE, count = size_min(param->size - first, FILL_TILE);
    const float deviation = fill->deviation, constant = (float)(param->init == INIT_ONES);
    float room[FILL_TILE], *values = param->value ? param->value + first : room;
    const bool is_random = deviation > 0;
    if (is_random)
        random_truncated_normals(values, count, fill->stream, first);
    for (size_t i = 0; i < count; i++)
        values[i] = is_random ? deviation * values[i] : constant;
    if (!param->value)
        kernels_best()->narrow(param->halves.bits + first, values, count, param->halves.format);
}

void param_initialise(const struct param *param, uint64_t seed, struct team *team) {
    static const double truncated_deviation = 0.87962566103423978;
    double fan_in = (double)param->size / (double)shape_last(&param->shape);
    double deviation = param->init == INIT_LECUN_NORMAL ? sqrt(1 / fan_in) : param->deviation;
    struct param_filler fill = {
        .param = param,
        .stream = random_stream(seed, RANDOM_WEIGHTS, XXH64(param->name, strlen(param->name), 0)),
        .deviation = (float)(deviation / truncated_deviation),
    };
    team_run(team, size_div_up(param->size, FILL_TILE), fill_tile, &fill);
}
