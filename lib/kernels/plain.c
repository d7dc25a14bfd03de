/* The reference kernels: each result is worked out alone, from its definition, and long sums are
 * kept in double. They are written to be checked by eye, not to be fast. */
#include <math.h>
#include <string.h>

#include "kernels/conv.h"

static float relu(float x) {
    return x <= 0 ? 0 : x;
}

static bool beats(float value, float best) {
    return value > best || isnan(value);
}

static void matmul(const struct matmul *p, float *scratch) {
    (void)scratch;
    for (size_t i = 0; i < p->m; i++) {
        for (size_t j = 0; j < p->n; j++) {
            float *c = &p->c[i * p->c_stride + j];
            double sum = p->bias ? p->bias[j] : 0;
            for (size_t k = 0; k < p->k; k++) {
                double a = p->a[p->transpose_a ? k * p->a_stride + i : i * p->a_stride + k];
                double b = p->b[p->transpose_b ? j * p->b_stride + k : k * p->b_stride + j];
                sum += a * b;
            }
            if (p->accumulate)
                sum += *c;
            *c = p->relu ? relu((float)sum) : (float)sum;
        }
    }
}

/* Finds the input pixel under tap number `tap` of output (i, j); false if it is padding. A
 * position before the edge wraps round to a huge one. */
static bool find_pixel(size_t *pixel, const struct window *w, size_t i, size_t j, size_t tap) {
    size_t row = i * w->stride_h + tap / w->size_w - w->pad_top;
    size_t column = j * w->stride_w + tap % w->size_w - w->pad_left;
    *pixel = row * w->in_w + column;
    return row < w->in_h && column < w->in_w;
}

static float convolve(const float *x, const float *weights, const float *bias,
                      const struct conv *conv, size_t i, size_t j, size_t filter) {
    const struct window *w = &conv->window;
    double sum = bias ? bias[filter] : 0;
    for (size_t tap = 0; tap < w->size_h * w->size_w; tap++) {
        size_t pixel;
        if (!find_pixel(&pixel, w, i, j, tap))
            continue;
        for (size_t c = 0; c < w->channels; c++)
            sum += (double)x[pixel * w->channels + c] *
                   weights[(tap * w->channels + c) * conv->filters + filter];
    }
    return (float)sum;
}

/* Where an element of y comes from. Without a pool it is the only value in a window of one. */
struct origin {
    size_t image, filter;
    size_t top, left; /* of its pool's window */
    size_t pool_size, pool_w;
};

static struct origin origin_of(const struct conv *conv, size_t index) {
    size_t pool_h = conv->pool_h ? conv->pool_h : 1;
    size_t pool_w = conv->pool_h ? conv->pool_w : 1;
    size_t pixel = index / conv->filters;
    size_t row = pixel / conv_y_width(conv);
    return (struct origin){
        .image = row / conv_y_height(conv),
        .filter = index % conv->filters,
        .top = row % conv_y_height(conv) * pool_h,
        .left = pixel % conv_y_width(conv) * pool_w,
        .pool_size = pool_h * pool_w,
        .pool_w = pool_w,
    };
}

static size_t image_floats(const struct window *w) {
    return w->in_h * w->in_w * w->channels;
}

static size_t y_floats(const struct conv *conv, size_t images) {
    return images * conv_y_height(conv) * conv_y_width(conv) * conv->filters;
}

static void conv_forward(float *y, uint8_t *winners, const float *x, const float *weights,
                         const float *bias, size_t images, const struct conv *conv,
                         float *scratch) {
    (void)scratch;
    for (size_t index = 0; index < y_floats(conv, images); index++) {
        struct origin o = origin_of(conv, index);
        float best = -INFINITY;
        size_t winner = 0;
        for (size_t p = 0; p < o.pool_size; p++) {
            float value = convolve(x + o.image * image_floats(&conv->window), weights, bias, conv,
                                   o.top + p / o.pool_w, o.left + p % o.pool_w, o.filter);
            if (beats(value, best)) {
                best = value;
                winner = p;
            }
        }
        y[index] = conv->relu ? relu(best) : best;
        if (conv->pool_h && winners)
            winners[index] = (uint8_t)(conv->relu && best <= 0 ? CONV_CUT_OFF : winner);
    }
}

static void conv_pack(float *packed, const float *weights, const struct conv *conv) {
    const struct window *w = &conv->window;
    memcpy(packed, weights, w->size_h * w->size_w * w->channels * conv->filters * sizeof(float));
}

/* Sends one element of dy back to the weights and the pixels that made it. */
static void send_back(const struct conv_gradients *g, const struct conv *conv, size_t index,
                      size_t winner) {
    const struct window *w = &conv->window;
    struct origin o = origin_of(conv, index);
    float dy = g->dy[index];
    if (g->dbias)
        g->dbias[o.filter] += dy;
    for (size_t tap = 0; tap < w->size_h * w->size_w; tap++) {
        size_t pixel;
        if (!find_pixel(&pixel, w, o.top + winner / o.pool_w, o.left + winner % o.pool_w, tap))
            continue;
        for (size_t c = 0; c < w->channels; c++) {
            size_t input = o.image * image_floats(w) + pixel * w->channels + c;
            size_t weight = (tap * w->channels + c) * conv->filters + o.filter;
            if (g->dweights)
                g->dweights[weight] += dy * g->x[input];
            if (g->dx)
                g->dx[input] += dy * g->packed[weight];
        }
    }
}

