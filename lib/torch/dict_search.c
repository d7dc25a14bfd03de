/* The dicts near the top are listed breadth first, as a tree. The search then goes down from its
 * root for as long as one member is clearly the model, and takes all the weights below where it
 * stops. Dicts may be shared, so the members that are looked at are counted. Any thread. */
#include "torch/dict_search.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/memory.h"
#include "base/text.h"
#include "torch/rebuild.h"

#define WORD_SEPARATORS "_-. "

enum {
    DEPTH_MAX = 4,
    MEMBERS_MAX = 1 << 20,
    DICTS_MAX = 1 << 10, /* that are taken */
};

/* The first of these that leads to weights is the model. */
static const char *const model_keys[] = {
    "state_dict", "model_state_dict", "model_state", "model",         "module",
    "net",        "network",          "weights",     "model_weights", "params",
};

struct dict_node {
    const struct pickle_value *dict;
    const char *key;
    size_t parent, depth;
    size_t first_child, child_count;
    bool has_weights;      /* among its own members */
    bool is_state_dict;    /* their names have dots, so it is no wrapper */
    bool leads_to_weights; /* it has some, or a dict below it has */
    bool taken;
};

struct dict_tree {
    struct dict_node *nodes;
    size_t count;
    size_t members;
    bool saw_optimizer;
};

/* Listing the dicts */

/* As "model_ema" has "ema", and "schema" has not. */
static bool has_word(const char *key, const char *word) {
    for (const char *at = key; *at; at += strspn(at, WORD_SEPARATORS)) {
        const size_t length = strcspn(at, WORD_SEPARATORS);
        if (length == strlen(word) && strncasecmp(at, word, length) == 0)
            return true;
        at += length;
    }
    return false;
}

/* Losses and scores are scalars, and the states of random generators are integers. */
static bool is_weight(const struct pickle_value *value) {
    const struct rebuilt tensor = rebuild_tensor(value);
    if (tensor.kind != REBUILT_DENSE)
        return tensor.kind != REBUILT_NO_TENSOR;
    return tensor.view.rank > 0 && !strstr(tensor.view.type->name, "int") &&
           tensor.view.type->dtype != DTYPE_BOOL;
}

static bool is_ancestor(const struct dict_tree *tree, size_t index,
                        const struct pickle_value *dict) {
    while (index > 0 && tree->nodes[index].dict != dict)
        index = tree->nodes[index].parent;
    return tree->nodes[index].dict == dict;
}

static void add_node(struct dict_tree *tree, struct dict_node node) {
    tree->nodes = memory_grow(tree->nodes, tree->count, sizeof node);
    tree->nodes[tree->count++] = node;
}

static void note_weights(struct dict_node *node) {
    for (struct dict_member member = {0}; value_next_member(node->dict, &member);) {
        const char *key = value_text(member.key);
        if ((!key && member.key->kind != VALUE_LONG_TEXT) || !is_weight(member.value))
            continue;
        node->has_weights = node->leads_to_weights = true;
        node->is_state_dict |= key && strchr(key, '.');
    }
}

static void add_children(struct dict_tree *tree, size_t index) {
    const struct dict_node node = tree->nodes[index];
    const size_t first = tree->count;
    for (struct dict_member member = {0}; value_next_member(node.dict, &member);) {
        const char *key = value_text(member.key);
        if (key && (strcasestr(key, "optimizer") || has_word(key, "optim")))
            tree->saw_optimizer = true;
        else if (key && member.value->kind == VALUE_DICT && !is_ancestor(tree, index, member.value))
            add_node(tree, (struct dict_node){member.value, key, index, node.depth + 1});
    }
    tree->nodes[index].first_child = first;
    tree->nodes[index].child_count = tree->count - first;
}

static void visit(struct dict_tree *tree, size_t index) {
    struct dict_node *node = &tree->nodes[index];
    if (value_get(node->dict, "param_groups")) {
        tree->saw_optimizer = true;
        return;
    }
    note_weights(node);
    if (!node->is_state_dict && node->depth < DEPTH_MAX)
        add_children(tree, index);
}

static bool list_dicts(struct dict_tree *tree, const struct pickle_value *root) {
    add_node(tree, (struct dict_node){root});
    for (size_t i = 0; i < tree->count; i++) {
        tree->members += tree->nodes[i].dict->count / 2;
        if (tree->members > MEMBERS_MAX)
            return false;
        visit(tree, i);
    }
    for (size_t i = tree->count - 1; i > 0; i--)
        tree->nodes[tree->nodes[i].parent].leads_to_weights |= tree->nodes[i].leads_to_weights;
    return true;
}

