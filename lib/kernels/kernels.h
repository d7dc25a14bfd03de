/* The arithmetic: plain functions over row-major float arrays, outputs first.
 *
 * One table of them exists per instruction set, and one, `kernels_plain`, of naive loops that the
 * tests compare the others with. A kernel runs on its caller's thread and allocates nothing. Its
 * result depends on its arguments' values and shapes alone, never on their addresses or on what
 * `scratch` held. Arrays need no alignment, except `scratch` and `packed`, which start on a cache
 * line. Nothing outside an array is read. NaN passes through ReLU and pooling, so that a diverged
 * model shows in its loss.
 *
 * A fast kernel whose time grows faster than its arrays, such as a product, returns early when its
 * work is abandoned; see base/abandon.h.
 *
 * To add a kernel, give its type and contract here and add it to KERNEL_LIST at the end. Then
 * define it twice: as fast_`name` in fast/, and as plain_`name` in plain/. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "base/partition.h"

enum {
    PREFETCH_RANGES_MAX = 8
};

/* Arrays that the caller needs next. A kernel may prefetch them while it computes, from the last
 * to the first, and takes what it has prefetched off the list. */
struct prefetch_list {
    struct prefetch_range {
        const float *values;
        size_t count;
    } items[PREFETCH_RANGES_MAX];
    size_t count;
};

enum half_format {
    HALF_FLOAT16,
    HALF_BFLOAT16,
};

/* An array of 16-bit values, which stand for the floats that they widen to. */
struct halves {
    uint16_t *bits;
    enum half_format format;
};

/* Matrix products */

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
    /* It is a part of a product too large for the caches, which gives the same bits however that is
     * cut into parts. */
    bool large;
    /* Unless its `bits` are NULL, it takes the place of `b`. The product then counts as `large`,
     * and `a` must not be transposed. */
    struct halves narrow_b;

    /* These may be NULL, and change no result. */
    const float *packed; /* `b` again, from matmul_pack */
    struct prefetch_list *prefetches;
};

/* Moves the start of b on by so many values. */
static inline void matmul_skip_b(struct matmul *product, size_t count) {
    if (product->narrow_b.bits)
        product->narrow_b.bits += count;
    else
        product->b += count;
}

static inline size_t matmul_packed_floats(size_t n, size_t k) {
    return (n + 15) / 16 * 16 * k;
}

/* Enough scratch for any matmul, and for any that is `large`. */
enum {
    MATMUL_SCRATCH_FLOATS = 32768,
    MATMUL_LARGE_SCRATCH_FLOATS = 5 * MATMUL_SCRATCH_FLOATS,
};

enum {
    MATMUL_PACK_COLUMNS = 64
};

typedef void matmul_kernel(const struct matmul *product, float *scratch);
/* Rearranges `b` for many products with it. Only what describes `b` is looked at. It may be
 * done in pieces that begin at multiples of MATMUL_PACK_COLUMNS, which then lie end to end. */
typedef void matmul_pack_kernel(float *packed, const struct matmul *product);

/* c = a b for a few rows of `a`, which is not transposed, and with neither bias, ReLU nor
 * `accumulate`. It reads b once, in the order in which that lies, so it is as fast as the memory.
 * An element's bits depend on neither m nor n. */
typedef void matmul_thin_kernel(const struct matmul *product);

/* Two products of `a` and `b` rounded to bfloat16, with the scratch of a `large` one. A sum is a
 * float that starts from c or 0 and takes its terms in an instruction's order, with zeros for those
 * that are missing at the end. The bias comes last. So every table gives the same bits, however the
 * product is cut in m and n, unless a value overflows or is subnormal.
 *
 * The order of vdpbf16ps is 1, 0, 3, 2 and so on. */
typedef matmul_kernel matmul_dpbf16_kernel;
/* That of tdpbf16ps sums the even and the odd ones of 32 terms apart, and adds the sum of both. */
typedef matmul_kernel matmul_amx_kernel;

