/* The reference kernels: each result is worked out alone, from its definition, and long sums are
 * kept in double. They are written to be checked by eye, not to be fast. */
#include <math.h>
#include <string.h>

#include "kernels/conv.h"
#include "kernels/plain_attention.h"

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
struct conv_origin {
    size_t image, filter;
    size_t top, left; /* of its pool's window */
    size_t pool_size, pool_w;
};

static struct conv_origin origin_of(const struct conv *conv, size_t index) {
    size_t pool_h = conv->pool_h ? conv->pool_h : 1;
    size_t pool_w = conv->pool_h ? conv->pool_w : 1;
    size_t pixel = index / conv->filters;
    size_t row = pixel / conv_y_width(conv);
    return (struct conv_origin){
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
        struct conv_origin o = origin_of(conv, index);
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
    struct conv_origin o = origin_of(conv, index);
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

/* Finds the input under tap number `tap` of the pool's output `index`; false if it is padding. */
static bool find_input(size_t *input, const struct window *w, size_t index, size_t tap) {
    size_t output = index / w->channels, row = output / w->out_w, pixel;
    bool real = find_pixel(&pixel, w, row % w->out_h, output % w->out_w, tap);
    *input = row / w->out_h * image_floats(w) + pixel * w->channels + index % w->channels;
    return real;
}

static void avg_pool_forward(float *y, const float *x, size_t images, const struct window *w) {
    size_t taps = w->size_h * w->size_w, input;
    for (size_t index = 0; index < images * w->out_h * w->out_w * w->channels; index++) {
        double sum = 0;
        for (size_t tap = 0; tap < taps; tap++)
            sum += find_input(&input, w, index, tap) ? x[input] : 0;
        y[index] = (float)(sum / (double)taps);
    }
}

static void avg_pool_backward(float *dx, const float *dy, size_t images, const struct window *w) {
    size_t taps = w->size_h * w->size_w, input;
    memset(dx, 0, images * image_floats(w) * sizeof(float));
    for (size_t index = 0; index < images * w->out_h * w->out_w * w->channels; index++)
        for (size_t tap = 0; tap < taps; tap++)
            if (find_input(&input, w, index, tap))
                dx[input] += dy[index] / (float)taps;
}

static void batch_norm_forward(float *y, const float *x, size_t rows, const struct batch_norm *n) {
    for (size_t i = 0; i < rows * n->columns; i++) {
        size_t j = i % n->columns;
        float value = (float)(((double)x[i] - n->mean[j]) * n->factor[j] + n->bias[j]);
        y[i] = n->relu ? relu(value) : value;
    }
}

static void batch_norm_backward(float *dx, const float *dy, const float *x, size_t rows,
                                const struct batch_norm *n) {
    for (size_t i = 0; i < rows * n->columns; i++) {
        size_t j = i % n->columns;
        double trend = n->dy_mean[j] + ((double)x[i] - n->mean[j]) * n->dy_slope[j];
        dx[i] = (float)((dy[i] - trend) * n->factor[j]);
    }
}

static void layer_norm_forward(float *y, struct row_moments *moments, const float *x, size_t rows,
                               const struct layer_norm *n) {
    for (size_t i = 0; i < rows; i++, x += n->columns, y += n->columns) {
        double mean = 0, variance = 0;
        for (size_t j = 0; j < n->columns; j++)
            mean += x[j] / (double)n->columns;
        for (size_t j = 0; j < n->columns; j++)
            variance += (x[j] - mean) * (x[j] - mean) / (double)n->columns;
        double deviation = sqrt(variance + n->epsilon);
        for (size_t j = 0; j < n->columns; j++)
            y[j] = (float)((x[j] - mean) / deviation * n->scale[j] + n->bias[j]);
        if (moments)
            moments[i] = (struct row_moments){(float)mean, (float)(1 / deviation)};
    }
}

static void layer_norm_backward(const struct layer_norm_gradients *g, size_t rows,
                                const struct layer_norm *n) {
    for (size_t i = 0; i < rows; i++) {
        const float *x = g->x + i * n->columns, *dy = g->dy + i * n->columns;
        double mean = g->moments[i].mean, inverse = g->moments[i].inverse_deviation;
        double level = 0, slope = 0;
        for (size_t j = 0; j < n->columns; j++) {
            double normal = (x[j] - mean) * inverse;
            level += (double)dy[j] * n->scale[j] / (double)n->columns;
            slope += (double)dy[j] * n->scale[j] * normal / (double)n->columns;
            if (g->dscale)
                g->dscale[j] += (float)(dy[j] * normal);
            if (g->dbias)
                g->dbias[j] += dy[j];
        }
        for (size_t j = 0; g->dx && j < n->columns; j++) {
            double trend = level + (x[j] - mean) * inverse * slope;
            g->dx[i * n->columns + j] = (float)(((double)dy[j] * n->scale[j] - trend) * inverse);
        }
    }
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

static void multiply(float *product, const float *a, const float *b, size_t count) {
    for (size_t i = 0; i < count; i++)
        product[i] = a[i] * b[i];
}

static void add_rows(float *y, const float *x, const struct row_term *terms, size_t count,
                     size_t columns) {
    for (const struct row_term *term = terms; term < terms + count; term++)
        for (size_t j = 0; j < columns; j++)
            y[term->to * columns + j] += term->factor * x[term->from * columns + j];
}

static void dot_rows(float *y, const float *a, const float *b, size_t rows, size_t columns) {
    for (size_t i = 0; i < rows; i++) {
        double sum = 0;
        for (size_t j = i * columns; j < (i + 1) * columns; j++)
            sum += (double)a[j] * b[j];
        y[i] = (float)sum;
    }
}

static void scale_rows(float *y, const float *x, const float *factors, size_t rows,
                       size_t columns) {
    for (size_t i = 0; i < rows * columns; i++)
        y[i] = factors[i / columns] * x[i];
}

static void scale_bytes(float *y, const uint8_t *x, float scale, size_t count) {
    for (size_t i = 0; i < count; i++)
        y[i] = (float)x[i] * scale;
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

static double gelu_tanh(double x) {
    return tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x));
}

static void activation_forward(float *y, const float *x, size_t count, enum activation activation) {
    for (size_t i = 0; i < count; i++) {
        double at = x[i];
        y[i] = (float)(activation == ACTIVATION_GELU   ? at * (1 + gelu_tanh(at)) / 2
                       : activation == ACTIVATION_SILU ? at * sigmoid(at)
                       : activation == ACTIVATION_TANH ? tanh(at)
                                                       : sigmoid(at));
    }
}

static double gelu_slope(double x) {
    double t = gelu_tanh(x);
    return (1 + t + x * (1 - t * t) * sqrt(2 / M_PI) * (1 + 3 * 0.044715 * x * x)) / 2;
}

static void activation_backward(float *dx, const float *dy, const float *at, size_t count,
                                enum activation activation) {
    for (size_t i = 0; i < count; i++) {
        double v = at[i];
        double slope = activation == ACTIVATION_GELU   ? gelu_slope(v)
                       : activation == ACTIVATION_SILU ? sigmoid(v) * (1 + v * sigmoid(-v))
                       : activation == ACTIVATION_TANH ? 1 - v * v
                                                       : v * (1 - v);
        dx[i] = (float)(dy[i] * slope);
    }
}

/* The hash has MurmurHash3's multipliers, and takes in half of the key before each. Stored runs
 * depend on it. */
static void dropout(float *y, const float *x, size_t count, float rate, uint64_t key) {
    for (size_t i = 0; i < count; i++) {
        uint32_t hash = (uint32_t)i * 0x9e3779b9 + (uint32_t)key;
        hash = (hash ^ hash >> 16) * 0x85ebca6b + (uint32_t)(key >> 32);
        hash = (hash ^ hash >> 13) * 0xc2b2ae35;
        y[i] = hash >> 8 < (uint32_t)(rate * 0x1p24F) ? 0 : x[i] * (1 / (1 - rate));
    }
}

static const struct half_layout {
    int fraction_bits, least_exponent;
    unsigned infinity;
} half_layouts[] = {[HALF_FLOAT16] = {10, -14, 0x7c00}, [HALF_BFLOAT16] = {7, -126, 0x7f80}};

static void widen(float *x, const uint16_t *halves, size_t count, enum half_format format) {
    const struct half_layout *h = &half_layouts[format];
    for (size_t i = 0; i < count; i++) {
        unsigned size = halves[i] & 0x7fff, field = size >> h->fraction_bits;
        unsigned octave = field ? field - 1 : 0, units = size - (octave << h->fraction_bits);
        double value = size > h->infinity ? NAN
                       : size == h->infinity
                           ? INFINITY
                           : ldexp(units, h->least_exponent + (int)octave - h->fraction_bits);
        x[i] = (float)(halves[i] >> 15 ? -value : value);
    }
}

/* Counts the format's values below x: whole octaves, then units in the last place. */
static void narrow(uint16_t *halves, float *x, size_t count, enum half_format format) {
    const struct half_layout *h = &half_layouts[format];
    for (size_t i = 0; i < count; i++) {
        double size = isnan(x[i]) ? 0x7fff : h->infinity;
        if (isfinite(x[i])) {
            int exponent = (int)fmaxf(logbf(x[i]), (float)h->least_exponent);
            double units = nearbyint(ldexp(fabsf(x[i]), h->fraction_bits - exponent));
            size = fmin(size, ldexp(exponent - h->least_exponent, h->fraction_bits) + units);
        }
        uint16_t half = (uint16_t)(size + (signbit(x[i]) ? 0x8000 : 0));
        widen(&x[i], &half, 1, format);
        if (halves)
            halves[i] = half;
    }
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

static void sum_products(double *sums, double *products, const float *a, const float *b,
                         size_t rows, size_t columns) {
    for (size_t i = 0; i < rows * columns; i++) {
        sums[i % columns] += a[i];
        products[i % columns] += (double)a[i] * b[i];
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

static struct rank_counts compare(const float *x, size_t count, float value) {
    struct rank_counts counts = {0};
    for (size_t i = 0; i < count; i++) {
        counts.less += x[i] < value;
        counts.equal += x[i] == value;
    }
    return counts;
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

/* NOLINTNEXTLINE(readability-non-const-parameter): other tables write it */
static void matmul_pack(float *packed, const struct matmul *product) {
    (void)packed, (void)product; /* the plain product reads `b` */
}

const struct kernels kernels_plain = {
    .name = "plain",
    .matmul = matmul,
    .matmul_pack = matmul_pack,
    .conv_forward = conv_forward,
    .conv_pack = conv_pack,
    .conv_backward = conv_backward,
    .max_pool_forward = max_pool_forward,
    .max_pool_backward = max_pool_backward,
    .avg_pool_forward = avg_pool_forward,
    .avg_pool_backward = avg_pool_backward,
    .batch_norm_forward = batch_norm_forward,
    .batch_norm_backward = batch_norm_backward,
    .layer_norm_forward = layer_norm_forward,
    .layer_norm_backward = layer_norm_backward,
    .attention_forward = plain_attention_forward,
    .attention_backward = plain_attention_backward,
    .relu_forward = relu_forward,
    .relu_backward = relu_backward,
    .add = add,
    .multiply = multiply,
    .scale_bytes = scale_bytes,
    .activation_forward = activation_forward,
    .activation_backward = activation_backward,
    .dropout = dropout,
    .narrow = narrow,
    .widen = widen,
    .sum_rows = sum_rows,
    .add_rows = add_rows,
    .dot_rows = dot_rows,
    .scale_rows = scale_rows,
    .sum_products = sum_products,
    .all_finite = all_finite,
    .sum_squares = sum_squares,
    .compare = compare,
    .softmax = softmax,
    .sgd = sgd,
    .adam = adam,
    .adagrad = adagrad,
};
