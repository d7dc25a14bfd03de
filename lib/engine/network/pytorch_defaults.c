/* Where our defaults, which are Flax's, differ from PyTorch's. No weight shows such a difference,
 * so a spec that was copied from a PyTorch model would load and then give other results. */
#include "base/name_list.h"
#include "base/warnings.h"
#include "engine/network/network.h"
#include "nn/layers/window.h"

/* An even window has no usual padding in PyTorch. */
static bool is_off_centre(size_t size, size_t stride, size_t before) {
    return stride > 1 && size % 2 == 1 && before != size / 2;
}

static bool pads_unlike_half(const struct node *node) {
    if (node->type != &conv2d_layer && node->type != &max_pool_layer &&
        node->type != &avg_pool_layer)
        return false;
    const struct sliding *sliding = node->state;
    const struct window *w = &sliding->window;
    return sliding->padding == PADDING_SAME && (is_off_centre(w->size_h, w->stride_h, w->pad_top) ||
                                                is_off_centre(w->size_w, w->stride_w, w->pad_left));
}

static bool has_default_epsilon(const struct node *node) {
    const json_t *epsilon = json_object_get(node->json, "epsilon");
    return (node->type == &layer_norm_layer && json_number_value(epsilon) == 1e-6) ||
           (node->type == &transformer_block_layer && !epsilon);
}

static bool is_tanh_gelu(const struct node *node) {
    return node->type == &gelu_layer;
}

static bool has_default_norm_order(const struct node *node) {
    return node->type == &transformer_block_layer && !json_object_get(node->json, "post_norm");
}

static const struct unlike_default {
    bool (*applies)(const struct node *node);
    const char *difference;
} unlike_defaults[] = {
    {pads_unlike_half, "with a stride above 1, the padding \"same\" puts the windows elsewhere "
                       "than PyTorch's usual padding, which is \"half\""},
    {has_default_epsilon,
     "the epsilon is 1e-6, and that of PyTorch's LayerNorm is 1e-5 by default"},
    {is_tanh_gelu,
     "gelu is the approximation with tanh, and PyTorch's GELU is gelu_erf by default"},
    {has_default_norm_order,
     "each norm comes before its branch unless post_norm is true, and in "
     "PyTorch's TransformerEncoderLayer after its sum unless norm_first is"},
};

void network_warn_of_pytorch(const struct graph *graph, json_t *warnings) {
    for (size_t i = 0; i < COUNT_OF(unlike_defaults); i++) {
        struct name_list layers = {0};
        for (size_t j = 0; j < graph->node_count; j++)
            if (unlike_defaults[i].applies(graph->nodes[j]))
                name_list_add(&layers, graph->nodes[j]->name);
        if (layers.count)
            warnings_add(warnings, "model: check %s against the PyTorch model: %s", layers.text,
                         unlike_defaults[i].difference);
    }
}