/* Convolution and pooling */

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

/* y[images, out_h / pool_h, out_w / pool_w, filters], or without a pool [images, out_h, out_w,
 * filters]. With a pool, `winners` is NULL or has a byte per element of y, and gets what
 * conv_backward needs to know: which value won (the first, in a tie), or that ReLU cut it off.
 * `bias` may be NULL. */
typedef void conv_forward_kernel(float *y, uint8_t *winners, const float *x, const float *weights,
                                 const float *bias, size_t images, const struct conv *conv,
                                 float *scratch);
/* Rearranges the weights for conv_backward, once a step. */
typedef void conv_pack_kernel(float *packed, const float *weights, const struct conv *conv);
typedef void conv_backward_kernel(const struct conv_gradients *gradients, size_t images,
                                  const struct conv *conv, float *scratch);

/* A large convolution has no pool, and each of its three products is cut into tiles that may run at
 * once. An image's y and dx have the same bits whatever else is in the batch. A NaN or an infinity
 * may spread a few pixels further than the window reaches, and so may rounding errors. */
enum conv_product {
    CONV_Y,        /* from x, weights and bias, with ReLU if asked */
    CONV_DX,       /* from dy and weights; ReLU must already be undone in dy */
    CONV_DWEIGHTS, /* from x and that dy, for conv_sum_tile to hand out */
};

struct tiled_conv {
    struct conv conv;
    enum conv_product product;
    size_t images; /* not 0 */

    float *result; /* y or dx; overwritten */
    const float *x, *weights, *dy;
    const float *bias; /* or NULL */
    float *workspace;  /* which all the tiles share; starts on a cache line */
};

/* How many tiles each of the three kernels below has, on any instruction set. A kernel's tiles must
 * all be done before the next one's start. Fewer images never need more memory. */
struct conv_tiles {
    size_t packing, multiplying, summing;
    size_t workspace_floats, scratch_floats; /* SIZE_MAX if they overflow */
};

/* It looks at none of the arrays. */
struct conv_tiles conv_tiles_of(const struct tiled_conv *tiled);

typedef void conv_pack_tile_kernel(const struct tiled_conv *tiled, size_t tile);
typedef void conv_tile_kernel(const struct tiled_conv *tiled, size_t tile, float *scratch);
/* Leaves a piece of the weights' gradient at the start of `scratch`, and says which. */
typedef struct slice conv_sum_tile_kernel(const struct tiled_conv *tiled, size_t tile,
                                          float *scratch);

/* A pool gets the arrays of a whole batch, and overwrites some `pixels` of y or dx, which are
 * counted through all the images.
 *
 * y[images, out_h, out_w, channels]. Padding never wins, and every window holds at least one
 * real value. `winners` is NULL or shaped like y, and gets the winner's position in its image,
 * row * in_w + column: the first, in a tie. */
typedef void max_pool_forward_kernel(float *y, uint32_t *winners, const float *x,
                                     struct slice pixels, const struct window *window);
typedef void max_pool_backward_kernel(float *dx, const float *dy, const uint32_t *winners,
                                      struct slice pixels, const struct window *window);
/* The same shapes, and padding counts as zeros. */
typedef void avg_pool_forward_kernel(float *y, const float *x, struct slice pixels,
                                     const struct window *window);
typedef void avg_pool_backward_kernel(float *dx, const float *dy, struct slice pixels,
                                      const struct window *window);

/* Normalisation */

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

typedef void batch_norm_forward_kernel(float *y, const float *x, size_t rows,
                                       const struct batch_norm *norm);
typedef void batch_norm_backward_kernel(float *dx, const float *dy, const float *x, size_t rows,
                                        const struct batch_norm *norm);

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

/* `moments` is NULL or gets one for each row. */
typedef void layer_norm_forward_kernel(float *y, struct row_moments *moments, const float *x,
                                       size_t rows, const struct layer_norm *norm);
