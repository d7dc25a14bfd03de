/* Writes what features.c and forest.c do as ONNX operators. The features come out exactly the same,
 * so every row reaches the same leaves. The trees are one TreeEnsembleRegressor, which lists every
 * node, so a symmetric tree is unfolded. */
#include "trees/onnx_trees.h"

#include <math.h>
#include <stdlib.h>

#include "base/meter.h"

/* The features */

static const char *write_plain(struct onnx_builder *b, const struct plain_feature *feature,
                               const char *const *fields) {
    const char *x = onnx_slice(b, fields[feature->field], feature->index, 1);
    if (!feature->marks_missing)
        return x;
    const char *mark = onnx_slice(b, fields[feature->field], feature->index + 1, 1);
    return onnx_op(b, "Where", onnx_op(b, "Greater", mark, onnx_float(b, 0)), onnx_float(b, NAN),
                   x);
}

static const char *sum_slots(struct onnx_builder *b, const char *x) {
    const char *sum = onnx_op(b, "ReduceSum", x, onnx_ints(b, 1));
    onnx_set_int(b, "keepdims", 0);
    return sum;
}

static const char *write_statistics(struct onnx_builder *b, const struct statistic_column *column,
                                    const char *table, const char *categories) {
    const char *ids = onnx_slice(b, categories, column->first_slot, column->slots);
    const char *zero = onnx_float(b, 0);
    const char *rows = onnx_op(b, "Add", onnx_cast(b, onnx_op(b, "Max", ids, zero), ONNX_INT64),
                               onnx_int(b, (int64_t)column->first_row));
    const char *filled = onnx_cast(b, onnx_op(b, "GreaterOrEqual", ids, zero), ONNX_FLOAT);
    filled = onnx_op(b, "Unsqueeze", filled, onnx_ints(b, -1));
    const char *sum = sum_slots(b, onnx_op(b, "Mul", onnx_op(b, "Gather", table, rows), filled));
    return onnx_op(b, "Div", sum, onnx_op(b, "Max", sum_slots(b, filled), onnx_float(b, 1)));
}

static const char *write_features(struct onnx_builder *b, const struct tree_features *features,
                                  const char *const *given) {
    const char *fields[FIELD_COUNT] = {[FIELD_CATEGORIES] = given[FIELD_CATEGORIES]};
    if (features->number_width)
        fields[FIELD_INPUTS] =
            onnx_reshape(b, given[FIELD_INPUTS], &(struct shape){1, {features->number_width}});
    if (features->count == features->number_width && !features->id_width)
        return fields[FIELD_INPUTS];
    const char **parts = memory_new(features->count, sizeof *parts);
    size_t count = 0;
    for (size_t i = 0; i < features->plain_count; i++)
        parts[count++] = write_plain(b, &features->plain[i], fields);
    const struct param table = {STATISTICS_NAME, tree_features_table_shape(features)};
    for (size_t i = 0; i < features->column_count; i++)
        parts[count++] = write_statistics(b, &features->columns[i], onnx_weight(b, &table),
                                          fields[FIELD_CATEGORIES]);
    const char *x = onnx_concat(b, parts, count);
    free(parts);
    return x;
}

/* The trees */

enum {
    NODE_TREES,
    NODE_IDS,
    NODE_FEATURES,
    NODE_MODES,
    NODE_VALUES,
    NODE_IF_TRUE,
    NODE_IF_FALSE,
    TARGET_TREES,
    TARGET_NODES,
    TARGET_IDS,
    TARGET_WEIGHTS,
    LIST_COUNT,
};

static const char *const list_names[LIST_COUNT] = {
    "nodes_treeids",  "nodes_nodeids",     "nodes_featureids",   "nodes_modes",
    "nodes_values",   "nodes_truenodeids", "nodes_falsenodeids", "target_treeids",
    "target_nodeids", "target_ids",        "target_weights"};

/* A node: the rows that are in a leaf when it comes to a split. */
struct tree_node {
    size_t leaf, split;
};

struct tree_writer {
    const struct forest *forest;
    struct onnx_list lists[LIST_COUNT];
    struct tree_node *nodes; /* of the tree in hand, in the order of their ids */
    size_t node_count;
};

/* Adds the node at the first split from `split` on that divides the leaf. Returns its id. */
static int64_t add_node(struct tree_writer *writer, const struct tree_splits *splits, size_t leaf,
                        size_t split) {
    while (split < splits->count && (!(splits->bounds[split][0] < splits->bounds[split][1]) ||
                                     (splits->leaves && (size_t)splits->leaves[split] != leaf)))
        split++;
    writer->nodes[writer->node_count] = (struct tree_node){leaf, split};
    return (int64_t)writer->node_count++;
}

