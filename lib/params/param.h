/* A model's named array, as layers, optimizers and checkpoints all see it. */
#pragma once

#include <stdint.h>

#include "base/shape.h"
#include "base/team.h"
#include "kernels/kernels.h"

enum param_init {
    INIT_ZEROS,
    INIT_ONES,
    INIT_LECUN_NORMAL, /* the fan-in is all dimensions but the last */
    INIT_NORMAL,       /* a truncated normal too, with the parameter's own `deviation` */
};

enum param_role {
    PARAM_TRAINED,
    PARAM_FROZEN,    /* has no gradient and no optimizer state */
    PARAM_STATISTIC, /* updated by its layer, not by the optimizer */
};

struct param {
    char *name; /* "<layer>/kernel"; owned */
    struct shape shape;
    size_t size;
    size_t index; /* in its list */
    enum param_init init;
    double deviation;
    enum param_role role;
    /* Unless 0, it is a table that is only looked up, and an example touches at most this many of
     * its rows. */
    size_t lookups;
    bool sparse; /* a step updates only the rows that it touches */
    /* Its layer can compute with `halves`. That is asked of it if `is_narrow`, and the model that
     * is started on the CPU then has those in place of `value`. */
    bool may_be_narrow, is_narrow;
    float *value; /* NULL until the model is started */
    struct halves halves;
};

static inline size_t param_size_bytes(const struct param *param) {
    return param->size * (param->is_narrow ? sizeof(uint16_t) : sizeof(float));
}

/* `product`, with the parameter from its element `first` on for its b. */
static inline struct matmul matmul_by_param(struct matmul product, const struct param *param,
                                            size_t first) {
    product.b = param->value;
    product.narrow_b = param->halves;
    matmul_skip_b(&product, first);
    return product;
}

/* The scratch for such a product that is not `large`. */
static inline size_t param_matmul_scratch_bytes(const struct param *param) {
    return (param->is_narrow ? MATMUL_LARGE_SCRATCH_FLOATS : MATMUL_SCRATCH_FLOATS) * sizeof(float);
}

struct param_list {
    struct param **items;
    size_t count;
};

/* Appends a trained parameter named `layer`/`name`. The list owns it. */
struct param *param_list_add(struct param_list *list, const char *layer, const char *name,
                             struct shape shape, enum param_init init);
void param_list_done(struct param_list *list);

/* The number of elements in all of them, or SIZE_MAX. */
size_t param_list_size(const struct param_list *list);

/* Gives `param` its first values, which depend on the seed, its name and its shape alone. */
void param_initialise(const struct param *param, uint64_t seed, struct team *team);

/* The gradients of some rows of a sparse table. */
struct sparse_gradient {
    const size_t *rows;
    const float *values; /* [count, the table's width] */
    size_t count;
    /* The offset of these rows in the step's list of rows, which may have gaps. The list has
     * `lookups` entries for each example, and its order does not depend on the threads. */
    size_t place;
};

/* Where a training step sends its gradients, a piece at a time, from any thread. Each element of
 * each trained parameter comes once, and its weight is not read again in that step, so the receiver
 * may update it at once, while both are in cache. For a sparse table, only the rows that the step
 * touched are sent, through `take_rows`. */
struct gradient_sink {
    void (*take)(void *context, const struct param *param, size_t offset, size_t count,
                 const float *gradient);
    void (*take_rows)(void *context, const struct param *param,
                      const struct sparse_gradient *piece);
    void *context;
    /* Lists for prefetching the memory, other than the weights, that taking such a piece will
     * touch. May be NULL. */
    void (*prefetch)(void *context, const struct param *param, size_t offset, size_t count,
                     struct prefetch_list *prefetches);

    /* The rest is for a sink that collects whole gradients, and is NULL in any other. */

    /* The sink's own array for a gradient, to be used in place of `take`. If it is `*empty`, it is
     * to be overwritten, and otherwise added to. */
    float *(*lend)(void *context, const struct param *param, bool *empty);
    /* Says that all gradients come again, for the batch's rows from `first_row` on. */
    void (*next_wave)(void *context, size_t first_row);
    /* Whether it takes this table's gradient through `take_rows`, though the table is not sparse.
     * The other rows' is zero. */
    bool (*wants_rows)(void *context, const struct param *param);
};
