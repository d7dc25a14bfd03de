/* A layer that a program defines through the public API. It is a tiled node with a single
 * tile, so it gets the whole batch between two barriers, on the thread that runs the task, and need
 * know nothing of threads. */
#include <string.h>

#include "base/memory.h"
#include "nn/layer.h"
#include "public/task.h"

struct own_layer {
    struct addition addition;
    struct layer_type type;
    traind_build_fn *build;
    traind_forward_fn *forward;
    traind_backward_fn *backward;
};

struct traind_layer {
    const struct node *node;
    float *gradients[NODE_PARAMS_MAX];

    /* Set only while the layer is being built. */
    struct node *building;
    struct param_list *params;
    const char *mistake;
};

static const struct own_layer *own_of(const struct node *node) {
    return OWNER_OF(node->type, const struct own_layer, type);
}

size_t traind_layer_input_shape(const traind_layer *layer, const size_t **dims) {
    *dims = layer->node->inputs[0]->shape.dims;
    return layer->node->inputs[0]->shape.rank;
}

void traind_layer_set_output_shape(traind_layer *layer, size_t rank, const size_t *dims) {
    if (!shape_from_dims(&layer->building->shape, rank, dims))
        layer->mistake = "its output needs 1 to 8 dimensions, none of them 0";
}

static bool has_param(const struct node *node, const char *name) {
    for (size_t i = 0; i < node->param_count; i++)
        if (strcmp(strchr(node->params[i]->name, '/') + 1, name) == 0)
            return true;
    return false;
}

void traind_layer_add_param(traind_layer *layer, const char *name, size_t rank, const size_t *dims,
                            traind_init init) {
    static const enum param_init inits[] = {
        [TRAIND_INIT_ZEROS] = INIT_ZEROS,
        [TRAIND_INIT_ONES] = INIT_ONES,
        [TRAIND_INIT_LECUN_NORMAL] = INIT_LECUN_NORMAL,
    };
    struct shape shape;
    struct error error;
    if (layer->node->param_count == NODE_PARAMS_MAX)
        layer->mistake = "it has too many parameters";
    else if (!keys_check_name(name, "", &error) || has_param(layer->node, name))
        layer->mistake = "each parameter needs its own name, of letters, digits, \"_\" and \"-\"";
    else if (!shape_from_dims(&shape, rank, dims) || (size_t)init >= COUNT_OF(inits))
        layer->mistake = "a parameter needs 1 to 8 dimensions, none of them 0, and a known init";
    else
        node_add_param(layer->building, layer->params, name, shape, inits[init]);
}

const float *traind_layer_param(const traind_layer *layer, size_t index) {
    return index < layer->node->param_count ? layer->node->params[index]->value : NULL;
}

float *traind_layer_gradient(const traind_layer *layer, size_t index) {
    return index < NODE_PARAMS_MAX ? layer->gradients[index] : NULL;
}

static bool own_build(struct node *node, struct param_list *params, struct error *error) {
    const struct own_layer *own = own_of(node);
    traind_layer layer = {node, .building = node, .params = params};
    node->shape = node->inputs[0]->shape;
    const char *refusal = own->build(own->addition.context, &layer);
    if (refusal || layer.mistake)
        return fail_key(error, node->path.text, "", "%s: %s", node->type->name,
                        refusal ? refusal : layer.mistake);
    return true;
}

/* Nothing is known of what the program does. */
static bool varies(const struct node *node) {
    (void)node;
    return true;
}

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    schedule->tilings[PASS_FORWARD] = schedule->tilings[PASS_BACKWARD] =
        (struct tiling){{"by weights"}};
    schedule->backward_reads = READS_X;
    schedule->mixes_rows = true;
    schedule->streamed_gradients = (1U << node->param_count) - 1;
    for (size_t i = 0; i < node->param_count; i++)
        arena_reserve(&schedule->scratch_bytes, size_mul(node->params[i]->size, sizeof(float)));
}

static size_t tiles(const struct node *node, enum pass pass, const struct call *call) {
    (void)node, (void)pass, (void)call;
    return 1;
}

static void own_forward(const struct node *node, const struct call *call) {
    const struct own_layer *own = own_of(node);
    own->forward(own->addition.context, &(traind_layer){node}, call->y, call->x[0], call->rows);
}

static void own_backward(const struct node *node, const struct call *call) {
    const struct own_layer *own = own_of(node);
    traind_layer layer = {node};
    size_t used = 0;
    for (size_t i = 0; i < node->param_count; i++) {
        size_t bytes = node->params[i]->size * sizeof(float);
        if (node->params[i]->role == PARAM_TRAINED)
            layer.gradients[i] =
                memset((char *)call->scratch + arena_reserve(&used, bytes), 0, bytes);
    }
    own->backward(own->addition.context, &layer, call->dx[0], call->dy, call->x[0], call->rows);
    const struct gradient_sink *sink = &call->batch->sink;
    for (size_t i = 0; i < node->param_count; i++)
        if (layer.gradients[i])
            sink->take(sink->context, node->params[i], 0, node->params[i]->size,
                       layer.gradients[i]);
}

traind_status traind_task_add_layer(traind_task *task, const char *name, traind_build_fn *build,
                                    traind_forward_fn *forward, traind_backward_fn *backward,
                                    void *context) {
    struct own_layer *own = task_add(task, EXTENSION_LAYER, name, build && forward && backward,
                                     context, sizeof *own, offsetof(struct own_layer, type));
    if (!own)
        return task_fail(task);
    own->type = (struct layer_type){
        .name = own->addition.name,
        .activates = true,
        .build = own_build,
        .varies = varies,
        .cpu.schedule = schedule_node,
        .cpu.tiles = tiles,
        .cpu.passes = {[PASS_FORWARD] = own_forward, [PASS_BACKWARD] = own_backward},
    };
    own->build = build;
    own->forward = forward;
    own->backward = backward;
    return TRAIND_OK;
}
