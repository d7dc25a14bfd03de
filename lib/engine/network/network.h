/* The engine of neural networks on the CPU: a graph of layers from lib/nn, trained by an optimizer
 * from lib/optim. Only lib/engine includes this header. */
#pragma once

#include "engine/engine.h"
#include "engine/network/average.h"
#include "engine/network/frozen_cache.h"
#include "nn/model.h"
#include "optim/optimizer.h"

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

/* Operations of the table that have files of their own; engine/engine.h has their contracts. */

/* step.c */
bool network_train_step(struct engine *engine, const struct engine_step *step, bool *changed_early,
                        struct error *error);

/* state.c */
void network_list_state(const struct engine *engine, enum state_part part,
                        struct tensor_list *list);
bool network_set_tensor(struct engine *engine, const struct tensor *tensor,
                        const struct tensor_writer *writer, struct error *error);
struct weight_role network_weight_role(const struct engine *engine, const char *name);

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
