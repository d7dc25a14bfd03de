/* Building an ONNX graph. A value is its name, which the builder owns and keeps unique. Operators
 * nest as expressions, and attributes go to the one that was added last:
 *
 *     const char *y = onnx_op(b, "Softmax", onnx_op(b, "MatMul", x, onnx_weight(b, kernel)));
 *     onnx_set_int(b, "axis", -1);
 *
 * Every value's first axis is the batch, and a `struct shape` is that of one example. */
#pragma once

#include <jansson.h>

#include "base/protobuf.h"
#include "params/param.h"

enum onnx_type {
    ONNX_FLOAT = 1,
    ONNX_INT64 = 7,
    ONNX_STRING = 8,
    ONNX_DOUBLE = 11,
};

/* The standard operators, the classical ones, and ONNX Runtime's own. */
enum onnx_domain {
    ONNX_STANDARD,
    ONNX_ML,
    ONNX_RUNTIME,
    ONNX_DOMAINS,
};

struct onnx_builder {
    struct protobuf graph;          /* all of it but the weights */
    struct protobuf node;           /* the last one, which still takes attributes */
    int64_t versions[ONNX_DOMAINS]; /* 0 for a domain that is not used */
    json_t *names;                  /* each maps to itself */
    json_t *weights;                /* a parameter's name to its value's */
    const char *scope;              /* what new values' names start with; set it freely */
    const char *weight_prefix;      /* of the weights' names, for a model within another */
};

void onnx_builder_init(struct onnx_builder *b);
void onnx_builder_done(struct onnx_builder *b);

/* Takes a name for a value: `wanted`, with "_" added until it is not empty and not taken. */
const char *onnx_name(struct onnx_builder *b, const char *wanted);

enum {
    ONNX_ANY_LENGTH = 0 /* in the shape of an input or an output; onnx_reshape keeps such an axis */
};

/* The graph's inputs and outputs. They get names from onnx_name. */
void onnx_input(struct onnx_builder *b, const char *name, enum onnx_type type,
                const struct shape *shape);
void onnx_output(struct onnx_builder *b, const char *name, const char *x, enum onnx_type type,
                 const struct shape *shape);

/* Adds an operator and returns its first output. One that the oldest operator set lacks, or has in
 * another form, needs a row in builder.c. */
const char *onnx_op_of(struct onnx_builder *b, const char *op, const char *const *inputs,
                       size_t count);
#define ONNX_LIST(type, ...) (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) / sizeof(type)
#define onnx_op(b, op, ...) onnx_op_of(b, op, ONNX_LIST(const char *, __VA_ARGS__))

/* The last operator's next output. */
const char *onnx_next_output(struct onnx_builder *b);

void onnx_set_int(struct onnx_builder *b, const char *name, int64_t value);
void onnx_set_float(struct onnx_builder *b, const char *name, double value);
void onnx_set_text(struct onnx_builder *b, const char *name, const char *text);
void onnx_set_ints_of(struct onnx_builder *b, const char *name, const int64_t *values,
                      size_t count);
#define onnx_set_ints(b, name, ...) onnx_set_ints_of(b, name, ONNX_LIST(int64_t, __VA_ARGS__))

/* A long list for an attribute, as it will stand in the graph. Zeroed when it is empty. Its items
 * must be of one type. */
struct onnx_list {
    struct protobuf items;
    unsigned field;
};

void onnx_list_add_int(struct onnx_list *list, int64_t value);
void onnx_list_add_float(struct onnx_list *list, float value);
void onnx_list_add_text(struct onnx_list *list, const char *text);
/* The list must not be empty, and is emptied. */
void onnx_set_list(struct onnx_builder *b, const char *name, struct onnx_list *list);

/* Scalar constants. */
const char *onnx_int(struct onnx_builder *b, int64_t value);
const char *onnx_float(struct onnx_builder *b, double value);
const char *onnx_double(struct onnx_builder *b, double value);
const char *onnx_text(struct onnx_builder *b, const char *text);
/* Constant vectors of numbers. */
const char *onnx_vector(struct onnx_builder *b, enum onnx_type type, const void *values,
                        size_t count);
#define onnx_ints(b, ...) onnx_vector(b, ONNX_INT64, ONNX_LIST(int64_t, __VA_ARGS__))

/* A parameter, in its own layout. */
const char *onnx_weight(struct onnx_builder *b, const struct param *param);

/* Operators with their attributes. Slices and joins are along the last axis. */
const char *onnx_cast(struct onnx_builder *b, const char *x, enum onnx_type type);
const char *onnx_reshape(struct onnx_builder *b, const char *x, const struct shape *shape);
const char *onnx_slice(struct onnx_builder *b, const char *x, size_t first, size_t count);
const char *onnx_concat(struct onnx_builder *b, const char *const *parts, size_t count);
const char *onnx_transpose_of(struct onnx_builder *b, const char *x, const int64_t *axes,
                              size_t count);
#define onnx_transpose(b, x, ...) onnx_transpose_of(b, x, ONNX_LIST(int64_t, __VA_ARGS__))

/* Joins the operands from left to right by the binary operator `op`. */
const char *onnx_fold(struct onnx_builder *b, const char *op, const char *const *x, size_t count);

/* A map from strings to floats, as it will stand in the graph. Zeroed when it is empty. */
struct onnx_map {
    struct protobuf keys, values;
};

/* No key may be added twice. */
void onnx_map_add(struct onnx_map *map, const char *key, size_t value);
/* The float that `map`, which is not empty, has for each string, or 0. It empties the map. */
const char *onnx_look_up(struct onnx_builder *b, const char *strings, struct onnx_map *map);

/* These write a ModelProto in pieces, so that no weight need be in memory. The file consists of the
 * model's head, the builder's `graph` and then, for each parameter that the graph uses, a head and
 * the float32 values. Writing the model's head finishes the graph. `metadata` is an object of
 * strings. */
struct protobuf onnx_model_head(struct onnx_builder *b, const json_t *metadata,
                                size_t weights_bytes);
/* Empty if the graph does not use the parameter. */
struct protobuf onnx_weight_head(const struct onnx_builder *b, const struct param *param);