static void conv_backward(const struct conv_gradients *g, size_t images, const struct conv *conv,
                          float *scratch) {
    (void)scratch;
    if (g->dx)
        memset(g->dx, 0, images * image_floats(&conv->window) * sizeof(float));
    for (size_t index = 0; index < y_floats(conv, images); index++) {
        size_t winner = 0;
        if (conv->pool_h)
            winner = g->winners[index];
        else if (conv->relu && g->y[index] <= 0)
            winner = CONV_CUT_OFF;
        if (winner != CONV_CUT_OFF)
            send_back(g, conv, index, winner);
    }
}

static void max_pool_forward(float *y, uint32_t *winners, const float *x, size_t images,
                             const struct window *w) {
    for (size_t index = 0; index < images * w->out_h * w->out_w * w->channels; index++) {
        size_t output = index / w->channels;
        size_t row = output / w->out_w;
        const float *channel = x + row / w->out_h * image_floats(w) + index % w->channels;
        size_t winner = SIZE_MAX;
        for (size_t tap = 0; tap < w->size_h * w->size_w; tap++) {
            size_t pixel;
            if (!find_pixel(&pixel, w, row % w->out_h, output % w->out_w, tap))
                continue;
            if (winner == SIZE_MAX ||
                beats(channel[pixel * w->channels], channel[winner * w->channels]))
                winner = pixel;
        }
        y[index] = channel[winner * w->channels];
        if (winners)
            winners[index] = (uint32_t)winner;
    }
}

static void max_pool_backward(float *dx, const float *dy, const uint32_t *winners, size_t images,
                              const struct window *w) {
    size_t outputs = w->out_h * w->out_w * w->channels;
    memset(dx, 0, images * image_floats(w) * sizeof(float));
    for (size_t index = 0; index < images * outputs; index++)
        dx[index / outputs * image_floats(w) + winners[index] * w->channels +
           index % w->channels] += dy[index];
}

static void relu_forward(float *y, const float *x, size_t count) {
    for (size_t i = 0; i < count; i++)
        y[i] = relu(x[i]);
}

static void relu_backward(float *dx, const float *dy, const float *y, size_t count) {
    for (size_t i = 0; i < count; i++)
        dx[i] = y[i] <= 0 ? 0 : dy[i];
}

static void add(float *sum, const float *a, const float *b, size_t count) {
    for (size_t i = 0; i < count; i++)
        sum[i] = a[i] + b[i];
}

static void scale_bytes(float *y, const uint8_t *x, float scale, size_t count) {
    for (size_t i = 0; i < count; i++)
        y[i] = (float)x[i] * scale;
}

/* In float, because the order of these additions is part of the contract. */
static void sum_rows(float *sums, const float *x, size_t rows, size_t columns, size_t stride,
                     bool accumulate) {
    for (size_t j = 0; j < columns; j++) {
        float sum = accumulate ? sums[j] : 0;
        for (size_t i = 0; i < rows; i++)
            sum += x[i * stride + j];
        sums[j] = sum;
    }
}

static bool all_finite(const float *x, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (!isfinite(x[i]))
            return false;
    return true;
}

static double sum_squares(const float *x, size_t count) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += (double)x[i] * x[i];
    return sum;
}

static float softmax(float *p, const float *x, size_t count) {
    double largest = -INFINITY;
    for (size_t i = 0; i < count; i++)
        largest = fmax(largest, x[i]);
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += exp(x[i] - largest);
    for (size_t i = 0; i < count; i++)
        p[i] = (float)(exp(x[i] - largest) / sum);
    return (float)(largest + log(sum));
}

static void descend(float *weight, double direction, double rate, double decay) {
    *weight = (float)(*weight - rate * (direction + decay * *weight));
}

static void sgd(float *weights, float *velocity, const float *gradient, size_t count,
                const struct sgd_step *step) {
    for (size_t i = 0; i < count; i++) {
        double g = (double)step->gradient_scale * gradient[i];
        if (velocity) {
            double v = (double)step->momentum * velocity[i] + g;
            velocity[i] = (float)v;
            g = step->nesterov ? g + step->momentum * v : v;
        }
        descend(&weights[i], g, step->rate, step->decay);
    }
}

static void adam(float *weights, float *m, float *v, const float *gradient, size_t count,
                 const struct adam_step *step) {
    for (size_t i = 0; i < count; i++) {
        double g = (double)step->gradient_scale * gradient[i];
        m[i] = (float)((double)step->b1 * m[i] + (1.0 - step->b1) * g);
        v[i] = (float)((double)step->b2 * v[i] + (1.0 - step->b2) * g * g);
        double root = sqrt((double)v[i] * step->correction2);
        descend(&weights[i], (double)m[i] * step->correction1 / (root + step->epsilon), step->rate,
                step->decay);
    }
}

static void adagrad(float *weights, float *sum, const float *gradient, size_t count,
                    const struct adagrad_step *step) {
    for (size_t i = 0; i < count; i++) {
        double g = (double)step->gradient_scale * gradient[i];
        sum[i] = (float)(sum[i] + g * g);
        double root = sqrt((double)sum[i] + step->epsilon);
        descend(&weights[i], root == 0 ? 0 : g / root, step->rate, step->decay);
    }
}

const struct kernels kernels_plain = {
    .name = "plain",
    .matmul = matmul,
    .conv_forward = conv_forward,
    .conv_pack = conv_pack,
    .conv_backward = conv_backward,
    .max_pool_forward = max_pool_forward,
    .max_pool_backward = max_pool_backward,
    .relu_forward = relu_forward,
    .relu_backward = relu_backward,
    .add = add,
    .scale_bytes = scale_bytes,
    .sum_rows = sum_rows,
    .all_finite = all_finite,
    .sum_squares = sum_squares,
    .softmax = softmax,
    .sgd = sgd,
    .adam = adam,
    .adagrad = adagrad,
};
