/* From the spec's list of layers to nodes. An `activation` key becomes a node of its own, which the
 * layer before it may absorb again once shapes are known. */
#include <string.h>

#include "base/memory.h"
#include "nn/graph.h"

/* The keys that all layers have. */
struct common {
    int activation;
    const char *name;
    json_t *inputs;
};

static const char *type_name_at(size_t index) {
    const struct layer_type *type = layer_type_at(index);
    return type ? type->name : NULL;
}

/* Index 0 is none. */
static const struct layer_type *activation_at(size_t index) {
    const struct layer_type *type = NULL;
    for (size_t i = 0; index > 0 && (type = layer_type_at(i)); i++)
        index -= type->is_activation;
    return type;
}

static const char *activation_name_at(size_t index) {
    const struct layer_type *type = activation_at(index);
    return type ? type->name : index == 0 ? "none" : NULL;
}

static const struct key common_keys[] = {
    {"type", KEY_PICKED},
    {"name", KEY_NAME, offsetof(struct common, name), "the prefix of its parameters' names"},
    {"inputs", KEY_ANY, offsetof(struct common, inputs), "the earlier layers that it reads"},
    {0},
};

static const struct key activation_keys[] = {
    {"activation", KEY_CHOICE, offsetof(struct common, activation), "what is applied to its output",
     .fallback = "\"none\"", .choice_at = activation_name_at},
    {0},
};

/* The last node of that name, so that a layer's readers get its activation. */
static struct node *find(const struct graph *graph, const char *name) {
    for (size_t i = graph->node_count; i-- > 0;)
        if (strcmp(graph->nodes[i]->name, name) == 0)
            return graph->nodes[i];
    return NULL;
}

/* Names a layer "<type>_<n>", with the first n that no layer has. */
static const char *name_by_type(json_t *object, const char *type, json_t *taken) {
    for (size_t n = 0;; n++) {
        struct key_path name = key_path("%s_%zu", type, n);
        if (json_object_get(taken, name.text))
            continue;
        json_object_set_new(taken, name.text, json_true());
        json_object_set_new(object, "name", json_string(name.text));
        return json_string_value(json_object_get(object, "name"));
    }
}

static bool connect(const struct graph *graph, struct node *node, json_t *inputs,
                    struct error *error) {
    size_t least = size_max(node->type->min_inputs, 1), most = size_max(node->type->max_inputs, 1);
    size_t count = json_is_array(inputs) ? json_array_size(inputs) : 1;
    if (count != least && least == most && most > 1)
        return fail_key(error, node->path.text, "inputs",
                        "%s needs the names of %zu earlier layers", node->type->name, least);
    if (count < least || count > most)
        return most == 1 ? fail_key(error, node->path.text, "inputs", "%s reads exactly one layer",
                                    node->type->name)
                         : fail_key(error, node->path.text, "inputs",
                                    "%s needs the names of %zu to "
                                    "%zu earlier layers",
                                    node->type->name, least, most);
    for (size_t i = 0; inputs && i < count; i++) {
        const json_t *item = json_is_array(inputs) ? json_array_get(inputs, i) : inputs;
        const char *name = json_string_value(item);
        if (!name)
            return fail_key(error, node->path.text, "inputs", "expected a list of layer names");
        node->inputs[i] = find(graph, name);
        if (!node->inputs[i] || node->inputs[i] == graph->labels) {
            error_set_key(error, node->path.text, "inputs", "no earlier layer is named \"%s\"",
                          name);
            return fail_hint(
                error,
                "the model's own input is named \"inputs\", and a table's ids \"categories\"");
        }
    }
    node->input_count = count;
    return true;
}

static const struct layer_type *read_type(json_t *object, const char *path,
                                          const struct extension *extensions, struct error *error) {
    static const struct key type_key = {
        "type", KEY_CHOICE, 0, "the kind of layer", .required = true, .choice_at = type_name_at};
    const struct layer_type *own =
        extension_find(extensions, EXTENSION_LAYER, object, type_key.name);
    int index;
    if (own)
        return own;
    return keys_read_one(object, path, &type_key, &index, error) ? layer_type_at((size_t)index)
                                                                 : NULL;
}

static bool read_layer(struct graph *graph, const struct layer_type *type, json_t *object,
                       const char *path, json_t *taken, struct error *error) {
    struct common common = {0};
    struct node *node = graph_add(graph, type, "", path, graph->output);
    node->json = object;
    struct key_set sets[] = {
        {common_keys, &common},
        {type->keys, node->state},
        {type->activates ? activation_keys : NULL, &common},
    };
    if (!keys_read(object, path, sets, COUNT_OF(sets), error) ||
        !connect(graph, node, common.inputs, error))
        return false;
    if (common.name && find(graph, common.name))
        return fail_key(error, path, "name", "the name \"%s\" is taken", common.name);
    if (type->complete)
        type->complete(node, object);

    node->name = common.name ? common.name : name_by_type(object, type->name, taken);
    const struct layer_type *activation = activation_at((size_t)common.activation);
    graph->output = activation ? graph_add(graph, activation, node->name, path, node) : node;
    return true;
}

/* The batch's fields are nodes too, which ask the feed for their rows. */
static void read_field(const struct node *node, const struct call *call) {
    const struct feed *feed = &call->batch->feed;
    if (node_size(node) > 0)
        feed->read(feed->context, *(const size_t *)node->state, call->first_row, call->rows,
                   call->y);
}

static struct node *add_field(struct graph *graph, const char *name) {
    static const struct layer_type field_layer = {
        .name = "field",
        .state_size = sizeof(size_t),
        .passes = {[PASS_FORWARD] = read_field},
    };
    struct node *node = graph_add(graph, &field_layer, name, "data", NULL);
    *(size_t *)node->state = node->index;
    return node;
}

struct graph *graph_new(json_t *model, const char *path, size_t implied,
                        const struct extension *extensions, struct error *error) {
    static const struct key keys[] = {
        {"layers", KEY_LIST, 0, "the model's layers, in order", .required = true, .min = 1,
         .max = LAYERS_MAX},
        {0},
    };
    json_t *layers, *object;
    if (!keys_read(model, path, &(struct key_set){keys, &layers}, 1, error))
        return NULL;

    struct graph *graph = memory_new(1, sizeof *graph);
    graph->output = graph->inputs = add_field(graph, "inputs");
    graph->labels = add_field(graph, "labels");
    graph->categories = add_field(graph, "categories");

    size_t i;
    json_t *taken = json_object();
    json_array_foreach(layers, i, object) {
        const char *name = json_string_value(json_object_get(object, "name"));
        if (name)
            json_object_set_new(taken, name, json_true());
    }
    bool ok = true;
    for (i = 0; ok && i < json_array_size(layers); i++) {
        struct key_path place =
            i < implied ? key_path("%s", path) : key_path("%s.layers[%zu]", path, i - implied);
        object = json_array_get(layers, i);
        const struct layer_type *type = read_type(object, place.text, extensions, error);
        ok = type && read_layer(graph, type, object, place.text, taken, error);
    }
    json_decref(taken);
    if (ok)
        return graph;
    graph_free(graph);
    return NULL;
}
