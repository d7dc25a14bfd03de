/* The losses, each with its gradient. A warp takes a row, or a token. */
#include "module.cuh"

__device__ static float log_sum_exp(const device_array &x, uint32_t first, uint32_t count,
                                    uint32_t lane) {
    float largest = -INFINITY, sum = 0;
    for (uint32_t i = lane; i < count; i += WARP)
        largest = fmaxf(largest, get(x, first + i));
    largest = warp_max(largest);
    for (uint32_t i = lane; i < count; i += WARP)
        sum += expf(get(x, first + i) - largest);
    return largest + logf(warp_sum(sum));
}

__device__ static float smoothed(float label, uint32_t classes, float smoothing) {
    return (1 - smoothing) * label + smoothing / static_cast<float>(classes);
}

/* Softmax cross-entropy of the `count` logits from `first` on, whose log_sum_exp is known. The
 * weights of the classes need not add up to one. */
template <class Weight>
__device__ static float cross_entropy(const device_array &dx, const device_array &x, uint32_t first,
                                      uint32_t count, float log_sum, Weight weight_of, float factor,
                                      uint32_t lane) {
    float total = 0, value = 0;
    for (uint32_t i = lane; i < count; i += WARP) {
        const float weight = weight_of(i);
        total += weight;
        value += weight != 0 ? weight * (log_sum - get(x, first + i)) : 0;
    }
    total = warp_sum(total);
    for (uint32_t i = lane; dx.data && i < count; i += WARP)
        put(dx, first + i, factor * (total * expf(get(x, first + i) - log_sum) - weight_of(i)));
    return warp_sum(value);
}

__device__ static float softmax_loss(const device_array &dx, const device_array &x,
                                     const device_loss &loss, uint32_t row, uint32_t lane) {
    const uint32_t first = row * loss.columns;
    const auto weight_of = [&](uint32_t i) {
        const float label = loss.takes_class_ids
                                ? static_cast<float>(static_cast<uint32_t>(loss.labels[row]) == i)
                                : loss.labels[first + i];
        return smoothed(label, loss.columns, loss.smoothing);
    };
    return cross_entropy(dx, x, first, loss.columns, log_sum_exp(x, first, loss.columns, lane),
                         weight_of, loss.weights[row].of_gradient, lane);
}

struct value_and_slope {
    float value, slope;
};

__device__ static value_and_slope term_of(const device_loss &loss, float output, float label) {
    const float miss = output - label;
    switch (loss.kind) {
    case DEVICE_MSE:
        return {miss * miss, 2 * miss};
    case DEVICE_MAE:
        return {fabsf(miss), static_cast<float>((miss > 0) - (miss < 0))};
    case DEVICE_HUBER: {
        const float near = fminf(fabsf(miss), loss.delta);
        return {near * (fabsf(miss) - near / 2), copysignf(near, miss)};
    }
    case DEVICE_QUANTILE: {
        const float slope = miss > 0 ? 1 - loss.quantile : -loss.quantile;
        return {slope * miss, miss == 0 ? 0 : slope};
    }
    default:
        label = smoothed(label, 2, loss.smoothing);
        return {fmaxf(output, 0) + log1pf(expf(-fabsf(output))) - output * label,
                sigmoid(output) - label};
    }
}

__device__ static float mean_of_terms(const device_array &dx, const device_array &x,
                                      const device_loss &loss, uint32_t row, uint32_t lane) {
    const auto count = static_cast<float>(loss.columns);
    float total = 0;
    for (uint32_t i = row * loss.columns + lane; i < (row + 1) * loss.columns; i += WARP) {
        const value_and_slope term = term_of(loss, get(x, i), loss.labels[i]);
        total += term.value;
        put_if_wanted(dx, i, loss.weights[row].of_gradient * (term.slope / count));
    }
    return warp_sum(total) / count;
}

void cuda_loss(device *device, float *losses, float *outputs, device_array dx, device_array x,
               device_loss loss) {
    each_row(device, loss.rows, [=] __device__(uint32_t row, uint32_t lane) {
        for (uint32_t i = row * loss.columns + lane; i < (row + 1) * loss.columns; i += WARP)
            outputs[i] = get(x, i);
        const float value = loss.kind == DEVICE_SOFTMAX_CROSS_ENTROPY
                                ? softmax_loss(dx, x, loss, row, lane)
                                : mean_of_terms(dx, x, loss, row, lane);
        if (lane == 0)
            losses[row] = loss.weights[row].of_loss * value;
    });
}

/* A logit that is NaN ranks above the label, and so do all others if the label's is. The counts are
 * exact in a float, since no vocabulary is larger than 2^24. */
__device__ static device_token rank_label(const device_array &logits, const device_token_loss &loss,
                                          uint32_t token, uint32_t label, uint32_t lane) {
    const uint32_t first = token * loss.vocabulary;
    const uint32_t first_word = token / loss.length * ((loss.vocabulary + 31) / 32);
    const float own = get(logits, first + label);
    float above = 0, tied = 0;
    for (uint32_t i = lane; i < loss.vocabulary; i += WARP) {
        if (i == label || (loss.excluded && loss.excluded[first_word + i / 32] >> i % 32 & 1))
            continue;
        above += static_cast<float>(!(get(logits, first + i) <= own));
        tied += static_cast<float>(get(logits, first + i) == own);
    }
    return {0, 0, static_cast<uint32_t>(warp_sum(above)),
            static_cast<uint32_t>(warp_sum(tied)) + 1};
}

void cuda_token_loss(device *device, device_token *results, device_array dlogits,
                     device_array logits, device_token_loss loss) {
    each_row(device, loss.rows * loss.length, [=] __device__(uint32_t token, uint32_t lane) {
        const auto label = static_cast<uint32_t>(loss.labels[token]);
        const uint32_t first = token * loss.vocabulary;
        device_token result = {};
        if (label < loss.vocabulary) {
            const float log_sum = log_sum_exp(logits, first, loss.vocabulary, lane);
            const auto weight_of = [&](uint32_t i) {
                return smoothed(static_cast<float>(i == label), loss.vocabulary, loss.smoothing);
            };
            result = rank_label(logits, loss, token, label, lane);
            result.nll = log_sum - get(logits, first + label);
            result.loss = cross_entropy(dlogits, logits, first, loss.vocabulary, log_sum, weight_of,
                                        *loss.weight, lane);
        } else {
            for (uint32_t i = lane; i < loss.vocabulary; i += WARP)
                put_if_wanted(dlogits, first + i, 0);
        }
        if (lane == 0)
            results[token] = result;
    });
}
