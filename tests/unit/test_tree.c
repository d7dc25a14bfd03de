/* Named trees, patterns and partial loading. A leaf's value is kept as its first dimension, and a
 * tree is written "a/b=1 a/c=2". */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/text.h"
#include "params/weights.h"
#include "support.h"

TestSuite(tree, .timeout = 60, .init = scratch_enter, .fini = scratch_leave);

static struct error error;

static void put_all(struct tree *tree, const char *text, enum tree_kind kind) {
    while (*text) {
        size_t length = strcspn(text, "=");
        char *rest;
        struct path name = path_format("%.*s", (int)length, text);
        struct tensor leaf = {name.text, DTYPE_I32, {1, {strtoul(text + length + 1, &rest, 10)}}};
        cr_assert(tree_put(tree, &leaf, kind, &error), "%s", error.message);
        text = rest + (*rest == ' ');
    }
}

static struct tree *tree_of(const char *text) {
    struct tree *tree = tree_new(TREE_MAP);
    put_all(tree, text, TREE_MAP);
    return tree;
}

static void write_tensor(struct path *out, const struct tensor *tensor) {
    text_append(out->text, sizeof out->text, "%s%s=%zu", *out->text ? " " : "", tensor->name,
                tensor->shape.dims[0]);
}

static void write_node(void *out, const struct tree *node) {
    if (node->kind == TREE_LEAF)
        write_tensor(out, &node->tensor);
    else
        text_append(((struct path *)out)->text, PATH_MAX, " (%s)", node->tensor.name);
}

static void expect_traversal(const struct tree *tree, bool inner_nodes, const char *expected) {
    struct path got = {""};
    tree_traverse(tree, inner_nodes, write_node, &got);
    cr_expect_str_eq(got.text, expected);
}

static void expect_list(const struct tensor_list *list, const char *expected) {
    struct path got = {""};
    for (size_t i = 0; i < list->count; i++)
        write_tensor(&got, &list->items[i]);
    cr_expect_str_eq(got.text, expected);
}

/* Frees the tree. */
static void expect_flat(struct tree *tree, const char *expected) {
    struct tensor_list leaves = {0};
    cr_assert(tree, "%s", error.message);
    tree_flatten(tree, "", &leaves);
    expect_list(&leaves, expected);
    tensor_list_done(&leaves);
    tree_free(tree);
}

Test(tree, maps_are_sorted_and_inner_nodes_follow_their_children) {
    struct tree *tree = tree_of("w34/1=4 w2=2 w34/0=3 w1=1");
    expect_traversal(tree, false, "w1=1 w2=2 w34/0=3 w34/1=4");
    expect_flat(tree, "w1=1 w2=2 w34/0=3 w34/1=4");

    tree = tree_of("conv1/kernel=0 conv1/bias=1 conv2/kernel=2 conv2/bias=3");
    expect_traversal(tree, false, "conv1/bias=1 conv1/kernel=0 conv2/bias=3 conv2/kernel=2");
    expect_traversal(tree, true,
                     "conv1/bias=1 conv1/kernel=0 (conv1) conv2/bias=3 conv2/kernel=2 (conv2) ()");
    expect_flat(tree, "conv1/bias=1 conv1/kernel=0 conv2/bias=3 conv2/kernel=2");
    expect_flat(tree_of("s/10=0 s/9=1"), "s/9=1 s/10=0");
}

Test(tree, a_record_flattens_as_declared_and_is_traversed_sorted) {
    struct tree *tree = tree_new(TREE_MAP);
    put_all(tree, "flax/v3=2 flax/v2=1 flax/v1=5 a=0", TREE_RECORD);
    expect_traversal(tree, false, "a=0 flax/v1=5 flax/v2=1 flax/v3=2");
    expect_flat(tree, "a=0 flax/v3=2 flax/v2=1 flax/v1=5");
}

static bool change_w2(void *context, struct tensor *leaf, const struct tensor *twin) {
    (void)context;
    if (strstr(leaf->name, "w2"))
        leaf->shape.dims[0] =
            twin ? leaf->shape.dims[0] + twin->shape.dims[0] : 100 - leaf->shape.dims[0];
    return true;
}

