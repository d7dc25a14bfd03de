/* The life of a network, from its spec to its memory, and its row in the table of engines. */
#include "engine/network/network.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "engine/cuda/cuda.h"
#include "nn/layers/unembedding.h"
#include "nn/schedule.h"
#include "optim/groups.h"
#include "optim/schedule.h"

static json_t *schema(const char *name) {
    static const struct {
        const char *name;
        json_t *(*schema)(void);
    } definitions[] = {
        {"Model", graph_schema},         {"Layer", graph_layer_schema},
        {"Optimizer", optimizer_schema}, {"Schedule", schedule_schema},
        {"Group", group_schema},
    };
    for (size_t i = 0; i < COUNT_OF(definitions); i++)
        if (strcmp(definitions[i].name, name) == 0)
            return definitions[i].schema();
    return NULL;
}

void network_done(struct network *network) {
    arena_done(&network->logits_scratch);
    frozen_cache_done(&network->frozen);
    weight_average_done(&network->average);
    model_free(network->model);
    optimizer_free(network->optimizer);
    graph_free(network->graph);
}

static void destroy(struct engine *engine) {
    network_done(network_of(engine));
    free(network_of(engine));
}

bool network_init(struct network *network, const struct engine_spec *spec, struct error *error) {
    network->engine.type = spec->type;
    if (spec->model) {
        network->graph = graph_new(spec->model, spec->model_path.text, spec->implied_layers,
                                   spec->extensions, error);
        if (!network->graph)
            return false;
        /* A repeat is one entry and many nodes. A plain layer is two at most, with its activation.
         */
        network->engine.layer_count =
            size_max(json_array_size(json_object_get(spec->model, "layers")),
                     (network->graph->node_count - FIELD_COUNT) / 2);
    }
    if (!spec->optimizer)
        return true;
    network->optimizer = optimizer_new(spec->optimizer, spec->optimizer_path.text, error);
    return network->optimizer != NULL;
}

static struct engine *create(const struct engine_spec *spec, struct error *error) {
    struct network *network = memory_new(1, sizeof *network);
    if (network_init(network, spec, error))
        return &network->engine;
    destroy(&network->engine);
    return NULL;
}

static void take_class_weights(struct graph *graph) {
    struct loss *loss = graph->loss->state;
    loss->labels = loss->outputs;
    graph->fields[FIELD_LABELS] = field_of_numbers(FIELD_LABELS, (struct shape){1, {loss->labels}});
    graph->labels->shape = graph->fields[FIELD_LABELS].shape;
}

bool network_build(struct engine *engine, const struct engine_problem *problem,
                   struct error *error) {
    struct graph *graph = network_of(engine)->graph;
    if (!graph_build(graph, problem->fields, problem->loss, error))
        return false;
    engine->fields = graph->fields;
    engine->loss = graph_loss(graph);
    engine->output_shape = graph->output->shape;
    engine->embedding_size = graph->embedding ? node_size(graph->embedding) : 0;
    engine->takes_class_weights = problem->blends_labels && loss_takes_class_ids(engine->loss);
    if (engine->takes_class_weights)
        take_class_weights(graph);
    const struct node *reader = graph_id_reader(graph, FIELD_INPUTS);
    if (reader) {
        engine->input_ids = reader->vocabulary;
        engine->input_ids_path = reader->path.text;
    }
    return true;
}

/* A layer that normalises over the batch needs more than one value for each channel. A single value
 * is its own mean, so the layer would hide its input and learn a variance of 0. */
static bool check_batch_statistics(const struct graph *graph, const struct engine_plan *plan,
                                   struct error *error) {
    const size_t passes = plan->partition.passes;
    for (size_t i = 0; plan->partition.rows / passes == 1 && i < graph->node_count; i++) {
        const struct node *node = graph->nodes[i];
        if (node_sum_count(node) == 0 || node_size(node) > shape_last(&node->shape))
            continue;
        error_set_key(error, passes > 1 ? "trainer" : plan->data_path,
                      passes > 1 ? "micro_batches" : "batch_size",
                      "is %zu, which leaves the %s \"%s\" a single value for each channel", passes,
                      node->type->name, node->name);
        return fail_hint(error, "use a larger batch or a layer_norm, or freeze that layer");
    }
    return true;
}

