/* Applying a rule to a model's parameters.
 *
 * Normally each piece of a gradient is applied as it arrives, and then forgotten. Clipping, loss
 * scaling and a batch of several passes must see all of them first, so then they are collected,
 * measured and applied in tiles. A sparse table collects a list of rows, whose length follows the
 * batch and not the table. Each pass has its own part of that list, and they are merged at the end.
 */
#include "optim/optimizer.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/schema.h"
#include "base/text.h"
#include "kernels/prefetch.h"
#include "optim/groups.h"
#include "optim/loss_scale.h"
#include "optim/rule.h"

enum {
    TILE_FLOATS = 16384
};

/* A gap in a list of rows. */
static const size_t no_row = SIZE_MAX;

/* Where a trained parameter stands in each slot's array, and in what is collected. */
struct place {
    size_t offset_bytes;
    size_t gradient_bytes, rows_bytes, index_bytes; /* offsets too */
    size_t length, tile_length; /* in elements, or for a sparse table in listed rows */
    size_t first_tile;
    struct rule_step step; /* written before an update, read by its tiles */
};

struct optimizer {
    struct key_path path;
    struct rule rule;
    double learning_rate, weight_decay, clip_norm;
    struct schedule schedule;
    struct groups groups;

    const struct param_list *params;
    struct place *places; /* by parameter */
    size_t array_bytes, collected_bytes, squares_bytes, tile_count;
    bool scales_loss, collects, has_passes;

    const struct kernels *kernels;
    /* An array for each slot; then, if it collects, the gradients and each tile's squares. */
    struct arena arena;
    int64_t updates; /* skipped ones left out */
    struct loss_scale loss_scale;
    size_t rows_done; /* by the passes of this update that have ended */
};

struct parts {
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
    {0},
};

static const struct key part_keys[] = {
    {"schedule", KEY_ANY, offsetof(struct parts, schedule), "how the learning rate changes",
     .fallback = "{}"},
    {"groups", KEY_LIST, offsetof(struct parts, groups), "parameters with settings of their own",
     .max = PATTERNS_MAX},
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

    struct parts parts = {0};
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
    optimizer_stop(optimizer);
    groups_done(&optimizer->groups);
    free(optimizer->places);
    free(optimizer);
}

static void place_param(struct optimizer *optimizer, const struct param *param, size_t batch_size) {
    struct place *place = &optimizer->places[param->index];
    place->first_tile = optimizer->tile_count;
    if (param->role != PARAM_TRAINED)
        return;
    place->offset_bytes = arena_reserve(&optimizer->array_bytes, param->size * sizeof(float));

    size_t width = param->sparse_rows ? shape_last(&param->shape) : 1;
    size_t listed = size_mul(param->sparse_rows, batch_size);
    place->length = listed ? listed : param->size;
    place->tile_length = size_div_up(TILE_FLOATS, width);
    place->gradient_bytes =
        arena_reserve(&optimizer->collected_bytes, size_mul(place->length, width * sizeof(float)));
    place->rows_bytes =
        arena_reserve(&optimizer->collected_bytes, size_mul(listed, sizeof(size_t)));
    optimizer->tile_count += size_div_up(place->length, place->tile_length);
}

bool optimizer_build(struct optimizer *optimizer, const struct param_list *params,
                     const struct timebase *timebase, bool scales_loss, struct error *error) {
    if (!schedule_build(&optimizer->schedule, timebase, error) ||
        !groups_build(&optimizer->groups, params, timebase, error))
        return false;
    optimizer->params = params;
    optimizer->scales_loss = scales_loss;
    optimizer->collects = scales_loss || optimizer->clip_norm;
    optimizer->places = memory_new(params->count, sizeof *optimizer->places);
    for (size_t i = 0; i < params->count; i++)
        place_param(optimizer, params->items[i], timebase->batch_size);
    optimizer->squares_bytes =
        arena_reserve(&optimizer->collected_bytes, size_mul(optimizer->tile_count, sizeof(double)));
    if (optimizer->tile_count > 0)
        return true;
    return optimizer->groups.count
               ? fail_key(error, optimizer->path.text, "groups", "freeze every parameter")
               : fail_key(error, "", "model", "has no parameter to train");
}

/* The entries of the hash table that finds a row in a sparse table's list. */
static size_t index_length(const struct optimizer *optimizer, const struct param *param) {
    return param->sparse_rows ? size_mul(optimizer->places[param->index].length, 2) : 0;
}

