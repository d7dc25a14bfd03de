/* The choice of a table, and the kernels over flat arrays beside their plain twins. */
#include <dirent.h>
#include <sched.h>

#include "test_kernels.h"

TestSuite(kernels, .timeout = 60);

Test(kernels, the_environment_chooses_a_table) {
    for (size_t i = 0; kernels_at(i); i++) {
        setenv("TRAIND_KERNELS", kernels_at(i)->name, 1);
        cr_assert_eq(kernels_best(), kernels_at(i));
    }
    setenv("TRAIND_KERNELS", "abacus", 1);
    cr_assert_eq(kernels_best(), kernels_at(0));
    unsetenv("TRAIND_KERNELS");
    cr_assert_eq(kernels_best(), kernels_at(0));
}

static size_t count_threads(void) {
    DIR *tasks = opendir("/proc/self/task");
    cr_assert_not_null(tasks);
    size_t count = 0;
    for (const struct dirent *entry; (entry = readdir(tasks));)
        count += entry->d_name[0] != '.';
    closedir(tasks);
    return count;
}

static void multiply_large(struct trial *t) {
    const size_t n = 200;
    const float *a = new_integers(t, n * n);
    struct matmul square = {n, n, n, new_floats(t, n * n), a, a, n, n, n};
    t->kernels->matmul(&square, new_scratch(t, MATMUL_SCRATCH_FLOATS));
}

/* OpenBLAS's own count, which follows the cores and the environment until it is set. */
int openblas_get_num_threads(void);

Test(kernels, blas_keeps_no_threads) {
    size_t others = count_threads() - (size_t)(openblas_get_num_threads() - 1);
    run_trials(multiply_large, 1);
    /* A joined thread stays listed for a moment. The suite's timeout is the deadline. */
    while (count_threads() > others)
        sched_yield();
    cr_assert_eq(openblas_get_num_threads(), 1);
    cr_assert_not_null(strstr(kernels_blas_name(), "OpenBLAS"));
}

static void check_elementwise(struct trial *t) {
    const size_t count = t->seed;
    float *a = new_integers(t, count);
    const float *b = new_reals(t, count, 1);
    uint8_t *bytes = new_bytes(t, count);
    for (size_t i = 0; i < count; i++) {
        bytes[i] = (uint8_t)draw(t, 0, 255);
        a[i] = one_in(t, 10) ? NAN : a[i];
    }
    float *actual = new_floats(t, count);
    float *expected = new_floats(t, count);

    t->kernels->scale_bytes(actual, bytes, 1.F / 255, count);
    kernels_plain.scale_bytes(expected, bytes, 1.F / 255, count);
    expect_equal(t, "scaled", actual, expected, count);

    t->kernels->relu_backward(actual, b, a, count);
    kernels_plain.relu_backward(expected, b, a, count);
    expect_equal(t, "dx", actual, expected, count);

    t->kernels->add(actual, actual, a, count);
    kernels_plain.add(expected, expected, a, count);
    expect_equal(t, "sum", actual, expected, count);

    t->kernels->multiply(actual, actual, b, count);
    kernels_plain.multiply(expected, expected, b, count);
    expect_equal(t, "product", actual, expected, count);

    t->kernels->relu_forward(actual, actual, count);
    for (size_t i = 0; i < count; i++)
        expected[i] = isnan(a[i]) ? NAN : fmaxf(expected[i], 0);
    expect_equal(t, "relu", actual, expected, count);
}

Test(kernels, elementwise) {
    run_trials(check_elementwise, 70);
}

