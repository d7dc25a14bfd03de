/* The arithmetic: plain functions over row-major float arrays, outputs first.
 *
 * One table of them exists per instruction set, and one, `kernels_plain`, of naive loops that the
 * tests compare the others with. A kernel runs on its caller's thread and allocates nothing. Its
 * result depends on its arguments' values and shapes alone, never on their addresses or on what
 * `scratch` held. Arrays need no alignment, except `scratch` and `packed`, which start on a cache
 * line. Nothing outside an array is read. NaN passes through ReLU and pooling, so that a diverged
 * model shows in its loss.
 *
 * A fast kernel whose time can outgrow its arrays may be abandoned; see base/abandon.h. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    PREFETCH_RANGES_MAX = 8
};

/* Arrays that the caller needs next. A kernel may fetch them while it computes, from the last to
 * the first, and takes off what it has fetched. */
struct prefetch_list {
    struct prefetch_range {
        const float *values;
        size_t count;
    } items[PREFETCH_RANGES_MAX];
    size_t count;
};

/* c[m, n] = a[m, k] b[k, n] + bias[n], then ReLU if asked; or, with `accumulate`, c += a b.
 * A transposed operand is stored the other way round. Strides are between stored rows. */
struct matmul {
    size_t m, n, k;
    float *c;
    const float *a, *b;
    size_t c_stride, a_stride, b_stride;
    bool transpose_a, transpose_b;
    const float *bias; /* or NULL */
    bool relu;
    bool accumulate; /* never with `bias` or `relu` */

    /* These may be NULL, and change no result. */
    const float *packed; /* `b` again, from matmul_pack */
    struct prefetch_list *prefetches;
};

static inline size_t matmul_packed_floats(size_t n, size_t k) {
    return (n + 15) / 16 * 16 * k;
}

/* Enough scratch for any matmul. */
enum {
    MATMUL_SCRATCH_FLOATS = 32768
};

/* A window that slides over an image x[in_h, in_w, channels]. Output (i, j) starts at input
 * (i * stride_h - pad_top, j * stride_w - pad_left), and may reach past any edge. */
struct window {
    size_t in_h, in_w, channels;
    size_t out_h, out_w;
    size_t size_h, size_w;
    size_t stride_h, stride_w;
    size_t pad_top, pad_left;
};

/* A convolution with weights[size_h, size_w, channels, filters] over a zero-padded image, then
 * bias, then ReLU if asked, then max pooling if `pool_h` is not 0. The pool's windows do not
 * overlap, hold at most 255 values, and leave out the rows and columns that do not fill one. */
struct conv {
    struct window window;
    size_t filters;
    bool relu;
    size_t pool_h, pool_w;

    struct prefetch_list *prefetches; /* or NULL */
};

/* Whether it is faster with a pool as its own than with one after it. */
bool conv_suits_pool(const struct conv *conv);

/* Memory for a convolution on any instruction set, in floats; SIZE_MAX if it overflows. */
size_t conv_scratch_floats(const struct conv *conv);
size_t conv_packed_floats(const struct conv *conv);

/* What conv_backward reads and writes, for `images` images. */
struct conv_gradients {
    float *dx;       /* overwritten; NULL if not wanted */
    float *dweights; /* accumulated; NULL if not wanted */
    float *dbias;    /* accumulated; NULL if not wanted */
    const float *dy; /* shaped like y */
    const float *x;
    const float *y;         /* read only with `relu` and no pool */
    const uint8_t *winners; /* read only with a pool */
    const float *packed;    /* from conv_pack; read only for `dx` */
};

/* GELU is the form with tanh. */
enum activation {
    ACTIVATION_GELU,
    ACTIVATION_SILU,
    ACTIVATION_TANH,
    ACTIVATION_SIGMOID,
};

/* For x[rows, columns], with arrays by column:
 *
 *   y = (x - mean) * factor + bias, then ReLU if asked
 *   dx = (dy - dy_mean - (x - mean) * dy_slope) * factor, whatever `relu` says */
struct batch_norm {
    size_t columns;
    const float *mean, *factor, *bias;
    bool relu;
    const float *dy_mean, *dy_slope;
};

/* y = (x - mean) / sqrt(variance + epsilon) * scale + bias for x[rows, columns], with each row's
 * own mean and variance, and `scale` and `bias` by column. */
struct layer_norm {
    size_t columns;
    const float *scale, *bias;
    float epsilon;
};

struct row_moments {
    float mean, inverse_deviation;
};

struct layer_norm_gradients {
    float *dx;             /* overwritten; NULL if not wanted */
    float *dscale, *dbias; /* accumulated; NULL if not wanted */
    const float *dy, *x;
    const struct row_moments *moments;
};

