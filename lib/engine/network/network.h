/* The engine of neural networks on the CPU: a graph of layers from lib/nn, trained by an optimizer
 * from lib/optim. Only lib/engine includes this header. */
#pragma once

#include "engine/engine.h"
#include "engine/network/average.h"
#include "engine/network/frozen_cache.h"
#include "nn/model.h"
#include "optim/optimizer.h"

#define NETWORK_DIVERGENCE_HINT "try a lower optimizer.learning_rate"

extern const struct engine_type network_engine;

struct network {
    struct engine engine;
    struct graph *graph;
    struct optimizer *optimizer;

    /* Set by `plan`. */
    struct engine_plan plan;
    const struct kernels *kernels;
    struct model *model;
    struct frozen_cache frozen;
    struct weight_average average;
    struct arena logits_scratch; /* only for predicting tokens */
};

static inline struct network *network_of(const struct engine *engine) {
    return OWNER_OF(engine, struct network, engine);
}

/* What an engine shares that computes a network elsewhere. Its struct starts with a network, which
 * it never plans, and it inherits the operations that need no more than the graph. */

/* Makes `network`, which is zeroed, that of the spec. It needs network_done even if this fails. */
bool network_init(struct network *network, const struct engine_spec *spec, struct error *error);
void network_done(struct network *network);
/* Notes the plan and, for training, builds the optimizer, which gives the parameters their roles.
 */
bool network_adopt_plan(struct network *network, const struct engine_plan *plan,
                        struct error *error);

/* Points `batch` at this worker's rows of a pass. */
void network_enter_pass(struct batch *batch, const struct engine_step *step,
                        const struct partition *partition, size_t pass);
/* A loss over tokens is a mean over those of the whole batch. If that is split, this sets the
 * `labels_per_row` of `batch`, with the help of a function that counts those of one pass. */
typedef size_t token_counter(struct network *network, const struct batch *batch);
void network_count_tokens(struct network *network, const struct engine_step *step,
                          struct batch *batch, token_counter *count);

bool network_build(struct engine *engine, const struct engine_problem *problem,
                   struct error *error);
json_t *network_describe(const struct engine *engine);
double network_learning_rate(const struct engine *engine, uint64_t index);

/* Operations of the table that have files of their own; engine/engine.h has their contracts. */

/* step.c */
bool network_train_step(struct engine *engine, const struct engine_step *step, bool *changed_early,
                        struct error *error);

/* state.c */
void network_list_state(const struct engine *engine, enum state_part part,
                        struct tensor_list *list);
bool network_get_tensor(const struct engine *engine, const struct tensor *tensor,
                        size_t offset_bytes, size_t size_bytes, void *out, struct error *error);
bool network_set_tensor(struct engine *engine, const struct tensor *tensor,
                        const struct tensor_writer *writer, struct error *error);
struct weight_role network_weight_role(const struct engine *engine, const char *name);

/* Fails if a narrow weight cannot hold `values` exactly. It stores them if the host holds it. */
bool network_narrow(const struct network *network, const struct param *param, const float *values,
                    struct error *error);
/* The memory that setting a tensor may take for a while. */
size_t network_staging_bytes(const struct network *network);

/* decoder.c */
struct decoder *network_new_decoder(struct engine *engine, const struct decoder_size *size);

/* pytorch_forms.c */
bool network_pytorch_forms(const struct engine *engine, struct weight_form *forms, json_t *warnings,
                           struct error *error);

/* pytorch_defaults.c, which does the part of that operation that warns of settings. */
void network_warn_of_pytorch(const struct graph *graph, json_t *warnings);

/* estimate.c */
bool network_estimate(const struct engine *engine, size_t threads, struct engine_times *times);

/* deepen.c */
bool network_deepen(const struct engine *engine, struct tree *inherited, const char *stack,
                    const char *path, struct error *error);
