/* Encodes the messages of onnx.proto. No other file knows their field numbers. */
#include "onnx/builder.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

enum {
    MODEL_IR_VERSION = 1,
    MODEL_PRODUCER = 2,
    MODEL_PRODUCER_VERSION = 3,
    MODEL_GRAPH = 7,
    MODEL_OPERATOR_SET = 8,
    MODEL_METADATA = 14,
    SET_DOMAIN = 1,
    SET_VERSION = 2,
    ENTRY_KEY = 1,
    ENTRY_VALUE = 2,

    GRAPH_NODE = 1,
    GRAPH_NAME = 2,
    GRAPH_INITIALIZER = 5,
    GRAPH_INPUT = 11,
    GRAPH_OUTPUT = 12,

    NODE_INPUT = 1,
    NODE_OUTPUT = 2,
    NODE_NAME = 3,
    NODE_OP = 4,
    NODE_ATTRIBUTE = 5,
    NODE_DOMAIN = 7,

    ATTRIBUTE_NAME = 1,
    ATTRIBUTE_FLOAT = 2,
    ATTRIBUTE_INT = 3,
    ATTRIBUTE_STRING = 4,
    ATTRIBUTE_FLOATS = 7,
    ATTRIBUTE_INTS = 8,
    ATTRIBUTE_STRINGS = 9,
    ATTRIBUTE_TYPE = 20,

    TENSOR_DIMS = 1,
    TENSOR_TYPE = 2,
    TENSOR_STRINGS = 6,
    TENSOR_NAME = 8,
    TENSOR_BYTES = 9,

    INFO_NAME = 1,
    INFO_TYPE = 2,
    TYPE_TENSOR = 1,
    TYPE_ELEMENT = 1,
    TYPE_SHAPE = 2,
    SHAPE_DIM = 1,
    DIM_SIZE = 1,
    DIM_NAME = 2,
};

/* The oldest operator set that is written, and the version of the file format that came with it. */
enum {
    OLDEST_SET = 18,
    OLDEST_IR = 8,
};

static const char *const domain_names[ONNX_DOMAINS] = {"", "ai.onnx.ml", "com.microsoft"};

/* Operators beyond the oldest set. A model asks for no more than it uses. */
static const struct operator_origin {
    const char *op;
    enum onnx_domain domain;
    int64_t version;
} origins[] = {
    {"StringSplit", ONNX_STANDARD, 20},    {"StringConcat", ONNX_STANDARD, 20},
    {"RegexFullMatch", ONNX_STANDARD, 20}, {"LabelEncoder", ONNX_ML, 2},
    {"MurmurHash3", ONNX_RUNTIME, 1},      {"TreeEnsembleRegressor", ONNX_ML, 2},
    {"Tokenizer", ONNX_RUNTIME, 1},
};

void onnx_builder_init(struct onnx_builder *b) {
    *b = (struct onnx_builder){
        .versions[ONNX_STANDARD] = OLDEST_SET,
        .names = json_object(),
        .weights = json_object(),
        .scope = "",
        .weight_prefix = "",
    };
    protobuf_put_text(&b->graph, GRAPH_NAME, "model");
}

void onnx_builder_done(struct onnx_builder *b) {
    protobuf_done(&b->graph);
    protobuf_done(&b->node);
    json_decref(b->names);
    json_decref(b->weights);
}

const char *onnx_name(struct onnx_builder *b, const char *wanted) {
    char *name = text_new("%s", wanted);
    while (!*name || json_object_get(b->names, name)) {
        char *longer = text_new("%s_", name);
        free(name);
        name = longer;
    }
    json_t *kept = json_string_nocheck(name);
    json_object_set_new_nocheck(b->names, name, kept);
    free(name);
    return json_string_value(kept);
}

static const char *new_value(struct onnx_builder *b) {
    char *wanted = text_new("%s/%zu", b->scope, json_object_size(b->names));
    const char *name = onnx_name(b, wanted);
    free(wanted);
    return name;
}

