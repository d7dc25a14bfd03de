/* The precision in which a model holds its activations and their gradients. The spec chooses it,
 * and the engine applies it. Weights and sums are always float32. */
#pragma once

enum precision {
    PRECISION_FLOAT32,
    PRECISION_MIXED_FLOAT16,
    PRECISION_MIXED_BFLOAT16,
};
