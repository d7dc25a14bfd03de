/* LoRA (Hu et al., 2021): y = dense(x) + alpha / rank * x a b, where a is [features, rank] and b is
 * [rank, units]. b starts at zero, so the model starts as it was. The node reads the dense layer's
 * output and its input. It has a pair of parameters for each projection that it adapts. */
#include "nn/layers/lora.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "nn/layers/states.h"

enum {
    CHUNK_POSITIONS = 256
};

static bool build(struct node *node, struct param_list *params, struct error *error) {
    (void)error;
    struct lora *lora = node->state;
    node->shape = node->inputs[DENSE_Y]->shape;
    lora->features = shape_last(&node->inputs[DENSE_X]->shape);
    lora->units = shape_last(&node->shape) / lora->projection_count;
    for (size_t i = 0; i < lora->count; i++) {
        const char *name = lora->adapters[i].name.text;
        struct param *a = param_list_add(
            params, name, "lora_a", (struct shape){2, {lora->features, lora->rank}}, INIT_NORMAL);
        a->deviation = 1 / sqrt(3.0 * (double)lora->features); /* that of PEFT's uniform values */
        node->params[node->param_count++] = a;
        node->params[node->param_count++] = param_list_add(
            params, name, "lora_b", (struct shape){2, {lora->rank, lora->units}}, INIT_ZEROS);
    }
    return true;
}

/* The middle of each adapter, factor * x a, is saved. */
static size_t middle_width(const struct lora *lora) {
    return lora->count * lora->rank;
}

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    const struct lora *lora = node->state;
    const size_t middles = node_length(node) * middle_width(lora);
    schedule->flops = 2.0 * (double)middles * (double)(lora->features + lora->units);
    schedule->saved_bytes = middles * sizeof(float);
    schedule->scratch_bytes =
        (MATMUL_SCRATCH_FLOATS + CHUNK_POSITIONS * middle_width(lora)) * sizeof(float);
    schedule->backward_reads = READS_X;
    schedule->dx_is_dy = true;
}

/* A matrix in memory, or its transpose. */
struct operand {
    const float *values;
    size_t stride;
    bool transposed;
};

static struct operand transpose(struct operand matrix) {
    return (struct operand){matrix.values, matrix.stride, true};
}

/* c[m, n] = a[m, k] b[k, n], or += with `accumulate`. */
static void multiply(const struct call *call, struct operand c, struct operand a, struct operand b,
                     const size_t mnk[3], bool accumulate) {
    const struct matmul product = {
        .m = mnk[0],
        .n = mnk[1],
        .k = mnk[2],
        .c = (float *)c.values,
        .a = a.values,
        .b = b.values,
        .c_stride = c.stride,
        .a_stride = a.stride,
        .b_stride = b.stride,
        .transpose_a = a.transposed,
        .transpose_b = b.transposed,
        .accumulate = accumulate,
    };
    call->kernels->matmul(&product, call->scratch);
}

/* One adapter at some of a call's positions. */
struct adapter_view {
    size_t index, positions;
    struct operand a, b, x, middle;
    struct operand spare; /* room like the middle's */
    size_t x_at, y_at;
};

static void scale(struct operand middle, size_t positions, const struct lora *lora) {
    for (size_t i = 0; i < positions; i++)
        for (size_t j = 0; j < lora->rank; j++)
            ((float *)middle.values)[i * middle.stride + j] *= lora->factor;
}

static void forward_adapter(const struct node *node, const struct call *call,
                            const struct adapter_view *view) {
    const struct lora *lora = node->state;
    const struct operand y = {call->y + view->y_at, shape_last(&node->shape)};
    multiply(call, view->middle, view->x, view->a,
             (size_t[]){view->positions, lora->rank, lora->features}, false);
    scale(view->middle, view->positions, lora);
    multiply(call, y, view->middle, view->b, (size_t[]){view->positions, lora->units, lora->rank},
             true);
}

