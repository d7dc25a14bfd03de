/* An update rule with its rates and its state. It belongs to the job's thread. */
#pragma once

#include "optim/duration.h"
#include "optim/rule.h"
#include "params/param.h"
#include "params/tensor_list.h"

struct optimizer;

/* Reads the `optimizer` object at `path` and writes its defaults into it. */
struct optimizer *optimizer_new(json_t *object, const char *path, struct error *error);
void optimizer_free(struct optimizer *optimizer);

/* Fits it to a model's parameters, which it borrows. Allocates nothing large. */
bool optimizer_build(struct optimizer *optimizer, const struct param_list *params,
                     struct error *error);
size_t optimizer_memory_bytes(const struct optimizer *optimizer);

/* Allocates the state and gives it its first values; stopping frees it again. */
bool optimizer_start(struct optimizer *optimizer, const struct kernels *kernels,
                     struct error *error);
void optimizer_stop(struct optimizer *optimizer);

/* Adds the state's arrays, "optimizer/<slot>/<parameter>". Their data is NULL before the start. */
void optimizer_list_state(struct optimizer *optimizer, struct tensor_list *list);

/* The learning rate of update `step`, counted from 0. */
double optimizer_rate(const struct optimizer *optimizer, uint64_t step);

/* Begins update `step`. The model sends its gradients to the sink. */
struct gradient_sink optimizer_begin(struct optimizer *optimizer, uint64_t step);
