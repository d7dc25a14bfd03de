/* Reading the settings of trees. Any thread. */
#include "trees/settings.h"

#include "base/json.h"

#define AT(member) offsetof(struct tree_settings, member)

static const char *const growth_names[] = {"symmetric", "leaf", NULL};

const struct key tree_keys[] = {
    {"growth", KEY_CHOICE, AT(growth),
     "whether a level's leaves are split alike, or the best leaf first; \"leaf\" by default if "
     "leaves is given",
     .choices = growth_names},
    {"rounds", KEY_SIZE, AT(rounds), "the most trees", .fallback = "2000", .min = 1, .max = 1e6},
    {"learning_rate", KEY_NUMBER, AT(learning_rate), "the factor of each new tree",
     .fallback = "0.05", .max = 1, .positive = true},
    {"depth", KEY_SIZE, AT(depth),
     "the levels of a symmetric tree, 6 by default; or the most of any other", .min = 1,
     .max = 4095},
    {"leaves", KEY_SIZE, AT(leaves), "the most leaves of a tree that grows by leaf; 31 by default",
     .min = 2, .max = 4096},
    {"min_leaf_rows", KEY_SIZE, AT(min_leaf_rows),
     "the fewest rows on a side of a split that counts; 1 by default, or 20 for growth by leaf",
     .min = 1, .max = 1e9},
    {"l2", KEY_NUMBER, AT(l2), "the penalty on the square of a leaf's value", .fallback = "1.0",
     .max = 1e9},
    {"row_fraction", KEY_NUMBER, AT(row_fraction), "the share of rows that choose a tree's splits",
     .fallback = "1.0", .max = 1, .positive = true},
    {"column_fraction", KEY_NUMBER, AT(column_fraction), "the share of features that a tree sees",
     .fallback = "1.0", .max = 1, .positive = true},
    {"split_noise", KEY_NUMBER, AT(split_noise),
     "the strength of the noise in the choice of a split", .fallback = "0.0", .max = 1e3},
    {"bins", KEY_SIZE, AT(bins), "the most ranges that a number is cut into", .fallback = "255",
     .min = 2, .max = BINS_MAX},
    {"one_hot", KEY_SIZE, AT(one_hot),
     "the most categories of a column that are tested one by one, without target statistics",
     .fallback = "16", .max = BINS_MAX},
    {0},
};

static void fill(json_t *object, const char *key, size_t *member, size_t fallback) {
    if (*member == 0)
        json_object_set_new(object, key, json_size(*member = fallback));
}

bool tree_settings_read(struct tree_settings *settings, json_t *object, const char *path,
                        struct error *error) {
    const bool has_leaves = json_is_number(json_object_get(object, "leaves"));
    *settings = (struct tree_settings){.growth = has_leaves ? GROWTH_LEAF : GROWTH_SYMMETRIC};
    if (!keys_read(object, path, &(struct key_set){tree_keys, settings}, 1, error))
        return false;
    json_object_set_new(object, "growth", json_string(growth_names[settings->growth]));
    if (settings->growth == GROWTH_LEAF) {
        fill(object, "leaves", &settings->leaves, 31);
        fill(object, "min_leaf_rows", &settings->min_leaf_rows, 20);
        return true;
    }
    fill(object, "depth", &settings->depth, 6);
    fill(object, "min_leaf_rows", &settings->min_leaf_rows, 1);
    if (has_leaves)
        return fail_key(error, path, "leaves",
                        "is for the growth \"leaf\"; a symmetric tree has a depth");
    return settings->depth <= SYMMETRIC_DEPTH_MAX ||
           fail_key(error, path, "depth", "is at most %d for symmetric trees", SYMMETRIC_DEPTH_MAX);
}
