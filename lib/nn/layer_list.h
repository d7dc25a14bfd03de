/* The list of layers. A new layer is a file in layers/ and a row here. */
#pragma once

/* The layers that a spec can name, in the order in which errors and the JSON Schema list them. */
#define LAYER_LIST(X)                                                                              \
    X(dense_layer)                                                                                 \
    X(conv2d_layer)                                                                                \
    X(embedding_layer)                                                                             \
    X(patch_embedding_layer)                                                                       \
    X(position_embedding_layer)                                                                    \
    X(grid_embedding_layer)                                                                        \
    X(class_token_layer)                                                                           \
    X(attention_layer)                                                                             \
    X(transformer_block_layer)                                                                     \
    X(sequence_mean_layer)                                                                         \
    X(sequence_first_layer)                                                                        \
    X(sequence_max_layer)                                                                          \
    X(repeat_layer)                                                                                \
    X(unembedding_layer)                                                                           \
    X(max_pool_layer)                                                                              \
    X(avg_pool_layer)                                                                              \
    X(global_max_pool_layer)                                                                       \
    X(global_avg_pool_layer)                                                                       \
    X(flatten_layer)                                                                               \
    X(batch_norm_layer)                                                                            \
    X(layer_norm_layer)                                                                            \
    X(rms_norm_layer)                                                                              \
    X(l2_norm_layer)                                                                               \
    X(standardize_layer)                                                                           \
    X(piecewise_linear_layer)                                                                      \
    X(scale_layer)                                                                                 \
    X(dropout_layer)                                                                               \
    X(add_layer)                                                                                   \
    X(multiply_layer)                                                                              \
    X(glu_layer)                                                                                   \
    X(dot_layer)                                                                                   \
    X(concat_layer)                                                                                \
    X(relu_layer)                                                                                  \
    X(gelu_layer)                                                                                  \
    X(gelu_erf_layer)                                                                              \
    X(silu_layer)                                                                                  \
    X(tanh_layer)                                                                                  \
    X(sigmoid_layer)

#define DECLARE_LAYER(layer) extern const struct layer_type layer;
LAYER_LIST(DECLARE_LAYER)
#undef DECLARE_LAYER

/* The layers that the graph adds by itself. */
extern const struct layer_type field_layer, attention_heads_layer, attention_core_layer, lora_layer,
    rescale_layer, loss_layer, token_loss_layer;
