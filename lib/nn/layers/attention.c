/* Multi-head self-attention: a dense layer makes the queries, keys and values, a core mixes the
 * positions, and another dense layer mixes the heads. attention_heads.c has what may come between
 * the first two. */
#include "nn/layers/attention.h"

#include <float.h>
#include <math.h>

#include "base/memory.h"
#include "nn/layers/attention_tiles.h"
#include "nn/layers/lora.h"

/* Of a wide backward pass. */
enum {
    ROUND_PIECES,
    ROUND_SUMS,
};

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
    node->shape = node->inputs[0]->shape;
    node->shape.dims[node->shape.rank - 1] /= ATTENTION_PARTS;
    if (!sequence_check(node, "attention", &node->shape, error))
        return false;
    if (node->shape.dims[1] % settings->heads != 0)
        return fail_key(error, node->path.text, "heads", "must divide the width, which is %zu",
                        node->shape.dims[1]);
    node->id_inputs = settings->mask_padding << 1;
    return true;
}

static unsigned sequence_use(const struct node *node) {
    const struct attention_settings *settings = node->state;
    return PACKS_ROWS | SEES_EARLIER | (settings->causal ? 0 : SEES_LATER) |
           (settings->mask_padding ? 0 : SEES_PADDING);
}

static void schedule_node(const struct node *node, struct node_schedule *schedule) {
    struct attention shape = shape_of(node);
    schedule->flops = 4.0 * (double)node_size(node) * (double)shape.positions;
    schedule->saved_bytes = attention_saved_floats(&shape) * sizeof(float);
    schedule->scratch_bytes =
        attention_scratch_floats(&shape) * sizeof(float) + shape.positions * sizeof(int32_t);
    schedule->backward_reads = READS_X | READS_Y;
    if (!schedule->wide)
        return;
    schedule->tilings[PASS_FORWARD] = (struct tiling){{"heads"}};
    schedule->tilings[PASS_BACKWARD] = (struct tiling){
        {[ROUND_PIECES] = "heads", [ROUND_SUMS] = "sums"}, attention_workspace_bytes(&shape)};
}

static size_t count_tiles(const struct node *node, enum pass pass, const struct call *call) {
    (void)pass;
    const struct attention shape = shape_of(node);
    return call->round == ROUND_SUMS ? attention_count_sum_tiles(&shape, call)
                                     : attention_count_tiles(&shape, call);
}

/* One of the call's rows, at its own length. */
struct row {
    struct attention shape;
    size_t at; /* in y */
    float *saved;
};

/* The row's ids go at the end of the scratch. */
static struct row row_at(const struct node *node, const struct call *call, size_t index) {
    const struct attention padded = shape_of(node);
    const struct slice positions = sequence_row(call, index);
    struct row row = {padded, positions.first * shape_last(&node->shape)};
    row.shape.positions = positions.count;
    if (call->saved)
        row.saved = (float *)call->saved + index * attention_saved_floats(&padded);
    int32_t *ids = (int32_t *)call->scratch + attention_scratch_floats(&padded);
    for (size_t i = 0; node->input_count > 1 && i < positions.count; i++) {
        ids[i] = sequence_id(call, positions.first + i);
        if (ids[i] < 0)
            row.shape.ids = ids;
    }
    return row;
}

static void forward_piece(const struct node *node, const struct call *call, size_t index,
                          const struct attention_piece *piece, float *slot) {
    (void)slot;
    const struct row row = row_at(node, call, index);
    call->kernels->attention_forward(call->y + row.at, row.saved,
                                     call->x[0] + ATTENTION_PARTS * row.at, &row.shape, piece,
                                     call->scratch);
}

