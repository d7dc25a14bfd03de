/* The engine of gradient-boosted trees, whose arithmetic is in lib/trees. A step is a round. Only
 * lib/engine includes this header. */
#pragma once

#include "engine/engine.h"
#include "engine/results.h"
#include "trees/booster.h"

extern const struct engine_type trees_engine;

/* The scores of examples that are evaluated again and again, each with the number of trees that it
 * has so far. Only new trees then have to be added. */
struct score_cache {
    size_t examples;
    uint32_t *trees;
    float *scores;
    bool is_used; /* since it was last emptied */
    struct arena memory;
};

struct trees {
    struct engine engine;
    struct key_path path; /* of its settings in the spec */
    struct tree_model model;

    /* Set by `build`. */
    struct field fields[FIELD_COUNT];
    struct loss loss;

    /* Set by `plan` and `start`. */
    struct engine_plan plan;
    const struct kernels *kernels;
    struct booster booster;
    struct feature_block *blocks;
    struct result_arrays batch;
    struct arena memory;
    struct score_cache cache;
};

static inline struct trees *trees_of(const struct engine *engine) {
    return OWNER_OF(engine, struct trees, engine);
}

enum {
    TREES_TALLIED_ROWS = 16384 /* the training metrics are of a sample of at most so many */
};

/* Operations of the table that have files of their own; engine/engine.h has their contracts. */

/* passes.c */
bool trees_train_step(struct engine *engine, const struct engine_step *step, bool *changed_early,
                      struct error *error);
bool trees_forward(struct engine *engine, struct batch_result *result, struct feed feed,
                   size_t rows, struct team *team, struct error *error);
void trees_start_cache(struct engine *engine, size_t examples);
/* After the weights have been changed from outside. */
void trees_forget_scores(struct trees *trees);

/* state.c */
void trees_list_state(const struct engine *engine, enum state_part part, struct tensor_list *list);
void trees_resize_tensor(struct engine *engine, const struct tensor *tensor,
                         const struct shape *shape);
bool trees_set_tensor(struct engine *engine, const struct tensor *tensor,
                      const struct tensor_writer *writer, struct error *error);
const char *trees_write_onnx(const struct engine *engine, struct onnx_builder *builder,
                             const char *const *fields, const struct safetensors *weights,
                             struct error *error);
