/* Normalisation of rows and of columns. */
#include "module.cuh"

/* The factor on a sum over a row: the l2 norm takes sums where the others take means. */
__device__ static float share_of(const device_norm &norm) {
    return norm.kind == DEVICE_L2_NORM ? 1 : 1 / static_cast<float>(norm.columns);
}

__device__ static device_moments measure_row(const device_norm &norm, uint32_t row, uint32_t lane) {
    const uint32_t first = row * norm.columns;
    float mean = 0, squares = 0;
    if (norm.kind == DEVICE_LAYER_NORM) {
        for (uint32_t i = lane; i < norm.columns; i += WARP)
            mean += get(norm.x, first + i);
        mean = warp_sum(mean) * share_of(norm);
    }
    for (uint32_t i = lane; i < norm.columns; i += WARP) {
        const float deviation = get(norm.x, first + i) - mean;
        squares += deviation * deviation;
    }
    squares = warp_sum(squares) * share_of(norm);
    return {mean, 1 / (norm.kind == DEVICE_L2_NORM ? fmaxf(sqrtf(squares), norm.epsilon)
                                                   : sqrtf(squares + norm.epsilon))};
}

__device__ static float normalised(const device_norm &norm, device_moments moments,
                                   uint32_t index) {
    return (get(norm.x, index) - moments.mean) * moments.inverse_deviation;
}

void cuda_norm(device *device, device_array y, device_norm norm) {
    each_row(device, norm.rows, [=] __device__(uint32_t row, uint32_t lane) {
        const device_moments moments = measure_row(norm, row, lane);
        if (lane == 0)
            norm.moments[row] = moments;
        for (uint32_t i = lane, first = row * norm.columns; i < norm.columns; i += WARP)
            put(y, first + i,
                normalised(norm, moments, first + i) * get_or(norm.scale, i, 1) +
                    get_or(norm.bias, i, 0));
    });
}

void cuda_norm_backward(device *device, device_array dx, device_array dy, device_norm norm) {
    each_row(device, norm.rows, [=] __device__(uint32_t row, uint32_t lane) {
        const device_moments moments = norm.moments[row];
        const uint32_t first = row * norm.columns;
        float mean = 0, slope = 0;
        for (uint32_t i = lane; i < norm.columns; i += WARP) {
            const float scaled = get(dy, first + i) * get_or(norm.scale, i, 1);
            mean += scaled;
            slope += scaled * normalised(norm, moments, first + i);
        }
        const bool is_clamped =
            norm.kind == DEVICE_L2_NORM && moments.inverse_deviation >= 1 / norm.epsilon;
        mean = norm.kind == DEVICE_LAYER_NORM ? warp_sum(mean) * share_of(norm) : 0;
        slope = is_clamped ? 0 : warp_sum(slope) * share_of(norm);
        for (uint32_t i = lane; i < norm.columns; i += WARP) {
            const float scaled = get(dy, first + i) * get_or(norm.scale, i, 1);
            put(dx, first + i,
                (scaled - mean - slope * normalised(norm, moments, first + i)) *
                    moments.inverse_deviation);
        }
    });
}

void cuda_norm_gradients(device *device, device_array dscale, device_array dbias, device_array dy,
                         device_norm norm) {
    each_column_sum(
        device, norm.rows, norm.columns,
        [=] __device__(uint32_t row, uint32_t column) {
            const uint32_t i = row * norm.columns + column;
            return sum_pair{get(dy, i), get(dy, i) * normalised(norm, norm.moments[row], i)};
        },
        [=] __device__(uint32_t column, sum_pair sum) {
            put_if_wanted(dbias, column, static_cast<float>(sum.first));
            put_if_wanted(dscale, column, static_cast<float>(sum.second));
        });
}

__device__ static void set_channel(const device_batch_norm &norm, uint32_t column, float mean,
                                   float variance) {
    norm.channels[column] = {mean, 1 / sqrtf(variance + norm.epsilon), 0, 0};
}

__device__ static void update_statistic(const device_array &statistic, uint32_t column, float value,
                                        double momentum) {
    if (isfinite(value))
        put(statistic, column,
            static_cast<float>(momentum * get(statistic, column) + (1 - momentum) * value));
}

static void measure_batch(device *device, device_batch_norm norm) {
    const double count = norm.rows;
    const auto correction =
        static_cast<float>(norm.unbiased && count > 1 ? count / (count - 1) : 1);
    each_column_sum(
        device, norm.rows, norm.columns,
        [=] __device__(uint32_t row, uint32_t column) {
            const double x = get(norm.x, row * norm.columns + column);
            return sum_pair{x, x * x};
        },
        [=] __device__(uint32_t column, sum_pair sum) {
            const double mean = sum.first / count;
            const auto variance = static_cast<float>(fabs(sum.second / count - mean * mean));
            set_channel(norm, column, static_cast<float>(mean), variance);
            if (norm.updates_mean)
                update_statistic(norm.mean, column, static_cast<float>(mean), norm.momentum);
            if (norm.updates_variance)
                update_statistic(norm.variance, column, correction * variance, norm.momentum);
        });
}

__device__ static float normalised(const device_batch_norm &norm, uint32_t index, uint32_t column) {
    const device_channel &channel = norm.channels[column];
    return (get(norm.x, index) - channel.mean) * channel.inverse_deviation;
}

void cuda_batch_norm(device *device, device_array y, device_batch_norm norm) {
    const divisor width(norm.columns);
    if (norm.of_batch)
        measure_batch(device, norm);
    else
        each(device, norm.columns, [=] __device__(uint32_t column) {
            set_channel(norm, column, get(norm.mean, column), get(norm.variance, column));
        });
    each(device, norm.rows * norm.columns, [=] __device__(uint32_t i) {
        const uint32_t column = i % width;
        put(y, i, normalised(norm, i, column) * get(norm.scale, column) + get(norm.bias, column));
    });
}

/* The parameters' gradients are also the two sums that dx needs from the whole batch. */
void cuda_batch_norm_backward(device *device, device_array dx, device_array dscale,
                              device_array dbias, device_array dy, device_batch_norm norm) {
    const divisor width(norm.columns);
    if (dscale.data || dbias.data)
        each_column_sum(
            device, norm.rows, norm.columns,
            [=] __device__(uint32_t row, uint32_t column) {
                const uint32_t i = row * norm.columns + column;
                return sum_pair{get(dy, i), get(dy, i) * normalised(norm, i, column)};
            },
            [=] __device__(uint32_t column, sum_pair sum) {
                put_if_wanted(dbias, column, static_cast<float>(sum.first));
                put_if_wanted(dscale, column, static_cast<float>(sum.second));
                if (!norm.of_batch)
                    return;
                norm.channels[column].dy_mean = static_cast<float>(sum.first / norm.rows);
                norm.channels[column].dy_slope = static_cast<float>(sum.second / norm.rows);
            });
    if (dx.data)
        each(device, norm.rows * norm.columns, [=] __device__(uint32_t i) {
            const uint32_t column = i % width;
            const device_channel channel = norm.channels[column];
            const float rest =
                get(dy, i) - channel.dy_mean - normalised(norm, i, column) * channel.dy_slope;
            put(dx, i, rest * get(norm.scale, column) * channel.inverse_deviation);
        });
}
