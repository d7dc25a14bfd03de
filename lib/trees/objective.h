/* What boosting needs of a loss: its first two derivatives, and the best value for a leaf. Numbers
 * are in standard units, so the settings mean the same for any target. */
#pragma once

#include "metrics/loss.h"

struct derivatives {
    float gradient, hessian;
};

struct residual {
    float value, weight;
};

struct tree_objective {
    const struct objective_type *type;
    size_t outputs;
    float smoothing, delta, quantile;
};

struct objective_type {
    const char *loss;
    /* Writes out[rows, outputs] for scores[rows, outputs], which it may overwrite. */
    void (*derive)(struct derivatives *out, float *scores, const float *labels, size_t rows,
                   const struct tree_objective *objective, const struct kernels *kernels);
    /* For a loss whose second derivative tells nothing: the value with the least loss over some
     * residuals, which it reorders. Without it, a leaf takes a step of Newton's method. */
    double (*minimise)(struct residual *residuals, size_t count,
                       const struct tree_objective *objective);
    bool has_logits;
};

/* For a built loss, and labels with that `spread`. It fails for a loss that trees cannot fit. */
bool objective_init(struct tree_objective *objective, const struct loss *loss, double spread,
                    struct error *error);

/* Writes the best constant scores[outputs]. `room` is for a residual of each row. */
void objective_fit_constant(float *scores, const struct tree_objective *objective,
                            const float *labels, const float *weights, size_t rows,
                            struct residual *room);
