/* Trees of named tensors. One thread at a time; any number if none changes it.
 *
 * The recursion here goes no deeper than DEPTH_MAX. NOLINTBEGIN(misc-no-recursion) */
#include "params/tree.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"

enum {
    DEPTH_MAX = 32
};

/* Takes `name`. */
static struct tree *new_node(enum tree_kind kind, char *name) {
    struct tree *node = memory_new(1, sizeof *node);
    node->kind = kind;
    node->tensor.name = name;
    return node;
}

struct tree *tree_new(enum tree_kind kind) {
    return new_node(kind, memory_new(1, 1));
}

void tree_free(struct tree *tree) {
    if (!tree)
        return;
    for (size_t i = 0; i < tree->count; i++)
        tree_free(tree->children[i]);
    free(tree->children);
    free((char *)tree->tensor.name);
    free(tree);
}

/* The child whose whole name is the first `length` bytes of `name`. */
static struct tree *child_named(const struct tree *node, const char *name, size_t length) {
    for (size_t i = node->count; i-- > 0;) {
        const char *known = node->children[i]->tensor.name;
        if (strncmp(known, name, length) == 0 && known[length] == '\0')
            return node->children[i];
    }
    return NULL;
}

bool tree_put(struct tree *tree, const struct tensor *leaf, enum tree_kind kind,
              struct error *error) {
    const char *name = leaf->name;
    for (size_t length = 0, depth = 0; depth < DEPTH_MAX; length++, depth++) {
        length += strcspn(name + length, "/");
        bool last = name[length] == '\0';
        struct tree *child = child_named(tree, name, length);
        if (child && (last || child->kind == TREE_LEAF))
            return fail(error, ERROR_BAD_SPEC, "two tensors would have the name %s",
                        child->tensor.name);
        if (!child) {
            child = new_node(last ? TREE_LEAF : kind, text_new("%.*s", (int)length, name));
            tree->children = memory_grow(tree->children, tree->count, sizeof(struct tree *));
            tree->children[tree->count++] = child;
        }
        if (last) {
            child->tensor =
                (struct tensor){child->tensor.name, leaf->dtype, leaf->shape, leaf->data};
            return true;
        }
        tree = child;
    }
    return fail(error, ERROR_BAD_SPEC, "the name %s has more than %d parts", name, DEPTH_MAX);
}

struct tree *tree_rebuild(const struct tensor_list *leaves, enum tree_kind kind,
                          struct error *error) {
    struct tree *tree = tree_new(kind);
    for (size_t i = 0; i < leaves->count; i++) {
        if (!tree_put(tree, &leaves->items[i], kind, error)) {
            tree_free(tree);
            return NULL;
        }
    }
    return tree;
}

const struct tree *tree_get(const struct tree *tree, const char *name) {
    for (size_t length = 0; tree && strcmp(tree->tensor.name, name) != 0; length++) {
        length += strcspn(name + length, "/");
        tree = child_named(tree, name, length);
    }
    return tree;
}

static int by_name(const void *a, const void *b) {
    return strverscmp((*(struct tree *const *)a)->tensor.name,
                      (*(struct tree *const *)b)->tensor.name);
}

struct tree_walker {
    bool inner_nodes, sort_records;
    void (*visit)(void *context, const struct tree *node);
    void *context;
};

static void walk(const struct tree *node, const struct tree_walker *how) {
    struct tree **order = memory_new(node->count, sizeof(struct tree *));
    for (size_t i = 0; i < node->count; i++)
        order[i] = node->children[i];
    if (node->kind == TREE_MAP || how->sort_records)
        qsort(order, node->count, sizeof(struct tree *), by_name);
    for (size_t i = 0; i < node->count; i++)
        walk(order[i], how);
    free(order);
    if (node->kind == TREE_LEAF || how->inner_nodes)
        how->visit(how->context, node);
}

void tree_traverse(const struct tree *tree, bool inner_nodes,
                   void (*visit)(void *context, const struct tree *node), void *context) {
    walk(tree, &(struct tree_walker){inner_nodes, true, visit, context});
}

static void count_leaf(void *count, const struct tree *leaf) {
    (void)leaf;
    ++*(size_t *)count;
}

size_t tree_count_leaves(const struct tree *tree) {
    size_t count = 0;
    tree_traverse(tree, false, count_leaf, &count);
    return count;
}

static void append(struct tensor_list *list, const char *prefix, const struct tensor *leaf) {
    tensor_list_add(list, text_new("%s%s", prefix, leaf->name), leaf->dtype, leaf->shape,
                    leaf->data);
}

struct flattening {
    const char *prefix;
    struct tensor_list *leaves;
};

static void flatten_leaf(void *context, const struct tree *node) {
    const struct flattening *flattening = context;
    append(flattening->leaves, flattening->prefix, &node->tensor);
}

void tree_flatten(const struct tree *tree, const char *prefix, struct tensor_list *leaves) {
    walk(tree, &(struct tree_walker){.visit = flatten_leaf,
                                     .context = &(struct flattening){prefix, leaves}});
}

static const struct tensor *leaf_named(const struct tree *tree, const char *name) {
    const struct tree *node = tree_get(tree, name);
    return node && node->kind == TREE_LEAF ? &node->tensor : NULL;
}