static void end_node(struct onnx_builder *b) {
    if (b->node.size > 0)
        protobuf_put_message(&b->graph, GRAPH_NODE, &b->node);
}

static void add_node(struct onnx_builder *b, const char *output, const char *op,
                     const char *const *inputs, size_t count) {
    end_node(b);
    protobuf_put_text(&b->node, NODE_NAME, output);
    protobuf_put_text(&b->node, NODE_OP, op);
    protobuf_put_text(&b->node, NODE_OUTPUT, output);
    for (size_t i = 0; i < count; i++)
        protobuf_put_text(&b->node, NODE_INPUT, inputs[i]);
    for (const struct operator_origin *origin = origins; origin < origins + COUNT_OF(origins);
         origin++) {
        if (strcmp(origin->op, op) != 0)
            continue;
        protobuf_put_text(&b->node, NODE_DOMAIN, domain_names[origin->domain]);
        if (b->versions[origin->domain] < origin->version)
            b->versions[origin->domain] = origin->version;
    }
}

const char *onnx_op_of(struct onnx_builder *b, const char *op, const char *const *inputs,
                       size_t count) {
    const char *output = new_value(b);
    add_node(b, output, op, inputs, count);
    return output;
}

const char *onnx_next_output(struct onnx_builder *b) {
    const char *output = new_value(b);
    protobuf_put_text(&b->node, NODE_OUTPUT, output);
    return output;
}

static void declare(struct onnx_builder *b, unsigned field, const char *name,
                    enum onnx_type element, const struct shape *shape) {
    struct protobuf dim = {0}, dims = {0}, tensor = {0}, type = {0}, info = {0};
    protobuf_put_text(&dim, DIM_NAME, "N");
    protobuf_put_message(&dims, SHAPE_DIM, &dim);
    for (size_t i = 0; i < shape->rank; i++) {
        if (shape->dims[i] == ONNX_ANY_LENGTH)
            protobuf_put_text(&dim, DIM_NAME, "length");
        else
            protobuf_put_int(&dim, DIM_SIZE, (int64_t)shape->dims[i]);
        protobuf_put_message(&dims, SHAPE_DIM, &dim);
    }
    protobuf_put_int(&tensor, TYPE_ELEMENT, element);
    protobuf_put_message(&tensor, TYPE_SHAPE, &dims);
    protobuf_put_message(&type, TYPE_TENSOR, &tensor);
    protobuf_put_text(&info, INFO_NAME, name);
    protobuf_put_message(&info, INFO_TYPE, &type);
    protobuf_put_message(&b->graph, field, &info);
}

void onnx_input(struct onnx_builder *b, const char *name, enum onnx_type type,
                const struct shape *shape) {
    declare(b, GRAPH_INPUT, name, type, shape);
}

void onnx_output(struct onnx_builder *b, const char *name, const char *x, enum onnx_type type,
                 const struct shape *shape) {
    add_node(b, name, "Identity", &x, 1);
    declare(b, GRAPH_OUTPUT, name, type, shape);
}

/* Takes `attribute`, whose value is in `field`. Its type's number is one below the field's. */
static void set(struct onnx_builder *b, const char *name, unsigned field,
                struct protobuf *attribute) {
    protobuf_put_text(attribute, ATTRIBUTE_NAME, name);
    protobuf_put_int(attribute, ATTRIBUTE_TYPE, field - 1);
    protobuf_put_message(&b->node, NODE_ATTRIBUTE, attribute);
}

void onnx_set_int(struct onnx_builder *b, const char *name, int64_t value) {
    struct protobuf attribute = {0};
    protobuf_put_int(&attribute, ATTRIBUTE_INT, value);
    set(b, name, ATTRIBUTE_INT, &attribute);
}

void onnx_set_float(struct onnx_builder *b, const char *name, double value) {
    struct protobuf attribute = {0};
    protobuf_put_float(&attribute, ATTRIBUTE_FLOAT, (float)value);
    set(b, name, ATTRIBUTE_FLOAT, &attribute);
}

