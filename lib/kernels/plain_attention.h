/* The part of `kernels_plain` that attends. Private to the kernels. */
#pragma once

#include "kernels/kernels.h"

void plain_attention_forward(float *y, float *saved, const float *qkv,
                             const struct attention *shape, float *scratch);
void plain_attention_backward(const struct attention_gradients *gradients,
                              const struct attention *shape, float *scratch);
