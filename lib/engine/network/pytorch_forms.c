/* How PyTorch would store a network's weights. A kernel is known by its layer. The order of the
 * values in a flattened image has to be followed through the graph, from the `flatten` to each
 * weight that reads it, and a model is refused where that order cannot be known. */
#include <stdlib.h>
#include <string.h>

#include "base/warnings.h"
#include "engine/network/network.h"

enum {
    IMAGE_CHANNELS_MAX = 4 /* of inputs that are taken for an image, though no window reads them */
};

/* Where PyTorch has the channels of an output with three axes or more. */
enum channel_axis {
    CHANNELS_UNKNOWN,
    CHANNELS_LAST,
    CHANNELS_FIRST,
    CHANNELS_LIKELY_FIRST,
};

/* How PyTorch would arrange one example of a node's output. */
struct arrangement {
    enum channel_axis channels;
    struct flattened_images images; /* of a vector */
};

struct form_walk {
    struct arrangement *outputs; /* by node */
    json_t *warnings;
    struct error *error;
};

static const struct arrangement *input_of(const struct form_walk *walk, const struct node *node,
                                          size_t index) {
    return &walk->outputs[node->inputs[index]->index];
}

static bool refuse(const struct node *node, const char *reason, struct error *error) {
    return fail_key(error, node->path.text, "",
                    "weights in PyTorch's layout cannot be used, since the layer \"%s\" %s",
                    node->name, reason);
}

/* Kinds of layers */

static bool has_window(const struct layer_type *type) {
    return type == &conv2d_layer || type == &patch_embedding_layer || type == &max_pool_layer ||
           type == &avg_pool_layer;
}

/* Each of its outputs is a sum over the last axis of its input. */
static bool mixes_channels(const struct layer_type *type) {
    return type == &dense_layer || type == &unembedding_layer || type == &dot_layer;
}

/* PyTorch's layer works along the last axis too, so an image was permuted for it, and perhaps back.
 */
static bool needs_channels_last(const struct layer_type *type) {
    return mixes_channels(type) || type == &layer_norm_layer || type == &rms_norm_layer;
}

static bool is_users_own(const struct node *node) {
    for (size_t i = 0; layer_type_at(i); i++)
        if (layer_type_at(i) == node->type)
            return false;
    return node->json != NULL;
}

/* Outputs */

static enum channel_axis channels_of(const struct form_walk *walk, const struct node *node) {
    if (node->field)
        return node->shape.rank == 3 && shape_last(&node->shape) <= IMAGE_CHANNELS_MAX
                   ? CHANNELS_LIKELY_FIRST
                   : CHANNELS_UNKNOWN;
    if (has_window(node->type))
        return CHANNELS_FIRST;
    if (node->type == &embedding_layer)
        return CHANNELS_LAST;
    enum channel_axis axis = input_of(walk, node, 0)->channels;
    for (size_t i = 1; i < node->input_count; i++) {
        const enum channel_axis other = input_of(walk, node, i)->channels;
        if (other != axis)
            axis = other >= CHANNELS_FIRST && axis >= CHANNELS_FIRST ? CHANNELS_FIRST
                                                                     : CHANNELS_UNKNOWN;
    }
    return axis != CHANNELS_LAST && needs_channels_last(node->type) ? CHANNELS_UNKNOWN : axis;
}

static bool follow_flatten(struct flattened_images *images, const struct form_walk *walk,
                           const struct node *node) {
    const struct node *input = node->inputs[0];
    const enum channel_axis axis = input_of(walk, node, 0)->channels;
    const struct flattened_image image = {0, node_length(input), shape_last(&input->shape)};
    *images = input_of(walk, node, 0)->images;
    if (input->shape.rank < 3 || axis == CHANNELS_LAST || image.pixels == 1 || image.channels == 1)
        return true;
    if (axis == CHANNELS_UNKNOWN)
        return refuse(node, "flattens values whose order in PyTorch is unknown", walk->error) ||
               fail_hint(walk->error, "flatten the output of a convolution or a pool, or store the "
                                      "examples as vectors in PyTorch's order");
    if (axis == CHANNELS_LIKELY_FIRST)
        warnings_add(walk->warnings,
                     "%s: the inputs of shape %s are taken for images, which the PyTorch model "
                     "flattened with their channels first",
                     node->path.text, shape_text(&input->shape).text);
    *images = (struct flattened_images){1, {image}};
    return true;
}