void onnx_set_text(struct onnx_builder *b, const char *name, const char *text) {
    struct protobuf attribute = {0};
    protobuf_put_text(&attribute, ATTRIBUTE_STRING, text);
    set(b, name, ATTRIBUTE_STRING, &attribute);
}

void onnx_set_ints_of(struct onnx_builder *b, const char *name, const int64_t *values,
                      size_t count) {
    struct protobuf attribute = {0};
    for (size_t i = 0; i < count; i++)
        protobuf_put_int(&attribute, ATTRIBUTE_INTS, values[i]);
    set(b, name, ATTRIBUTE_INTS, &attribute);
}

void onnx_list_add_int(struct onnx_list *list, int64_t value) {
    protobuf_put_int(&list->items, list->field = ATTRIBUTE_INTS, value);
}

void onnx_list_add_float(struct onnx_list *list, float value) {
    protobuf_put_float(&list->items, list->field = ATTRIBUTE_FLOATS, value);
}

void onnx_list_add_text(struct onnx_list *list, const char *text) {
    protobuf_put_text(&list->items, list->field = ATTRIBUTE_STRINGS, text);
}

void onnx_set_list(struct onnx_builder *b, const char *name, struct onnx_list *list) {
    set(b, name, list->field, &list->items);
}

/* A tensor that lacks only its elements. */
static struct protobuf describe_tensor(const char *name, enum onnx_type type,
                                       const struct shape *shape) {
    struct protobuf tensor = {0};
    protobuf_put_text(&tensor, TENSOR_NAME, name);
    protobuf_put_int(&tensor, TENSOR_TYPE, type);
    for (size_t i = 0; i < shape->rank; i++)
        protobuf_put_int(&tensor, TENSOR_DIMS, (int64_t)shape->dims[i]);
    return tensor;
}

static const char *constant(struct onnx_builder *b, enum onnx_type type, struct shape shape,
                            const void *data) {
    const char *name = new_value(b);
    struct protobuf tensor = describe_tensor(name, type, &shape);
    if (type == ONNX_STRING)
        protobuf_put_text(&tensor, TENSOR_STRINGS, data);
    else
        protobuf_put_bytes(&tensor, TENSOR_BYTES, data,
                           shape_size(&shape) * (type == ONNX_FLOAT ? 4 : 8));
    protobuf_put_message(&b->graph, GRAPH_INITIALIZER, &tensor);
    return name;
}

const char *onnx_int(struct onnx_builder *b, int64_t value) {
    return constant(b, ONNX_INT64, (struct shape){0}, &value);
}

const char *onnx_float(struct onnx_builder *b, double value) {
    return constant(b, ONNX_FLOAT, (struct shape){0}, &(float){(float)value});
}

const char *onnx_double(struct onnx_builder *b, double value) {
    return constant(b, ONNX_DOUBLE, (struct shape){0}, &value);
}

const char *onnx_text(struct onnx_builder *b, const char *text) {
    return constant(b, ONNX_STRING, (struct shape){0}, text);
}

const char *onnx_vector(struct onnx_builder *b, enum onnx_type type, const void *values,
                        size_t count) {
    return constant(b, type, (struct shape){1, {count}}, values);
}

const char *onnx_weight(struct onnx_builder *b, const struct param *param) {
    char *name = text_new("%s%s", b->weight_prefix, param->name);
    if (!json_object_get(b->weights, name))
        json_object_set_new(b->weights, name, json_string(onnx_name(b, name)));
    const char *value = json_string_value(json_object_get(b->weights, name));
    free(name);
    return value;
}

const char *onnx_cast(struct onnx_builder *b, const char *x, enum onnx_type type) {
    const char *y = onnx_op(b, "Cast", x);
    onnx_set_int(b, "to", type);
    return y;
}