void optimizer_allow_passes(struct optimizer *optimizer) {
    optimizer->collects = optimizer->has_passes = true;
    for (size_t i = 0; i < optimizer->params->count; i++)
        optimizer->places[i].index_bytes = arena_reserve(
            &optimizer->collected_bytes,
            size_mul(index_length(optimizer, optimizer->params->items[i]), sizeof(size_t)));
}

size_t optimizer_memory_bytes(const struct optimizer *optimizer) {
    return size_add(size_mul(optimizer->array_bytes, rule_slot_count(&optimizer->rule)),
                    optimizer->collects ? optimizer->collected_bytes : 0);
}

static float *array_of(const struct optimizer *optimizer, size_t array, const struct param *param) {
    if (!optimizer->arena.base)
        return NULL;
    return (float *)(optimizer->arena.base + array * optimizer->array_bytes +
                     optimizer->places[param->index].offset_bytes);
}

static void *collected_at(const struct optimizer *optimizer, size_t offset_bytes) {
    return optimizer->arena.base + rule_slot_count(&optimizer->rule) * optimizer->array_bytes +
           offset_bytes;
}

static float *gradient_of(const struct optimizer *optimizer, const struct param *param) {
    return collected_at(optimizer, optimizer->places[param->index].gradient_bytes);
}

static size_t *rows_of(const struct optimizer *optimizer, const struct param *param) {
    return collected_at(optimizer, optimizer->places[param->index].rows_bytes);
}

static double *tile_squares(const struct optimizer *optimizer) {
    return collected_at(optimizer, optimizer->squares_bytes);
}

bool optimizer_start(struct optimizer *optimizer, const struct kernels *kernels,
                     struct error *error) {
    if (!arena_init(&optimizer->arena, optimizer_memory_bytes(optimizer), "the optimizer", error))
        return false;
    optimizer->kernels = kernels;
    optimizer->loss_scale = (struct loss_scale){optimizer->scales_loss ? LOSS_SCALE_FIRST : 1};
    float first = (float)optimizer->rule.first_slot_value;
    for (size_t i = 0; first && i < optimizer->array_bytes / sizeof first; i++)
        ((float *)optimizer->arena.base)[i] = first;
    return true;
}

void optimizer_stop(struct optimizer *optimizer) {
    arena_done(&optimizer->arena);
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
    optimizer->rule.type->apply(&arrays, &optimizer->rule, &optimizer->places[param->index].step,
                                optimizer->kernels);
}

static void collect(void *context, const struct param *param, size_t offset, size_t count,
                    const float *gradient) {
    const struct optimizer *optimizer = context;
    float *sum = gradient_of(optimizer, param) + offset;
    if (optimizer->rows_done)
        optimizer->kernels->add(sum, sum, gradient, count);
    else
        memcpy(sum, gradient, count * sizeof *gradient);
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
                                    &optimizer->places[param->index].step, optimizer->kernels);
    }
}

static void collect_rows(void *context, const struct param *param,
                         const struct sparse_gradient *piece) {
    const struct optimizer *optimizer = context;
    size_t width = shape_last(&param->shape);
    size_t place = optimizer->rows_done * param->sparse_rows + piece->place;
    assert(place + piece->count <= optimizer->places[param->index].length);
    memcpy(rows_of(optimizer, param) + place, piece->rows, piece->count * sizeof(size_t));
    memcpy(gradient_of(optimizer, param) + place * width, piece->values,
           piece->count * width * sizeof(float));
}

static void clear_lists(const struct optimizer *optimizer) {
    for (size_t i = 0; i < optimizer->params->count; i++) {
        const struct param *param = optimizer->params->items[i];
        size_t *rows = rows_of(optimizer, param);
        for (size_t j = 0, end = param->sparse_rows ? optimizer->places[i].length : 0; j < end; j++)
            rows[j] = no_row;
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
        struct rule_step *own = &optimizer->places[i].step;
        *own = shared;
        own->rate = (float)rates[groups->of_param[i]];
        own->decay = (float)decay;
        own->gradient_scale = 1;
    }
    optimizer->rows_done = 0;
    if (!optimizer->collects)
        return (struct gradient_sink){apply, apply_rows, optimizer};
    clear_lists(optimizer);
    return (struct gradient_sink){collect, collect_rows, optimizer};
}

void optimizer_end_pass(struct optimizer *optimizer, size_t rows) {
    optimizer->rows_done += rows;
}

/* A rule must see each row once, so one that several passes have listed is summed, in their order,
 * at its first place. The tile is a parameter. */