typedef void layer_norm_backward_kernel(const struct layer_norm_gradients *gradients, size_t rows,
                                        const struct layer_norm *norm);

/* y = x / sqrt(mean(x * x) + epsilon) * scale for x[rows, columns], with each row's own mean, and
 * `scale` by column. */
struct rms_norm {
    size_t columns;
    const float *scale;
    float epsilon;
};

struct rms_norm_gradients {
    float *dx;     /* overwritten; NULL if not wanted */
    float *dscale; /* accumulated; NULL if not wanted */
    const float *dy, *x;
    const float *inverse_roots;
};

/* `inverse_roots` is NULL or gets 1 / sqrt(mean(x * x) + epsilon) for each row. */
typedef void rms_norm_forward_kernel(float *y, float *inverse_roots, const float *x, size_t rows,
                                     const struct rms_norm *norm);
typedef void rms_norm_backward_kernel(const struct rms_norm_gradients *gradients, size_t rows,
                                      const struct rms_norm *norm);

/* Attention */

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

enum {
    ATTENTION_GRAIN = 16, /* positions; also a whole number of vectors on any instruction set */
    ATTENTION_TILE = 64,  /* queries, and keys, whose scores are held at once */
    ATTENTION_SPAN = 256, /* queries or keys that stay packed while the others go by */
};

/* The part of a sequence that one call computes: some heads, and in them the queries (forward) or
 * the keys (backward) from `first` to `end`. Each bound is a multiple of ATTENTION_GRAIN or the
 * sequence's end, and a sequence that fits one tile is cut only by heads. A forward result has the
 * same bits however the sequence is cut. */
struct attention_piece {
    size_t first_head, end_head;
    size_t first, end;
};

/* In the piece's heads, the backward pass overwrites the gradients of its keys and values. It also
 * overwrites that of every query, with the part that comes through those keys. */
struct attention_gradients {
    float *dqkv;
    const float *dy, *qkv;
    const float *y, *saved; /* from the same table's forward pass */
    /* NULL, unless the sequence is cut by positions. Then it may be an array shaped like y, which
     * gets the queries' gradient in place of `dqkv`. */
    float *dqueries;
};

static inline size_t attention_padded(size_t count) {
    return (count + ATTENTION_GRAIN - 1) / ATTENTION_GRAIN * ATTENTION_GRAIN;
}

/* The two sizes below are enough for any shorter sequence too. */
static inline size_t attention_scratch_floats(const struct attention *shape) {
    const size_t held = shape->positions < ATTENTION_SPAN ? shape->positions : ATTENTION_SPAN;
    const size_t rows = 4 * attention_padded(held) + (size_t)5 * ATTENTION_TILE;
    return (size_t)2 * ATTENTION_TILE * ATTENTION_TILE + rows * attention_padded(shape->depth);
}

/* A head saves two numbers for each query. If the sequence fits one tile it may save its weights
 * instead, since that is faster than computing them again in the backward pass. */
static inline size_t attention_saved_floats(const struct attention *shape) {
    const size_t kept = shape->positions < ATTENTION_TILE ? shape->positions : ATTENTION_TILE;
    const size_t weights = kept * attention_padded(kept);
    const size_t numbers = 2 * attention_padded(shape->positions);
    return shape->heads * (weights > numbers ? weights : numbers);
}

/* `saved` is NULL or gets what the backward pass needs. Arrays start at the sequence's start. */
typedef void attention_forward_kernel(float *y, float *saved, const float *qkv,
                                      const struct attention *shape,
                                      const struct attention_piece *piece, float *scratch);
typedef void attention_backward_kernel(const struct attention_gradients *gradients,
                                       const struct attention *shape,
                                       const struct attention_piece *piece, float *scratch);

/* Rotary positions. In each of x[heads, 2, pairs], the pair (x[0][i], x[1][i]) is turned by the
 * angle position * frequencies[i], a product of floats. A negative position turns it back. */
