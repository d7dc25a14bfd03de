/* Reads the spec's list of layers into nodes. An `activation` key becomes a node of its own, which
 * the CPU's schedule may fuse into the layer before it. A repeat's list is read once for each
 * round, and a composite adds its parts. */
#include <string.h>

#include "base/memory.h"
#include "base/schema.h"
#include "base/text.h"
#include "nn/composite.h"
#include "nn/layers/attention.h"
#include "nn/layers/repeat.h"

enum {
    NESTING_MAX = 4,
    NODES_MAX = 4 * LAYERS_MAX,
    FULL_NAME_MAX = PARAM_MAX - 32, /* leaves room for the name of a part */
};

/* A list of layers that is being read: the model's, or one round of a repeat's. */
struct scope {
    struct graph *graph;
    const struct extension *extensions;
    const char *path;       /* of the object that has the list */
    size_t implied;         /* layers at its start that are not the user's */
    struct key_path prefix; /* of its layers' names: "" or "blocks/2/" */

    /* In a repeat. */
    const struct scope *outer;
    size_t depth;
    const char *name; /* the repeat's, which here stands for `input` */
    struct node *input;
};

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

/* Finds the last node of that name, so that a layer's readers get its activation. A composite's
 * parts cannot be named, and a node has no name until it has been read in full. */
static struct node *find_here(const struct scope *scope, const char *name) {
    const struct graph *graph = scope->graph;
    const struct key_path full = key_path("%s%s", scope->prefix.text, name);
    for (size_t i = graph->node_count; name[0] && i-- > 0; i -= graph->nodes[i]->part_count)
        if (strcmp(graph->nodes[i]->name, full.text) == 0)
            return graph->nodes[i];
    return NULL;
}

/* A layer may have the name of a field that only pretrained models read, and then hides it. */
static bool is_taken(const struct scope *scope, const char *name) {
    const struct node *node = find_here(scope, name);
    return node && (node->index < FIELD_NUMBERS || node->index >= FIELD_COUNT);
}

static struct node *find(const struct scope *scope, const char *name) {
    for (; scope; scope = scope->outer) {
        struct node *node = find_here(scope, name);
        if (node)
            return node;
        if (scope->outer && strcmp(scope->name, name) == 0)
            return scope->input;
    }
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

static bool connect(const struct scope *scope, struct node *node, json_t *inputs,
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
        node->inputs[i] = find(scope, name);
        if (!node->inputs[i] || node->inputs[i] == scope->graph->labels) {
            error_set_key(error, node->path.text, "inputs", "no earlier layer is named \"%s\"",
                          name);
            return fail_hint(
                error,
                "the model's own input is named \"inputs\", and a table's ids \"categories\"");
        }
    }
    node->input_count = count;
    if (node->type->reads_ids && node->type->reads_ids(node))
        node->inputs[node->input_count++] = scope->graph->inputs;
    return true;
}

static const struct key type_key = {
    "type", KEY_CHOICE, 0, "the kind of layer", .required = true, .choice_at = type_name_at};

static const struct layer_type *read_type(json_t *object, const char *path,
                                          const struct extension *extensions, struct error *error) {
    const struct layer_type *own =
        extension_find(extensions, EXTENSION_LAYER, object, type_key.name);
    int index;
    if (own)
        return own;
    return keys_read_one(object, path, &type_key, &index, error) ? layer_type_at((size_t)index)
                                                                 : NULL;
}

static bool read_list(const struct scope *scope, json_t *layers, struct error *error);

/* Moves a node behind those that were added after it, and makes it read `last` alone. */
static void move_behind(struct graph *graph, struct node *node, struct node *last) {
    for (; node->index + 1 < graph->node_count; node->index++) {
        graph->nodes[node->index] = graph->nodes[node->index + 1];
        graph->nodes[node->index]->index--;
    }
    graph->nodes[node->index] = node;
    node->inputs[0] = last;
}

