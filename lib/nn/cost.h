/* The work of a program, for estimating its time. No plan and no result depends on it. */
#pragma once

#include "nn/program.h"

/* For one example of the mean length. */
struct cost {
    double product_flops; /* in matrix products, convolutions and attention */
    double moved_bytes;   /* that its instructions read and write, apart from weights */
};

struct cost cost_of(const struct program *program, const struct graph *graph);
