/* The life of a network on a GPU, and the way of its state to and from the host. */
#include "engine/cuda/cuda.h"

#include <stdlib.h>
#include <string.h>

static void destroy(struct engine *engine) {
    struct cuda_network *cuda = cuda_of(engine);
    if (cuda->device)
        cuda->gpu->close(cuda->device);
    free(cuda->passes);
    arena_done(&cuda->host_memory);
    staging_done(&cuda->staging);
    device_weights_done(&cuda->weights);
    device_plan_done(&cuda->plan);
    network_done(&cuda->network);
    free(cuda);
}

static struct engine *create(const struct engine_spec *spec, struct error *error) {
    struct cuda_network *cuda = memory_new(1, sizeof *cuda);
    if (network_init(&cuda->network, spec, error) && (cuda->gpus = gpus_find(error)))
        return &cuda->network.engine;
    destroy(&cuda->network.engine);
    return NULL;
}

/* A fault may pass, or be one GPU's, so the daemon treats it as it does a worker that dies. */
bool cuda_check(const struct cuda_network *cuda, struct device_failure failure,
                struct error *error) {
    const struct device_info *info = &cuda->gpus->infos[cuda->gpu_index];
    if (!failure.reason)
        return true;
    if (failure.kind == DEVICE_LACKS_ALGORITHM) {
        error_set_key(error, "", "device", "%s on the %s", failure.reason, info->name);
        return fail_hint(error, "use a smaller batch, or more trainer.micro_batches");
    }
    if (failure.kind == DEVICE_LACKS_MEMORY) {
        error_set(error, ERROR_NO_MEMORY, "the %s (%s) does not have %.1f MiB free for the model",
                  info->name, info->uuid, (double)cuda->network.engine.needs.device_bytes / 0x1p20);
        error_locate(error, "", "device");
        return fail_hint(error, "nvidia-smi shows which other programs use it");
    }
    error_set(error, ERROR_WORKER_LOST, "the %s (%s) failed: %s", info->name, info->uuid,
              failure.reason);
    return fail_hint(error, "see nvidia-smi, and the kernel's log for an Xid");
}

/* Memory */

/* Before anything is allocated it only learns the sizes. Returns that of the host_memory. */
static size_t place_all(struct cuda_network *cuda) {
    const struct network *network = &cuda->network;
    const struct loss *loss = network->engine.loss;
    const size_t rows = network->plan.rows, workers = network->plan.partition.workers;
    struct arena_layout device = {cuda->memory.device}, pinned = {cuda->memory.pinned};
    struct arena_layout host = {cuda->host_memory.base};

    device_weights_place(&cuda->weights, &device);
    device_plan_place(&cuda->plan, &device);
    if (!cuda->staging.plan)
        staging_init(&cuda->staging, &cuda->plan);
    cuda->staging.device = arena_place(&device, cuda->staging.capacity_bytes, 1);
    cuda->staging.host = arena_place(&pinned, cuda->staging.capacity_bytes, 1);
    cuda->staging.host_scratch = arena_place(&host, cuda->plan.host_scratch_bytes, 1);

    cuda->results = arena_place(&pinned, rows * node_size(network->graph->loss), sizeof(float));
    cuda->outputs =
        arena_place(&pinned, loss->vocabulary ? 0 : rows * loss->outputs, sizeof(float));
    cuda->room = arena_place(&host, device_weights_room_bytes(&cuda->weights), 1);
    if (network->plan.keep_inputs)
        cuda->inputs = arena_place(&host, rows * node_size(network->graph->inputs), sizeof(float));
    if (workers > 1) {
        cuda->gradients = arena_place(&pinned, workers * cuda_block_floats(cuda), sizeof(float));
        cuda->inbox = arena_place(&host, workers * cuda_block_floats(cuda), sizeof(float));
    }
    cuda->memory.device_bytes = device.used_bytes;
    cuda->memory.pinned_bytes = pinned.used_bytes;
    return host.used_bytes;
}

static bool check_precision(const struct engine_plan *plan, struct error *error) {
    if (plan->precision != PRECISION_MIXED_FLOAT16)
        return true;
    error_set_key(error, "trainer", "precision", "\"mixed_float16\" does not run on a GPU");
    return fail_hint(error, "use \"mixed_bfloat16\", which needs no loss scale");
}

/* Workers on one host have adjacent ranks, and so get different GPUs if there are enough. */
static bool plan(struct engine *engine, const struct engine_plan *plan, struct error *error) {
    struct cuda_network *cuda = cuda_of(engine);
    struct network *network = &cuda->network;
    if (!check_precision(plan, error) || !network_adopt_plan(network, plan, error) ||
        !device_plan_init(&cuda->plan, network, error))
        return false;
    if (plan->purpose == ENGINE_TRAINS)
        weight_average_plan(&network->average, &network->graph->params,
                            optimizer_average_decay(network->optimizer));
    device_weights_init(&cuda->weights, network);
    if (size_max(cuda->weights.count, cuda->weights.gradient_count) >= DEVICE_ELEMENTS_MAX)
        return fail_key(error, "", "model", "has %zu weights, and the limit on a GPU is %d",
                        cuda->weights.count, DEVICE_ELEMENTS_MAX - 1);
    cuda->gpu = cuda->gpus->module;
    cuda->gpu_index = collective_rank(plan->partition.collective) % cuda->gpus->count;
    const size_t host_bytes = place_all(cuda);
    engine->needs = (struct engine_needs){
        .memory_bytes = size_add(host_bytes, cuda->memory.pinned_bytes),
        .device_bytes = size_add(cuda->memory.device_bytes, cuda->gpu->own_bytes),
        .useful_threads = size_min(staging_useful_threads(&cuda->staging), plan->threads),
    };
    return true;
}