/* Choosing */

/* Lower is likelier to be the model. */
static size_t rank_of(const struct dict_node *node) {
    if (!node->leads_to_weights)
        return SIZE_MAX;
    for (size_t i = 0; i < COUNT_OF(model_keys); i++)
        if (strcasecmp(node->key, model_keys[i]) == 0)
            return i;
    return COUNT_OF(model_keys) + has_word(node->key, "ema");
}

/* Marks the likeliest children as taken, and returns the one if there is only one. */
static struct dict_node *take_children(struct dict_tree *tree, const struct dict_node *node,
                                       struct name_list *left) {
    struct dict_node *children = tree->nodes + node->first_child, *chosen = NULL;
    size_t best = SIZE_MAX, count = 0;
    for (size_t i = 0; i < node->child_count; i++)
        best = size_min(best, rank_of(&children[i]));
    for (struct dict_node *child = children; child < children + node->child_count; child++) {
        child->taken = child->leads_to_weights && rank_of(child) == best;
        count += child->taken;
        if (child->taken)
            chosen = child;
        else if (child->leads_to_weights)
            name_list_add(left, child->key);
    }
    return count == 1 ? chosen : NULL;
}

static void leave_own_weights(const struct dict_node *node, struct name_list *left) {
    for (struct dict_member member = {0}; value_next_member(node->dict, &member);)
        if (value_text(member.key) && is_weight(member.value))
            name_list_add(left, member.key->text);
}

static char *prefix_of(const struct dict_tree *tree, const struct dict_node *node,
                       const struct dict_node *top) {
    char *prefix = text_new("%s", "");
    for (; node != top; node = &tree->nodes[node->parent]) {
        char *longer = text_new("%s.%s", node->key, prefix);
        free(prefix);
        prefix = longer;
    }
    return prefix;
}

static void add_dict(struct dict_search *search, struct weight_dict dict) {
    search->dicts = memory_grow(search->dicts, search->count, sizeof dict);
    search->dicts[search->count++] = dict;
}

/* Takes the weights of the children of `top` that are marked, and all the weights below those. */
static bool take_below(struct dict_search *search, struct dict_tree *tree,
                       const struct dict_node *top) {
    for (struct dict_node *node = tree->nodes + top->first_child; node < tree->nodes + tree->count;
         node++) {
        const struct dict_node *parent = &tree->nodes[node->parent];
        node->taken |= parent->depth > top->depth && parent->taken;
        if (!node->taken || !node->has_weights)
            continue;
        if (search->count == DICTS_MAX)
            return false;
        add_dict(search, (struct weight_dict){node->dict, prefix_of(tree, node, top)});
    }
    return true;
}

static bool choose(struct dict_search *search, struct dict_tree *tree) {
    const struct dict_node *node = tree->nodes;
    for (const struct dict_node *child; (child = take_children(tree, node, &search->left));) {
        leave_own_weights(node, &search->left);
        node = child;
    }
    if (node->child_count > 0 && !take_below(search, tree, node))
        return false;
    if (search->count > 0)
        leave_own_weights(node, &search->left);
    else
        add_dict(search, (struct weight_dict){node->dict, prefix_of(tree, node, node)});
    return true;
}

/* A dict of nothing but tensors is taken whatever their types and ranks are. */
static bool has_only_tensors(const struct pickle_value *dict) {
    for (struct dict_member member = {0}; value_next_member(dict, &member);)
        if (!value_text(member.key) || rebuild_tensor(member.value).kind == REBUILT_NO_TENSOR)
            return false;
    return dict->count > 0;
}

bool dict_search_run(struct dict_search *search, const struct pickle_value *root,
                     const struct cursor *file, struct error *error) {
    if (root->kind != VALUE_DICT)
        return true;
    struct dict_tree tree = {0};
    bool ok = list_dicts(&tree, root) ||
              fail_beyond(error, file, MEMBERS_MAX, "members in the dicts that are searched");
    if (ok && (tree.nodes->leads_to_weights || has_only_tensors(root)))
        ok = choose(search, &tree) || fail_beyond(error, file, DICTS_MAX, "dicts of weights");
    search->saw_optimizer = tree.saw_optimizer;
    free(tree.nodes);
    return ok;
}

void dict_search_done(struct dict_search *search) {
    for (size_t i = 0; i < search->count; i++)
        free(search->dicts[i].prefix);
    free(search->dicts);
}