static void check_sum_rows(struct trial *t) {
    const size_t rows = draw(t, 1, 20);
    const size_t columns = draw(t, 1, 150);
    const size_t stride = columns + draw(t, 0, 5);
    const bool accumulate = one_in(t, 2);
    float *x = new_reals(t, (rows - 1) * stride + columns, 1);
    float *expected = new_reals(t, columns, 1);
    float *actual = !accumulate && one_in(t, 2) ? x : new_copy(t, expected, columns);
    kernels_plain.sum_rows(expected, x, rows, columns, stride, accumulate);
    t->kernels->sum_rows(actual, x, rows, columns, stride, accumulate);
    expect_equal(t, "sums", actual, expected, columns);
}

Test(kernels, sum_rows_adds_in_order) {
    run_trials(check_sum_rows, 100);
}

static void check_rows(struct trial *t) {
    const size_t rows = draw(t, 1, 9), columns = draw(t, 1, 70), count = draw(t, 0, 60);
    const float *a = new_integers(t, rows * columns), *b = new_integers(t, rows * columns);
    float *actual = new_floats(t, rows * columns), *expected = new_floats(t, rows * columns);
    t->kernels->dot_rows(actual, a, b, rows, columns);
    kernels_plain.dot_rows(expected, a, b, rows, columns);
    expect_equal(t, "dots", actual, expected, rows * columns);

    t->kernels->scale_rows(actual, a, b, rows, columns);
    kernels_plain.scale_rows(expected, a, b, rows, columns);
    expect_equal(t, "scaled", actual, expected, rows * columns);

    struct row_term *terms = new_bytes(t, count * sizeof *terms);
    for (size_t i = 0; i < count; i++) {
        terms[i].from = draw(t, 0, rows - 1);
        terms[i].to = (uint32_t)draw(t, 0, rows - 1);
        terms[i].factor = (float)draw(t, 1, 8) / 4;
    }
    t->kernels->add_rows(actual, b, terms, count, columns);
    kernels_plain.add_rows(expected, b, terms, count, columns);
    expect_equal(t, "sums", actual, expected, rows * columns);
}

Test(kernels, whole_rows) {
    run_trials(check_rows, 100);
}

static void check_all_finite(struct trial *t) {
    const size_t count = t->seed + 1;
    const float faults[] = {NAN, INFINITY, -INFINITY};
    float *x = new_reals(t, count, 3e38F);
    bool right = t->kernels->all_finite(x, count) && kernels_plain.all_finite(x, count);
    for (size_t i = 0; i < count; i++) {
        x[i] = faults[draw(t, 0, 2)];
        right &= !t->kernels->all_finite(x, count) && !kernels_plain.all_finite(x, count);
        right &= t->kernels->all_finite(x, i);
        x[i] = 0;
    }
    cr_assert(right, "%s, %zu values", t->kernels->name, count);
}

Test(kernels, all_finite_finds_a_fault_anywhere) {
    run_trials(check_all_finite, 40);
}

static void check_softmax(struct trial *t) {
    const size_t count = draw(t, 1, 70);
    const float limit = (const float[]){1, 10, 100, 1e30F}[t->seed % 4];
    float *x = new_reals(t, count, limit);
    if (count > 1 && one_in(t, 3))
        x[draw(t, 0, count - 1)] = (const float[]){-INFINITY, NAN, INFINITY}[draw(t, 0, 2)];
    float *expected = new_floats(t, count);
    float expected_log = kernels_plain.softmax(expected, x, count);
    float actual_log = t->kernels->softmax(x, x, count);
    expect_close(t, "log", &actual_log, &expected_log, 1, 3e-7F * (1 + fabsf(expected_log)));
    /* Relative: a logit's distance from the largest is rounded, and that is p's logarithm. */
    for (size_t i = 0; i < count; i++) {
        float tolerance = expected[i] * (5e-7F - 6e-8F * logf(expected[i] + 1e-37F)) + 2e-38F;
        expect_close(t, "p", x + i, expected + i, 1, tolerance);
    }
}

Test(kernels, softmax) {
    run_trials(check_softmax, 400);
}

