/* Attention and then an MLP, each of which is added to the sequence. Each reads a normalised copy
 * of it or, with `post_norm`, the sum is normalised. */
#include "base/json.h"
#include "nn/layers/attention.h"
#include "nn/layers/lora.h"

enum {
    MLP_FACTOR = 4
};

static const char *const activation_names[] = {"gelu", "gelu_erf", "relu", "silu", NULL};
static const struct layer_type *const activations[] = {&gelu_layer, &gelu_erf_layer, &relu_layer,
                                                       &silu_layer};

static const char *const norm_names[] = {"layer_norm", "rms_norm", NULL};
static const struct layer_type *const norms[] = {&layer_norm_layer, &rms_norm_layer};

struct transformer_block {
    struct attention_settings attention;
    size_t mlp_width;
    int mlp_activation, norm;
    double dropout;
    bool gated, post_norm, layer_scale;
};

#define AT(member) offsetof(struct transformer_block, member)

static const struct key keys[] = {
    ATTENTION_KEYS,
    {"mlp_width", KEY_SIZE, AT(mlp_width),
     "the MLP's hidden units; four times the width by default", .min = 1, .max = 1 << 24},
    {"mlp_activation", KEY_CHOICE, AT(mlp_activation), "the MLP's activation; gelu by default",
     .choices = activation_names},
    {"dropout", KEY_NUMBER, AT(dropout), "the rate after attention and after the MLP",
     .fallback = "0", .max = 0.95},
    {"gated", KEY_BOOL, AT(gated), "whether the MLP's activation gates a second set of units"},
    {"norm", KEY_CHOICE, AT(norm), "the kind of its norms; layer_norm by default",
     .choices = norm_names},
    {"post_norm", KEY_BOOL, AT(post_norm), "whether the norms follow the sums, as in BERT"},
    {"layer_scale", KEY_BOOL, AT(layer_scale), "whether each branch ends in a scale"},
    {0},
};

static bool complete(struct node *node, json_t *object, struct error *error) {
    const struct transformer_block *block = node->state;
    if (block->gated && activations[block->mlp_activation] == &relu_layer)
        return fail_key(error, node->path.text, "mlp_activation", "\"relu\" cannot be gated");
    return attention_complete(node, object, error);
}

typedef struct node *branch_assembler(const struct assembly *assembly, struct node *x,
                                      const struct transformer_block *block);

static struct node *add_attention(const struct assembly *assembly, struct node *x,
                                  const struct transformer_block *block) {
    const struct key_path name = key_path("%s/attention", assembly->name);
    return attention_assemble(&(struct assembly){assembly->graph, name.text, assembly->path}, x,
                              &block->attention);
}

/* A gated MLP has both sets of units in one dense layer, with an adapter for each. */
static struct node *add_hidden(const struct assembly *assembly, struct node *input,
                               const struct transformer_block *block) {
    static const struct projection_share halves[] = {{"mlp_gate", 1}, {"mlp_up", 1}};
    const struct layer_type *activation = activations[block->mlp_activation];
    struct dense_size size = block->mlp_width ? (struct dense_size){block->mlp_width}
                                              : (struct dense_size){MLP_FACTOR, input};
    size.units *= block->gated ? COUNT_OF(halves) : 1;
    struct node *x = assembly_add_dense(assembly, "mlp_in", input, size, block->attention.use_bias);
    if (block->gated)
        return assembly_add(assembly, "mlp_glu", &glu_layer,
                            lora_attach(assembly, x, halves, COUNT_OF(halves)),
                            json_pack("{s:s}", "gate", activation->name));
    return assembly_add(assembly, key_path("mlp_%s", activation->name).text, activation,
                        lora_attach_whole(assembly, x), NULL);
}

static struct node *add_mlp(const struct assembly *assembly, struct node *input,
                            const struct transformer_block *block) {
    struct node *hidden = add_hidden(assembly, input, block);
    const struct dense_size size = {1, input};
    return lora_attach_whole(
        assembly, assembly_add_dense(assembly, "mlp_out", hidden, size, block->attention.use_bias));
}

static struct node *add_norm(const struct assembly *assembly, const char *stem, struct node *x,
                             const struct transformer_block *block) {
    return assembly_add(assembly, key_path("%s_norm", stem).text, norms[block->norm], x,
                        json_pack("{s:f}", "epsilon", block->attention.epsilon));
}

static struct node *add_residual(const struct assembly *assembly, const char *stem,
                                 struct node *trunk, branch_assembler *add_branch,
                                 const struct transformer_block *block) {
    struct node *x = block->post_norm ? trunk : add_norm(assembly, stem, trunk, block);
    x = add_branch(assembly, x, block);
    if (block->dropout > 0)
        x = assembly_add(assembly, key_path("%s_dropout", stem).text, &dropout_layer, x,
                         json_pack("{s:f}", "rate", block->dropout));
    if (block->layer_scale)
        x = assembly_add(assembly, key_path("%s_scale", stem).text, &scale_layer, x, NULL);
    struct node *sum =
        assembly_add(assembly, key_path("%s_sum", stem).text, &add_layer, trunk, NULL);
    sum->inputs[sum->input_count++] = x;
    return block->post_norm ? add_norm(assembly, stem, sum, block) : sum;
}

static struct node *expand(const struct assembly *assembly, const struct node *node) {
    const struct transformer_block *block = node->state;
    struct node *x = add_residual(assembly, "attention", node->inputs[0], add_attention, block);
    return add_residual(assembly, "mlp", x, add_mlp, block);
}

const struct layer_type transformer_block_layer = {
    .name = "transformer_block",
    .keys = keys,
    .state_size = sizeof(struct transformer_block),
    .complete = complete,
    .expand = expand,
    .build = layer_build_same_shape,
    .write_onnx = layer_write_identity,
};