static void backward_adapter(const struct node *node, const struct call *call,
                             const struct adapter_view *view) {
    const struct lora *lora = node->state;
    const size_t positions = view->positions;
    const struct operand dy = {call->dy + view->y_at, shape_last(&node->shape)};
    const struct operand da = {call->gradients[2 * view->index], lora->rank};
    const struct operand db = {call->gradients[2 * view->index + 1], lora->units};
    const struct operand dmiddle = view->spare;
    multiply(call, dmiddle, dy, transpose(view->b), (size_t[]){positions, lora->rank, lora->units},
             false);
    scale(dmiddle, positions, lora);
    if (db.values)
        multiply(call, db, transpose(view->middle), dy,
                 (size_t[]){lora->rank, lora->units, positions}, true);
    if (da.values)
        multiply(call, da, transpose(view->x), dmiddle,
                 (size_t[]){lora->features, lora->rank, positions}, true);
    if (call->dx[DENSE_X])
        multiply(call, (struct operand){call->dx[DENSE_X] + view->x_at, lora->features}, dmiddle,
                 transpose(view->a), (size_t[]){positions, lora->features, lora->rank},
                 view->index > 0);
}

static void visit_adapters(const struct node *node, const struct call *call,
                           void (*visit)(const struct node *node, const struct call *call,
                                         const struct adapter_view *view)) {
    const struct lora *lora = node->state;
    const size_t width = middle_width(lora);
    const float *spare = (const float *)call->scratch + MATMUL_SCRATCH_FLOATS;
    for (size_t first = 0; first < call->positions; first += CHUNK_POSITIONS) {
        const float *middles = call->saved ? (const float *)call->saved + first * width : spare;
        for (size_t i = 0; i < lora->count; i++) {
            const struct adapter_view view = {
                .index = i,
                .positions = size_min(call->positions - first, CHUNK_POSITIONS),
                .a = {node->params[2 * i]->value, lora->rank},
                .b = {node->params[2 * i + 1]->value, lora->units},
                .x = {call->x[DENSE_X] + first * lora->features, lora->features},
                .middle = {middles + i * lora->rank, width},
                .spare = {spare, width},
                .x_at = first * lora->features,
                .y_at =
                    first * shape_last(&node->shape) + lora->adapters[i].projection * lora->units,
            };
            visit(node, call, &view);
        }
    }
}

static void forward(const struct node *node, const struct call *call) {
    memcpy(call->y, call->x[DENSE_Y], call_size(call, node) * sizeof(float));
    visit_adapters(node, call, forward_adapter);
}

static void backward(const struct node *node, const struct call *call) {
    visit_adapters(node, call, backward_adapter);
}

static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const struct lora *lora = node->state;
    const char *parts[PROJECTIONS_MAX];
    for (size_t i = 0; i < lora->projection_count; i++)
        parts[i] = onnx_slice(b, x[DENSE_Y], i * lora->units, lora->units);
    for (size_t i = 0; i < lora->count; i++) {
        const char *middle = onnx_op(b, "MatMul", x[DENSE_X], onnx_weight(b, node->params[2 * i]));
        middle = onnx_op(b, "Mul", middle, onnx_float(b, lora->factor));
        const char *change = onnx_op(b, "MatMul", middle, onnx_weight(b, node->params[2 * i + 1]));
        const size_t projection = lora->adapters[i].projection;
        parts[projection] = onnx_op(b, "Add", parts[projection], change);
    }
    return onnx_concat(b, parts, lora->projection_count);
}

const struct layer_type lora_layer = {
    .name = "lora",
    .state_size = sizeof(struct lora),
    .build = build,
    .write_onnx = write_onnx,
    .cpu.by_position = true,
    .cpu.schedule = schedule_node,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};

struct node *lora_attach(const struct assembly *assembly, struct node *dense,
                         const char *const *projections, size_t count) {
    const struct lora_settings *settings = &assembly->graph->tuning.lora;
    struct lora lora = {.projection_count = count};
    for (size_t i = 0; i < count; i++) {
        const struct key_path name = key_path("%s/%s", assembly->name, projections[i]);
        if (graph_adapts(assembly->graph, name.text))
            lora.adapters[lora.count++] = (struct adapter){name, i};
    }
    if (lora.count == 0)
        return dense;
    lora.rank = settings->rank;
    lora.factor = (float)(settings->alpha / (double)settings->rank);

    const char *stem = strrchr(dense->name, '/') + 1;
    struct node *x = dense->inputs[0];
    if (settings->dropout > 0)
        x = assembly_add(assembly, key_path("%s_lora_dropout", stem).text, &dropout_layer, x,
                         json_pack("{s:f}", "rate", settings->dropout));
    struct node *node =
        assembly_add(assembly, key_path("%s_lora", stem).text, &lora_layer, dense, NULL);
    node->inputs[node->input_count++] = x;
    *(struct lora *)node->state = lora;
    return node;
}
