/* Multi-head self-attention: a dense layer makes the queries, keys and values, a core mixes the
 * positions, and another dense layer mixes the heads. */
#include "base/memory.h"
#include "nn/layers/sequence.h"

static struct attention shape_of(const struct node *node) {
    const struct attention_settings *settings = node->state;
    return (struct attention){
        .positions = node->shape.dims[0],
        .heads = settings->heads,
        .depth = node->shape.dims[1] / settings->heads,
        .causal = settings->causal,
    };
}

static bool build(struct node *node, struct param_list *params, struct error *error) {
    (void)params;
    const struct attention_settings *settings = node->state;
    const struct node *qkv = node->inputs[0];
    node->shape = qkv->inputs[0]->shape;
    if (!sequence_check(node, "attention", &node->shape, error))
        return false;
    if (node->shape.dims[1] % settings->heads != 0)
        return fail_key(error, node->path.text, "heads", "must divide the width, which is %zu",
                        node->shape.dims[1]);
    struct attention shape = shape_of(node);
    node->flops = 4.0 * (double)node_size(node) * (double)shape.positions;
    node->saved_bytes = attention_saved_floats(&shape) * sizeof(float);
    node->scratch_bytes = attention_scratch_floats(&shape) * sizeof(float);
    node->id_inputs = settings->mask_padding << 1;
    node->backward_reads = READS_X | READS_Y;
    return true;
}

static void forward(const struct node *node, const struct call *call) {
    struct attention shape = shape_of(node);
    size_t size = node_size(node);
    for (size_t row = 0; row < call->rows; row++) {
        float *saved =
            call->saved ? (float *)call->saved + row * attention_saved_floats(&shape) : NULL;
        shape.ids = sequence_ids(node, call, row);
        call->kernels->attention_forward(call->y + row * size, saved,
                                         call->x[0] + row * ATTENTION_PARTS * size, &shape,
                                         call->scratch);
    }
}

static void backward(const struct node *node, const struct call *call) {
    struct attention shape = shape_of(node);
    size_t size = node_size(node);
    for (size_t row = 0; row < call->rows; row++) {
        struct attention_gradients gradients = {
            .dqkv = call->dx[0] + row * ATTENTION_PARTS * size,
            .dy = call->dy + row * size,
            .qkv = call->x[0] + row * ATTENTION_PARTS * size,
            .y = call->y + row * size,
            .saved = (const float *)call->saved + row * attention_saved_floats(&shape),
        };
        shape.ids = sequence_ids(node, call, row);
        call->kernels->attention_backward(&gradients, &shape, call->scratch);
    }
}

const struct layer_type attention_core_layer = {
    .name = "attention_core",
    .state_size = sizeof(struct attention_settings),
    .build = build,
    .passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};

struct node *attention_assemble(const struct assembly *assembly, struct node *sequence,
                                const struct attention_settings *settings) {
    struct node *qkv = assembly_add_dense(assembly, "qkv", sequence, sequence, ATTENTION_PARTS);
    struct node *core = assembly_add(assembly, "core", &attention_core_layer, qkv, NULL);
    *(struct attention_settings *)core->state = *settings;
    if (settings->mask_padding)
        core->inputs[core->input_count++] = assembly->graph->inputs;
    return assembly_add_dense(assembly, "out", core, sequence, 1);
}

static struct node *expand(const struct assembly *assembly, const struct node *node) {
    return attention_assemble(assembly, node->inputs[0], node->state);
}

static const struct key keys[] = {ATTENTION_KEYS, {0}};

const struct layer_type attention_layer = {
    .name = "attention",
    .keys = keys,
    .state_size = sizeof(struct attention_settings),
    .expand = expand,
    .build = composite_build,
};
