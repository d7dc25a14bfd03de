/* How exactly the layers' outputs and their gradients are held. Weights and sums are float32. */
#pragma once

enum precision {
    PRECISION_FLOAT32,
    PRECISION_MIXED_FLOAT16,
    PRECISION_MIXED_BFLOAT16,
};

struct program;

/* Rewrites a program that is not yet planned, so that those values are rounded to 16 bits when they
 * are written and cross barriers in 16 bits. The batch's fields and what the caller reads stay as
 * they are. */
void precision_apply(struct program *program, enum precision precision);