/* Self-attention over one sequence: y[positions, heads, depth] from qkv[positions, ATTENTION_PARTS,
 * heads, depth]. A query's result is the mean of the values that it sees, weighted by the softmax
 * of query . key / sqrt(depth), or zeros if it sees none. */
struct attention {
    size_t positions, heads, depth;
    bool causal;        /* a query sees no later key */
    const int32_t *ids; /* NULL, or one for each position: a negative one hides its key */
};

enum attention_part {
    ATTENTION_QUERY,
    ATTENTION_KEY,
    ATTENTION_VALUE,
    ATTENTION_PARTS,
};

struct attention_gradients {
    float *dqkv; /* overwritten */
    const float *dy, *qkv;
    const float *y, *saved; /* from the same table's forward pass */
};

enum {
    ATTENTION_TILE = 64 /* queries, and keys, whose scores are held at once */
};

/* Whole vectors on any instruction set. */
static inline size_t attention_padded_depth(const struct attention *shape) {
    return (shape->depth + 15) / 16 * 16;
}

static inline size_t attention_scratch_floats(const struct attention *shape) {
    return ((size_t)2 * ATTENTION_TILE + 5 * attention_padded_depth(shape)) * ATTENTION_TILE;
}

/* A sequence of one tile keeps its weights, which would take longer to compute again. */
static inline size_t attention_kept_floats(const struct attention *shape) {
    return shape->positions <= ATTENTION_TILE ? shape->positions * ATTENTION_TILE : 0;
}

static inline size_t attention_head_floats(const struct attention *shape) {
    return attention_kept_floats(shape) + (2 * shape->positions + 15) / 16 * 16;
}

static inline size_t attention_saved_floats(const struct attention *shape) {
    return shape->heads * attention_head_floats(shape);
}

/* One row of an array, times a factor, on its way to a row of another. */
struct row_term {
    size_t from;
    uint32_t to;
    float factor;
};

struct rank_counts {
    size_t less, equal;
};

enum half_format {
    HALF_FLOAT16,
    HALF_BFLOAT16,
};

/* One update by each rule, as in optax. With g = gradient_scale * gradient, a rule finds a
 * direction, and then weight -= rate * (direction + decay * weight). */
struct sgd_step {
    float rate, momentum;
    float gradient_scale, decay;
    bool nesterov;
};

struct adam_step {
    float rate, gradient_scale, decay;
    float b1, b2, epsilon;
    float correction1, correction2; /* 1 / (1 - b^t) */
};

struct adagrad_step {
    float rate, gradient_scale, decay, epsilon;
};

struct kernels {
    const char *name; /* "avx512", "avx2", "portable" or "plain" */

    void (*matmul)(const struct matmul *product, float *scratch);
    /* Rearranges `b` for many products with it. Only what describes `b` is looked at. */
    void (*matmul_pack)(float *packed, const struct matmul *product);

    /* y[images, out_h / pool_h, out_w / pool_w, filters], or without a pool [images, out_h, out_w,
     * filters]. With a pool, `winners` is NULL or has a byte per element of y, and gets what
     * conv_backward needs to know: which value won (the first, in a tie), or that ReLU cut it off.
     * `bias` may be NULL. */
    void (*conv_forward)(float *y, uint8_t *winners, const float *x, const float *weights,
                         const float *bias, size_t images, const struct conv *conv, float *scratch);
    /* Rearranges the weights for conv_backward, once a step. */
    void (*conv_pack)(float *packed, const float *weights, const struct conv *conv);
    void (*conv_backward)(const struct conv_gradients *gradients, size_t images,
                          const struct conv *conv, float *scratch);

    /* y[images, out_h, out_w, channels]. Padding never wins, and every window holds at least one
     * real value. `winners` is NULL or shaped like y, and gets the winner's position in its image,
     * row * in_w + column: the first, in a tie. */
    void (*max_pool_forward)(float *y, uint32_t *winners, const float *x, size_t images,
                             const struct window *window);
    /* Overwrites dx. */
    void (*max_pool_backward)(float *dx, const float *dy, const uint32_t *winners, size_t images,
                              const struct window *window);
    /* The same shapes, and padding counts as zeros. Overwrites dx. */
    void (*avg_pool_forward)(float *y, const float *x, size_t images, const struct window *window);
    void (*avg_pool_backward)(float *dx, const float *dy, size_t images,
                              const struct window *window);

    void (*batch_norm_forward)(float *y, const float *x, size_t rows,
                               const struct batch_norm *norm);
    void (*batch_norm_backward)(float *dx, const float *dy, const float *x, size_t rows,
                                const struct batch_norm *norm);
    /* `moments` is NULL or gets one for each row. */
    void (*layer_norm_forward)(float *y, struct row_moments *moments, const float *x, size_t rows,
                               const struct layer_norm *norm);
    void (*layer_norm_backward)(const struct layer_norm_gradients *gradients, size_t rows,
                                const struct layer_norm *norm);

