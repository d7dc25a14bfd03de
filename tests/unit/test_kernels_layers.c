/* The kernels of activations, dropout, normalisation and 16-bit storage. */
#include "base/shape.h"
#include "test_kernels.h"

TestSuite(kernels_layers, .timeout = 60);

static void check_activation(struct trial *t) {
    const size_t count = draw(t, 1, 70);
    const enum activation activation = (enum activation)(t->seed % 5);
    float *x = new_reals(t, count, (const float[]){1e-4F, 0.5F, 6, 200}[t->seed / 5 % 4]);
    x[draw(t, 0, count - 1)] = NAN;
    const float *dy = new_reals(t, count, 1);
    float *actual = new_floats(t, count), *expected = new_floats(t, count);
    t->kernels->activation_forward(actual, x, count, activation);
    kernels_plain.activation_forward(expected, x, count, activation);
    /* Relative to the result, or to x where GELU's tail falls faster than its exponent is exact. */
    for (size_t i = 0; i < count; i++) {
        float size = fabsf(activation <= ACTIVATION_GELU_ERF ? x[i] : expected[i]);
        expect_close(t, "y", actual + i, expected + i, 1, 5e-7F * size + 1e-35F);
    }

    const float *at = activation <= ACTIVATION_SILU ? x : new_copy(t, expected, count);
    t->kernels->activation_backward(actual, dy, at, count, activation);
    kernels_plain.activation_backward(expected, dy, at, count, activation);
    expect_close(t, "dx", actual, expected, count, 4e-6F);
}

Test(kernels_layers, activations) {
    run_trials(check_activation, 500);
}

static void check_dropout(struct trial *t) {
    const size_t count = t->seed;
    const float rate = (float)draw(t, 0, 9) / 10;
    float *actual = new_reals(t, count, 1), *expected = new_floats(t, count);
    const size_t first = draw(t, 0, count);
    kernels_plain.dropout(expected, actual, 0, count, rate, random_bits(1, t->seed));
    t->kernels->dropout(actual, actual, 0, first, rate, random_bits(1, t->seed));
    t->kernels->dropout(actual + first, actual + first, first, count - first, rate,
                        random_bits(1, t->seed));
    expect_equal(t, "y", actual, expected, count);
}

Test(kernels_layers, dropout_draws_one_mask_in_every_table) {
    run_trials(check_dropout, 70);
}

static void check_batch_norm(struct trial *t) {
    const size_t rows = draw(t, 1, 9), columns = draw(t, 1, 40), count = rows * columns;
    const float *x = new_integers(t, count), *dy = new_integers(t, count);
    const float *arrays = new_integers(t, 5 * columns);
    const struct batch_norm norm = {
        .columns = columns,
        .mean = arrays,
        .factor = arrays + columns,
        .bias = arrays + 2 * columns,
        .relu = one_in(t, 2),
        .dy_mean = arrays + 3 * columns,
        .dy_slope = arrays + 4 * columns,
    };
    float *results[2];
    double *sums[2];
    for (size_t i = 0; i < 2; i++) {
        const struct kernels *k = i == 0 ? t->kernels : &kernels_plain;
        results[i] = new_floats(t, 2 * count);
        k->batch_norm_forward(results[i], x, rows, &norm);
        k->batch_norm_backward(results[i] + count, dy, x, rows, &norm);
        sums[i] =
            memset(new_bytes(t, 2 * columns * sizeof(double)), 0, 2 * columns * sizeof(double));
        k->sum_products(sums[i], sums[i] + columns, x, x, rows, columns);
        k->sum_products(sums[i], sums[i] + columns, dy, x, rows, columns);
    }
    expect_equal(t, "y and dx", results[0], results[1], 2 * count);
    expect_same_bytes(t, "sums", sums[0], sums[1], 2 * columns * sizeof(double));
}

Test(kernels_layers, batch_norm) {
    run_trials(check_batch_norm, 100);
}

static void check_layer_norm(struct trial *t) {
    const size_t rows = draw(t, 1, 4), columns = draw(t, 1, 40), count = rows * columns;
    const struct layer_norm norm = {columns, new_reals(t, columns, 1), new_reals(t, columns, 1),
                                    0.1F};
    const float *x = new_reals(t, count, 1), *dy = new_reals(t, count, 1);
    const size_t total = 2 * count + 2 * columns;
    float *results[2] = {new_reals(t, total, 1)}; /* y, dx, dscale and dbias */
    results[1] = new_copy(t, results[0], total);
    for (size_t i = 0; i < 2; i++) {
        const struct kernels *k = i == 0 ? t->kernels : &kernels_plain;
        struct row_moments *moments = new_bytes(t, rows * sizeof *moments);
        k->layer_norm_forward(results[i], moments, x, rows, &norm);
        struct layer_norm_gradients gradients = {
            .dx = t->seed & 1 ? results[i] + count : NULL,
            .dscale = t->seed & 2 ? results[i] + 2 * count : NULL,
            .dbias = t->seed & 4 ? results[i] + 2 * count + columns : NULL,
            .dy = dy,
            .x = x,
            .moments = moments,
        };
        k->layer_norm_backward(&gradients, rows, &norm);
    }
    expect_close(t, "results", results[0], results[1], total, 2e-6F);
}

