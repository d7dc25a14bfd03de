/* Stochastic gradient descent. An array's tail goes through the same vector code as the rest, so
 * it does not matter where a parameter is cut into tiles. */
#include "kernels/fast/fast.h"

void fast_sgd(float *weights, float *velocity, const float *gradient, size_t count,
              const struct sgd_step *step) {
    const vec descent = vec_splat(-step->rate);
    const vec momentum = vec_splat(step->momentum);
    const vec scale = vec_splat(step->gradient_scale);
    const vec decay = vec_splat(step->decay);
    const bool nesterov = step->nesterov;
    for (size_t i = 0; i < count; i += LANES) {
        size_t left = count - i;
        vec weight = vec_load_upto(weights + i, left);
        vec g = vec_fma(decay, weight, scale * vec_load_upto(gradient + i, left));
        if (velocity) {
            vec v = vec_fma(momentum, vec_load_upto(velocity + i, left), g);
            vec_store_upto(velocity + i, v, left);
            g = nesterov ? vec_fma(momentum, v, g) : v;
        }
        vec_store_upto(weights + i, vec_fma(descent, g, weight), left);
    }
}
