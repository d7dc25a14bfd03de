/* A training step and an evaluation on a GPU. A batch is cut into passes and among workers as on
 * the CPU, and can be abandoned between two passes. */
#include <string.h>

#include "base/abandon.h"
#include "base/stop.h"
#include "engine/cuda/cuda.h"

static struct batch_result result_of(const struct cuda_network *cuda, size_t rows) {
    const struct loss *loss = cuda->network.engine.loss;
    const struct staging *staging = &cuda->staging;
    struct batch_result result = {rows, cuda->inputs};
    if (loss->vocabulary) {
        result.token_results = cuda->results;
        result.positions = loss->labels;
    } else {
        result.labels = (const float *)(staging->host + staging->numbers[FIELD_LABELS]);
        result.outputs = cuda->outputs;
        result.losses = cuda->results;
    }
    return result;
}

/* Waits for the forward pass, and leaves any backward one running. */
static bool run_pass(struct cuda_network *cuda, struct batch_result *result,
                     const struct batch *batch, struct batch_shape shape, struct team *team,
                     struct error *error) {
    *result = (struct batch_result){.abandoned = true};
    if (abandon_is_due())
        return true;
    if (cuda->halves_are_stale)
        device_weights_narrow(&cuda->weights, cuda->gpu, cuda->device);
    cuda->halves_are_stale = false;
    staging_fill(&cuda->staging, &shape, batch, team);
    if (abandon_has_begun())
        return true;

    cuda->gpu->replay(cuda->device, cuda_capture_pass(cuda, shape));
    if (cuda->inputs)
        feed_read_numbers(&batch->feed, FIELD_INPUTS, 0, batch->rows, cuda->inputs);
    if (!cuda_check(cuda, cuda->gpu->await(cuda->device), error))
        return false;
    *result = result_of(cuda, batch->rows);
    return true;
}

bool cuda_forward(struct engine *engine, struct batch_result *result, struct feed feed, size_t rows,
                  struct team *team, struct error *error) {
    return run_pass(cuda_of(engine), result, &(struct batch){rows, feed}, (struct batch_shape){0},
                    team, error);
}

/* Workers */

size_t cuda_block_floats(const struct cuda_network *cuda) {
    return size_div_up(cuda->weights.gradient_count, cuda->network.plan.partition.workers);
}

/* The gradients meet on the host. Each worker sums one block of them in the order of the ranks, and
 * sends it to all. They agree first, so that none updates its weights with what a failed GPU left.
 */
static bool sum_gradients(const struct cuda_network *cuda, struct error *error) {
    const struct partition *partition = &cuda->network.plan.partition;
    struct collective *collective = partition->collective;
    const size_t bytes = cuda->weights.gradient_count * sizeof(float);
    const size_t block = cuda_block_floats(cuda), rank = collective_rank(collective);
    const struct device_failure failure =
        cuda->gpu->copy(cuda->device, cuda->gradients, cuda->weights.gradients, bytes);
    if (!collective_agree(collective, cuda_check(cuda, failure, error), error))
        return false;

    float *own = cuda->gradients + rank * block;
    collective_all_to_all(collective, cuda->inbox, cuda->gradients, block * sizeof(float));
    memcpy(cuda->inbox + rank * block, own, block * sizeof(float));
    kernels_best()->sum_rows(own, cuda->inbox, partition->workers, block, block, false);
    collective_all_gather(collective, cuda->gradients, block * sizeof(float));
    /* A failure stays with the device, and shows in the next step or save. */
    (void)cuda->gpu->copy(cuda->device, cuda->weights.gradients, cuda->gradients, bytes);
    return true;
}

/* A step */

static size_t count_tokens(struct network *network, const struct batch *batch) {
    return staging_count_tokens(&cuda_of(&network->engine)->staging, batch);
}

/* A worker whose GPU fails still adds to the tally, since the others wait for it there. */
static bool run_passes(struct cuda_network *cuda, const struct engine_step *step,
                       struct batch *batch, bool *changed_early, struct error *error) {
    const struct partition *partition = &cuda->network.plan.partition;
    for (size_t pass = 0; pass < partition->passes; pass++) {
        const struct batch_shape shape = {.training = true, .accumulates = pass > 0};
        struct batch_result result;
        network_enter_pass(batch, step, partition, pass);
        const bool ran = run_pass(cuda, &result, batch, shape, step->team, error);
        *changed_early = pass > 0 || !ran;
        if (!tally_add(step->tally, &result))
            return ran && fail_stopped(error);
    }
    return true;
}

bool cuda_train_step(struct engine *engine, const struct engine_step *step, bool *changed_early,
                     struct error *error) {
    struct cuda_network *cuda = cuda_of(engine);
    struct network *network = &cuda->network;
    const struct partition *partition = &network->plan.partition;
    struct batch batch = {.loss_weight = 1 / (float)step->rows, .random = step->random};
    (void)optimizer_begin(network->optimizer, step->index);
    device_weights_stage(&cuda->weights, (void *)cuda->staging.host, step->index);
    step->draw(step->context);

    struct abandon_scope scope;
    abandon_scope_begin(&scope, step->stop);
    network_count_tokens(network, step, &batch, count_tokens);
    const bool whole = run_passes(cuda, step, &batch, changed_early, error);
    (void)abandon_scope_end(&scope);
    if (!whole || (partition->workers > 1 && !sum_gradients(cuda, error)))
        return false;
    if (!partition_is_whole(partition))
        cuda->gpu->replay(cuda->device, cuda_capture_update(cuda));
    optimizer_end(network->optimizer, step->team);
    return true;
}
