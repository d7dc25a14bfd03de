/* The interface of the CUDA module, a shared library that is built only where nvcc is and loaded
 * only for a job that asks for a GPU. It has memory, streams and graphs, and a kernel for each
 * whole operator. It knows nothing of layers: lib/engine/cuda turns those into calls. cuda/
 * implements it, so this header is both C and C++.
 *
 * A call only queues its work, and none fails by itself. A device remembers its first failure,
 * ignores all work after it, and reports it from `await`. One thread at a time uses a device.
 *
 * No kernel uses an atomic operation, and the order of each sum follows from the shapes alone. So
 * the same calls give the same bits on any GPU of the same model. Arrays are row-major, and hold
 * fewer than DEVICE_ELEMENTS_MAX values. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define DEVICE_MODULE_FILE "libtraind-cuda.so"
#define DEVICE_MODULE_SYMBOL "traind_cuda_module"

enum {
    DEVICE_ELEMENTS_MAX = INT32_MAX,
    DEVICE_CHANNELS_MAX = 16,
    DEVICE_DIRECT_FILTERS = 4,
    DEVICE_UPDATE_GRAIN = 16,
    DEVICE_NORM_SUMS = 1024,
};

/* Devices */

struct device;
struct device_graph;

struct device_info {
    char name[64]; /* of its model */
    char uuid[48]; /* as CUDA_VISIBLE_DEVICES takes it */
    size_t memory_bytes;
    int capability; /* as 90 for 9.0 */
};

/* All that a device's user will need. It is zeroed. */
struct device_memory {
    size_t device_bytes, pinned_bytes;
    /* `open` sets these. The host and the kernels can both use the pinned memory. */
    unsigned char *device, *pinned;
};

/* Work in different streams may overlap. */
enum device_stream {
    STREAM_MAIN,
    STREAM_MATRICES, /* the gradients of kernels and tables */
    STREAM_VECTORS,  /* those of biases and scales */
    STREAM_COUNT,
};

enum device_failure_kind {
    DEVICE_FAULTED,
    DEVICE_LACKS_MEMORY,
    DEVICE_LACKS_ALGORITHM, /* for a product */
};

struct device_failure {
    const char *reason; /* NULL if there is none; it lives as long as the device */
    enum device_failure_kind kind;
};

/* Fills in up to `*count` GPUs and sets their number. Returns why it cannot, or NULL. */
typedef const char *device_list_call(struct device_info *infos, size_t *count);
/* The version of cuBLAS. */
typedef size_t device_library_version_call(void);
/* Never NULL, though the device may have failed, which `await` tells. */
typedef struct device *device_open_call(size_t index, struct device_memory *memory);
/* Frees its memory and its graphs too. */
typedef void device_close_call(struct device *device);

/* Copies between any memory of the host and the device's, after all that is queued, and waits. */
typedef struct device_failure device_copy_call(struct device *device, void *to, const void *from,
                                               size_t bytes);
/* A graph may have one `mark`. `await` waits until the graph that was replayed last has passed it.
 */
typedef void device_mark_call(struct device *device);
typedef struct device_failure device_await_call(struct device *device);

/* The kernels between these two do not run, but make a graph that can be replayed. */
typedef void device_begin_graph_call(struct device *device);
typedef struct device_graph *device_end_graph_call(struct device *device);
typedef void device_replay_call(struct device *device, struct device_graph *graph);
/* Within a graph: the next kernels go to `stream`, and follow all that the main one has so far. */
typedef void device_use_stream_call(struct device *device, enum device_stream stream);
/* Goes back to the main stream, whose next kernels follow those of all streams. */
typedef void device_join_streams_call(struct device *device);

/* Element by element */

/* Values in float32 or bfloat16. Kernels compute in float32 whatever their arrays hold. */
struct device_array {
    void *data; /* NULL for an optional array that is absent or not wanted */
    bool bfloat16;
    bool adds; /* a kernel adds its result to it, rather than overwrite it */
};

static inline size_t device_element_bytes(bool bfloat16) {
    return bfloat16 ? sizeof(uint16_t) : sizeof(float);
}

static inline struct device_array device_array_at(struct device_array array, size_t index) {
    if (array.data)
        array.data = (char *)array.data + index * device_element_bytes(array.bfloat16);
    return array;
}

/* The `stride` is between rows. Where a matrix is only read it may be 0, which repeats one row. */
struct device_matrix {
    struct device_array values;
    uint32_t stride;
};

/* Copies from pinned memory. Both addresses and the size are multiples of 16. */
typedef void device_fetch_call(struct device *device, void *to, const void *from, size_t bytes);
typedef void device_fill_call(struct device *device, struct device_array y, float value,
                              uint32_t count);