struct rotation {
    size_t heads, pairs;
    const float *frequencies; /* at most 1 */
    float position;           /* below 2^20 in magnitude */
};

/* `y` may be `x`. */
typedef void rotate_kernel(float *y, const float *x, const struct rotation *rotation);

/* Element by element. An output may be one of the inputs. */

typedef void relu_forward_kernel(float *y, const float *x, size_t count);
typedef void relu_backward_kernel(float *dx, const float *dy, const float *y, size_t count);
typedef void add_kernel(float *sum, const float *a, const float *b, size_t count);
typedef void multiply_kernel(float *product, const float *a, const float *b, size_t count);
typedef void scale_bytes_kernel(float *y, const uint8_t *x, float scale, size_t count);
/* y = 0 with probability `rate`, which is below 1, and otherwise x / (1 - rate). Which, depends
 * on `key` and the index alone, which counts from `first`, and is the same in every table. */
typedef void dropout_kernel(float *y, const float *x, size_t first, size_t count, float rate,
                            uint64_t key);

enum activation {
    ACTIVATION_GELU, /* the form with tanh */
    ACTIVATION_GELU_ERF,
    ACTIVATION_SILU,
    ACTIVATION_TANH,
    ACTIVATION_SIGMOID,
};

typedef void activation_forward_kernel(float *y, const float *x, size_t count,
                                       enum activation activation);
/* `at` is x for the GELUs and SiLU, and y for tanh and the sigmoid. */
typedef void activation_backward_kernel(float *dx, const float *dy, const float *at, size_t count,
                                        enum activation activation);

/* The 16-bit formats */

/* Rounds x in place to the nearest value of the format, the even one in a tie; too large a
 * value becomes infinite. `halves` is NULL or gets the results' bits. */
typedef void narrow_kernel(uint16_t *halves, float *x, size_t count, enum half_format format);
typedef void widen_kernel(float *x, const uint16_t *halves, size_t count, enum half_format format);

/* Rows and reductions */

/* Says that row `from` of one array, times a factor, is to be added to row `to` of another. */
struct row_term {
    size_t from;
    uint32_t to;
    float factor;
};

/* y[to] += factor * x[from] for each term in turn, where rows have `columns` values. */
typedef void add_rows_kernel(float *y, const float *x, const struct row_term *terms, size_t count,
                             size_t columns);
/* y[rows] = the sum of each row of a[rows, columns] * b. */
typedef void dot_rows_kernel(float *y, const float *a, const float *b, size_t rows, size_t columns);
/* y[rows, columns] = each row of x times its one of factors[rows]. */
typedef void scale_rows_kernel(float *y, const float *x, const float *factors, size_t rows,
                               size_t columns);

/* sums[columns] = (or, with `accumulate`, +=) the rows of x, which are `stride` apart, added
 * from the first to the last. Without `accumulate`, `sums` may be the first row. */
typedef void sum_rows_kernel(float *sums, const float *x, size_t rows, size_t columns,
                             size_t stride, bool accumulate);
/* Adds the columns of a[rows, columns] to `sums`, and those of a * b to `products`. All of the
 * arithmetic is in double. */
typedef void sum_products_kernel(double *sums, double *products, const float *a, const float *b,
                                 size_t rows, size_t columns);
typedef bool all_finite_kernel(const float *x, size_t count);
/* Added up in double, so it is finite exactly if every x is. */
typedef double sum_squares_kernel(const float *x, size_t count);
/* p[count] = softmax(x), which may be x itself. Returns log(sum(exp(x))), without overflow. */
typedef float softmax_kernel(float *p, const float *x, size_t count);

struct rank_counts {
    size_t less, equal;
};

/* How many of x[count] are less than `value`, and equal to it. `count` is below 2^31. */
typedef struct rank_counts compare_kernel(const float *x, size_t count, float value);

/* Decision trees */

