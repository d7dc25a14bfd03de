/* A round of training, and the forward pass. */
#include <string.h>

#include "base/random.h"
#include "base/stop.h"
#include "engine/trees/trees.h"

static void to_outputs(float *outputs, const float *scores, size_t count,
                       const struct tree_model *model) {
    for (size_t i = 0; i < count; i++)
        outputs[i] = model->center + model->spread * scores[i];
}

/* Training */

/* Gives the tally rows that are evenly spread over the training set. */
static void tally_sample(const struct trees *trees, struct tally *tally) {
    const struct booster *booster = &trees->booster;
    const size_t outputs = trees->loss.outputs, rows = booster->set.rows;
    const size_t sampled = size_min(rows, TREES_TALLIED_ROWS);
    for (size_t first = 0; first < sampled; first += trees->plan.rows) {
        const size_t count = size_min(sampled - first, trees->plan.rows);
        for (size_t i = 0; i < count; i++) {
            const size_t row = (first + i) * rows / sampled;
            to_outputs(trees->batch.labels + i, booster->set.labels + row, 1, &trees->model);
            to_outputs(trees->batch.outputs + i * outputs, booster->scores + row * outputs, outputs,
                       &trees->model);
        }
        const struct batch_result result = result_arrays_finish(&trees->batch, &trees->loss, count);
        (void)tally_add(tally, &result);
    }
}

bool trees_train_step(struct engine *engine, const struct engine_step *step, bool *changed_early,
                      struct error *error) {
    struct trees *trees = trees_of(engine);
    struct booster *booster = &trees->booster;
    *changed_early = false;
    if (trees->model.forest.count == trees->model.forest.capacity)
        return fail_key(error, trees->path.text, "rounds", "leaves no room for another tree");
    struct abandon_scope scope;
    abandon_scope_begin(&scope, step->stop);
    if (booster->set.rows == 0) {
        (void)step->draw(step->context);
        const struct step_rows all = step->select(step->context, (struct slice){0, step->rows});
        trees_forget_scores(trees);
        booster_load(booster, &all.feed, all.weights, step->rows,
                     random_stream(trees->plan.seed, RANDOM_TREES, 0), step->team);
    }
    if (booster->set.rows > 0)
        booster_grow(booster, step->random, step->team);
    if (!check_scope_end(&scope, error))
        return false;
    booster_commit(booster, step->team);
    if (step->ends_loop)
        tally_sample(trees, step->tally);
    return true;
}

/* The cache */

void trees_start_cache(struct engine *engine, size_t examples) {
    struct score_cache *cache = &trees_of(engine)->cache;
    struct error ignored;
    if (!arena_init(&cache->memory, size_mul(examples, engine->needs.cache_bytes_per_example),
                    "the trees' scores", &ignored))
        return;
    cache->examples = examples;
    cache->trees = (uint32_t *)cache->memory.base;
    cache->scores = (float *)(cache->trees + examples);
}

void trees_forget_scores(struct trees *trees) {
    struct score_cache *cache = &trees->cache;
    trees->booster.set.rows = 0;
    if (cache->is_used)
        memset(cache->trees, 0, cache->examples * sizeof *cache->trees);
    cache->is_used = false;
}

/* Returns how many trees the scores have, which is 0 unless all the examples have the same. */
static size_t recall(const struct trees *trees, float *scores, const size_t *examples,
                     size_t count) {
    const struct score_cache *cache = &trees->cache;
    const size_t outputs = trees->loss.outputs;
    for (size_t i = 0; i < count; i++) {
        if (examples[i] >= cache->examples ||
            cache->trees[examples[i]] != cache->trees[examples[0]])
            return 0;
        memcpy(scores + i * outputs, cache->scores + examples[i] * outputs,
               outputs * sizeof *scores);
    }
    return cache->trees[examples[0]];
}

/* The forward pass */

struct tree_batch {
    const struct trees *trees;
    const struct feed *feed;
    size_t rows;
    bool is_cached;
};

static void score_block(void *context, size_t block, size_t thread) {
    const struct tree_batch *batch = context;
    const struct trees *trees = batch->trees;
    const struct tree_model *model = &trees->model;
    const size_t first = block * TREE_BLOCK, count = size_min(batch->rows - first, TREE_BLOCK);
    float *scores = trees->batch.outputs + first * trees->loss.outputs;
    size_t examples[TREE_BLOCK], known = 0;
    if (batch->is_cached) {
        batch->feed->identify(batch->feed->context, first, count, examples);
        known = recall(trees, scores, examples, count);
    }
    feed_read_numbers(batch->feed, FIELD_LABELS, first, count, trees->batch.labels + first);
    tree_features_read(&model->features, &trees->blocks[thread], batch->feed, first, count,
                       model->statistics);
    forest_score(&model->forest, scores, trees->blocks[thread].values, count, known,
                 trees->kernels);
}

/* One thread does this, since a padded batch has an example more than once. */
static void remember(struct trees *trees, const struct feed *feed, size_t rows) {
    struct score_cache *cache = &trees->cache;
    const size_t outputs = trees->loss.outputs;
    cache->is_used = true;
    for (size_t row = 0, example; row < rows; row++) {
        feed->identify(feed->context, row, 1, &example);
        if (example >= cache->examples)
            continue;
        cache->trees[example] = (uint32_t)trees->model.forest.count;
        memcpy(cache->scores + example * outputs, trees->batch.outputs + row * outputs,
               outputs * sizeof(float));
    }
}

bool trees_forward(struct engine *engine, struct batch_result *result, struct feed feed,
                   size_t rows, struct team *team, struct error *error) {
    (void)error;
    struct trees *trees = trees_of(engine);
    struct tree_batch batch = {trees, &feed, rows, feed.identify && trees->cache.examples};
    team_run(team, size_div_up(rows, TREE_BLOCK), score_block, &batch);
    if (batch.is_cached && !abandon_has_begun())
        remember(trees, &feed, rows);
    to_outputs(trees->batch.outputs, trees->batch.outputs, rows * trees->loss.outputs,
               &trees->model);
    *result = result_arrays_finish(&trees->batch, &trees->loss, rows);
    return true;
}
