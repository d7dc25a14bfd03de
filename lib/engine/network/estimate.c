/* How long a network's work takes on this processor. All work is counted in the flops of a matrix
 * product that would take as long, and one such product is timed, once in a process. Any thread. */
#include <math.h>
#include <pthread.h>

#include "base/clock.h"
#include "engine/network/network.h"
#include "kernels/blas_bar.h"

enum {
    PROBE_SIDE = 256,
    PROBE_RUNS = 16,
};

/* With less arithmetic in an example's forward pass, the time goes to what is not counted here. */
static const double example_flops_min = 5e7;

/* These are fitted to runs of MiniLM, DistilBERT, DINOv2 and ResNet-18. */
static const double share_of_probe = 0.83; /* whose operands stay in the cache */
static const double flops_per_moved_byte = 8;
static const double flops_per_updated_weight = 200;

/* The probe */

/* A thread's own time is not lengthened by the jobs that it shares the processor with. */
static double thread_seconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return clock_seconds(now);
}

/* The flops a second of one thread, or NaN. OpenBLAS is barred, since it would keep a large buffer.
 */
static double measure(matmul_kernel *matmul) {
    const size_t side = PROBE_SIDE, size = side * side;
    struct arena arena = {0};
    struct error ignored;
    if (!arena_init(&arena, (MATMUL_LARGE_SCRATCH_FLOATS + 3 * size) * sizeof(float), "", &ignored))
        return NAN;
    float *scratch = (float *)arena.base, *a = scratch + MATMUL_LARGE_SCRATCH_FLOATS;
    for (size_t i = 0; i < 2 * size; i++)
        a[i] = 1;
    const struct matmul product = {side,     side, side, a + 2 * size, a,
                                   a + size, side, side, side,         .large = true};
    const bool was_barred = blas_is_barred;
    blas_is_barred = true;
    double least_seconds = INFINITY;
    for (int run = 0; run < PROBE_RUNS; run++) {
        const double began = thread_seconds();
        matmul(&product, scratch);
        least_seconds = fmin(least_seconds, thread_seconds() - began);
    }
    blas_is_barred = was_barred;
    arena_done(&arena);
    return share_of_probe * 2 * (double)(size * side) / least_seconds;
}

/* Each is written once, under its pthread_once. */
static double float_speed, bfloat16_speed;

static void measure_float(void) {
    float_speed = measure(kernels_best()->matmul);
}

static void measure_bfloat16(void) {
    bfloat16_speed = measure(kernels_for_bfloat16()->matmul_bfloat16);
}

struct speeds {
    double products, other; /* flops a second, of all the threads */
};

static struct speeds speeds_of(const struct kernels *kernels, size_t threads) {
    static pthread_once_t float_once = PTHREAD_ONCE_INIT, bfloat16_once = PTHREAD_ONCE_INIT;
    pthread_once(&float_once, measure_float);
    if (kernels->matmul_bfloat16)
        pthread_once(&bfloat16_once, measure_bfloat16);
    const double products = kernels->matmul_bfloat16 ? bfloat16_speed : float_speed;
    return (struct speeds){products * (double)threads, float_speed * (double)threads};
}

/* The estimate */

static double seconds_of(struct cost cost, struct speeds speeds) {
    return cost.product_flops / speeds.products +
           cost.moved_bytes * flops_per_moved_byte / speeds.other;
}

static double count_updated_weights(const struct param_list *params) {
    double count = 0;
    for (size_t i = 0; i < params->count; i++)
        if (params->items[i]->role == PARAM_TRAINED && !params->items[i]->sparse)
            count += (double)params->items[i]->size;
    return count;
}

bool network_estimate(const struct engine *engine, size_t threads, struct engine_times *times) {
    const struct network *network = network_of(engine);
    const struct model_costs costs = model_costs(network->model);
    if (costs.frozen.product_flops + costs.evaluation.product_flops < example_flops_min)
        return false;
    const struct speeds speeds =
        speeds_of(network->kernels, size_min(threads, engine->needs.useful_threads));
    const struct partition *partition = &network->plan.partition;
    const double rows = (double)size_div_up(partition->rows, partition->workers);
    const double update_flops =
        count_updated_weights(&network->graph->params) * flops_per_updated_weight;
    *times = (struct engine_times){
        .step_seconds = rows * seconds_of(costs.training, speeds) + update_flops / speeds.other,
        .evaluation_seconds = seconds_of(costs.evaluation, speeds),
        .uncached_seconds = seconds_of(costs.frozen, speeds),
    };
    return true;
}
