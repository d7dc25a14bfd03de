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
    const size_t width = shape_last(&node->shape);
    for (size_t i = 0; i < lora->count; i++) {
        struct adapter *adapter = &lora->adapters[i];
        const char *name = adapter->name.text;
        adapter->units = (struct slice){adapter->shares.first * width / lora->shares,
                                        adapter->shares.count * width / lora->shares};
        struct param *a = param_list_add(
            params, name, "lora_a", (struct shape){2, {lora->features, lora->rank}}, INIT_NORMAL);
        a->deviation = 1 / sqrt(3.0 * (double)lora->features); /* that of PEFT's uniform values */
        node->params[node->param_count++] = a;
        node->params[node->param_count++] =
            param_list_add(params, name, "lora_b",
                           (struct shape){2, {lora->rank, adapter->units.count}}, INIT_ZEROS);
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
    for (size_t i = 0; i < node->param_count; i++)
        schedule->flops += 2.0 * (double)node_length(node) * (double)node->params[i]->size;
    schedule->saved_bytes = middles * sizeof(float);
    schedule->scratch_bytes =
        (MATMUL_SCRATCH_FLOATS + CHUNK_POSITIONS * middle_width(lora)) * sizeof(float);
    schedule->backward_reads = READS_X;
    schedule->unread_inputs = 1U << DENSE_Y;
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
    size_t index, positions, units;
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
    multiply(call, y, view->middle, view->b, (size_t[]){view->positions, view->units, lora->rank},
             true);
}

static void backward_adapter(const struct node *node, const struct call *call,
                             const struct adapter_view *view) {
    const struct lora *lora = node->state;
    const size_t positions = view->positions;
    const struct operand dy = {call->dy + view->y_at, shape_last(&node->shape)};
    const struct operand da = {call->gradients[2 * view->index], lora->rank};
    const struct operand db = {call->gradients[2 * view->index + 1], view->units};
    const struct operand dmiddle = view->spare;
    multiply(call, dmiddle, dy, transpose(view->b), (size_t[]){positions, lora->rank, view->units},
             false);
    scale(dmiddle, positions, lora);
    if (db.values)
        multiply(call, db, transpose(view->middle), dy,
                 (size_t[]){lora->rank, view->units, positions}, true);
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
                .units = lora->adapters[i].units.count,
                .a = {node->params[2 * i]->value, lora->rank},
                .b = {node->params[2 * i + 1]->value, lora->adapters[i].units.count},
                .x = {call->x[DENSE_X] + first * lora->features, lora->features},
                .middle = {middles + i * lora->rank, width},
                .spare = {spare, width},
                .x_at = first * lora->features,
                .y_at = first * shape_last(&node->shape) + lora->adapters[i].units.first,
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
    const size_t width = shape_last(&node->shape);
    const char *parts[2 * PROJECTIONS_MAX + 1];
    size_t count = 0, done = 0;
    for (size_t i = 0; i < lora->count; i++) {
        const struct slice units = lora->adapters[i].units;
        if (done < units.first)
            parts[count++] = onnx_slice(b, x[DENSE_Y], done, units.first - done);
        const char *middle = onnx_op(b, "MatMul", x[DENSE_X], onnx_weight(b, node->params[2 * i]));
        middle = onnx_op(b, "Mul", middle, onnx_float(b, lora->factor));
        const char *change = onnx_op(b, "MatMul", middle, onnx_weight(b, node->params[2 * i + 1]));
        parts[count++] =
            onnx_op(b, "Add", onnx_slice(b, x[DENSE_Y], units.first, units.count), change);
        done = units.first + units.count;
    }
    if (done < width)
        parts[count++] = onnx_slice(b, x[DENSE_Y], done, width - done);
    return onnx_concat(b, parts, count);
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

static const char *stem_of(const struct node *part) {
    return strrchr(part->name, '/') + 1;
}

struct node *lora_attach(const struct assembly *assembly, struct node *dense,
                         const struct projection_share *projections, size_t count) {
    const struct lora_settings *settings = &assembly->graph->tuning.lora;
    struct lora lora = {0};
    for (size_t i = 0; i < count; lora.shares += projections[i++].shares) {
        const struct key_path name = key_path("%s/%s", assembly->name, projections[i].name);
        if (graph_adapts(assembly->graph, name.text))
            lora.adapters[lora.count++] =
                (struct adapter){name, {lora.shares, projections[i].shares}};
    }
    if (lora.count == 0)
        return dense;
    lora.rank = settings->rank;
    lora.factor = (float)(settings->alpha / (double)settings->rank);

    const char *stem = stem_of(dense);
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

struct node *lora_attach_whole(const struct assembly *assembly, struct node *dense) {
    return lora_attach(assembly, dense, &(struct projection_share){stem_of(dense), 1}, 1);
}