typedef void device_assign_call(struct device *device, struct device_matrix y,
                                struct device_matrix x, uint32_t rows, uint32_t columns);

/* An operand whose element i is values[i / repeat % period]. */
struct device_broadcast {
    struct device_array values;
    uint32_t repeat, period;
};

typedef void device_add_call(struct device *device, struct device_array y, struct device_array a,
                             struct device_broadcast b, uint32_t count);
typedef device_add_call device_multiply_call;

/* y = (x - means[c]) * factors[c] + shift, where c is the index modulo `channels`. */
struct device_affine {
    uint32_t channels;
    float means[DEVICE_CHANNELS_MAX], factors[DEVICE_CHANNELS_MAX], shift;
};

typedef void device_affine_call(struct device *device, struct device_array y, struct device_array x,
                                struct device_affine affine, uint32_t count);

/* y[row, i] = (x[row, source] - middle) * slope, clipped to ±`bound`. */
struct device_segment {
    uint32_t source;
    float middle, slope, bound;
};

typedef void device_piecewise_linear_call(struct device *device, struct device_array y,
                                          struct device_matrix x,
                                          const struct device_segment *segments, uint32_t rows,
                                          uint32_t columns);

enum device_activation {
    DEVICE_RELU,
    DEVICE_GELU,
    DEVICE_GELU_ERF,
    DEVICE_SILU,
    DEVICE_TANH,
    DEVICE_SIGMOID,
};

/* y may be x. */
typedef void device_activate_call(struct device *device, struct device_array y,
                                  struct device_array x, enum device_activation activation,
                                  uint32_t count);
/* dx may be dy. For ReLU, its y will do as x. */
typedef void device_activate_backward_call(struct device *device, struct device_array dx,
                                           struct device_array dy, struct device_array x,
                                           enum device_activation activation, uint32_t count);

/* As the CPU's dropout_kernel, with one of the `keys` for each row. */
typedef void device_dropout_call(struct device *device, struct device_array y,
                                 struct device_array x, const uint64_t *keys, float rate,
                                 uint32_t rows, uint32_t columns);

/* Products and sums */

/* What a kernel does to each result last: it adds an optional bias by column, then ReLU if asked.
 */
struct device_epilogue {
    struct device_array bias;
    bool relu;
};

/* c[m, n] = factor * a[m, k] b[k, n], for each of `batch` such matrices that lie end to end. A
 * transposed operand is stored the other way round. a and b have one type, which may be bfloat16
 * where c is not. */
struct device_product {
    uint32_t m, n, k;
    struct device_matrix c, a, b;
    bool transpose_a, transpose_b;
    float factor;
    uint32_t batch;
    struct device_epilogue epilogue; /* only for a single c that is overwritten, and has no gaps */
};

typedef void device_matmul_call(struct device *device, struct device_product product);

/* sums[columns] = the sum of the rows of a, each times that of b[rows, columns] if there is one. */
typedef void device_sum_rows_call(struct device *device, struct device_array sums,
                                  struct device_matrix a, struct device_array b, uint32_t rows,
                                  uint32_t columns);
/* y[rows] = the sum of each row of a * b. */
typedef void device_dot_rows_call(struct device *device, struct device_array y,
                                  struct device_array a, struct device_array b, uint32_t rows,
                                  uint32_t columns);

struct device_term {
    uint32_t from, to;
    float factor;
};

/* A row of y that some terms go `to` = the sum of their rows `from` of x, each times its factor. */
struct device_terms {
    const struct device_term *items; /* those that go to one row are adjacent */
    const uint32_t *count;
    uint32_t most, columns;
    float *marks; /* NULL, or one for each row of y, which becomes 1 if a term goes there */
};

typedef void device_sum_terms_call(struct device *device, struct device_array y,
                                   struct device_array x, struct device_terms terms);

/* Normalisation */

enum device_norm_kind {
    DEVICE_LAYER_NORM,
    DEVICE_RMS_NORM,
    DEVICE_L2_NORM, /* whose `epsilon` is the least length */
};

struct device_moments {
    float mean, inverse_deviation;
};

/* Normalises each row of x[rows, columns], and applies an optional scale and bias by column. */
struct device_norm {
    enum device_norm_kind kind;
    uint32_t rows, columns;
    float epsilon;
    struct device_array x, scale, bias;
    struct device_moments *moments; /* one for each row, which the forward kernel writes */
};

typedef void device_norm_call(struct device *device, struct device_array y,
                              struct device_norm norm);
typedef void device_norm_backward_call(struct device *device, struct device_array dx,
                                       struct device_array dy, struct device_norm norm);
typedef void device_norm_gradients_call(struct device *device, struct device_array dscale,
                                        struct device_array dbias, struct device_array dy,
                                        struct device_norm norm);