static void backward_piece(const struct node *node, const struct call *call, size_t index,
                           const struct attention_piece *piece, float *slot) {
    const struct row row = row_at(node, call, index);
    const struct attention_gradients gradients = {
        .dqkv = call->dx[0] + ATTENTION_PARTS * row.at,
        .dy = call->dy + row.at,
        .qkv = call->x[0] + ATTENTION_PARTS * row.at,
        .y = call->y + row.at,
        .saved = row.saved,
        .dqueries = slot,
    };
    call->kernels->attention_backward(&gradients, &row.shape, piece, call->scratch);
}

static void run_pieces(const struct node *node, const struct call *call, enum pass pass,
                       piece_function *function) {
    const struct attention shape = shape_of(node);
    if (schedule_is_tiled(call->schedule, pass)) {
        attention_run_tile(&shape, pass, function, node, call);
        return;
    }
    for (size_t row = 0; row < call->rows; row++) {
        const struct attention_piece whole = {.end_head = shape.heads,
                                              .end = sequence_row(call, row).count};
        function(node, call, row, &whole, NULL);
    }
}

static void forward(const struct node *node, const struct call *call) {
    run_pieces(node, call, PASS_FORWARD, forward_piece);
}

static void backward(const struct node *node, const struct call *call) {
    const struct attention shape = shape_of(node);
    if (call->round == ROUND_SUMS)
        attention_run_sum_tile(&shape, call);
    else
        run_pieces(node, call, PASS_BACKWARD, backward_piece);
}

/* Whether a query sees a key, in a shape that broadcasts to [N, heads, queries, keys]; or NULL. */
static const char *write_mask(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const struct attention_settings *settings = node->state;
    const char *filled =
        settings->mask_padding ? sequence_onnx_mask(b, x[1], onnx_ints(b, 1, 2)) : NULL;
    if (!settings->causal)
        return filled;
    const char *zero = onnx_int(b, 0), *one = onnx_int(b, 1);
    const char *length = onnx_op(b, "Squeeze", sequence_onnx_length(b, x[0]));
    const char *keys = onnx_op(b, "Range", zero, length, one);
    const char *past =
        onnx_op(b, "LessOrEqual", keys, onnx_op(b, "Unsqueeze", keys, onnx_ints(b, 1)));
    return filled ? onnx_op(b, "And", filled, past) : past;
}

/* In the standard operators, so a runtime holds all of a head's scores at once. A sequence may be
 * shorter than the longest. */
static const char *write_onnx(struct onnx_builder *b, const struct node *node,
                              const char *const *x) {
    const struct attention_settings *settings = node->state;
    const size_t width = node->shape.dims[1], depth = width / settings->heads;
    const struct shape by_head = {3, {ONNX_ANY_LENGTH, settings->heads, depth}};
    const char *parts[ATTENTION_PARTS];
    for (size_t i = 0; i < ATTENTION_PARTS; i++) {
        const char *part = onnx_reshape(b, onnx_slice(b, x[0], i * width, width), &by_head);
        parts[i] = i == ATTENTION_KEY ? onnx_transpose(b, part, 0, 2, 3, 1)
                                      : onnx_transpose(b, part, 0, 2, 1, 3);
    }
    const char *scores = onnx_op(b, "MatMul", parts[ATTENTION_QUERY], parts[ATTENTION_KEY]);
    scores = onnx_op(b, "Mul", scores, onnx_float(b, 1 / sqrt((double)depth)));
    const char *visible = write_mask(b, node, x);
    if (visible)
        scores = onnx_op(b, "Where", visible, scores, onnx_float(b, -FLT_MAX));
    const char *weights = onnx_op(b, "Softmax", scores);
    if (settings->mask_padding) /* a query that sees no key would weigh them all alike */
        weights = onnx_op(b, "Where", visible, weights, onnx_float(b, 0));
    const char *y = onnx_op(b, "MatMul", weights, parts[ATTENTION_VALUE]);
    return onnx_reshape(b, onnx_transpose(b, y, 0, 2, 1, 3),
                        &(struct shape){2, {ONNX_ANY_LENGTH, width}});
}

/* The part that has no parameters, from [positions, 3 * width] to [positions, width]. With
 * `mask_padding` it reads the ids too. */
