/* The second half of planning: where everything lies in memory. */
#pragma once

#include "nn/plan.h"

/* Sets every offset and size in a plan that has its phases and its shards. */
void placement_plan(struct plan *plan, const struct graph *graph);

/* Whether the shards have copies of a parameter's gradient on this node's account. */
static inline bool placement_holds_gradient(const struct node *node,
                                            const struct node_schedule *schedule, size_t param) {
    return duty_runs(schedule->duty) && node->params[param]->role != PARAM_FROZEN &&
           !((schedule->streamed_gradients | schedule->whole_gradients | node->borrowed_params) >>
                 param &
             1);
}