static void check_compare(struct trial *t) {
    const size_t count = draw(t, 1, 70);
    float *x = new_reals(t, count, 3);
    for (size_t i = 0; i < count; i++)
        x[i] = one_in(t, 20) ? NAN : roundf(x[i]);
    const float value = x[draw(t, 0, count - 1)];
    struct rank_counts expected = kernels_plain.compare(x, count, value);
    struct rank_counts actual = t->kernels->compare(x, count, value);
    cr_assert(actual.less == expected.less && actual.equal == expected.equal);
}

Test(kernels, compare) {
    run_trials(check_compare, 200);
}

static void check_approach(struct trial *t) {
    const size_t count = draw(t, 1, 70);
    const float *x = new_reals(t, count, 1);
    float *expected = new_reals(t, count, 1), *actual = new_copy(t, expected, count);
    kernels_plain.approach(expected, x, count, 0.3F);
    t->kernels->approach(actual, x, count, 0.3F);
    expect_equal(t, "average", actual, expected, count);
}

Test(kernels, approach) {
    run_trials(check_approach, 100);
}

static void check_sum_squares(struct trial *t) {
    const size_t count = t->seed + 1;
    float *x = new_reals(t, count, one_in(t, 2) ? 1 : 3e38F);
    double expected = kernels_plain.sum_squares(x, count);
    cr_assert(isfinite(expected));
    cr_assert(fabs(t->kernels->sum_squares(x, count) - expected) <= 1e-14 * expected);
    x[draw(t, 0, count - 1)] = one_in(t, 2) ? NAN : -INFINITY;
    cr_assert(!isfinite(t->kernels->sum_squares(x, count)));
}

Test(kernels, sum_squares_is_finite_if_its_terms_are) {
    run_trials(check_sum_squares, 70);
}

/* `state` is the weights and then a rule's two slots, `stride` apart. The seed picks the rule. */
static void update(const struct kernels *kernels, uint64_t seed, float *state, size_t stride,
                   const float *gradient, size_t size) {
    const float decay = seed / 5 % 2 ? 0.01F : 0;
    float *first = state + stride, *second = first + stride;
    if (seed % 5 < 3)
        kernels->sgd(state, seed % 5 ? first : NULL, gradient, size,
                     &(struct sgd_step){0.1F, seed % 5 ? 0.9F : 0, 0.3F, decay, seed % 5 == 2});
    else if (seed % 5 == 3)
        kernels->adam(state, first, second, gradient, size,
                      &(struct adam_step){0.001F, 0.3F, decay, 0.9F, 0.99F, 1e-3F, 1.5F, 20});
    else
        kernels->adagrad(state, second, gradient, size,
                         &(struct adagrad_step){0.1F, 0.3F, decay, seed / 10 % 2 ? 1e-7F : 0});
}

static void check_update(struct trial *t) {
    const size_t count = draw(t, 1, 70);
    float *gradient = new_reals(t, count, 1);
    float *expected = new_reals(t, 3 * count, 1);
    for (size_t i = 0; i < count; i++) {
        float *square = &expected[2 * count + i];
        *square = fabsf(*square);
        if (one_in(t, 10))
            gradient[i] = expected[count + i] = *square = 0;
    }
    float *whole = new_copy(t, expected, 3 * count);
    float *pieces = new_copy(t, expected, 3 * count);
    update(&kernels_plain, t->seed, expected, count, gradient, count);
    update(t->kernels, t->seed, whole, count, gradient, count);
    cr_assert(kernels_plain.all_finite(whole, 3 * count));
    expect_close(t, "state", whole, expected, 3 * count, 2.4e-7F);

    for (size_t at = 0, size; at < count; at += size) {
        size = draw(t, 1, count - at);
        update(t->kernels, t->seed, pieces + at, count, gradient + at, size);
    }
    expect_same_bytes(t, "pieces and whole", pieces, whole, 3 * count * sizeof(float));
}

Test(kernels, updates_do_not_depend_on_position) {
    run_trials(check_update, 400);
}
