/* Room for the results of a batch, for the engines that keep those in plain arrays. */
#pragma once

#include "base/abandon.h"
#include "base/memory.h"
#include "metrics/batch_result.h"
#include "metrics/loss.h"

struct result_arrays {
    float *labels, *outputs, *losses;
    float *scratch; /* for loss_evaluate */
};

static inline struct result_arrays result_arrays_place(const struct loss *loss, size_t rows,
                                                       struct arena_layout *layout) {
    struct result_arrays arrays;
    arrays.labels = arena_place(layout, size_mul(rows, loss->labels), sizeof(float));
    arrays.outputs = arena_place(layout, size_mul(rows, loss->outputs), sizeof(float));
    arrays.losses = arena_place(layout, rows, sizeof(float));
    arrays.scratch = arena_place(layout, loss->outputs, sizeof(float));
    return arrays;
}

/* Once the labels and the outputs of `rows` rows are there: computes their losses, unless the work
 * has been abandoned. */
static inline struct batch_result result_arrays_finish(const struct result_arrays *arrays,
                                                       const struct loss *loss, size_t rows) {
    const bool abandoned = abandon_has_begun();
    if (!abandoned)
        loss_evaluate(arrays->losses, arrays->outputs, arrays->labels, rows, loss, arrays->scratch);
    return (struct batch_result){.rows = rows,
                                 .labels = arrays->labels,
                                 .outputs = arrays->outputs,
                                 .losses = arrays->losses,
                                 .abandoned = abandoned};
}
