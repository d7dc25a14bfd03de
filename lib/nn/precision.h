/* How exactly the layers' outputs and their gradients are held. Weights and sums are float32. */
#pragma once

enum precision {
    PRECISION_FLOAT32,
    PRECISION_MIXED_FLOAT16,
    PRECISION_MIXED_BFLOAT16,
};