    /* `memo` is NULL or gets what the backward pass needs. */
    void (*attention_forward)(float *y, float *saved, const float *qkv,
                              const struct attention *shape, float *scratch);
    void (*attention_backward)(const struct attention_gradients *gradients,
                               const struct attention *shape, float *scratch);

    /* Element by element; an output may be one of the inputs. */
    void (*relu_forward)(float *y, const float *x, size_t count);
    void (*relu_backward)(float *dx, const float *dy, const float *y, size_t count);
    void (*add)(float *sum, const float *a, const float *b, size_t count);
    void (*multiply)(float *product, const float *a, const float *b, size_t count);
    void (*scale_bytes)(float *y, const uint8_t *x, float scale, size_t count);
    void (*activation_forward)(float *y, const float *x, size_t count, enum activation activation);
    /* `at` is x for GELU and SiLU, and y for tanh and the sigmoid. */
    void (*activation_backward)(float *dx, const float *dy, const float *at, size_t count,
                                enum activation activation);
    /* y = 0 with probability `rate`, which is below 1, and otherwise x / (1 - rate). Which, depends
     * on `key` and the index alone, and is the same in every table. */
    void (*dropout)(float *y, const float *x, size_t count, float rate, uint64_t key);

    /* Rounds x in place to the nearest value of the format, the even one in a tie; too large a
     * value becomes infinite. `halves` is NULL or gets the results' bits. */
    void (*narrow)(uint16_t *halves, float *x, size_t count, enum half_format format);
    void (*widen)(float *x, const uint16_t *halves, size_t count, enum half_format format);

    /* sums[columns] = (or, with `accumulate`, +=) the rows of x, which are `stride` apart, added
     * from the first to the last. Without `accumulate`, `sums` may be the first row. */
    void (*sum_rows)(float *sums, const float *x, size_t rows, size_t columns, size_t stride,
                     bool accumulate);
    /* y[to] += factor * x[from] for each term in turn, where rows have `columns` values. */
    void (*add_rows)(float *y, const float *x, const struct row_term *terms, size_t count,
                     size_t columns);
    /* y[rows] = the sum of each row of a[rows, columns] * b. */
    void (*dot_rows)(float *y, const float *a, const float *b, size_t rows, size_t columns);
    /* y[rows, columns] = each row of x times its one of factors[rows]. */
    void (*scale_rows)(float *y, const float *x, const float *factors, size_t rows, size_t columns);
    /* Adds the columns of a[rows, columns] to `sums`, and those of a * b to `products`. All of the
     * arithmetic is in double. */
    void (*sum_products)(double *sums, double *products, const float *a, const float *b,
                         size_t rows, size_t columns);
    bool (*all_finite)(const float *x, size_t count);
    /* Added up in double, so it is finite exactly if every x is. */
    double (*sum_squares)(const float *x, size_t count);

    /* How many of x[count] are less than `value`, and equal to it. `count` is below 2^31. */
    struct rank_counts (*compare)(const float *x, size_t count, float value);

    /* p[count] = softmax(x), which may be x itself. Returns log(sum(exp(x))), without overflow. */
    float (*softmax)(float *p, const float *x, size_t count);

    /* In these three, an element's result does not depend on where in the array it stands.
     *
     * velocity = momentum * velocity + g is the direction, or with `nesterov` g + momentum *
     * velocity. `velocity` is NULL without momentum. */
    void (*sgd)(float *weights, float *velocity, const float *gradient, size_t count,
                const struct sgd_step *step);
    /* m and v are running means of g and its square. The direction is m * correction1 /
     * (sqrt(v * correction2) + epsilon). */
    void (*adam)(float *weights, float *m, float *v, const float *gradient, size_t count,
                 const struct adam_step *step);
    /* sum += g * g. The direction is g / sqrt(sum + epsilon), or 0 where that root is. */
    void (*adagrad)(float *weights, float *sum, const float *gradient, size_t count,
                    const struct adagrad_step *step);
};

extern const struct kernels kernels_plain;

/* The tables that this processor can run, fastest first and `kernels_plain` last; NULL past the
 * end. The first call of this or kernels_best ends OpenBLAS's threads, for the whole process. */
const struct kernels *kernels_at(size_t index);

/* The fastest, or the one that the environment variable TRAIND_KERNELS names if it can run. */
const struct kernels *kernels_best(void);

/* The BLAS build in use and the processor that it takes this one for. */
const char *kernels_blas_name(void);
/* Only the parts of that on which a product's bits depend, as "OpenBLAS 0.3.21 for Haswell". */
const char *kernels_blas_identity(void);

/* NULL, unless OpenBLAS's core is for an older instruction set than `table`, which then never calls
 * it. Then it is a value for OPENBLAS_CORETYPE that would suit. */
const char *kernels_blas_wanted_core(const struct kernels *table);
