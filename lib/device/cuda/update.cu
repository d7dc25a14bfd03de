/* One kernel updates all of a model's parameters, their averages and their copies in bfloat16. */
#include "module.cuh"

/* Leaves the factor that clips the gradients after the `squares`. */
static void measure_gradients(device *device, device_update update) {
    each_column_sum(
        device, (update.count + DEVICE_NORM_SUMS - 1) / DEVICE_NORM_SUMS, DEVICE_NORM_SUMS,
        [=] __device__(uint32_t row, uint32_t column) {
            const uint32_t i = row * DEVICE_NORM_SUMS + column;
            const double gradient = i < update.count ? update.gradients[i] : 0;
            return sum_pair{gradient * gradient, 0};
        },
        [=] __device__(uint32_t column, sum_pair sum) { update.squares[column] = sum.first; });
    each_column_sum(
        device, DEVICE_NORM_SUMS, 1,
        [=] __device__(uint32_t row, uint32_t) {
            return sum_pair{update.squares[row], 0};
        },
        [=] __device__(uint32_t, sum_pair sum) {
            const double norm = sqrt(sum.first);
            update.squares[DEVICE_NORM_SUMS] =
                norm > update.clip_norm ? update.clip_norm / norm : 1;
        });
}

/* Updates the rule's state for element `i`. */
__device__ static float find_direction(const device_update &update, const device_param_step &step,
                                       uint32_t i, float gradient) {
    float *const *slots = update.slots;
    if (update.rule == DEVICE_ADAM) {
        const float mean = update.beta1 * slots[0][i] + (1 - update.beta1) * gradient;
        const float square = update.beta2 * slots[1][i] + (1 - update.beta2) * gradient * gradient;
        slots[0][i] = mean;
        slots[1][i] = square;
        return mean * step.corrections[0] / (sqrtf(square * step.corrections[1]) + update.epsilon);
    }
    if (update.rule == DEVICE_ADAGRAD) {
        const float root = sqrtf((slots[0][i] += gradient * gradient) + update.epsilon);
        return root == 0 ? 0 : gradient / root;
    }
    if (!slots[0])
        return gradient;
    const float velocity = slots[0][i] = update.momentum * slots[0][i] + gradient;
    return update.nesterov ? gradient + update.momentum * velocity : velocity;
}

void cuda_update(device *device, device_update update) {
    const bool clips = update.clip_norm > 0;
    if (clips)
        measure_gradients(device, update);
    each(device, update.count, [=] __device__(uint32_t i) {
        const device_param_step step = update.steps[update.owners[i / DEVICE_UPDATE_GRAIN]];
        if (step.width && update.gradients[step.first_mark + (i - step.first) / step.width] == 0)
            return;
        const float scale = clips ? static_cast<float>(update.squares[DEVICE_NORM_SUMS]) : 1;
        float weight = update.weights[i];
        const float direction = find_direction(update, step, i, scale * update.gradients[i]);
        update.weights[i] = weight -= step.rate * (direction + step.decay * weight);
        put_if_wanted(update.weight_halves, i, weight);
        if (step.average_share > 0) {
            update.averages[i] += step.average_share * (weight - update.averages[i]);
            put_if_wanted(update.average_halves, i, update.averages[i]);
        }
    });
}
