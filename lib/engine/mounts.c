/* Passing operations on tensors to the engines that have them. A tensor's handle is a number, made
 * of the index of its mount and its place in that mount's list, which never changes. */
#include "engine/mounts.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"

enum {
    PLACE_BITS = 20
};

static const struct shape no_values = {1, {0}};

void mounts_add(struct mounts *mounts, struct mount mount) {
    mounts->items = memory_grow(mounts->items, mounts->count, sizeof mount);
    mounts->items[mounts->count++] = mount;
}

void mounts_done(struct mounts *mounts) {
    free(mounts->items);
}

static bool is_dropped(const struct mount *mount) {
    return mount->is_dropped && *mount->is_dropped;
}

static struct tensor_list list_inner(const struct mount *mount) {
    struct tensor_list list = {0};
    if (mount->engine)
        mount->engine->type->list_state(mount->engine, mount->inner_part, &list);
    else
        tensor_list_add(&list, text_new("%s", ""), mount->dtype, mount->shape, *mount->values);
    return list;
}

void mounts_list(const struct engine *outer, enum state_part part, struct tensor_list *list) {
    const struct mounts *mounts = outer->mounts;
    for (size_t index = 0; index < mounts->count; index++) {
        const struct mount *mount = &mounts->items[index];
        struct tensor_list inner =
            mount->part == part ? list_inner(mount) : (struct tensor_list){0};
        for (size_t place = 0; place < inner.count; place++) {
            const struct tensor *tensor = &inner.items[place];
            const uintptr_t handle = index << PLACE_BITS | place;
            tensor_list_add(list, text_new("%s%s", mount->prefix.text, tensor->name), tensor->dtype,
                            is_dropped(mount) ? no_values : tensor->shape,
                            (void *)handle); /* NOLINT(performance-no-int-to-ptr) */
        }
        tensor_list_done(&inner);
    }
}

/* A tensor as its own engine lists it. The caller frees the list. */
struct mounted_tensor {
    const struct mount *mount;
    struct tensor_list list;
    const struct tensor *tensor;
};

static struct mounted_tensor find(const struct engine *outer, const struct tensor *tensor) {
    const uintptr_t handle = (uintptr_t)tensor->data;
    const struct mount *mount = mounts_of(outer, tensor);
    const struct tensor_list list = list_inner(mount);
    return (struct mounted_tensor){mount, list, &list.items[handle % (1 << PLACE_BITS)]};
}

const struct mount *mounts_of(const struct engine *outer, const struct tensor *tensor) {
    return &outer->mounts->items[(uintptr_t)tensor->data >> PLACE_BITS];
}

bool mounts_get(const struct engine *outer, const struct tensor *tensor, size_t offset_bytes,
                size_t size_bytes, void *out, struct error *error) {
    struct mounted_tensor found = find(outer, tensor);
    const struct engine *engine = found.mount->engine;
    const bool ok = (engine ? engine->type->get_tensor : engine_get_host_tensor)(
        engine, found.tensor, offset_bytes, size_bytes, out, error);
    tensor_list_done(&found.list);
    return ok;
}

bool mounts_set(struct engine *outer, const struct tensor *tensor,
                const struct tensor_writer *writer, struct error *error) {
    struct mounted_tensor found = find(outer, tensor);
    struct engine *engine = found.mount->engine;
    const bool ok = is_dropped(found.mount) ||
                    (engine ? engine->type->set_tensor(engine, found.tensor, writer, error)
                            : writer->write(writer->context, found.tensor->data, error));
    tensor_list_done(&found.list);
    return ok;
}

void mounts_resize(struct engine *outer, const struct tensor *tensor, const struct shape *shape) {
    struct mounted_tensor found = find(outer, tensor);
    struct engine *engine = found.mount->engine;
    if (found.mount->is_dropped)
        *found.mount->is_dropped = shape_equal(shape, &no_values);
    if (engine && engine->type->resize_tensor && !is_dropped(found.mount))
        engine->type->resize_tensor(engine, found.tensor, shape);
    tensor_list_done(&found.list);
}

struct weight_role mounts_weight_role(const struct engine *outer, const char *name) {
    const struct mounts *mounts = outer->mounts;
    for (const struct mount *mount = mounts->items; mount < mounts->items + mounts->count;
         mount++) {
        const char *inner = text_after(name, mount->prefix.text);
        if (inner && mount->part == STATE_WEIGHTS && mount->engine &&
            mount->engine->type->weight_role)
            return mount->engine->type->weight_role(mount->engine, inner);
    }
    return (struct weight_role){0};
}
