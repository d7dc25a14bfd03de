/* A network's state as named tensors. All of it is in host memory, laid out as in a file, so the
 * handle of a tensor is the address of its values. */
#include <string.h>

#include "base/text.h"
#include "engine/network/network.h"

void network_list_state(const struct engine *engine, enum state_part part,
                        struct tensor_list *list) {
    const struct network *network = network_of(engine);
    const struct param_list *params = &network->graph->params;
    switch (part) {
    case STATE_WEIGHTS:
        for (size_t i = 0; i < params->count; i++) {
            const struct param *param = params->items[i];
            tensor_list_add(list, text_new("%s", param->name), DTYPE_F32, param->shape,
                            weight_average_of(&network->average, param));
        }
        break;
    case STATE_OPTIMIZER:
        optimizer_list_state(network->optimizer, list);
        weight_average_list_updated(&network->average, list);
        break;
    case STATE_AUXILIARY:
        optimizer_list_loss_scale(network->optimizer, list);
        break;
    }
}

bool network_set_tensor(struct engine *engine, const struct tensor *tensor,
                        const struct tensor_writer *writer, struct error *error) {
    struct network *network = network_of(engine);
    model_note_new_weights(network->model);
    frozen_cache_clear(&network->frozen);
    if (!writer->write(writer->context, tensor->data, error))
        return false;
    weight_average_adopt(&network->average, tensor->data);
    return true;
}

static bool has_param(const struct node *node, const char *name) {
    for (size_t i = 0; i < node->param_count; i++)
        if (strcmp(node->params[i]->name, name) == 0)
            return true;
    return false;
}

static bool is_embedding(const struct graph *graph, const char *name) {
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i]->type == &embedding_layer && has_param(graph->nodes[i], name))
            return true;
    return false;
}

/* The head is the last layer that makes the outputs, and any after it that treat each by itself. */
static bool is_in_head(const struct graph *graph, const char *name) {
    for (const struct node *node = graph->output; node->input_count == 1; node = node->inputs[0]) {
        if (has_param(node, name))
            return node->type != &embedding_layer;
        if (node->type == &dense_layer || node->type == &conv2d_layer ||
            node->type == &unembedding_layer)
            break;
    }
    return false;
}

static bool is_frozen(const struct param_list *params, const char *name) {
    for (size_t i = 0; i < params->count; i++)
        if (strcmp(params->items[i]->name, name) == 0)
            return params->items[i]->role == PARAM_FROZEN;
    return false;
}

struct weight_role network_weight_role(const struct engine *engine, const char *name) {
    const struct graph *graph = network_of(engine)->graph;
    return (struct weight_role){is_in_head(graph, name), is_embedding(graph, name),
                                is_frozen(&graph->params, name)};
}