Test(tree, map_sees_names_and_a_second_tree) {
    static const char text[] = "w1=1 w2=2 w34/0=3 w34/1=4";
    struct tree *alone = tree_of(text), *paired = tree_of(text), *other = tree_of(text);
    cr_expect(tree_map(alone, NULL, change_w2, NULL) && tree_map(paired, other, change_w2, NULL));
    expect_flat(alone, "w1=1 w2=98 w34/0=3 w34/1=4");
    expect_flat(paired, "w1=1 w2=4 w34/0=3 w34/1=4");
    expect_flat(other, text);
}

Test(tree, rebuild_nests_names_and_refuses_a_clash) {
    static const char *const names[] = {"a/b", "a/c/x", "a/c/y", "d", "a/c"};
    struct tensor_list leaves = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        tensor_list_add(&leaves, text_new("%s", names[i]), DTYPE_I32, (struct shape){1, {i}}, NULL);
    struct tree *tree = tree_rebuild(&(struct tensor_list){leaves.items, 4}, TREE_MAP, &error);
    expect_traversal(tree, true, "a/b=0 a/c/x=1 a/c/y=2 (a/c) (a) d=3 ()");
    tree_free(tree);
    cr_expect_null(tree_rebuild(&leaves, TREE_MAP, &error));
    expect_error(&error, ERROR_BAD_SPEC, "", "a/c");
    tensor_list_done(&leaves);
}