struct device_channel {
    float mean, inverse_deviation, dy_mean, dy_slope;
};

/* Normalises each column, by the batch's statistics or else by the running ones. */
struct device_batch_norm {
    uint32_t rows, columns;
    float epsilon;
    struct device_array x, scale, bias, mean, variance;
    struct device_channel *channels; /* one for each column, which the kernels write */
    bool of_batch, updates_mean, updates_variance, unbiased;
    double momentum;
};

typedef void device_batch_norm_call(struct device *device, struct device_array y,
                                    struct device_batch_norm norm);
typedef void device_batch_norm_backward_call(struct device *device, struct device_array dx,
                                             struct device_array dscale, struct device_array dbias,
                                             struct device_array dy, struct device_batch_norm norm);

/* Images */

/* As the CPU's struct window, for x[images, in_h, in_w, channels]. */
struct device_window {
    uint32_t images, in_h, in_w, channels, out_h, out_w;
    uint32_t size_h, size_w, stride_h, stride_w, pad_top, pad_left;
};

/* patches[images, out_h, out_w, size_h, size_w, channels] = what each window sees, or zeros. */
typedef void device_unfold_call(struct device *device, struct device_array patches,
                                struct device_array x, struct device_window window);
/* The transpose of that. */
typedef void device_fold_call(struct device *device, struct device_array dx,
                              struct device_array dpatches, struct device_window window);

/* As the CPU's max pool, or as its average pool where `winners` is NULL. A value that the ReLU of a
 * max pool cuts off has no winner, so the backward kernel undoes that ReLU too. */
struct device_pool {
    struct device_window window;
    uint32_t *winners; /* shaped like y, and written by the forward kernel */
    struct device_epilogue epilogue;
};

typedef void device_pool_call(struct device *device, struct device_array y, struct device_array x,
                              struct device_pool pool);
typedef device_pool_call device_pool_backward_call;

/* A convolution with kernel[size_h, size_w, channels, filters] and the max pool of its result, in
 * one pass and without a product. That pays only if a window has few values. */
struct device_direct_conv {
    struct device_window window;
    struct device_array x;
    const float *kernel; /* whose filters are a multiple of DEVICE_DIRECT_FILTERS */
    struct device_pool pool;
};

typedef void device_direct_conv_call(struct device *device, struct device_array y,
                                     struct device_direct_conv conv);
typedef void device_direct_conv_gradients_call(struct device *device, struct device_array dkernel,
                                               struct device_array dbias, struct device_array dy,
                                               struct device_direct_conv conv);

/* Sequences */

struct device_sequences {
    uint32_t rows, length;
    const int32_t *ids; /* NULL, or [rows, ids_stride], in which a negative one marks padding */
    uint32_t ids_stride;
};

struct device_heads {
    struct device_sequences sequences;
    uint32_t heads, depth;
    bool causal;
    uint32_t stride; /* between the rows of scores and weights, which have `length` values */
};

/* y[parts, rows, heads, length, depth] = x[rows, length, parts, heads, depth], and back. */
typedef void device_split_heads_call(struct device *device, struct device_array y,
                                     struct device_array x, uint32_t parts,
                                     struct device_heads heads);
typedef device_split_heads_call device_merge_heads_call;

/* weights[rows, heads, length, stride] = the softmax of the scores that each query sees, and 0 for
 * the others. */
typedef void device_attend_call(struct device *device, struct device_array weights,
                                const float *scores, struct device_heads heads);
typedef void device_attend_backward_call(struct device *device, struct device_array dscores,
                                         const float *dweights, struct device_array weights,
                                         struct device_heads heads);

enum device_pooling {
    DEVICE_POOL_MEAN,
    DEVICE_POOL_FIRST,
    DEVICE_POOL_MAX,
};

/* y[rows, width] from those positions of x[rows, length, width] that are neither padding nor among
 * the first `skip`, or zeros if there are none. */
struct device_sequence_pool {
    enum device_pooling pooling;
    struct device_sequences sequences;
    uint32_t width, skip;
    uint32_t *saved; /* shaped like y, and written by the forward kernel */
};

typedef void device_pool_sequences_call(struct device *device, struct device_array y,
                                        struct device_array x, struct device_sequence_pool pool);
typedef device_pool_sequences_call device_pool_sequences_backward_call;

/* Losses, with the formulas of lib/metrics/loss.c */

enum device_loss_kind {
    DEVICE_SOFTMAX_CROSS_ENTROPY,
    DEVICE_SIGMOID_CROSS_ENTROPY,
    DEVICE_MSE,
    DEVICE_MAE,
    DEVICE_HUBER,
    DEVICE_QUANTILE,
    DEVICE_LOSS_COUNT,
};