/* Training makes only splits with one bound, and those around one id. */
static void write_split(struct tree_writer *writer, const struct tree_splits *splits,
                        struct tree_node node) {
    const float low = splits->bounds[node.split][0], high = splits->bounds[node.split][1];
    const size_t passed = splits->leaves ? node.split + 1 : node.leaf + ((size_t)1 << node.split);
    struct onnx_list *lists = writer->lists;
    onnx_list_add_int(&lists[NODE_FEATURES], splits->features[node.split]);
    onnx_list_add_text(&lists[NODE_MODES], low == -NO_BOUND   ? "BRANCH_LEQ"
                                           : high == NO_BOUND ? "BRANCH_GT"
                                                              : "BRANCH_EQ");
    onnx_list_add_float(&lists[NODE_VALUES], low == -NO_BOUND   ? high
                                             : high == NO_BOUND ? low
                                                                : (low + high) / 2);
    onnx_list_add_int(&lists[NODE_IF_TRUE], add_node(writer, splits, passed, node.split + 1));
    onnx_list_add_int(&lists[NODE_IF_FALSE], add_node(writer, splits, node.leaf, node.split + 1));
}

static void write_leaf(struct tree_writer *writer, size_t tree, size_t id) {
    const struct forest *forest = writer->forest;
    const float *values = forest_values(forest, tree) + writer->nodes[id].leaf * forest->outputs;
    struct onnx_list *lists = writer->lists;
    onnx_list_add_int(&lists[NODE_FEATURES], 0);
    onnx_list_add_text(&lists[NODE_MODES], "LEAF");
    onnx_list_add_float(&lists[NODE_VALUES], 0);
    onnx_list_add_int(&lists[NODE_IF_TRUE], 0);
    onnx_list_add_int(&lists[NODE_IF_FALSE], 0);
    for (size_t k = 0; k < forest->outputs; k++) {
        onnx_list_add_int(&lists[TARGET_TREES], (int64_t)tree);
        onnx_list_add_int(&lists[TARGET_NODES], (int64_t)id);
        onnx_list_add_int(&lists[TARGET_IDS], (int64_t)k);
        onnx_list_add_float(&lists[TARGET_WEIGHTS], values[k]);
    }
}

static void write_tree(struct tree_writer *writer, size_t tree) {
    const struct tree_splits splits = forest_splits(writer->forest, tree);
    writer->node_count = 0;
    add_node(writer, &splits, 0, 0);
    for (size_t id = 0; id < writer->node_count; id++) {
        onnx_list_add_int(&writer->lists[NODE_TREES], (int64_t)tree);
        onnx_list_add_int(&writer->lists[NODE_IDS], (int64_t)id);
        if (writer->nodes[id].split < splits.count)
            write_split(writer, &splits, writer->nodes[id]);
        else
            write_leaf(writer, tree, id);
    }
}

static const char *write_forest(struct onnx_builder *b, const struct forest *forest, const char *x,
                                struct error *error) {
    struct tree_writer writer = {forest};
    writer.nodes = memory_new(2 * forest->leaf_count, sizeof *writer.nodes);
    bool ok = forest->count > 0 || fail(error, ERROR_UNSUPPORTED, "the model has no trees yet");
    for (size_t tree = 0; ok && tree < forest->count; tree++) {
        write_tree(&writer, tree);
        ok = meter_check(error);
    }
    const char *y = onnx_op(b, "TreeEnsembleRegressor", x);
    onnx_set_int(b, "n_targets", (int64_t)forest->outputs);
    for (size_t i = 0; i < LIST_COUNT; i++) {
        if (ok)
            onnx_set_list(b, list_names[i], &writer.lists[i]);
        protobuf_done(&writer.lists[i].items);
    }
    free(writer.nodes);
    return ok ? y : NULL;
}

const char *onnx_write_trees(struct onnx_builder *b, const struct tree_model *model,
                             const char *const *fields, struct error *error) {
    const struct forest *forest = &model->forest;
    b->scope = "trees";
    const char *y = write_forest(b, forest, write_features(b, &model->features, fields), error);
    if (!y)
        return NULL;
    y = onnx_op(b, "Add", y, onnx_vector(b, ONNX_FLOAT, forest->bias, forest->outputs));
    y = onnx_op(b, "Mul", y, onnx_float(b, model->spread));
    return onnx_op(b, "Add", y, onnx_float(b, model->center));
}