/* A sum of gradients and hessians in fixed point: gradient * 2^32 + hessian. The hessian is not
 * negative and each half fits in 31 bits, so one addition sums both, exactly and in any order. */
typedef int64_t gradient_pair;

/* For each of `count` rows, adds its pair to histograms[i][the row's byte number columns[i]]. */
struct histogram_task {
    gradient_pair *const *histograms; /* [features] */
    const uint32_t *columns;          /* [features], ascending */
    size_t features;
    const uint8_t *bins; /* [all rows, stride] */
    size_t stride;
    const gradient_pair *pairs; /* [all rows] */
    const uint32_t *rows;       /* [count] */
    size_t count;
};

typedef void histogram_kernel(const struct histogram_task *task);

/* sums[count] += sign * pairs, where `sign` is 1 or -1 and `count` a multiple of GAIN_BLOCK. */
typedef void add_pairs_kernel(gradient_pair *sums, const gradient_pair *pairs, size_t count,
                              int sign);

enum {
    GAIN_BLOCK = 16, /* candidate splits come in multiples of this */
    TREE_BLOCK = 64, /* the rows that go down a tree together */
};

/* With G and H in these units, a side of a split scores G^2 / (H + l2). */
struct gain_rule {
    gradient_pair total; /* of the node */
    float gradient_unit, hessian_unit, l2;
    int32_t min_hessian; /* in fixed point, and at least 1 */
};

/* For each candidate, of which `sides` has one side, adds to `gains` the scores of both sides less
 * that of the node. It adds nothing if a side has less than `min_hessian`. */
typedef void split_gains_kernel(float *gains, const gradient_pair *sides, size_t count,
                                const struct gain_rule *rule);

/* Among the positive gains, the first with the greatest sqrt(gain) + scale * noise, which goes to
 * `*merit`. Returns `count` if there is none. */
typedef size_t best_gain_kernel(float *merit, const float *gains, const float *noise, float scale,
                                size_t count);

/* The splits of one tree. A row passes a split if bounds[0] < its feature's value <= bounds[1],
 * which NaN never does. It starts in leaf 0. If it passes split i, it moves from that split's leaf
 * to leaf i + 1. In a symmetric tree a split is of all leaves, and adds 2^i to the leaf. */
struct tree_splits {
    int32_t *features;
    float (*bounds)[2];
    int32_t *leaves; /* NULL in a symmetric tree */
    size_t count;
};

/* Finds the leaves[TREE_BLOCK] of the rows in features[any, TREE_BLOCK]. */
typedef void tree_leaves_kernel(int32_t *leaves, const float *features,
                                const struct tree_splits *splits);

/* The optimizers' updates */

/* average[count] += share * (x - average). */
typedef void approach_kernel(float *average, const float *x, size_t count, float share);

/* The settings of one update by each rule, as in optax. With g = gradient_scale * gradient, a rule
 * finds a direction, and then weight -= rate * (direction + decay * weight). An element's result
 * does not depend on where in the array it stands. */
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

/* velocity = momentum * velocity + g is the direction, or with `nesterov` g + momentum *
 * velocity. `velocity` is NULL without momentum. */
typedef void sgd_kernel(float *weights, float *velocity, const float *gradient, size_t count,
                        const struct sgd_step *step);
/* m and v are running means of g and its square. The direction is m * correction1 /
 * (sqrt(v * correction2) + epsilon). */
typedef void adam_kernel(float *weights, float *m, float *v, const float *gradient, size_t count,
                         const struct adam_step *step);
/* sum += g * g. The direction is g / sqrt(sum + epsilon), or 0 where that root is. */
typedef void adagrad_kernel(float *weights, float *sum, const float *gradient, size_t count,
                            const struct adagrad_step *step);

/* The tables */

/* Every kernel. The tables' members, the declarations of the two implementations and the tables
 * themselves all come from this list, so a kernel that lacks one of them does not link. */
