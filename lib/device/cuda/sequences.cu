/* The parts of attention that lie between its products, and pools over a sequence. */
#include "module.cuh"

__device__ static bool is_filled(const device_sequences &sequences, uint32_t row,
                                 uint32_t position) {
    return !sequences.ids || sequences.ids[row * sequences.ids_stride + position] >= 0;
}

static uint32_t count_queries(const device_heads &heads) {
    return heads.sequences.rows * heads.heads * heads.sequences.length;
}

static void move_heads(device *device, device_array y, device_array x, uint32_t parts,
                       device_heads heads, bool splits) {
    const divisor by_depth(heads.depth), by_heads(heads.heads), by_parts(parts);
    const divisor by_length(heads.sequences.length);
    each(device, parts * count_queries(heads) * heads.depth, [=] __device__(uint32_t merged) {
        uint32_t row = merged;
        const uint32_t feature = take_axis(row, by_depth), head = take_axis(row, by_heads);
        const uint32_t part = take_axis(row, by_parts), position = take_axis(row, by_length);
        const uint32_t matrix = (part * heads.sequences.rows + row) * heads.heads + head;
        const uint32_t split = (matrix * heads.sequences.length + position) * heads.depth + feature;
        put(y, splits ? split : merged, get(x, splits ? merged : split));
    });
}

void cuda_split_heads(device *device, device_array y, device_array x, uint32_t parts,
                      device_heads heads) {
    move_heads(device, y, x, parts, heads, true);
}

void cuda_merge_heads(device *device, device_array y, device_array x, uint32_t parts,
                      device_heads heads) {
    move_heads(device, y, x, parts, heads, false);
}

void cuda_attend(device *device, device_array weights, const float *scores, device_heads heads) {
    each_row(device, count_queries(heads), [=] __device__(uint32_t query, uint32_t lane) {
        const uint32_t length = heads.sequences.length, first = query * heads.stride;
        const uint32_t row = query / length / heads.heads;
        const uint32_t end = heads.causal ? query % length + 1 : length;
        const auto sees = [&](uint32_t key) {
            return key < end && is_filled(heads.sequences, row, key);
        };
        float largest = -INFINITY, sum = 0;
        for (uint32_t key = lane; key < end; key += WARP)
            largest = sees(key) ? fmaxf(largest, scores[first + key]) : largest;
        largest = warp_max(largest);
        for (uint32_t key = lane; key < end; key += WARP)
            sum += sees(key) ? expf(scores[first + key] - largest) : 0;
        sum = warp_sum(sum);
        for (uint32_t key = lane; key < heads.stride; key += WARP)
            put(weights, first + key, sees(key) ? expf(scores[first + key] - largest) / sum : 0);
    });
}

void cuda_attend_backward(device *device, device_array dscores, const float *dweights,
                          device_array weights, device_heads heads) {
    each_row(device, count_queries(heads), [=] __device__(uint32_t query, uint32_t lane) {
        const uint32_t first = query * heads.stride, end = first + heads.sequences.length;
        float mean = 0;
        for (uint32_t i = first + lane; i < end; i += WARP)
            mean += get(weights, i) * dweights[i];
        mean = warp_sum(mean);
        for (uint32_t i = first + lane; i < first + heads.stride; i += WARP)
            put(dscores, i, i < end ? get(weights, i) * (dweights[i] - mean) : 0);
    });
}

__device__ static bool counts(const device_sequence_pool &pool, uint32_t row, uint32_t position) {
    return position >= pool.skip && is_filled(pool.sequences, row, position);
}

/* A mean saves how many positions count, and the others which one they chose. */
void cuda_pool_sequences(device *device, device_array y, device_array x,
                         device_sequence_pool pool) {
    each(device, pool.sequences.rows * pool.width, [=] __device__(uint32_t index) {
        const uint32_t row = index / pool.width, length = pool.sequences.length;
        uint32_t count = 0, choice = UINT32_MAX;
        float sum = 0, chosen = 0;
        for (uint32_t position = 0; position < length; position++) {
            if (!counts(pool, row, position))
                continue;
            const float value = get(x, (row * length + position) * pool.width + index % pool.width);
            sum += value;
            if (count++ == 0 || (pool.pooling == DEVICE_POOL_MAX && beats(value, chosen))) {
                choice = position;
                chosen = value;
            }
        }
        const bool averages = pool.pooling == DEVICE_POOL_MEAN;
        put(y, index, averages && count ? sum / static_cast<float>(count) : chosen);
        pool.saved[index] = averages ? count : choice;
    });
}

void cuda_pool_sequences_backward(device *device, device_array dx, device_array dy,
                                  device_sequence_pool pool) {
    const divisor width(pool.width), length(pool.sequences.length);
    each(device, pool.sequences.rows * length.size * pool.width, [=] __device__(uint32_t index) {
        uint32_t row = index;
        const uint32_t feature = take_axis(row, width), position = take_axis(row, length);
        const uint32_t output = row * pool.width + feature, saved = pool.saved[output];
        if (pool.pooling == DEVICE_POOL_MEAN)
            put(dx, index,
                counts(pool, row, position) ? get(dy, output) / static_cast<float>(saved) : 0);
        else
            put(dx, index, saved == position ? get(dy, output) : 0);
    });
}
