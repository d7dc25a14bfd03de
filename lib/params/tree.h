/* Tensors as a tree of names: "block/conv/kernel" is a leaf under "block/conv" under "block" under
 * the root, whose name is empty. A tree owns its names, and passes its leaves' `data` on unread. */
#pragma once

#include "params/pattern.h"
#include "params/tensor_list.h"

enum tree_kind {
    TREE_LEAF,
    TREE_MAP,    /* its children have no order of their own */
    TREE_RECORD, /* its children keep the order in which they were declared, as a model's layers do
                  */
};

struct tree {
    enum tree_kind kind;
    struct tensor tensor; /* an inner node has only the name */
    struct tree **children;
    size_t count;
};

struct tree *tree_new(enum tree_kind kind);
void tree_free(struct tree *tree);

/* Adds a leaf, and the inner nodes that it lacks as nodes of `kind`. Fails if the name is taken,
 * lies under a leaf or is too deep. */
bool tree_put(struct tree *tree, const struct tensor *leaf, enum tree_kind kind,
              struct error *error);

/* The inverse of tree_flatten. */
struct tree *tree_rebuild(const struct tensor_list *leaves, enum tree_kind kind,
                          struct error *error);

/* Appends the leaves, with `prefix` before their names: a record's in order, a map's sorted. */
void tree_flatten(const struct tree *tree, const char *prefix, struct tensor_list *leaves);

/* Visits the leaves sorted by name, numbers by value. With `inner_nodes` it visits those too, each
 * after its children. */
void tree_traverse(const struct tree *tree, bool inner_nodes,
                   void (*visit)(void *context, const struct tree *node), void *context);

size_t tree_count_leaves(const struct tree *tree);

/* The leaf or inner node of that name, or NULL. */
const struct tree *tree_get(const struct tree *tree, const char *name);

/* Lets `change` work on each leaf, with the leaf of the same name in `other`, or NULL. It may not
 * change the name. It stops at the first that returns false, and returns that. */
bool tree_map(struct tree *tree, const struct tree *other,
              bool (*change)(void *context, struct tensor *leaf, const struct tensor *twin),
              void *context);

/* masks[i] gets a new tree of the leaves whose first match is patterns[i]. It is an error if a
 * pattern matches no leaf at all, unless that is `allowed`. */
bool tree_masks(struct tree **masks, const struct tree *tree, struct pattern *const *patterns,
                size_t count, bool allowed, struct error *error);

/* A new tree without the leaves that a null rule matches, and with the others renamed by each of
 * the other rules in turn. Two leaves with one name are an error, and so is a rule that matches
 * an inner node and no leaf. */
struct tree *tree_rename(const struct tree *tree, const struct renames *renames,
                         struct error *error);

/* Leaves by name; their data is not compared. */
struct tree_difference {
    struct tensor_list only_first, only_second;
    struct tensor_list unlike_first, unlike_second; /* the same names with another type or shape */
};

/* Returns whether the trees are alike. */
bool tree_compare(struct tree_difference *difference, const struct tree *first,
                  const struct tree *second);
void tree_difference_done(struct tree_difference *difference);