static bool trains(const struct network *network) {
    return network->plan.purpose == ENGINE_TRAINS;
}

static bool scales_loss(const struct network *network) {
    return network->plan.precision == PRECISION_MIXED_FLOAT16;
}

bool network_adopt_plan(struct network *network, const struct engine_plan *plan,
                        struct error *error) {
    network->plan = *plan;
    if (!trains(network))
        return true;
    if (!optimizer_build(network->optimizer, &network->graph->params, &plan->timebase,
                         scales_loss(network), error))
        return false;
    return check_batch_statistics(network->graph, plan, error);
}

static size_t logits_scratch_bytes(const struct network *network) {
    bool needed = network->plan.purpose == ENGINE_PREDICTS && network->engine.loss->vocabulary;
    return needed ? param_matmul_scratch_bytes(network->graph->output->params[0]) : 0;
}

/* Whether products round to bfloat16 follows from the graph, and not from a batch's size or from
 * what is frozen. So a model predicts as it was evaluated. */
static const struct kernels *kernels_for(const struct network *network) {
    const bool mixed = network->plan.precision == PRECISION_MIXED_BFLOAT16;
    return mixed && schedule_is_large(network->graph) ? kernels_for_bfloat16() : kernels_best();
}

/* The optimizer comes first, because the model's plan leaves out what it freezes. */
static bool plan(struct engine *engine, const struct engine_plan *plan, struct error *error) {
    struct network *network = network_of(engine);
    if (!network_adopt_plan(network, plan, error))
        return false;
    const struct kernels *kernels = network->kernels = kernels_for(network);
    const struct model_options options = {
        .rows = plan->rows,
        .threads = plan->threads,
        .trains = trains(network),
        .predicts = plan->purpose == ENGINE_PREDICTS,
        .keep_inputs = plan->keep_inputs,
        .may_split = plan->steady_examples,
        .precision = plan->precision,
        .kernels = kernels,
        /* Only wide products can be in bfloat16. */
        .schedule = kernels->matmul_bfloat16 ? SCHEDULE_WIDE : SCHEDULE_BY_SHAPE,
    };
    network->model = model_new(network->graph, &options);
    frozen_cache_plan(&network->frozen, network->model, plan->rows);

    size_t bytes = size_add(model_memory_bytes(network->model), logits_scratch_bytes(network));
    bytes = size_add(bytes, frozen_cache_memory_bytes(&network->frozen));
    bytes = size_add(bytes, network_staging_bytes(network));
    if (trains(network)) {
        optimizer_plan(network->optimizer, &plan->partition, model_is_wide(network->model));
        bytes = size_add(bytes, optimizer_memory_bytes(network->optimizer));
        bytes = size_add(bytes, weight_average_plan(&network->average, &network->graph->params,
                                                    optimizer_average_decay(network->optimizer)));
    }
    engine->needs = (struct engine_needs){
        .memory_bytes = bytes,
        .useful_threads = model_useful_threads(network->model),
        .cache_bytes_per_example = frozen_cache_example_bytes(&network->frozen),
    };
    return true;
}

static bool save_memory(struct engine *engine) {
    struct model *model = network_of(engine)->model;
    const size_t before = model_memory_bytes(model);
    if (engine->needs.memory_bytes == SIZE_MAX || !model_recompute(model))
        return false;
    engine->needs.memory_bytes = engine->needs.memory_bytes - before + model_memory_bytes(model);
    return true;
}

static bool start(struct engine *engine, struct error *error) {
    struct network *network = network_of(engine);
    if (!model_start(network->model, error) || !frozen_cache_start(&network->frozen, error))
        return false;
    if (trains(network))
        return optimizer_start(network->optimizer, kernels_best(), error) &&
               weight_average_start(&network->average, error);
    size_t scratch_bytes = logits_scratch_bytes(network);
    return !scratch_bytes || arena_init(&network->logits_scratch, scratch_bytes, "a batch", error);
}