/* NOLINTNEXTLINE(misc-no-recursion): NESTING_MAX bounds it */
static bool read_rounds(const struct scope *outer, struct node *node, const char *name,
                        struct error *error) {
    const struct repeat *repeat = node->state;
    struct graph *graph = outer->graph;
    if (outer->depth == NESTING_MAX)
        return fail_key(error, node->path.text, "", "repeats nest at most %d deep", NESTING_MAX);
    graph->output = node->inputs[0];
    for (size_t round = 0; round < repeat->count; round++) {
        const struct scope scope = {
            .graph = graph,
            .extensions = outer->extensions,
            .path = node->path.text,
            .prefix = key_path("%s%s/%zu/", outer->prefix.text, name, round),
            .outer = outer,
            .depth = outer->depth + 1,
            .name = name,
            .input = graph->output,
        };
        if (!read_list(&scope, repeat->layers, error))
            return false;
    }
    move_behind(graph, node, graph->output);
    node->json = NULL; /* the plan lists its rounds' layers instead */
    return true;
}

static void expand(struct graph *graph, struct node *node) {
    const struct assembly assembly = {graph, node->name, node->path.text};
    struct node *last = node->type->expand(&assembly, node);
    node->part_count = last->index - node->index;
    move_behind(graph, node, last);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static bool read_layer(const struct scope *scope, const struct layer_type *type, json_t *object,
                       const char *path, json_t *taken, struct error *error) {
    struct graph *graph = scope->graph;
    struct common common = {0};
    struct node *node = graph_add(graph, type, "", path, graph->output);
    node->json = object;
    struct key_set sets[] = {
        {common_keys, &common},
        {type->keys, node->state},
        {type->activates ? activation_keys : NULL, &common},
    };
    if (!keys_read(object, path, sets, COUNT_OF(sets), error) ||
        !connect(scope, node, common.inputs, error))
        return false;
    if (common.name && is_taken(scope, common.name))
        return fail_key(error, path, "name", "the name \"%s\" is taken", common.name);
    if (!graph->body && !scope->outer && common.name && text_after(common.name, HEAD_PREFIX)) {
        graph->body = graph->output;
        graph->body_nodes = node->index;
    }
    if (type->complete && !type->complete(node, object, error))
        return false;

    const char *name = common.name ? common.name : name_by_type(object, type->name, taken);
    if (strlen(scope->prefix.text) + strlen(name) > FULL_NAME_MAX)
        return fail_key(error, path, "name",
                        "with the names of the repeats around it, it has more than %d bytes",
                        FULL_NAME_MAX);
    if (type == &repeat_layer && !read_rounds(scope, node, name, error))
        return false;
    node_set_name(node, key_path("%s%s", scope->prefix.text, name));
    if (type->expand)
        expand(graph, node);
    const struct layer_type *activation = activation_at((size_t)common.activation);
    graph->output = activation ? graph_add(graph, activation, node->name, path, node) : node;
    return true;
}

static bool check_size(const struct scope *scope, struct error *error) {
    return scope->graph->node_count <= NODES_MAX ||
           fail_key(error, scope->path, scope->outer ? "count" : "layers",
                    "the model has more than %d layers, with every round and every part of a block",
                    NODES_MAX);
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static bool read_list(const struct scope *scope, json_t *layers, struct error *error) {
    size_t i;
    json_t *object, *taken = json_object();
    json_array_foreach(layers, i, object) {
        const char *name = json_string_value(json_object_get(object, "name"));
        if (name)
            json_object_set_new(taken, name, json_true());
    }
    bool ok = true;
    for (i = 0; ok && i < json_array_size(layers); i++) {
        struct key_path place = i < scope->implied
                                    ? key_path("%s", scope->path)
                                    : key_path("%s.layers[%zu]", scope->path, i - scope->implied);
        object = json_array_get(layers, i);
        const struct layer_type *type = read_type(object, place.text, scope->extensions, error);
        ok = type && read_layer(scope, type, object, place.text, taken, error) &&
             check_size(scope, error);
    }
    json_decref(taken);
    return ok;
}

static void add_field(struct graph *graph, size_t field) {
    struct node *node = graph_add(graph, &field_layer, field_name(field), "data", NULL);
    *(size_t *)node->state = field;
}

bool graph_adapts(struct graph *graph, const char *name) {
    bool adapts = false;
    if (graph->tuning.tune == TUNE_LORA && !graph->body && !graph->match_error.code)
        (void)tuning_adapts(&graph->tuning, name, &adapts, &graph->match_error);
    graph->adapter_count += adapts;
    return adapts;
}

static bool check_tuning(struct graph *graph, const char *path, struct error *error) {
    if (graph->match_error.code) {
        *error = graph->match_error;
        return false;
    }
    if (graph->tuning.tune == TUNE_LORA && !graph->body &&
        graph->output->type == &unembedding_layer)
        graph->body_nodes = graph->node_count;
    else if (graph->tuning.tune != TUNE_FULL && !graph->body)
        return fail_key(error, path, "tune",
                        "needs a head, which begins at a layer whose name starts with "
                        "\"" HEAD_PREFIX "\"");
    if (graph->tuning.tune != TUNE_LORA || graph->adapter_count)
        return true;
    error_set_key(error, path, "lora.match", "matches no dense layer of the body's blocks");
    return fail_hint(error, "in a transformer they are query, key, value (in GPT-2: qkv), out, "
                            "mlp_in (if it is gated: mlp_gate, mlp_up) and mlp_out; a full name is "
                            "blocks/0/block/attention/query");
}

static const struct key model_keys[] = {
    {"layers", KEY_LIST, 0, "the model's layers, in order", .required = true, .min = 1,
     .max = LAYERS_MAX},
    {0},
};

static bool read_model(struct graph *graph, json_t *model, const struct scope *scope,
                       struct error *error) {
    json_t *layers;
    const struct key_set sets[] = {{model_keys, &layers},
                                   {tuning_keys, &(struct tuning_choice){0}}};
    if (!keys_read(model, scope->path, sets, COUNT_OF(sets), error) ||
        !tuning_read(&graph->tuning, model, scope->path, error))
        return false;
    for (size_t i = 0; i < FIELD_COUNT; i++)
        add_field(graph, i);
    graph->output = graph->inputs = graph->nodes[FIELD_INPUTS];
    graph->labels = graph->nodes[FIELD_LABELS];
    return read_list(scope, layers, error) && check_tuning(graph, scope->path, error);
}

struct graph *graph_new(json_t *model, const char *path, size_t implied,
                        const struct extension *extensions, struct error *error) {
    struct graph *graph = memory_new(1, sizeof *graph);
    if (read_model(graph, model, &(struct scope){graph, extensions, path, implied}, error))
        return graph;
    graph_free(graph);
    return NULL;
}

static json_t *variant_schema(size_t index) {
    const struct layer_type *type = layer_type_at(index);
    json_t *layer =
        SCHEMA_OBJECT(common_keys, type->keys, type->activates ? activation_keys : NULL);
    json_t *names = schema_list(schema_type("string"), size_max(type->min_inputs, 1),
                                size_max(type->max_inputs, 1));
    schema_refine(layer, "inputs",
                  type->min_inputs > 1 ? names : schema_either(schema_type("string"), names));
    schema_refine_items(layer, "layers", schema_ref("Layer"));
    schema_refine_items(layer, "columns", schema_type("string"));
    if (type == &standardize_layer) {
        schema_refine_items(layer, "mean", schema_type("number"));
        schema_refine_items(layer, "deviation", schema_type("number"));
    }
    if (type == &attention_layer || type == &transformer_block_layer)
        schema_refine(layer, "rotary", SCHEMA_OBJECT(rotary_keys));
    return layer;
}

json_t *graph_layer_schema(void) {
    return schema_variants(&type_key, variant_schema);
}

json_t *graph_schema(void) {
    json_t *model = SCHEMA_OBJECT(model_keys, tuning_keys);
    tuning_refine_schema(model);
    schema_refine_items(model, "layers", schema_ref("Layer"));
    return model;
}