struct device_row_weight {
    float of_loss, of_gradient;
};

struct device_loss {
    enum device_loss_kind kind;
    uint32_t rows, columns;
    bool takes_class_ids; /* a row then has one label, and otherwise `columns` of them */
    float smoothing, delta, quantile;
    const float *labels;
    const struct device_row_weight *weights;
};

/* Writes losses[rows], a copy of x in `outputs`, and dx if it is wanted. */
typedef void device_loss_call(struct device *device, float *losses, float *outputs,
                              struct device_array dx, struct device_array x,
                              struct device_loss loss);

/* As the CPU's struct token_result. */
struct device_token {
    float loss, nll;
    uint32_t above, tied;
};

struct device_token_loss {
    uint32_t rows, length, vocabulary;
    float smoothing;
    const int32_t *labels; /* [rows, length]; one that is not in the vocabulary does not count */
    const float *weight;   /* of each token's gradient */
    /* NULL, or a bit for each id that a row's labels are not ranked against. Each row starts a new
     * word. */
    const uint32_t *excluded;
};

typedef void device_token_loss_call(struct device *device, struct device_token *results,
                                    struct device_array dlogits, struct device_array logits,
                                    struct device_token_loss loss);

/* Updates, with the formulas of the CPU's kernels */

enum device_rule {
    DEVICE_SGD,
    DEVICE_ADAM,
    DEVICE_ADAGRAD,
};

/* What one update does to one parameter. */
struct device_param_step {
    float rate, decay, corrections[2];
    float average_share; /* 0 if it has no average */
    /* Unless `width` is 0, the parameter is a table from element `first` on, of which only the rows
     * with a mark are updated. The marks lie among the gradients. */
    uint32_t width, first, first_mark;
};

/* All the arrays have the `count` elements of the trained parameters, in the same places. */
struct device_update {
    enum device_rule rule;
    float momentum, beta1, beta2, epsilon;
    bool nesterov;
    uint32_t count;
    const uint32_t *owners; /* for each DEVICE_UPDATE_GRAIN elements, their index in `steps` */
    const struct device_param_step *steps;
    const float *gradients;
    float *weights, *slots[2], *averages;              /* all but the first are optional */
    struct device_array weight_halves, average_halves; /* optional copies in bfloat16 */
    double clip_norm;                                  /* or 0 */
    double *squares;                                   /* room for DEVICE_NORM_SUMS + 1 */
};

typedef void device_update_call(struct device *device, struct device_update update);

/* The table */

#define DEVICE_CALL_LIST(X)                                                                        \
    X(list)                                                                                        \
    X(library_version)                                                                             \
    X(open)                                                                                        \
    X(close)                                                                                       \
    X(copy)                                                                                        \
    X(mark)                                                                                        \
    X(await)                                                                                       \
    X(begin_graph)                                                                                 \
    X(end_graph)                                                                                   \
    X(replay)                                                                                      \
    X(use_stream)                                                                                  \
    X(join_streams)                                                                                \
    X(fetch)                                                                                       \
    X(fill)                                                                                        \
    X(assign)                                                                                      \
    X(add)                                                                                         \
    X(multiply)                                                                                    \
    X(affine)                                                                                      \
    X(piecewise_linear)                                                                            \
    X(activate)                                                                                    \
    X(activate_backward)                                                                           \
    X(dropout)                                                                                     \
    X(matmul)                                                                                      \
    X(sum_rows)                                                                                    \
    X(dot_rows)                                                                                    \
    X(sum_terms)                                                                                   \
    X(norm)                                                                                        \
    X(norm_backward)                                                                               \
    X(norm_gradients)                                                                              \
    X(batch_norm)                                                                                  \
    X(batch_norm_backward)                                                                         \
    X(unfold)                                                                                      \
    X(fold)                                                                                        \
    X(pool)                                                                                        \
    X(pool_backward)                                                                               \
    X(direct_conv)                                                                                 \
    X(direct_conv_gradients)                                                                       \
    X(split_heads)                                                                                 \
    X(merge_heads)                                                                                 \
    X(attend)                                                                                      \
    X(attend_backward)                                                                             \
    X(pool_sequences)                                                                              \
    X(pool_sequences_backward)                                                                     \
    X(loss)                                                                                        \
    X(token_loss)                                                                                  \
    X(update)

#define DEVICE_MEMBER(name) device_##name##_call *name; /* NOLINT(bugprone-macro-parentheses) */

struct device_module {
    /* A digest of this header, by which a program refuses a module of another build. */
    const char *interface;
    size_t own_bytes; /* what an open device takes besides its user's memory */
    DEVICE_CALL_LIST(DEVICE_MEMBER)
};

#undef DEVICE_MEMBER
