/* Matrix products, with their epilogues. */
#include "module.cuh"

/* A product with few results, such as a classifier's head, takes the library two launches and the
 * epilogue a third, and each costs more than the arithmetic. */
constexpr uint32_t SMALL_RESULTS_MAX = 4096, SMALL_TERMS_MAX = 1024;

static void small_matmul(device *device, device_product p) {
    const divisor columns(p.n);
    each_row(device, p.m * p.n, [=] __device__(uint32_t i, uint32_t lane) {
        const uint32_t j = take_axis(i, columns);
        float sum = 0;
#pragma unroll 4
        for (uint32_t k = lane; k < p.k; k += WARP)
            sum += get(p.a.values, p.transpose_a ? k * p.a.stride + i : i * p.a.stride + k) *
                   get(p.b.values, p.transpose_b ? j * p.b.stride + k : k * p.b.stride + j);
        sum = warp_sum(sum);
        if (lane == 0)
            put(p.c.values, i * p.c.stride + j, finish(p.epilogue, j, p.factor * sum));
    });
}

void cuda_matmul(device *device, device_product product) {
    if (product.batch == 1 && product.m * product.n <= SMALL_RESULTS_MAX &&
        product.k <= SMALL_TERMS_MAX) {
        small_matmul(device, product);
        return;
    }
    library_matmul(device, product);
    const device_epilogue epilogue = product.epilogue;
    const device_array c = product.c.values;
    const divisor columns(product.n);
    if (epilogue.bias.data || epilogue.relu)
        each(device, product.m * product.n,
             [=] __device__(uint32_t i) { put(c, i, finish(epilogue, i % columns, get(c, i))); });
}