Test(kernels_layers, layer_norm) {
    run_trials(check_layer_norm, 200);
}

/* One row is all zeros, and there may be more rows than the fast kernel measures at once. */
static void check_rms_norm(struct trial *t) {
    const size_t rows = draw(t, 1, 19), columns = draw(t, 1, 70), count = rows * columns;
    const struct rms_norm norm = {columns, new_reals(t, columns, 1), 0.1F};
    float *x = new_reals(t, count, 1);
    memset(x + draw(t, 0, rows - 1) * columns, 0, columns * sizeof *x);
    const float *dy = new_reals(t, count, 1);
    const size_t total = 2 * count + columns;
    float *results[2] = {new_reals(t, total, 1)}; /* y, dx and dscale */
    results[1] = new_copy(t, results[0], total);
    for (size_t i = 0; i < 2; i++) {
        const struct kernels *k = i == 0 ? t->kernels : &kernels_plain;
        float *inverse_roots = new_floats(t, rows), *unsaved = new_floats(t, count);
        k->rms_norm_forward(results[i], inverse_roots, x, rows, &norm);
        k->rms_norm_forward(unsaved, NULL, x, rows, &norm);
        expect_equal(t, "y when nothing is saved", unsaved, results[i], count);
        struct rms_norm_gradients gradients = {
            .dx = t->seed & 1 ? results[i] + count : NULL,
            .dscale = t->seed & 2 ? results[i] + 2 * count : NULL,
            .dy = dy,
            .x = x,
            .inverse_roots = inverse_roots,
        };
        k->rms_norm_backward(&gradients, rows, &norm);
    }
    expect_close(t, "results", results[0], results[1], total, 4e-6F);
}

Test(kernels_layers, rms_norm) {
    run_trials(check_rms_norm, 200);
}

enum {
    HALVES = 1 << 16,
    PROBES = 4
};

static const enum dtype half_dtypes[] = {[HALF_FLOAT16] = DTYPE_F16, [HALF_BFLOAT16] = DTYPE_BF16};

/* Every 16-bit value, the tie between it and the next, and the floats on either side of the tie. */
static void check_conversions(struct trial *t, enum half_format format) {
    uint16_t *all = new_bytes(t, HALVES * sizeof *all);
    for (size_t i = 0; i < HALVES; i++)
        all[i] = (uint16_t)i;
    float *values = new_floats(t, HALVES), *actual = new_floats(t, HALVES);
    dtype_to_float(values, all, half_dtypes[format], HALVES);
    t->kernels->widen(actual, all, 3, format);
    t->kernels->widen(actual + 3, all + 3, HALVES - 3, format);
    expect_equal(t, "widened", actual, values, HALVES);

    for (size_t i = 0; i < HALVES; i++) {
        float x[PROBES] = {values[i], values[i], values[i], values[i]};
        size_t nearest[PROBES] = {i, i, i, i};
        if (isfinite(values[i])) {
            float gap =
                isinf(values[i + 1]) ? values[i] - values[i - 1] : values[i + 1] - values[i];
            x[2] += gap / 2;
            x[1] = nextafterf(x[2], 0);
            x[3] = nextafterf(x[2], values[i + 1]);
            nearest[2] += i % 2;
            nearest[3]++;
        }
        uint16_t halves[PROBES];
        t->kernels->narrow(halves, x, PROBES, format);
        for (size_t j = 0; j < PROBES; j++) {
            expect_equal(t, "rounded", &x[j], &values[nearest[j]], 1);
            if (isnan(x[j]) ? !isnan(values[halves[j]]) : halves[j] != nearest[j])
                cr_assert_fail("%s: %zx, probe %zu gives %x", t->kernels->name, i, j, halves[j]);
        }
    }
}

Test(kernels_layers, conversions_round_to_the_nearest_even) {
    for (size_t i = 0; kernels_at(i); i++) {
        struct trial trial = {kernels_at(i)};
        check_conversions(&trial, HALF_FLOAT16);
        check_conversions(&trial, HALF_BFLOAT16);
        trial_done(&trial);
    }
}

static void check_narrow(struct trial *t) {
    const size_t count = draw(t, 1, 70);
    const enum half_format format = t->seed % 2 ? HALF_FLOAT16 : HALF_BFLOAT16;
    float *actual = new_floats(t, count), *widened = new_floats(t, count);
    for (size_t i = 0; i < count; i++) {
        uint32_t bits = one_in(t, 20) ? 0x7f800001 : (uint32_t)draw(t, 0, UINT32_MAX);
        memcpy(&actual[i], &bits, sizeof bits);
    }
    float *expected = new_copy(t, actual, count);
    uint16_t *halves = new_bytes(t, count * sizeof *halves);
    kernels_plain.narrow(NULL, expected, count, format);
    t->kernels->narrow(halves, actual, count, format);
    t->kernels->widen(widened, halves, count, format);
    expect_equal(t, "rounded", actual, expected, count);
    expect_equal(t, "stored", widened, expected, count);
}

Test(kernels_layers, any_float_narrows_like_the_plain_twin) {
    run_trials(check_narrow, 400);
}