#define KERNEL_LIST(X)                                                                             \
    X(matmul)                                                                                      \
    X(matmul_dpbf16)                                                                               \
    X(matmul_amx)                                                                                  \
    X(matmul_thin)                                                                                 \
    X(matmul_pack)                                                                                 \
    X(conv_forward)                                                                                \
    X(conv_pack)                                                                                   \
    X(conv_backward)                                                                               \
    X(conv_pack_tile)                                                                              \
    X(conv_tile)                                                                                   \
    X(conv_sum_tile)                                                                               \
    X(max_pool_forward)                                                                            \
    X(max_pool_backward)                                                                           \
    X(avg_pool_forward)                                                                            \
    X(avg_pool_backward)                                                                           \
    X(batch_norm_forward)                                                                          \
    X(batch_norm_backward)                                                                         \
    X(layer_norm_forward)                                                                          \
    X(layer_norm_backward)                                                                         \
    X(rms_norm_forward)                                                                            \
    X(rms_norm_backward)                                                                           \
    X(attention_forward)                                                                           \
    X(attention_backward)                                                                          \
    X(rotate)                                                                                      \
    X(relu_forward)                                                                                \
    X(relu_backward)                                                                               \
    X(add)                                                                                         \
    X(multiply)                                                                                    \
    X(scale_bytes)                                                                                 \
    X(dropout)                                                                                     \
    X(activation_forward)                                                                          \
    X(activation_backward)                                                                         \
    X(narrow)                                                                                      \
    X(widen)                                                                                       \
    X(add_rows)                                                                                    \
    X(dot_rows)                                                                                    \
    X(scale_rows)                                                                                  \
    X(sum_rows)                                                                                    \
    X(sum_products)                                                                                \
    X(all_finite)                                                                                  \
    X(sum_squares)                                                                                 \
    X(softmax)                                                                                     \
    X(compare)                                                                                     \
    X(histogram)                                                                                   \
    X(add_pairs)                                                                                   \
    X(split_gains)                                                                                 \
    X(best_gain)                                                                                   \
    X(tree_leaves)                                                                                 \
    X(approach)                                                                                    \
    X(sgd)                                                                                         \
    X(adam)                                                                                        \
    X(adagrad)

#define KERNEL_MEMBER(name) name##_kernel *name; /* NOLINT(bugprone-macro-parentheses) */

struct kernels {
    const char *name; /* "avx512", "avx2", "portable" or "plain", or see kernels_for_bfloat16 */
    /* Whichever product in bfloat16 the table has the instruction for, or NULL. Without the
     * instruction such a product is emulated, which serves only to test it. */
    matmul_kernel *matmul_bfloat16;
    KERNEL_LIST(KERNEL_MEMBER)
};

#undef KERNEL_MEMBER

extern const struct kernels kernels_plain;

/* The tables that this processor can run, fastest first and `kernels_plain` last; NULL past the
 * end. The first call of this or kernels_best ends OpenBLAS's threads, for the whole process. */
const struct kernels *kernels_at(size_t index);

/* The fastest, or the one that the environment variable TRAIND_KERNELS names if it can run. */
const struct kernels *kernels_best(void);

/* The same for work that may multiply in bfloat16. It is "avx512_amx" or "avx512_bf16", which are
 * the avx512 table with a `matmul_bfloat16`, on processors where that pays or if TRAIND_KERNELS
 * names one that can run. The first call asks Linux to let the process use AMX. */
const struct kernels *kernels_for_bfloat16(void);

/* The BLAS build in use and the processor that it takes this one for. */
const char *kernels_blas_name(void);
/* Only the parts of that on which a product's bits depend, as "OpenBLAS 0.3.21 for Haswell". */
const char *kernels_blas_identity(void);

/* NULL, unless OpenBLAS's core is for an older instruction set than `table`, which then never calls
 * it. Then it is a value for OPENBLAS_CORETYPE that would suit. */
const char *kernels_blas_wanted_core(const struct kernels *table);