static void merge_list(void *context, size_t tile, size_t worker) {
    (void)worker;
    const struct optimizer *optimizer = context;
    const struct param *param = optimizer->params->items[tile];
    const size_t entries = index_length(optimizer, param), width = shape_last(&param->shape);
    if (entries == 0)
        return;
    size_t *index = collected_at(optimizer, optimizer->places[tile].index_bytes);
    size_t *rows = rows_of(optimizer, param);
    float *values = gradient_of(optimizer, param);
    for (size_t i = 0; i < entries; i++)
        index[i] = no_row;
    for (size_t place = 0; place < optimizer->places[tile].length; place++) {
        if (rows[place] == no_row)
            continue;
        size_t at = random_bits(0, rows[place]) % entries;
        while (index[at] != no_row && rows[index[at]] != rows[place])
            at = (at + 1) % entries;
        if (index[at] == no_row) {
            index[at] = place;
        } else {
            float *sum = values + index[at] * width;
            optimizer->kernels->add(sum, sum, values + place * width, width);
            rows[place] = no_row;
        }
    }
}

/* A tile's range of a parameter's elements, or of a sparse table's list. */
struct range {
    const struct param *param;
    size_t first, end;
};

static struct range range_of(const struct optimizer *optimizer, size_t tile) {
    size_t index = optimizer->params->count - 1;
    while (optimizer->places[index].first_tile > tile)
        index--;
    const struct place *place = &optimizer->places[index];
    size_t first = (tile - place->first_tile) * place->tile_length;
    return (struct range){optimizer->params->items[index], first,
                          size_min(place->length, first + place->tile_length)};
}

/* Takes the next rows without a gap among them off a range of a list. False if none is left. */
static bool next_rows(const struct optimizer *optimizer, struct range *range,
                      struct sparse_gradient *piece) {
    const size_t *rows = rows_of(optimizer, range->param);
    while (range->first < range->end && rows[range->first] == no_row)
        range->first++;
    size_t place = range->first;
    while (range->first < range->end && rows[range->first] != no_row)
        range->first++;
    const float *values =
        gradient_of(optimizer, range->param) + place * shape_last(&range->param->shape);
    *piece = (struct sparse_gradient){rows + place, values, range->first - place, place};
    return piece->count > 0;
}

static void measure_tile(void *context, size_t tile, size_t worker) {
    (void)worker;
    const struct optimizer *optimizer = context;
    struct range range = range_of(optimizer, tile);
    double squares = 0;
    if (range.param->sparse_rows)
        for (struct sparse_gradient piece; next_rows(optimizer, &range, &piece);)
            squares += optimizer->kernels->sum_squares(
                piece.values, piece.count * shape_last(&range.param->shape));
    else
        squares = optimizer->kernels->sum_squares(gradient_of(optimizer, range.param) + range.first,
                                                  range.end - range.first);
    tile_squares(optimizer)[tile] = squares;
}

static void apply_tile(void *context, size_t tile, size_t worker) {
    (void)worker;
    struct range range = range_of(context, tile);
    if (range.param->sparse_rows)
        for (struct sparse_gradient piece; next_rows(context, &range, &piece);)
            apply_rows(context, range.param, &piece);
    else
        apply(context, range.param, range.first, range.end - range.first,
              gradient_of(context, range.param) + range.first);
}

/* Returns false if the update is skipped. */
static bool apply_collected(struct optimizer *optimizer, struct team *team) {
    if (optimizer->has_passes)
        team_run(team, optimizer->params->count, merge_list, optimizer);
    team_run(team, optimizer->tile_count, measure_tile, optimizer);
    double squares = 0;
    for (size_t i = 0; i < optimizer->tile_count; i++)
        squares += tile_squares(optimizer)[i];
    double scale = 1.0 / optimizer->loss_scale.factor, norm = scale * sqrt(squares);
    if (optimizer->scales_loss) {
        loss_scale_adjust(&optimizer->loss_scale, isfinite(norm));
        if (!isfinite(norm))
            return false;
    }
    if (optimizer->clip_norm && norm > optimizer->clip_norm)
        scale *= optimizer->clip_norm / norm;
    for (size_t i = 0; i < optimizer->params->count; i++)
        optimizer->places[i].step.gradient_scale = (float)scale;
    team_run(team, optimizer->tile_count, apply_tile, optimizer);
    return true;
}

void optimizer_end(struct optimizer *optimizer, struct team *team) {
    optimizer->updates += !optimizer->collects || apply_collected(optimizer, team);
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