const char *onnx_reshape(struct onnx_builder *b, const char *x, const struct shape *shape) {
    int64_t dims[1 + RANK_MAX] = {0}; /* 0 keeps the batch as it is */
    for (size_t i = 0; i < shape->rank; i++)
        dims[1 + i] = (int64_t)shape->dims[i];
    return onnx_op(b, "Reshape", x, onnx_vector(b, ONNX_INT64, dims, 1 + shape->rank));
}

const char *onnx_slice(struct onnx_builder *b, const char *x, size_t first, size_t count) {
    return onnx_op(b, "Slice", x, onnx_ints(b, first), onnx_ints(b, first + count),
                   onnx_ints(b, -1));
}

const char *onnx_concat(struct onnx_builder *b, const char *const *parts, size_t count) {
    const char *y = onnx_op_of(b, "Concat", parts, count);
    onnx_set_int(b, "axis", -1);
    return y;
}

const char *onnx_transpose_of(struct onnx_builder *b, const char *x, const int64_t *axes,
                              size_t count) {
    const char *y = onnx_op(b, "Transpose", x);
    onnx_set_ints_of(b, "perm", axes, count);
    return y;
}

const char *onnx_fold(struct onnx_builder *b, const char *op, const char *const *x, size_t count) {
    const char *y = x[0];
    for (size_t i = 1; i < count; i++)
        y = onnx_op(b, op, y, x[i]);
    return y;
}

void onnx_map_add(struct onnx_map *map, const char *key, size_t value) {
    protobuf_put_text(&map->keys, ATTRIBUTE_STRINGS, key);
    protobuf_put_float(&map->values, ATTRIBUTE_FLOATS, (float)value);
}

const char *onnx_look_up(struct onnx_builder *b, const char *strings, struct onnx_map *map) {
    const char *y = onnx_op(b, "LabelEncoder", strings);
    set(b, "keys_strings", ATTRIBUTE_STRINGS, &map->keys);
    set(b, "values_floats", ATTRIBUTE_FLOATS, &map->values);
    onnx_set_float(b, "default_float", 0);
    return y;
}

struct protobuf onnx_model_head(struct onnx_builder *b, const json_t *metadata,
                                size_t weights_bytes) {
    struct protobuf model = {0}, entry = {0};
    protobuf_put_int(&model, MODEL_IR_VERSION,
                     OLDEST_IR + (b->versions[ONNX_STANDARD] > OLDEST_SET));
    protobuf_put_text(&model, MODEL_PRODUCER, "traind");
    protobuf_put_text(&model, MODEL_PRODUCER_VERSION, TRAIND_VERSION);
    for (size_t domain = 0; domain < ONNX_DOMAINS; domain++) {
        if (!b->versions[domain])
            continue;
        protobuf_put_text(&entry, SET_DOMAIN, domain_names[domain]);
        protobuf_put_int(&entry, SET_VERSION, b->versions[domain]);
        protobuf_put_message(&model, MODEL_OPERATOR_SET, &entry);
    }
    const char *key;
    const json_t *value;
    json_object_foreach((json_t *)metadata, key, value) {
        protobuf_put_text(&entry, ENTRY_KEY, key);
        protobuf_put_text(&entry, ENTRY_VALUE, json_string_value(value));
        protobuf_put_message(&model, MODEL_METADATA, &entry);
    }
    end_node(b);
    protobuf_put_head(&model, MODEL_GRAPH, size_add(b->graph.size, weights_bytes));
    return model;
}

struct protobuf onnx_weight_head(const struct onnx_builder *b, const struct param *param) {
    struct protobuf head = {0};
    const char *name = json_string_value(json_object_get(b->weights, param->name));
    if (!name)
        return head;
    size_t bytes = param->size * sizeof(float);
    struct protobuf tensor = describe_tensor(name, ONNX_FLOAT, &param->shape);
    protobuf_put_head(&tensor, TENSOR_BYTES, bytes);
    protobuf_put_head(&head, GRAPH_INITIALIZER, tensor.size + bytes);
    protobuf_append(&head, tensor.bytes, tensor.size);
    protobuf_done(&tensor);
    return head;
}
