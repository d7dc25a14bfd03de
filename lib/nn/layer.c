/* The table of layers, and the operations that several of them have in common. */
#include "nn/layer.h"

#include "base/memory.h"

#define ADDRESS_OF(layer) &(layer),

static const struct layer_type *const layer_types[] = {LAYER_LIST(ADDRESS_OF)};

const struct layer_type *layer_type_at(size_t index) {
    return index < COUNT_OF(layer_types) ? layer_types[index] : NULL;
}

bool layer_build_same_shape(struct node *node, struct param_list *params, struct error *error) {
    (void)params, (void)error;
    node->shape = node->inputs[0]->shape;
    return true;
}

const char *layer_write_identity(struct onnx_builder *b, const struct node *node,
                                 const char *const *x) {
    (void)b, (void)node;
    return x[0];
}