static void start_cache(struct engine *engine, size_t examples) {
    frozen_cache_reserve(&network_of(engine)->frozen, examples);
}

static bool initialise(struct engine *engine, uint64_t seed, struct team *team,
                       struct error *error) {
    (void)error;
    const struct param_list *params = &network_of(engine)->graph->params;
    for (size_t i = 0; i < params->count; i++)
        param_initialise(params->items[i], seed, team);
    weight_average_reset(&network_of(engine)->average);
    return true;
}

static bool forward(struct engine *engine, struct batch_result *result, struct feed feed,
                    size_t rows, struct team *team, struct error *error) {
    (void)error;
    struct network *network = network_of(engine);
    struct batch batch = {.rows = rows, .feed = feed};
    frozen_cache_supply(&network->frozen, network->model, &batch, team);
    weight_average_swap(&network->average);
    *result = model_evaluate(network->model, &batch, team);
    weight_average_swap(&network->average);
    return true;
}

/* The outputs of a model of tokens are what its unembedding reads. */
static void token_logits(struct engine *engine, float *logits, const struct batch_result *result,
                         size_t first, size_t count) {
    const struct network *network = network_of(engine);
    const struct node *output = network->graph->output;
    const float *hidden = result->outputs + first * shape_last(&output->inputs[0]->shape);
    struct positions at = {count, hidden, logits, shape_last(&output->shape)};
    struct matmul product = unembedding_logits(output, &at);
    kernels_best()->matmul(&product, (float *)network->logits_scratch.base);
}

json_t *network_describe(const struct engine *engine) {
    const struct graph *graph = network_of(engine)->graph;
    return json_pack("{s:o, s:o}", "parameters", json_size(param_list_size(&graph->params)),
                     "layers", json_deep_copy(graph->layers));
}

static struct engine_numerics numerics(const struct engine *engine) {
    return (struct engine_numerics){kernels_for(network_of(engine))->name, kernels_blas_identity()};
}

double network_learning_rate(const struct engine *engine, uint64_t index) {
    return optimizer_rate(network_of(engine)->optimizer, index);
}

static void add_metrics(const struct engine *engine, json_t *row) {
    const struct network *network = network_of(engine);
    if (scales_loss(network))
        json_object_set_new(row, "loss_scale",
                            json_measure(optimizer_loss_scale(network->optimizer)));
}

static json_t *profile(const struct engine *engine) {
    const struct network *network = network_of(engine);
    json_t *figures = profile_describe(model_profile(network->model));
    if (figures && network->frozen.capacity)
        json_object_set_new(figures, "frozen_cache", frozen_cache_describe(&network->frozen));
    return figures;
}

static const char *write_onnx(const struct engine *engine, struct onnx_builder *builder,
                              const char *const *fields, const struct safetensors *weights,
                              struct error *error) {
    (void)weights;
    return graph_write_onnx(network_of(engine)->graph, builder, fields, error);
}

const struct engine_type network_engine = {
    .model_key = "layers",
    .divergence_hint = NETWORK_DIVERGENCE_HINT,
    .takes_optimizer = true,
    .on_gpu = &cuda_engine,
    .schema = schema,
    .create = create,
    .destroy = destroy,
    .build = network_build,
    .plan = plan,
    .start = start,
    .initialise = initialise,
    .train_step = network_train_step,
    .forward = forward,
    .list_state = network_list_state,
    .get_tensor = network_get_tensor,
    .set_tensor = network_set_tensor,
    .describe = network_describe,
    .numerics = numerics,
    .start_cache = start_cache,
    .save_memory = save_memory,
    .estimate = network_estimate,
    .learning_rate = network_learning_rate,
    .add_metrics = add_metrics,
    .profile = profile,
    .token_logits = token_logits,
    .new_decoder = network_new_decoder,
    .deepen = network_deepen,
    .weight_role = network_weight_role,
    .pytorch_forms = network_pytorch_forms,
    .write_onnx = write_onnx,
};
