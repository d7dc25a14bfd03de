/* The layers that a GPU can compute. A view, such as flatten, needs no operator. */
#include "engine/cuda/operator.h"

static const struct {
    const struct layer_type *layer;
    const struct device_operator *on_gpu;
} operators[] = {
    {&dense_layer, &dense_operator},
    {&unembedding_layer, &dense_operator},
    {&lora_layer, &lora_operator},
    {&conv2d_layer, &convolution_operator},
    {&patch_embedding_layer, &convolution_operator},
    {&max_pool_layer, &pool_operator},
    {&avg_pool_layer, &pool_operator},
    {&global_max_pool_layer, &pool_operator},
    {&global_avg_pool_layer, &pool_operator},
    {&embedding_layer, &embedding_operator},
    {&position_embedding_layer, &position_embedding_operator},
    {&class_token_layer, &class_token_operator},
    {&attention_core_layer, &attention_operator},
    {&sequence_mean_layer, &sequence_pool_operator},
    {&sequence_first_layer, &sequence_pool_operator},
    {&sequence_max_layer, &sequence_pool_operator},
    {&layer_norm_layer, &norm_operator},
    {&rms_norm_layer, &norm_operator},
    {&l2_norm_layer, &norm_operator},
    {&batch_norm_layer, &batch_norm_operator},
    {&relu_layer, &activation_operator},
    {&gelu_layer, &activation_operator},
    {&gelu_erf_layer, &activation_operator},
    {&silu_layer, &activation_operator},
    {&tanh_layer, &activation_operator},
    {&sigmoid_layer, &activation_operator},
    {&dropout_layer, &dropout_operator},
    {&add_layer, &add_operator},
    {&multiply_layer, &multiply_operator},
    {&dot_layer, &dot_operator},
    {&scale_layer, &scale_operator},
    {&standardize_layer, &affine_operator},
    {&rescale_layer, &affine_operator},
    {&concat_layer, &concat_operator},
    {&piecewise_linear_layer, &piecewise_linear_operator},
    {&loss_layer, &loss_operator},
    {&token_loss_layer, &token_loss_operator},
};

const struct device_operator *operator_find(const struct node *node, struct error *error) {
    size_t i = 0;
    while (i < COUNT_OF(operators) && operators[i].layer != node->type)
        i++;
    const struct loss *loss = node->type == &loss_layer ? node->state : NULL;
    if (loss && operator_loss_kind(loss) == DEVICE_LOSS_COUNT)
        error_set_key(error, node->path.text, "", "the loss \"%s\" does not run on a GPU",
                      loss->type->name);
    else if (i == COUNT_OF(operators))
        error_set_key(error, node->path.text, "", "the %s layer \"%s\" does not run on a GPU",
                      node->type->name, node->name);
    else
        return operators[i].on_gpu;
    error_set_hint(error, "leave out \"device\" to use the CPU");
    return NULL;
}