const struct layer_type attention_core_layer = {
    .name = "attention_core",
    .state_size = sizeof(struct attention_settings),
    .build = build,
    .write_onnx = write_onnx,
    .cpu.sequence_use = sequence_use,
    .cpu.schedule = schedule_node,
    .cpu.tiles = count_tiles,
    .cpu.passes = {[PASS_FORWARD] = forward, [PASS_BACKWARD] = backward},
};

static struct node *add_qkv(const struct assembly *assembly, struct node *sequence,
                            const struct attention_settings *settings) {
    const size_t heads = settings->heads, all_heads = heads + 2 * settings->kv_heads;
    const struct dense_size size =
        settings->head_width          ? (struct dense_size){all_heads * settings->head_width}
        : settings->kv_heads == heads ? (struct dense_size){ATTENTION_PARTS, sequence}
                                      : (struct dense_size){all_heads, sequence, heads};
    struct node *qkv = assembly_add_dense(assembly, "qkv", sequence, size, settings->qkv_bias);
    if (settings->qkv_adapter)
        return lora_attach_whole(assembly, qkv);
    const struct projection_share projections[] = {
        {"query", heads}, {"key", settings->kv_heads}, {"value", settings->kv_heads}};
    return lora_attach(assembly, qkv, projections, COUNT_OF(projections));
}

struct node *attention_assemble(const struct assembly *assembly, struct node *sequence,
                                const struct attention_settings *settings) {
    struct node *qkv =
        attention_heads_attach(assembly, add_qkv(assembly, sequence, settings), sequence, settings);
    struct node *core = assembly_add(assembly, "core", &attention_core_layer, qkv, NULL);
    *(struct attention_settings *)core->state = *settings;
    if (settings->mask_padding)
        core->inputs[core->input_count++] = assembly->graph->inputs;
    const struct dense_size size = {1, sequence};
    return lora_attach_whole(assembly,
                             assembly_add_dense(assembly, "out", core, size, settings->use_bias));
}

/* These defaults are not written into the spec, which stays as an earlier release resolved it. */
bool attention_complete(struct node *node, json_t *object, struct error *error) {
    struct attention_settings *settings = node->state;
    settings->use_bias = !json_is_false(json_object_get(object, "use_bias"));
    if (!json_is_boolean(json_object_get(object, "qkv_bias")))
        settings->qkv_bias = settings->use_bias;
    settings->kv_heads = settings->kv_heads ? settings->kv_heads : settings->heads;
    settings->epsilon = settings->epsilon ? settings->epsilon : 1e-6;
    if (settings->heads % settings->kv_heads != 0)
        return fail_key(error, node->path.text, "kv_heads", "must divide heads, which is %zu",
                        settings->heads);
    if (!settings->rotary_json)
        return true;
    const struct rotary_settings *rotary = &settings->rotary;
    const struct key_path path = key_path("%s.rotary", node->path.text);
    if (!keys_read(settings->rotary_json, path.text,
                   &(struct key_set){rotary_keys, &settings->rotary}, 1, error))
        return false;
    if (!rotary->original_length)
        return (!rotary->factor && !rotary->low_turns && !rotary->high_turns) ||
               fail_key(error, path.text, "original_length", "is required to stretch the angles");
    return (rotary->factor && rotary->low_turns < rotary->high_turns) ||
           fail_key(error, path.text, "original_length",
                    "needs a factor, and a high_turns that is above low_turns");
}

static struct node *expand(const struct assembly *assembly, const struct node *node) {
    return attention_assemble(assembly, node->inputs[0], node->state);
}

static const struct key keys[] = {ATTENTION_KEYS, {0}};

const struct layer_type attention_layer = {
    .name = "attention",
    .keys = keys,
    .state_size = sizeof(struct attention_settings),
    .complete = attention_complete,
    .expand = expand,
    .build = layer_build_same_shape,
    .write_onnx = layer_write_identity,
};
