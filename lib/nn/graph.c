/* Building a graph, and writing it as ONNX. Any thread; a built graph is only read. */
#include "nn/graph.h"

#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/memory.h"
#include "nn/layers/token_loss.h"

/* These keep every size that is derived from one example or one parameter far from overflow. */
static const size_t example_size_max = (size_t)1 << 28, param_size_max = (size_t)1 << 36;

struct node *graph_add(struct graph *graph, const struct layer_type *type, const char *name,
                       const char *path, struct node *input) {
    struct node *node = memory_new(1, sizeof *node);
    *node = (struct node){
        .type = type,
        .state = memory_new(1, type->state_size),
        .name = name,
        .path = key_path("%s", path),
        .index = graph->node_count,
        .input_count = input != NULL,
        .inputs = {input},
    };
    graph->nodes = memory_grow(graph->nodes, graph->node_count, sizeof(struct node *));
    graph->nodes[graph->node_count++] = node;
    return node;
}

void graph_free(struct graph *graph) {
    if (!graph)
        return;
    for (size_t i = 0; i < graph->node_count; i++) {
        if (graph->nodes[i]->type->release)
            graph->nodes[i]->type->release(graph->nodes[i]);
        free(graph->nodes[i]->state);
        free(graph->nodes[i]);
    }
    free(graph->nodes);
    param_list_done(&graph->params);
    json_decref(graph->layers);
    tuning_done(&graph->tuning);
    free(graph);
}

size_t graph_count_readers(const struct graph *graph, const struct node *node) {
    size_t readers = 0;
    for (size_t i = node->index + 1; i < graph->node_count; i++)
        for (size_t j = 0; j < graph->nodes[i]->input_count; j++)
            readers += graph->nodes[i]->inputs[j] == node;
    return readers;
}

static bool check_inputs(const struct node *node, struct error *error) {
    static const char *const lacks[FIELD_COUNT] = {
        [FIELD_INPUTS] = "numeric column",
        [FIELD_CATEGORIES] = "categorical or binned column",
        [FIELD_NUMBERS] = "numeric column beside a pretrained model's text",
        [FIELD_TOKEN_TYPES] = "text for a pretrained model",
    };
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i]->field && node_size(node->inputs[i]) == 0)
            return fail_key(error, node->path.text, "inputs",
                            "reads \"%s\", but the data has no %s", node->inputs[i]->name,
                            lacks[node->inputs[i]->index]);
    return true;
}

static bool build_node(struct graph *graph, struct node *node, struct error *error) {
    if (!check_inputs(node, error))
        return false;
    if (node->type->look_back && !node->type->look_back(node, graph->nodes, error))
        return false;
    if (!node->type->build(node, &graph->params, error))
        return false;
    if (node_size(node) > example_size_max)
        return fail_key(error, node->path.text, "",
                        "an example of shape %s is too large; the limit "
                        "is %zu values",
                        shape_text(&node->shape).text, example_size_max);
    for (size_t i = 0; i < node->param_count; i++)
        if (node->params[i]->size > param_size_max)
            return fail_key(error, node->path.text, "",
                            "%s of shape %s is too large; the limit is "
                            "%zu values",
                            node->params[i]->name, shape_text(&node->params[i]->shape).text,
                            param_size_max);
    if (!node->field && node != graph->loss && node != graph->output &&
        graph_count_readers(graph, node) == 0) {
        error_set_key(error, node->path.text, "", "nothing reads the output of \"%s\"", node->name);
        return fail_hint(error, "name it in a later layer's inputs, or remove it");
    }
    return true;
}

static size_t count_own_weights(const struct node *node) {
    size_t count = 0;
    for (size_t i = 0; i < node->param_count; i++)
        count += node->borrowed_params >> i & 1 ? 0 : node->params[i]->size;
    return count;
}

/* One entry for each layer as the spec has it, before any fusion. */
static json_t *describe_layers(const struct graph *graph) {
    json_t *layers = json_array();
    for (size_t i = FIELD_COUNT; i < graph->loss->index; i++) {
        const struct node *node = graph->nodes[i];
        if (!node->json)
            continue;
        size_t parameters = 0;
        for (size_t j = i - node->part_count; j <= i; j++)
            parameters += count_own_weights(graph->nodes[j]);
        json_array_append_new(layers,
                              json_pack("{s:s, s:s, s:o, s:o}", "name", node->name, "type",
                                        node->type->name, "output_shape", json_shape(&node->shape),
                                        "parameters", json_size(parameters)));
    }
    return layers;
}

