/* A collector holds a step's whole gradient, for an update that must see all of it first: one that
 * is clipped, has a loss scale, or comes from several passes or workers. The optimizer owns it, on
 * the job's thread. */
#pragma once

#include "base/partition.h"
#include "kernels/kernels.h"
#include "params/param.h"

struct collector;

/* Plans the memory, which collector_start allocates. Borrows the parameters, whose roles must be
 * final. A gradient comes `in_parts` if there may be several passes, waves or workers. */
struct collector *collector_new(const struct param_list *params, const struct partition *partition,
                                bool in_parts);
void collector_free(struct collector *collector);

size_t collector_memory_bytes(const struct collector *collector);
size_t collector_tiles(const struct collector *collector);
bool collector_start(struct collector *collector, const struct kernels *kernels,
                     struct error *error);

/* A step: begin it, send the gradients of each pass to the sink and end that pass, then combine
 * them. After that every worker has the same gradient, in which each row of a table comes once. */
struct gradient_sink collector_begin(struct collector *collector);
void collector_end_pass(struct collector *collector);
void collector_combine(struct collector *collector, struct team *team);

double collector_norm(struct collector *collector, struct team *team);
void collector_deliver(struct collector *collector, struct gradient_sink sink, struct team *team);