Test(tree, get_finds_leaves_and_inner_nodes) {
    struct tree *tree = tree_of("a/b=0 a/x=1 b/x=2 b/y=3");
    static const char *const names[] = {"a/b", "a/x", "b/x", "b/y"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        cr_expect_eq(tree_get(tree, names[i])->tensor.shape.dims[0], i);
    expect_traversal(tree_get(tree, "a"), false, "a/b=0 a/x=1");
    expect_traversal(tree_get(tree, "b"), false, "b/x=2 b/y=3");
    cr_expect(!tree_get(tree, "a/") && !tree_get(tree, "a/b/c") && !tree_get(tree, "x"));
    tree_free(tree);
}

static struct pattern *pattern_of(const char *text) {
    json_t *value = json_string(text);
    struct pattern *pattern = pattern_new(value, "match", &error);
    json_decref(value);
    return pattern;
}

Test(tree, a_leaf_goes_to_the_first_mask_that_matches_its_whole_name) {
    struct tree *tree = tree_of("a/b=0 a/x=1 b/x=2 b/y=3"), *masks[3];
    struct pattern *patterns[] = {pattern_of(".*/x"), pattern_of("b/.*"), pattern_of("a")};
    cr_assert(tree_masks(masks, tree, patterns, 2, false, &error));
    expect_flat(masks[0], "a/x=1 b/x=2");
    expect_flat(masks[1], "b/y=3");

    cr_expect_not(tree_masks(masks, tree, patterns, 3, false, &error));
    expect_error(&error, ERROR_BAD_SPEC, "match", "matches no parameter");
    cr_expect(strstr(error.hint, "\"a/.*\""), "%s", error.hint);
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        pattern_free(patterns[i]);
    tree_free(tree);
}

static struct tree *renamed(const char *text, const char *rules) {
    json_t *list = parse_json("%s", rules);
    struct renames renames = {0};
    cr_assert(renames_read(&renames, list, "rename", &error), "%s", error.message);
    struct tree *tree = tree_of(text), *result = tree_rename(tree, &renames, &error);
    tree_free(tree);
    renames_done(&renames);
    json_decref(list);
    return result;
}

Test(tree, rename_removes_first_and_then_applies_the_rules_in_order) {
    expect_flat(
        renamed("a/b=2 a/c=3 c=4", "[['a/b', 'a/b/x'], ['.*c', 'C'], ['C', 'D'], ['.*/c', null]]"),
        "D=4 a/b/x=2");
    expect_flat(renamed("a/b=1 a/bias=2", "[['a/b', 'z']]"), "a/bias=2 z=1");
    expect_flat(renamed("x/k=1", "[['(.)/(.)', '\\\\2/$1/${1}0']]"), "k/x/x0=1");

    cr_expect_null(renamed("a=1 b=2", "[['a', 'b']]"));
    expect_error(&error, ERROR_BAD_SPEC, "", "two tensors would have the name b");
    cr_expect_null(renamed("a=1", "[['a', '$1']]"));
    expect_error(&error, ERROR_BAD_SPEC, "rename[0]", "no group 1");
    cr_expect_null(renamed("aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaab=1", "[['(a|aa)+[cd]', 'x']]"));
    expect_error(&error, ERROR_BAD_SPEC, "rename[0]", "too much work");
}

Test(tree, compare_tells_names_and_types_but_not_values) {
    struct tree *first = tree_of("a/b=1 a/c=1 same=4"), *second = tree_of("a/B=1 same=4");
    cr_assert(tree_put(second, &(struct tensor){"a/c", DTYPE_F32, {1, {1}}}, TREE_MAP, &error));
    struct tree_difference difference;
    cr_expect_not(tree_compare(&difference, first, second));
    expect_list(&difference.only_first, "a/b=1");
    expect_list(&difference.only_second, "a/B=1");
    expect_list(&difference.unlike_first, "a/c=1");
    cr_expect(difference.unlike_first.items[0].dtype == DTYPE_I32 &&
              difference.unlike_second.items[0].dtype == DTYPE_F32);
    tree_difference_done(&difference);

    cr_expect_not(weights_check_alike(first, second, &error));
    expect_error(&error, ERROR_CONFLICT, "model",
                 "only the model has a/b; only the checkpoint has a/B; a/c is int32 [1] in the "
                 "model and float32 [1] in the checkpoint");
    cr_expect(weights_check_alike(first, first, &error));
    tree_free(first);
    tree_free(second);
}

static bool read_leaf(void *file, struct tensor *leaf, const struct tensor *stored) {
    const struct param *param = leaf->data;
    return !stored || safetensors_read_floats(file, stored->data, param->value, &error);
}

/* Loads a file of x/v = 1..4 and y/z = 5..8 into a model that has the layers named. With `cut`, the
 * file loses its last tensor once it is open, which only a load that reads it can notice. */
static bool load(const char *layers, const char *regex, bool cut, float *loaded) {
    float x[] = {1, 2, 3, 4}, z[] = {5, 6, 7, 8};
    struct shape four = {1, {4}};
    struct tensor tensors[] = {{"params/x/v", DTYPE_F32, four, x},
                               {"params/y/z", DTYPE_F32, four, z}};
    json_t *metadata = json_object();
    uint64_t size;
    int fd;
    cr_assert(safetensors_write("saved", tensors, 2, metadata, &size, &error) &&
              file_open("saved", &fd, &error));
    json_decref(metadata);
    struct safetensors *file = safetensors_open(fd, "saved", &error);
    cr_assert(file && truncate("saved", (off_t)(size - (cut ? sizeof z : 0))) == 0);

    struct param_list params = {0};
    memset(loaded, 0, sizeof x + sizeof z);
    if (strchr(layers, 'x'))
        param_list_add(&params, "x", "v", four, INIT_ZEROS)->value = loaded;
    if (strchr(layers, 'y'))
        param_list_add(&params, "y", "z", four, INIT_ZEROS)->value = loaded + 4;
    struct tree *model = weights_of_model(&params), *stored = weights_of_file(file, &error),
                *chosen;
    struct pattern *pattern = pattern_of(regex);
    cr_assert(tree_masks(&chosen, stored, &pattern, 1, false, &error));
    bool ok = tree_map(model, chosen, read_leaf, file);

    pattern_free(pattern);
    tree_free(chosen);
    tree_free(stored);
    tree_free(model);
    param_list_done(&params);
    safetensors_close(file);
    return ok;
}

Test(tree, a_partial_load_by_names_or_regex_reads_only_those_tensors) {
    const float all[] = {1, 2, 3, 4, 5, 6, 7, 8}, only_x[8] = {1, 2, 3, 4};
    const float only_y[] = {0, 0, 0, 0, 5, 6, 7, 8};
    float loaded[8];
    cr_expect(load("xy", ".*", false, loaded));
    cr_expect_arr_eq(loaded, all, sizeof all);
    cr_expect(load("y", ".*", false, loaded));
    cr_expect_arr_eq(loaded, only_y, sizeof all);
    cr_expect(load("xy", "x.*", true, loaded));
    cr_expect_arr_eq(loaded, only_x, sizeof all);
    cr_expect(load("x", ".*", true, loaded));
    cr_expect_not(load("xy", ".*", true, loaded));
}
