/* Copying state out of an engine. One thread at a time uses a snapshot. */
#include "train/snapshot.h"

#include <assert.h>
#include <string.h>

#include "base/text.h"
#include "kernels/kernels.h"
#include "params/weights.h"

static void list_tally(const struct tally *loop, struct tensor_list *list) {
    tally_list_sums(loop, list);
    tally_list_scores(loop, list);
}

size_t snapshot_size_bytes(const struct stage *stage) {
    const struct engine *engine = stage->engine;
    const struct tally *loop = &stage->loop;
    struct tensor_list state = {0};
    engine->type->list_state(engine, STATE_WEIGHTS, &state);
    engine->type->list_state(engine, STATE_OPTIMIZER, &state);
    engine->type->list_state(engine, STATE_AUXILIARY, &state);
    list_tally(loop, &state);
    /* The scores of a loop come and go, so all their room is counted. */
    size_t bytes = size_add(tally_memory_bytes(loop), CACHE_LINE);
    for (size_t i = 0; i < state.count; i++)
        if (!json_object_get(stage->based, state.items[i].name))
            arena_reserve(&bytes, tensor_size_bytes(&state.items[i]));
    tensor_list_done(&state);
    return size_add(bytes, engine->needs.growth_bytes);
}

bool snapshot_init(struct snapshot *snapshot, size_t size_bytes, struct error *error) {
    *snapshot = (struct snapshot){0};
    return arena_init(&snapshot->memory, size_bytes, "a checkpoint's snapshot", error);
}

void snapshot_done(struct snapshot *snapshot) {
    tensor_list_done(&snapshot->tensors);
    arena_done(&snapshot->memory);
}

/* Adds a tensor like `original`, and returns the room for its values. */
static void *add(struct snapshot *snapshot, const char *prefix, const struct tensor *original) {
    size_t offset = arena_reserve(&snapshot->used_bytes, tensor_size_bytes(original));
    assert(snapshot->used_bytes <= snapshot->memory.size_bytes);
    void *values = snapshot->memory.base + offset;
    tensor_list_add(&snapshot->tensors, text_new("%s%s", prefix, original->name), original->dtype,
                    original->shape, values);
    return values;
}

static bool add_part(struct snapshot *snapshot, const struct stage *stage, enum state_part part,
                     struct error *error) {
    const struct engine *engine = stage->engine;
    struct tensor_list list = {0};
    engine->type->list_state(engine, part, &list);
    bool ok = true;
    for (size_t i = 0; ok && i < list.count; i++) {
        const struct tensor *tensor = &list.items[i];
        if (json_object_get(stage->based, tensor->name))
            continue;
        void *values = add(snapshot, part == STATE_WEIGHTS ? WEIGHTS_PREFIX : "", tensor);
        ok = engine->type->get_tensor(engine, tensor, 0, tensor_size_bytes(tensor), values, error);
    }
    tensor_list_done(&list);
    return ok;
}

static void add_tally(struct snapshot *snapshot, const struct tally *loop) {
    struct tensor_list list = {0};
    list_tally(loop, &list);
    for (size_t i = 0; i < list.count; i++) {
        const struct tensor *tensor = &list.items[i];
        memcpy(add(snapshot, "", tensor), tensor->data, tensor_size_bytes(tensor));
    }
    tensor_list_done(&list);
}

bool snapshot_take_weights(struct snapshot *snapshot, const struct stage *stage,
                           struct error *error) {
    tensor_list_done(&snapshot->tensors);
    snapshot->used_bytes = 0;
    bool ok = add_part(snapshot, stage, STATE_WEIGHTS, error);
    snapshot->weight_count = snapshot->tensors.count;
    return ok;
}

bool snapshot_take(struct snapshot *snapshot, const struct stage *stage, struct error *error) {
    if (!snapshot_take_weights(snapshot, stage, error))
        return false;
    for (enum state_part part = STATE_OPTIMIZER; part <= STATE_AUXILIARY; part++)
        if (!add_part(snapshot, stage, part, error))
            return false;
    add_tally(snapshot, &stage->loop);
    return true;
}

const struct tensor *snapshot_find_not_finite(const struct snapshot *snapshot) {
    for (size_t i = 0; i < snapshot->tensors.count; i++) {
        const struct tensor *tensor = &snapshot->tensors.items[i];
        if (tensor->dtype == DTYPE_F32 &&
            !kernels_best()->all_finite(tensor->data, shape_size(&tensor->shape)))
            return tensor;
    }
    return NULL;
}
