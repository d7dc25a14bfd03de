/* Builds and frees lists of named tensors. One thread at a time. */
#include "params/tensor_list.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/text.h"

void tensor_list_add(struct tensor_list *list, char *name, enum dtype dtype, struct shape shape,
                     void *data) {
    list->items = memory_grow(list->items, list->count, sizeof *list->items);
    list->items[list->count++] = (struct tensor){name, dtype, shape, data};
}

void tensor_list_extend(struct tensor_list *list, const struct tensor_list *more) {
    for (size_t i = 0; i < more->count; i++) {
        const struct tensor *tensor = &more->items[i];
        tensor_list_add(list, text_new("%s", tensor->name), tensor->dtype, tensor->shape,
                        tensor->data);
    }
}

void tensor_list_done(struct tensor_list *list) {
    for (size_t i = 0; i < list->count; i++)
        free((char *)list->items[i].name);
    free(list->items);
    *list = (struct tensor_list){0};
}

size_t tensor_size_bytes(const struct tensor *tensor) {
    return size_mul(shape_size(&tensor->shape), dtype_size(tensor->dtype));
}

bool tensor_is_like(const struct tensor *tensor, const struct tensor *other) {
    return other && other->dtype == tensor->dtype && shape_equal(&other->shape, &tensor->shape);
}
