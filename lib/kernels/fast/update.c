/* The optimizers' updates. An array's tail goes through the same vector code as the rest, so it
 * does not matter where a parameter is cut into tiles. */
#include "kernels/fast/fast.h"

INLINE void descend(float *weights, size_t left, vec direction, float rate, float decay) {
    vec weight = vec_load_upto(weights, left);
    vec change = vec_fma(vec_splat(decay), weight, direction);
    vec_store_upto(weights, vec_fma(vec_splat(-rate), change, weight), left);
}

/* Each works from a copy of its step, which the stores cannot alias. */
void fast_sgd(float *weights, float *velocity, const float *gradient, size_t count,
              const struct sgd_step *step) {
    const struct sgd_step s = *step;
    const vec momentum = vec_splat(s.momentum);
    for (size_t i = 0; i < count; i += LANES) {
        size_t left = count - i;
        vec g = s.gradient_scale * vec_load_upto(gradient + i, left);
        if (velocity) {
            vec v = vec_fma(momentum, vec_load_upto(velocity + i, left), g);
            vec_store_upto(velocity + i, v, left);
            g = s.nesterov ? vec_fma(momentum, v, g) : v;
        }
        descend(weights + i, left, g, s.rate, s.decay);
    }
}

void fast_adam(float *weights, float *m, float *v, const float *gradient, size_t count,
               const struct adam_step *step) {
    const struct adam_step s = *step;
    for (size_t i = 0; i < count; i += LANES) {
        size_t left = count - i;
        vec g = s.gradient_scale * vec_load_upto(gradient + i, left);
        vec mean = vec_fma(vec_splat(s.b1), vec_load_upto(m + i, left), (1 - s.b1) * g);
        vec square = vec_fma(vec_splat(s.b2), vec_load_upto(v + i, left), (1 - s.b2) * g * g);
        vec_store_upto(m + i, mean, left);
        vec_store_upto(v + i, square, left);
        vec direction = mean * s.correction1 / (vec_sqrt(square * s.correction2) + s.epsilon);
        descend(weights + i, left, direction, s.rate, s.decay);
    }
}

void fast_adagrad(float *weights, float *sum, const float *gradient, size_t count,
                  const struct adagrad_step *step) {
    const struct adagrad_step s = *step;
    for (size_t i = 0; i < count; i += LANES) {
        size_t left = count - i;
        vec g = s.gradient_scale * vec_load_upto(gradient + i, left);
        vec total = vec_fma(g, g, vec_load_upto(sum + i, left));
        vec_store_upto(sum + i, total, left);
        vec root = vec_sqrt(total + s.epsilon);
        descend(weights + i, left, vec_select(root == 0, vec_zero(), g / root), s.rate, s.decay);
    }
}

void fast_approach(float *average, const float *x, size_t count, float share) {
    for (size_t i = 0; i < count; i += LANES) {
        const vec old = vec_load_upto(average + i, count - i);
        vec_store_upto(average + i, old + share * (vec_load_upto(x + i, count - i) - old),
                       count - i);
    }
}
