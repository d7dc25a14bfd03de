/* One batch on its way through a plan. */
#pragma once

#include "metrics/batch_result.h"
#include "nn/plan.h"

/* A plan with what it takes to run it. */
struct executor {
    struct plan plan;
    const struct graph *graph;
    const struct kernels *kernels;
    size_t threads;         /* that its memory has room for */
    unsigned char *memory;  /* plan_memory_bytes of it */
    unsigned char *lasting; /* takes the place of the plan's `lasting_bytes` at the start of that */
    bool independent_rows;  /* a row's bits must not depend on how many others there are */
    bool frozen_prepared;   /* to be cleared when a frozen weight is set */
};

/* Runs the batch on the team. The results lie in the executor's memory. */
struct batch_result execution_run(struct executor *executor, const struct batch *batch,
                                  struct team *team);

/* Where a buffer that the plan keeps for its caller lies. */
void *execution_result(const struct executor *executor, const struct program_buffer *buffer);
