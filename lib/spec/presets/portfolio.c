/* The portfolio is a table of members that err in different ways. Each effort takes more of them,
 * and trains them for longer. docs/reference/benchmarks.md says how well it does.
 *
 * A member's length is a bound that it seldom reaches on a small table, since it stops when its
 * out-of-fold loss no longer falls. */
#include "spec/presets/portfolio.h"

#include "base/json.h"
#include "spec/presets/mlp.h"
#include "spec/presets/trees.h"
#include "trees/features.h"

enum {
    /* Each leaf has a value for every class, so with more than this trees are too slow. */
    TREE_OUTPUTS_MAX = 200,
    ROUNDS_MIN = 1000,
    LINEAR_ROWS_MAX = 20000,
};

static const double length_scales[] = {
    [EFFORT_QUICK] = 0.25, [EFFORT_NORMAL] = 1, [EFFORT_THOROUGH] = 2};

struct tree_recipe {
    const char *name;
    enum effort effort;   /* the least that has it */
    const char *settings; /* besides those that suit the table, as JSON */
};

static const struct tree_recipe tree_recipes[] = {
    {"symmetric_trees", EFFORT_QUICK, "{}"},
    {"leaf_trees", EFFORT_NORMAL, "{\"growth\": \"leaf\"}"},
    {"deep_trees", EFFORT_THOROUGH, "{\"depth\": 9, \"row_fraction\": 0.7, \"bins\": 64}"},
    {"shallow_trees", EFFORT_THOROUGH, "{\"depth\": 4, \"one_hot\": 2}"},
};

struct network_recipe {
    const char *name;
    enum effort effort;
    struct mlp_settings layers;
    double learning_rate;
};

static const struct network_recipe network_recipes[] = {
    {"deep_mlp", EFFORT_QUICK, {16, 8, {3, {128, 128, 128}}, 0.1, "relu"}, 0.003},
    {"smooth_mlp", EFFORT_NORMAL, {32, 8, {2, {128, 64}}, 0.1, "silu"}, 0.006},
    {"linear", EFFORT_NORMAL, {16, 8, {0}}, 0.005},
    {"wide_mlp", EFFORT_THOROUGH, {48, 16, {2, {512, 256}}, 0.1, "relu"}, 0.002},
    {"plain_mlp", EFFORT_THOROUGH, {4, 8, {3, {256, 256, 256}}, 0.1, "silu"}, 0.003},
};

static bool has_only_text(const struct field *fields) {
    const struct field *ids = &fields[FIELD_CATEGORIES];
    bool only = shape_size(&fields[FIELD_INPUTS].shape) == 0;
    for (size_t i = 0; i < ids->column_count; i++)
        only &= ids->columns[i].meaning == IDS_OF_NGRAMS;
    return only;
}

/* Trees know a text only by its target statistics, which many classes have to share. */
static bool suits_trees(const struct draft *draft) {
    return draft->outputs <=
           (has_only_text(draft->facts->fields) ? STATISTIC_WIDTH_MAX : TREE_OUTPUTS_MAX);
}

static json_t *make_trees(const struct draft *draft, const struct tree_recipe *recipe,
                          double length_scale) {
    json_t *settings = json_loads(recipe->settings, 0, NULL);
    const double usual = fmin(fmax((double)draft->facts->examples, ROUNDS_MIN), TREES_USUAL_ROUNDS);
    const size_t rounds = (size_t)(length_scale * usual);
    json_object_set_new(settings, "rounds", json_size(rounds));
    trees_fill_settings(settings, draft->facts);
    return json_pack("{s:s, s:o, s:{s:o}}", "name", recipe->name, "steps", json_size(rounds),
                     "model", "trees", settings);
}

static json_t *make_network(const struct draft *outer, const struct network_recipe *recipe,
                            double length_scale, size_t folds) {
    const double examples = (double)outer->facts->examples;
    const double trained = examples * (folds > 1 ? 1 - 1 / (double)folds : 0.9);
    const struct draft draft = {json_array(), outer->path, outer->facts, outer->outputs};
    mlp_add_layers(&draft, &recipe->layers);
    const size_t batch_size = mlp_batch_size(outer->facts);
    const double steps = length_scale * mlp_epochs(outer->facts) * trained / (double)batch_size;
    return json_pack("{s:s, s:o, s:o, s:{s:o}, s:o}", "name", recipe->name, "steps",
                     json_size((size_t)ceil(steps)), "batch_size", json_size(batch_size), "model",
                     "layers", draft.layers, "optimizer", mlp_optimizer(recipe->learning_rate));
}

/* A linear model is of use where data is scarce. For text alone it is the best of all, and a deep
 * network adds little but another large table of embeddings. */
static bool suits_network(const struct draft *draft, const struct network_recipe *recipe,
                          enum effort effort) {
    const size_t depth = recipe->layers.hidden.rank;
    if (has_only_text(draft->facts->fields))
        return depth == 0 || (depth < 3 && recipe->effort <= effort);
    return recipe->effort <= effort && (depth > 0 || draft->facts->examples <= LINEAR_ROWS_MAX);
}

/* A single fold leaves time for a longer training, unless the table is huge. */
static double choose_length_scale(enum effort effort, size_t examples, size_t folds) {
    return length_scales[effort] * (folds > 1 ? 1 : fmin(fmax(1e6 / (double)examples, 0.5), 2.5));
}

json_t *portfolio_for(const struct draft *draft, enum effort effort, size_t folds) {
    const double scale = choose_length_scale(effort, draft->facts->examples, folds);
    json_t *members = json_array();
    for (size_t i = 0; i < COUNT_OF(tree_recipes); i++)
        if (suits_trees(draft) && tree_recipes[i].effort <= effort)
            json_array_append_new(members, make_trees(draft, &tree_recipes[i], scale));
    for (size_t i = 0; i < COUNT_OF(network_recipes); i++)
        if (suits_network(draft, &network_recipes[i], effort))
            json_array_append_new(members, make_network(draft, &network_recipes[i], scale, folds));
    return members;
}
