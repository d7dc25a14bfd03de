/* A network's state as named tensors. All of it is in host memory, laid out as in a file, so the
 * handle of a tensor is the address of its values. A narrow weight's is that of its halves, and it
 * is float32 to all that is outside the engine. */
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
            void *handle = param->halves.bits;
            tensor_list_add(list, text_new("%s", param->name), DTYPE_F32, param->shape,
                            handle ? handle : weight_average_of(&network->average, param));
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

/* The narrow weight that a tensor is, or NULL. */
static const struct param *find_narrow(const struct network *network, const struct tensor *tensor) {
    const struct param_list *params = &network->graph->params;
    for (size_t i = 0; network->graph->tuning.frozen_dtype && i < params->count; i++)
        if (params->items[i]->is_narrow && params->items[i]->halves.bits == tensor->data)
            return params->items[i];
    return NULL;
}

bool network_get_tensor(const struct engine *engine, const struct tensor *tensor,
                        size_t offset_bytes, size_t size_bytes, void *out, struct error *error) {
    const struct param *param = find_narrow(network_of(engine), tensor);
    if (!param)
        return engine_get_host_tensor(engine, tensor, offset_bytes, size_bytes, out, error);
    kernels_best()->widen(out, param->halves.bits + offset_bytes / sizeof(float),
                          size_bytes / sizeof(float), param->halves.format);
    return true;
}

size_t network_staging_bytes(const struct network *network) {
    const struct param_list *params = &network->graph->params;
    size_t floats = 0;
    for (size_t i = 0; i < params->count; i++)
        floats = size_max(floats, params->items[i]->is_narrow ? params->items[i]->size : 0);
    return floats * sizeof(float);
}

bool network_narrow(const struct network *network, const struct param *param, const float *values,
                    struct error *error) {
    enum {
        BLOCK = 4096
    };
    bool is_exact = true;
    for (size_t first = 0; first < param->size; first += BLOCK) {
        const size_t count = size_min(param->size - first, BLOCK);
        float rounded[BLOCK];
        uint16_t unkept[BLOCK], *bits = param->halves.bits ? param->halves.bits + first : unkept;
        memcpy(rounded, values + first, count * sizeof *values);
        kernels_best()->narrow(bits, rounded, count, param->halves.format);
        /* NOLINTNEXTLINE(bugprone-suspicious-memory-comparison,cert-*): the bits are meant */
        is_exact &= memcmp(rounded, values + first, count * sizeof *values) == 0;
    }
    if (is_exact)
        return true;
    error_set_key(error, "model", "frozen_dtype", "is \"%s\", which would round the values of %s",
                  frozen_dtype_names[network->graph->tuning.frozen_dtype], param->name);
    return fail_hint(error, "set it to \"float32\"");
}

static bool set_narrow(const struct network *network, const struct param *param,
                       const struct tensor_writer *writer, struct error *error) {
    struct arena staging;
    if (!arena_init(&staging, param->size * sizeof(float), param->name, error))
        return false;
    float *values = (float *)staging.base;
    if (writer->partial)
        kernels_best()->widen(values, param->halves.bits, param->size, param->halves.format);
    const bool ok = writer->write(writer->context, values, error) &&
                    network_narrow(network, param, values, error);
    arena_done(&staging);
    return ok;
}

bool network_set_tensor(struct engine *engine, const struct tensor *tensor,
                        const struct tensor_writer *writer, struct error *error) {
    struct network *network = network_of(engine);
    model_note_new_weights(network->model);
    frozen_cache_clear(&network->frozen);
    const struct param *narrow = find_narrow(network, tensor);
    if (narrow)
        return set_narrow(network, narrow, writer, error);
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
