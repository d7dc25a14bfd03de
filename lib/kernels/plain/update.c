/* The optimizers' updates. */
#include <math.h>

#include "kernels/plain/plain.h"

static void descend(float *weight, double direction, double rate, double decay) {
    *weight = (float)(*weight - rate * (direction + decay * *weight));
}

void plain_sgd(float *weights, float *velocity, const float *gradient, size_t count,
               const struct sgd_step *step) {
    for (size_t i = 0; i < count; i++) {
        double g = (double)step->gradient_scale * gradient[i];
        if (velocity) {
            double v = (double)step->momentum * velocity[i] + g;
            velocity[i] = (float)v;
            g = step->nesterov ? g + step->momentum * v : v;
        }
        descend(&weights[i], g, step->rate, step->decay);
    }
}

void plain_adam(float *weights, float *m, float *v, const float *gradient, size_t count,
                const struct adam_step *step) {
    for (size_t i = 0; i < count; i++) {
        double g = (double)step->gradient_scale * gradient[i];
        m[i] = (float)((double)step->b1 * m[i] + (1.0 - step->b1) * g);
        v[i] = (float)((double)step->b2 * v[i] + (1.0 - step->b2) * g * g);
        double root = sqrt((double)v[i] * step->correction2);
        descend(&weights[i], (double)m[i] * step->correction1 / (root + step->epsilon), step->rate,
                step->decay);
    }
}

void plain_adagrad(float *weights, float *sum, const float *gradient, size_t count,
                   const struct adagrad_step *step) {
    for (size_t i = 0; i < count; i++) {
        double g = (double)step->gradient_scale * gradient[i];
        sum[i] = (float)(sum[i] + g * g);
        double root = sqrt((double)sum[i] + step->epsilon);
        descend(&weights[i], root == 0 ? 0 : g / root, step->rate, step->decay);
    }
}

void plain_approach(float *average, const float *x, size_t count, float share) {
    for (size_t i = 0; i < count; i++)
        average[i] += share * (x[i] - average[i]);
}