static bool follow_concat(struct flattened_images *images, const struct form_walk *walk,
                          const struct node *node) {
    for (size_t i = 0, start = 0; i < node->input_count; start += node_size(node->inputs[i++])) {
        const struct flattened_images *part = &input_of(walk, node, i)->images;
        if (images->count + part->count > FLATTENED_IMAGES_MAX)
            return refuse(node, "joins too many flattened images", walk->error);
        for (size_t j = 0; j < part->count; j++) {
            images->items[images->count] = part->items[j];
            images->items[images->count++].start += start;
        }
    }
    return true;
}

/* Any other layer takes the values of its inputs place by place. */
static bool follow_other(struct flattened_images *images, const struct form_walk *walk,
                         const struct node *node) {
    const struct flattened_images *first = &input_of(walk, node, 0)->images;
    for (size_t i = 1; i < node->input_count; i++)
        if (memcmp(&input_of(walk, node, i)->images, first, sizeof *first) != 0)
            return refuse(node, "combines a flattened image with values in another order",
                          walk->error);
    if (!mixes_channels(node->type))
        *images = *first;
    return true;
}

static bool follow(const struct form_walk *walk, const struct node *node) {
    struct arrangement *output = &walk->outputs[node->index];
    if (is_users_own(node))
        return refuse(node, "is of a type that traind does not know", walk->error);
    output->channels = channels_of(walk, node);
    if (node->type == &flatten_layer)
        return follow_flatten(&output->images, walk, node);
    if (node->type == &concat_layer)
        return follow_concat(&output->images, walk, node);
    return node->field || follow_other(&output->images, walk, node);
}

/* Weights */

static struct weight_form form_of(const struct form_walk *walk, const struct node *node,
                                  const struct shape *shape) {
    const struct flattened_images *read = &input_of(walk, node, 0)->images;
    if (has_window(node->type) && shape->rank == 4)
        return (struct weight_form){true,
                                    {1, {{0, shape->dims[0] * shape->dims[1], shape->dims[2]}}}};
    if (mixes_channels(node->type) || node->type == &lora_layer)
        return shape->rank == 2 ? (struct weight_form){true, *read} : (struct weight_form){0};
    return (struct weight_form){false, *read};
}

static bool set_forms(struct weight_form *forms, const struct form_walk *walk,
                      const struct node *node) {
    if (node->borrowed_params && input_of(walk, node, 0)->images.count)
        return refuse(node, "applies an embedding to a flattened image", walk->error);
    for (size_t i = 0; i < node->param_count; i++)
        if (!(node->borrowed_params >> i & 1))
            forms[node->params[i]->index] = form_of(walk, node, &node->params[i]->shape);
    return true;
}

bool network_pytorch_forms(const struct engine *engine, struct weight_form *forms, json_t *warnings,
                           struct error *error) {
    const struct graph *graph = network_of(engine)->graph;
    const struct node *last = graph->output;
    const struct form_walk walk = {memory_new(last->index + 1, sizeof *walk.outputs), warnings,
                                   error};
    bool ok = true;
    for (size_t i = 0; ok && i <= last->index; i++)
        ok = follow(&walk, graph->nodes[i]) && set_forms(forms, &walk, graph->nodes[i]);
    if (ok && walk.outputs[last->index].images.count)
        ok = refuse(last, "gives a flattened image, which has another order in PyTorch", error);
    free(walk.outputs);
    if (ok)
        network_warn_of_pytorch(graph, warnings);
    return ok;
}
