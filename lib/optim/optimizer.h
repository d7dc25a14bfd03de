/* The optimizer: an update rule with its learning rates, schedules and state. The network engine
 * owns it, on the job's thread. */
#pragma once

#include "base/partition.h"
#include "kernels/kernels.h"
#include "optim/duration.h"
#include "optim/rule.h"
#include "params/param.h"
#include "params/tensor_list.h"

struct optimizer;

/* Reads the `optimizer` object at `path` and writes its defaults into it. */
struct optimizer *optimizer_new(json_t *object, const char *path, struct error *error);
void optimizer_free(struct optimizer *optimizer);

/* Fits it to a run and to a model's parameters, which it borrows and may freeze. With `scales_loss`
 * it keeps a dynamic loss scale. */
bool optimizer_build(struct optimizer *optimizer, const struct param_list *params,
                     const struct timebase *timebase, bool scales_loss, struct error *error);

/* Plans the memory of a built optimizer, and allocates nothing large. It collects whole gradients
 * if it has to, as when `partition` divides a batch among passes or workers, or if the model
 * `borrows` their arrays and may send them in waves. */
void optimizer_plan(struct optimizer *optimizer, const struct partition *partition, bool borrows);
size_t optimizer_memory_bytes(const struct optimizer *optimizer);

/* Allocates the state and gives it its first values. */
bool optimizer_start(struct optimizer *optimizer, const struct kernels *kernels,
                     struct error *error);

/* Add the arrays of the rule's state, and of the loss scale's. They are usable after the start. */
void optimizer_list_state(struct optimizer *optimizer, struct tensor_list *list);
void optimizer_list_loss_scale(struct optimizer *optimizer, struct tensor_list *list);

/* The learning rate of update `step`, counted from 0, outside any group. */
double optimizer_rate(const struct optimizer *optimizer, uint64_t step);

/* Its key `average`, or 0. Its owner keeps that average. */
double optimizer_average_decay(const struct optimizer *optimizer);

/* What the next batch's loss must be multiplied by. */
float optimizer_loss_scale(const struct optimizer *optimizer);

/* An update: begin it, have the model send the gradients of each pass to the sink, and end it. */
struct gradient_sink optimizer_begin(struct optimizer *optimizer, uint64_t step);
void optimizer_end_pass(struct optimizer *optimizer);
void optimizer_end(struct optimizer *optimizer, struct team *team);
/* The number of tiles that optimizer_end runs, which is 0 unless gradients are collected. */
size_t optimizer_end_tiles(const struct optimizer *optimizer);

/* The JSON Schema of the section; see base/schema.h. */
json_t *optimizer_schema(void);

/* Whether its sink only collects the gradients, so that no weight changes before optimizer_end. */
bool optimizer_collects(const struct optimizer *optimizer);

/* The rest is for an owner that applies the rule itself, on a device. It does not plan the built
 * optimizer, and sends nothing to the sink between optimizer_begin and optimizer_end. */

/* The rule's slots lie end to end. Each has `count` elements, among which a trained parameter has
 * the same place in all, at a multiple of a cache line. */
struct optimizer_layout {
    const struct rule *rule;
    double clip_norm; /* or 0 */
    size_t count;
};

struct optimizer_layout optimizer_layout(const struct optimizer *optimizer);
size_t optimizer_place_of(const struct optimizer *optimizer, const struct param *param);
/* In place of optimizer_start. It only lists addresses in `slots`, and never reads them. */
void optimizer_start_at(struct optimizer *optimizer, float *slots);
/* What the update that has begun does to a parameter. */
const struct rule_step *optimizer_step_of(const struct optimizer *optimizer,
                                          const struct param *param);
