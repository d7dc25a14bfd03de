/* Attention and then an MLP, each of which reads a normalised copy of the sequence and is added to
 * it. */
#include "base/json.h"
#include "nn/layers/sequence.h"

enum {
    MLP_FACTOR = 4
};

struct transformer_block {
    struct attention_settings attention;
    size_t mlp_width;
    double dropout;
};

static const struct key keys[] = {
    ATTENTION_KEYS,
    {"mlp_width", KEY_SIZE, offsetof(struct transformer_block, mlp_width),
     "the MLP's hidden units; four times the width by default", .min = 1, .max = 1 << 24},
    {"dropout", KEY_NUMBER, offsetof(struct transformer_block, dropout),
     "the rate after attention and after the MLP", .fallback = "0", .max = 0.95},
    {0},
};

static struct node *add_residual(const struct assembly *assembly, const char *stem,
                                 struct node *trunk, struct node *branch, double dropout) {
    if (dropout > 0)
        branch = assembly_add(assembly, key_path("%s_dropout", stem).text, &dropout_layer, branch,
                              json_pack("{s:f}", "rate", dropout));
    struct node *sum =
        assembly_add(assembly, key_path("%s_sum", stem).text, &add_layer, trunk, NULL);
    sum->inputs[sum->input_count++] = branch;
    return sum;
}

static struct node *expand(const struct assembly *assembly, const struct node *node) {
    const struct transformer_block *block = node->state;
    struct key_path attention_name = key_path("%s/attention", assembly->name);
    const struct assembly attention = {assembly->graph, attention_name.text, assembly->path};

    struct node *trunk = node->inputs[0];
    struct node *x = assembly_add(assembly, "attention_norm", &layer_norm_layer, trunk, NULL);
    x = attention_assemble(&attention, x, &block->attention);
    trunk = add_residual(assembly, "attention", trunk, x, block->dropout);

    x = assembly_add(assembly, "mlp_norm", &layer_norm_layer, trunk, NULL);
    x = block->mlp_width ? assembly_add(assembly, "mlp_in", &dense_layer, x,
                                        json_pack("{s:o}", "units", json_size(block->mlp_width)))
                         : assembly_add_dense(assembly, "mlp_in", x, trunk, MLP_FACTOR);
    x = assembly_add(assembly, "mlp_gelu", &gelu_layer, x, NULL);
    x = assembly_add_dense(assembly, "mlp_out", x, trunk, 1);
    return add_residual(assembly, "mlp", trunk, x, block->dropout);
}

const struct layer_type transformer_block_layer = {
    .name = "transformer_block",
    .keys = keys,
    .state_size = sizeof(struct transformer_block),
    .expand = expand,
    .build = layer_build_same_shape,
    .write_onnx = layer_write_identity,
};