static void freeze_body(const struct graph *graph) {
    const enum frozen_dtype dtype = graph->tuning.frozen_dtype;
    for (size_t i = 0; i < graph->body_nodes; i++) {
        const struct node *node = graph->nodes[i];
        for (size_t j = 0; node->type != &lora_layer && j < node->param_count; j++) {
            struct param *param = node->params[j];
            param->role = PARAM_FROZEN;
            param->is_narrow = param->may_be_narrow && dtype != FROZEN_FLOAT32;
            param->halves.format = dtype == FROZEN_FLOAT16 ? HALF_FLOAT16 : HALF_BFLOAT16;
        }
    }
}

/* A model that is not fine-tuned has its last dense layer for a head. */
static const struct node *find_embedding(const struct graph *graph) {
    const struct node *node = graph->output;
    while (node->type != &dense_layer && node->input_count == 1)
        node = node->inputs[0];
    const struct node *read = graph->tuning.given          ? graph->body
                              : node->type == &dense_layer ? node->inputs[0]
                                                           : NULL;
    return read && !read->field && node_length(read) == 1 ? read : NULL;
}

bool graph_build(struct graph *graph, const struct field *fields, const struct loss *loss,
                 struct error *error) {
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        graph->fields[i] = fields[i];
        graph->nodes[i]->field = &graph->fields[i];
    }
    if (fields[FIELD_LABELS].spread > 0) {
        const struct node *last = graph->output;
        graph->output =
            graph_add(graph, &rescale_layer, last->name, last->path.text, graph->output);
        *(struct field *)graph->output->state = fields[FIELD_LABELS];
    }
    for (size_t i = 0; i < graph->node_count; i++)
        if (!build_node(graph, graph->nodes[i], error))
            return false;

    bool tokens = token_loss_suits(loss, graph->output, fields);
    graph->loss = graph_add(graph, tokens ? &token_loss_layer : &loss_layer, "loss",
                            loss->path.text, graph->output);
    graph->loss->inputs[graph->loss->input_count++] = graph->labels;
    *(struct loss *)graph->loss->state = *loss;
    if (!build_node(graph, graph->loss, error))
        return false;
    if (graph->tuning.tune != TUNE_FULL)
        freeze_body(graph);
    graph->embedding = find_embedding(graph);
    graph->layers = describe_layers(graph);
    return true;
}

const struct node *graph_id_reader(const struct graph *graph, size_t field) {
    const struct node *strictest = NULL;
    for (size_t i = FIELD_COUNT; i < graph->node_count; i++) {
        const struct node *node = graph->nodes[i];
        if (node->vocabulary && node->inputs[0] == graph->nodes[field] &&
            (!strictest || node->vocabulary < strictest->vocabulary))
            strictest = node;
    }
    return strictest;
}

static const char *write_node(const struct node *node, struct onnx_builder *b,
                              const char *const *values, struct error *error) {
    if (!node->type->write_onnx) {
        error_set(error, ERROR_UNSUPPORTED, "the %s layer \"%s\" has no form in ONNX",
                  node->type->name, node->name);
        return NULL;
    }
    const char *x[INPUTS_MAX];
    for (size_t i = 0; i < node->input_count; i++)
        x[i] = values[node->inputs[i]->index];
    b->scope = node->name;
    return node->type->write_onnx(b, node, x);
}

const char *graph_write_onnx(const struct graph *graph, struct onnx_builder *b,
                             const char *const *fields, struct error *error) {
    const char **values = memory_new(graph->node_count, sizeof *values);
    memcpy(values, fields, FIELD_COUNT * sizeof *values);
    for (size_t i = FIELD_COUNT; i <= graph->output->index; i++) {
        values[i] = write_node(graph->nodes[i], b, values, error);
        if (!values[i])
            break;
    }
    const char *output = values[graph->output->index];
    free(values);
    return output;
}
