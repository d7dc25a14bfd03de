/* Logits over a vocabulary for each position: y = x kernel + bias, where the kernel is the layer's
 * own [width, vocabulary] or an embedding's table [vocabulary, width], read the other way round.
 *
 * At the end of a model of tokens its passes do not run: token_loss.c does its work instead. */
#include "nn/layers/unembedding.h"

#include <string.h>

#include "base/memory.h"

enum {
    KERNEL,
    BIAS
};

enum {
    /* The logits' gradients are read in bands of this many ids, which stay in cache for all uses.
     */
    BAND_IDS = 256
};

struct unembedding {
    const char *tied;
    size_t vocabulary;
    bool use_bias;

    struct node *embedding; /* that `tied` names */
    size_t width;
};

#define AT(member) offsetof(struct unembedding, member)

static const struct key keys[] = {
    {"tied", KEY_TEXT, AT(tied), "the embedding layer whose table it shares", .max = 256},
    {"vocabulary", KEY_SIZE, AT(vocabulary), "the number of ids", .min = 1, .max = IDS_MAX},
    {"use_bias", KEY_BOOL, AT(use_bias), "whether a bias is added", .fallback = "false"},
    {0},
};

static bool find_embedding(struct node *node, struct node *const *earlier, struct error *error) {
    struct unembedding *layer = node->state;
    for (size_t i = 0; i < node->index; i++)
        if (earlier[i]->type == &embedding_layer && earlier[i]->vocabulary &&
            strcmp(earlier[i]->name, layer->tied) == 0)
            layer->embedding = earlier[i];
    if (!layer->embedding)
        return fail_key(error, node->path.text, "tied",
                        "no earlier embedding of \"inputs\" is named \"%s\"", layer->tied);
    if (layer->vocabulary && layer->vocabulary != layer->embedding->vocabulary)
        return fail_key(error, node->path.text, "vocabulary",
                        "is %zu, but the table of \"%s\" has %zu ids", layer->vocabulary,
                        layer->tied, layer->embedding->vocabulary);
    layer->vocabulary = layer->embedding->vocabulary;
    return true;
}

static bool look_back(struct node *node, struct node *const *earlier, struct error *error) {
    struct unembedding *layer = node->state;
    if (layer->tied)
        return find_embedding(node, earlier, error);
    if (!layer->vocabulary)
        layer->vocabulary = earlier[FIELD_LABELS]->field->ids;
    return layer->vocabulary ||
           fail_key(
               error, node->path.text, "vocabulary",
               "is required without \"tied\", since the data does not say how many ids it has");
}

static bool borrow_table(struct node *node, struct error *error) {
    const struct unembedding *layer = node->state;
    const struct param *table = layer->embedding->params[0];
    if (shape_last(&table->shape) != layer->width)
        return fail_key(error, node->path.text, "tied",
                        "\"%s\" has width %zu, but this layer's input has width %zu", layer->tied,
                        shape_last(&table->shape), layer->width);
    if (table->sparse)
        return fail_key(error, node->path.text, "tied",
                        "\"%s\" is sparse, but every step changes all rows of a tied table",
                        layer->tied);
    node_borrow_param(node, layer->embedding, 0);
    return true;
}

static bool build(struct node *node, struct param_list *params, struct error *error) {
    struct unembedding *layer = node->state;
    node->shape = node->inputs[0]->shape;
    layer->width = shape_last(&node->shape);
    node->shape.rank = size_max(node->shape.rank, 1);
    node->shape.dims[node->shape.rank - 1] = layer->vocabulary;
    if (!layer->tied)
        node_add_param(node, params, "kernel", (struct shape){2, {layer->width, layer->vocabulary}},
                       INIT_LECUN_NORMAL)
            ->may_be_narrow = true;
    else if (!borrow_table(node, error))
        return false;
    if (layer->use_bias)
        node_add_param(node, params, "bias", (struct shape){1, {layer->vocabulary}}, INIT_ZEROS);
    return true;
}

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    const struct unembedding *layer = node->state;
    schedule->flops = 2.0 * (double)node_size(node->inputs[0]) * (double)layer->vocabulary;
    schedule->scratch_bytes = param_matmul_scratch_bytes(node->params[KERNEL]);
    schedule->backward_reads = READS_X;
}