static bool start(struct engine *engine, struct error *error) {
    struct cuda_network *cuda = cuda_of(engine);
    if (!arena_init(&cuda->host_memory, place_all(cuda), "the model", error))
        return false;
    cuda->device = cuda->gpu->open(cuda->gpus->indices[cuda->gpu_index], &cuda->memory);
    if (!cuda_check(cuda, cuda->gpu->await(cuda->device), error))
        return false;
    place_all(cuda);
    return cuda_check(
        cuda, device_weights_start(&cuda->weights, cuda->gpu, cuda->device, cuda->room), error);
}

/* State. A tensor's handle is its address on the device, but for the optimizer's count of updates,
 * which is the only integer and stays on the host. */

static bool copy(const struct cuda_network *cuda, void *to, const void *from, size_t bytes,
                 struct error *error) {
    return cuda_check(cuda, cuda->gpu->copy(cuda->device, to, from, bytes), error);
}

static bool get_tensor(const struct engine *engine, const struct tensor *tensor,
                       size_t offset_bytes, size_t size_bytes, void *out, struct error *error) {
    if (tensor->dtype != DTYPE_F32)
        return engine_get_host_tensor(engine, tensor, offset_bytes, size_bytes, out, error);
    return copy(cuda_of(engine), out, (const char *)tensor->data + offset_bytes, size_bytes, error);
}

/* Sends the `room` to the device. Training goes on from an average that is set. */
static bool upload(struct cuda_network *cuda, float *to, size_t bytes, struct error *error) {
    const struct device_weights *weights = &cuda->weights;
    const bool is_average = weights->averages && to >= weights->averages &&
                            to < weights->averages + weights->trained_count;
    cuda->halves_are_stale = true;
    return copy(cuda, to, cuda->room, bytes, error) &&
           (!is_average ||
            copy(cuda, weights->values + (to - weights->averages), cuda->room, bytes, error));
}

/* The device holds a narrow weight in float32, but the host that serves the model will not. */
static bool check_rounding(const struct cuda_network *cuda, const float *weight,
                           struct error *error) {
    const struct param_list *params = &cuda->network.graph->params;
    for (size_t i = 0; i < params->count; i++)
        if (params->items[i]->is_narrow && params->items[i]->value == weight)
            return network_narrow(&cuda->network, params->items[i], cuda->room, error);
    return true;
}

static bool set_tensor(struct engine *engine, const struct tensor *tensor,
                       const struct tensor_writer *writer, struct error *error) {
    struct cuda_network *cuda = cuda_of(engine);
    const size_t bytes = tensor_size_bytes(tensor);
    if (tensor->dtype != DTYPE_F32)
        return writer->write(writer->context, tensor->data, error);
    if (writer->partial && !copy(cuda, cuda->room, tensor->data, bytes, error))
        return false;
    return writer->write(writer->context, cuda->room, error) &&
           check_rounding(cuda, tensor->data, error) && upload(cuda, tensor->data, bytes, error);
}

/* The host draws the first values, so they are those of the CPU. */
static bool initialise(struct engine *engine, uint64_t seed, struct team *team,
                       struct error *error) {
    struct cuda_network *cuda = cuda_of(engine);
    const struct param_list *params = &cuda->network.graph->params;
    for (size_t i = 0; i < params->count; i++) {
        struct param on_host = *params->items[i];
        on_host.value = cuda->room;
        param_initialise(&on_host, seed, team);
        if (!upload(cuda, weight_average_of(&cuda->network.average, params->items[i]),
                    on_host.size * sizeof(float), error))
            return false;
    }
    return true;
}

static struct engine_numerics numerics(const struct engine *engine) {
    const struct cuda_network *cuda = cuda_of(engine);
    return (struct engine_numerics){cuda->gpus->infos[cuda->gpu_index].name, cuda->gpus->library};
}

const struct engine_type cuda_engine = {
    .model_key = "layers",
    .divergence_hint = NETWORK_DIVERGENCE_HINT,
    .takes_optimizer = true,
    .create = create,
    .destroy = destroy,
    .build = network_build,
    .plan = plan,
    .start = start,
    .initialise = initialise,
    .train_step = cuda_train_step,
    .forward = cuda_forward,
    .list_state = network_list_state,
    .get_tensor = get_tensor,
    .set_tensor = set_tensor,
    .describe = network_describe,
    .numerics = numerics,
    .learning_rate = network_learning_rate,
    .deepen = network_deepen,
    .weight_role = network_weight_role,
    .pytorch_forms = network_pytorch_forms,
};