bool tree_map(struct tree *tree, const struct tree *other,
              bool (*change)(void *context, struct tensor *leaf, const struct tensor *twin),
              void *context) {
    if (tree->kind == TREE_LEAF)
        return change(context, &tree->tensor, leaf_named(other, tree->tensor.name));
    for (size_t i = 0; i < tree->count; i++)
        if (!tree_map(tree->children[i], other, change, context))
            return false;
    return true;
}

/* NOLINTEND(misc-no-recursion) */

/* Why a pattern found nothing. The usual reason is that it names a layer, not its parameters. */
struct pattern_miss {
    const struct pattern *pattern;
    const char *inner_node;
    char names[160];
};

static void explain_miss(void *context, const struct tree *node) {
    struct pattern_miss *miss = context;
    const char *name = node->tensor.name;
    struct error ignored;
    bool matched;
    if (node->kind != TREE_LEAF && *name &&
        pattern_match(miss->pattern, name, &matched, &ignored) && matched)
        miss->inner_node = name;
    if (node->kind == TREE_LEAF && strlen(miss->names) + strlen(name) + 8 < sizeof miss->names)
        text_append(miss->names, sizeof miss->names, " %s", name);
}

static struct pattern_miss explain(const struct tree *tree, const struct pattern *pattern) {
    struct pattern_miss miss = {.pattern = pattern};
    tree_traverse(tree, true, explain_miss, &miss);
    return miss;
}

static bool fail_unmatched(const struct tree *tree, const struct pattern *pattern,
                           struct error *error) {
    struct pattern_miss miss = explain(tree, pattern);
    error_set_key(error, pattern_path(pattern), "", "\"%s\" matches no parameter",
                  pattern_text(pattern));
    if (miss.inner_node)
        return fail_hint(error, "a pattern must match a whole name; try \"%s/.*\"",
                         miss.inner_node);
    return fail_hint(error, "a pattern must match a whole name, such as%s", miss.names);
}

bool tree_masks(struct tree **masks, const struct tree *tree, struct pattern *const *patterns,
                size_t count, bool allowed, struct error *error) {
    struct tensor_list leaves = {0};
    tree_flatten(tree, "", &leaves);
    bool *taken = memory_new(leaves.count, sizeof *taken), ok = true;
    size_t made = 0;
    for (; ok && made < count; made++) {
        masks[made] = tree_new(tree->kind);
        bool any = false;
        for (size_t i = 0; ok && i < leaves.count; i++) {
            bool matched;
            ok = pattern_match(patterns[made], leaves.items[i].name, &matched, error) &&
                 (!matched || taken[i] ||
                  tree_put(masks[made], &leaves.items[i], tree->kind, error));
            taken[i] |= matched;
            any |= matched;
        }
        ok = ok && (any || allowed || fail_unmatched(tree, patterns[made], error));
    }
    while (!ok && made > 0)
        tree_free(masks[--made]);
    free(taken);
    tensor_list_done(&leaves);
    return ok;
}

static bool put_renamed(struct tree *tree, struct tensor leaf, const struct renames *renames,
                        bool *used, struct error *error) {
    char name[PARAM_NAME_MAX];
    bool removed;
    if (!renames_apply(renames, leaf.name, name, &removed, used, error))
        return false;
    leaf.name = name;
    return removed || tree_put(tree, &leaf, tree->kind, error);
}

struct tree *tree_rename(const struct tree *tree, const struct renames *renames,
                         struct error *error) {
    struct tensor_list leaves = {0};
    tree_flatten(tree, "", &leaves);
    struct tree *renamed = tree_new(tree->kind);
    bool used[PATTERNS_MAX] = {false}, ok = true;
    for (size_t i = 0; ok && i < leaves.count; i++)
        ok = put_renamed(renamed, leaves.items[i], renames, used, error);
    for (size_t i = 0; ok && i < renames->count; i++)
        ok = used[i] || !explain(tree, renames->patterns[i]).inner_node ||
             fail_unmatched(tree, renames->patterns[i], error);
    tensor_list_done(&leaves);
    if (ok)
        return renamed;
    tree_free(renamed);
    return NULL;
}

struct tree_comparison {
    const struct tree *other;
    struct tensor_list *only, *unlike;
};

static void compare_leaf(void *context, const struct tree *node) {
    const struct tree_comparison *comparison = context;
    const struct tensor *leaf = &node->tensor, *twin = leaf_named(comparison->other, leaf->name);
    if (!twin)
        append(comparison->only, "", leaf);
    else if (twin->dtype != leaf->dtype || !shape_equal(&twin->shape, &leaf->shape))
        append(comparison->unlike, "", leaf);
}

bool tree_compare(struct tree_difference *difference, const struct tree *first,
                  const struct tree *second) {
    *difference = (struct tree_difference){0};
    tree_traverse(
        first, false, compare_leaf,
        &(struct tree_comparison){second, &difference->only_first, &difference->unlike_first});
    tree_traverse(
        second, false, compare_leaf,
        &(struct tree_comparison){first, &difference->only_second, &difference->unlike_second});
    return !difference->only_first.count && !difference->only_second.count &&
           !difference->unlike_first.count;
}

void tree_difference_done(struct tree_difference *difference) {
    tensor_list_done(&difference->only_first);
    tensor_list_done(&difference->only_second);
    tensor_list_done(&difference->unlike_first);
    tensor_list_done(&difference->unlike_second);
}