static size_t kernel_stride(const struct unembedding *layer) {
    return layer->tied ? layer->width : layer->vocabulary;
}

struct matmul unembedding_logits(const struct node *node, const struct positions *at) {
    const struct unembedding *layer = node->state;
    const struct matmul product = {
        .m = at->count,
        .n = layer->vocabulary,
        .k = layer->width,
        .c = at->logits,
        .c_stride = at->stride,
        .a = at->x,
        .a_stride = layer->width,
        .b_stride = kernel_stride(layer),
        .transpose_b = layer->tied,
        .bias = layer->use_bias ? node->params[BIAS]->value : NULL,
    };
    return matmul_by_param(product, node->params[KERNEL], 0);
}

struct matmul unembedding_dx(const struct node *node, float *dx, const struct positions *at,
                             struct slice ids) {
    const struct unembedding *layer = node->state;
    const struct matmul product = {
        .m = at->count,
        .n = layer->width,
        .k = ids.count,
        .c = dx,
        .c_stride = layer->width,
        .a = at->logits + ids.first,
        .a_stride = at->stride,
        .b_stride = kernel_stride(layer),
        .transpose_b = !layer->tied,
        .accumulate = ids.first > 0,
    };
    return matmul_by_param(product, node->params[KERNEL],
                           ids.first * (layer->tied ? layer->width : 1));
}

struct matmul unembedding_dkernel(const struct node *node, float *gradient,
                                  const struct positions *at, struct slice ids) {
    const struct unembedding *layer = node->state;
    const size_t first = ids.first, count = ids.count;
    const float *dy = at->logits + first;
    const bool tied = layer->tied;
    return (struct matmul){
        .m = tied ? count : layer->width,
        .n = tied ? layer->width : count,
        .k = at->count,
        .c = gradient + first * (tied ? layer->width : 1),
        .c_stride = kernel_stride(layer),
        .a = tied ? dy : at->x,
        .a_stride = tied ? at->stride : layer->width,
        .transpose_a = true,
        .b = tied ? at->x : dy,
        .b_stride = tied ? layer->width : at->stride,
        .accumulate = true,
    };
}

void unembedding_differentiate(const struct node *node, float *dx, const struct positions *at,
                               const struct call *call) {
    const struct unembedding *layer = node->state;
    for (size_t first = 0; first < layer->vocabulary; first += BAND_IDS) {
        size_t count = size_min(layer->vocabulary - first, BAND_IDS);
        if (dx) {
            struct matmul product = unembedding_dx(node, dx, at, (struct slice){first, count});
            call->kernels->matmul(&product, call->scratch);
        }
        if (call->gradients[KERNEL]) {
            struct matmul product = unembedding_dkernel(node, call->gradients[KERNEL], at,
                                                        (struct slice){first, count});
            call->kernels->matmul(&product, call->scratch);
        }
        if (call->gradients[BIAS])
            call->kernels->sum_rows(call->gradients[BIAS] + first, at->logits + first, at->count,
                                    count, at->stride, true);
    }
}

static struct positions all_positions(const struct node *node, const struct call *call,
                                      float *logits) {
    size_t vocabulary = shape_last(&node->shape);
    return (struct positions){call->rows * node_size(node) / vocabulary, call->x[0], logits,
                              vocabulary};
}

static void forward(const struct node *node, const struct call *call) {
    struct positions at = all_positions(node, call, call->y);
    struct matmul product = unembedding_logits(node, &at);
    call->kernels->matmul(&product, call->scratch);
}

static void backward(const struct node *node, const struct call *call) {
    struct positions at = all_positions(node, call, call->dy);
    unembedding_differentiate(node, call->dx[0], &at, call);
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const char *kernel = onnx_weight(b, node->params[KERNEL]);
    const char *y = onnx_op(b, "MatMul", x[0],
                            node->borrowed_params ? onnx_transpose(b, kernel, 1, 0) : kernel);
    return node->param_count > 1 ? onnx_op(b, "Add", y, onnx_weight(b, node->params[BIAS])) : y;
}

const struct layer_type unembedding_layer = {
    .name = "unembedding",
    .keys = keys,
    .state_size = sizeof(struct unembedding),
    .look_back = look_back,
    .build = build,
    .write_onnx = write_onnx,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};
