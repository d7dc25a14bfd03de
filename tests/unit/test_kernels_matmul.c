/* Matrix products beside the plain one. */
#include "nn/product_tiles.h"
#include "test_kernels.h"

TestSuite(kernels_matmul, .timeout = 60);

static size_t matrix_floats(size_t rows, size_t columns, size_t stride) {
    return rows == 0 ? 0 : (rows - 1) * stride + columns;
}

static size_t a_floats(const struct matmul *p) {
    return p->transpose_a ? matrix_floats(p->k, p->m, p->a_stride)
                          : matrix_floats(p->m, p->k, p->a_stride);
}

static size_t b_floats(const struct matmul *p) {
    return p->transpose_b ? matrix_floats(p->n, p->k, p->b_stride)
                          : matrix_floats(p->k, p->n, p->b_stride);
}

static size_t c_floats(const struct matmul *p) {
    return matrix_floats(p->m, p->n, p->c_stride);
}

/* One side may be long enough for several blocks. */
static struct matmul draw_shape(struct trial *t) {
    size_t sizes[] = {draw(t, 1, 20), one_in(t, 3) ? 16 * draw(t, 1, 5) : draw(t, 1, 70),
                      draw(t, 0, 40)};
    if (one_in(t, 3))
        sizes[draw(t, 0, 2)] = draw(t, 100, 700);
    if (one_in(t, 8)) { /* a band of a kernel's gradient */
        sizes[0] = draw(t, 1, 70);
        sizes[1] = draw(t, 120, 200);
        sizes[2] = draw(t, 0, 300);
    }
    if (one_in(t, 4)) { /* a slim one */
        sizes[0] = one_in(t, 2) ? 16 * draw(t, 1, 9) : sizes[0];
        sizes[1] = draw(t, 1, 4);
        sizes[2] = draw(t, 1, 150);
    }
    struct matmul p = {sizes[0], sizes[1], sizes[2]};
    p.transpose_a = one_in(t, 2);
    p.transpose_b = one_in(t, 2);
    p.a_stride = (p.transpose_a ? p.m : p.k) + (one_in(t, 2) ? 67 : draw(t, 0, 2));
    p.b_stride = (p.transpose_b ? p.k : p.n) + 35 * draw(t, 0, 2);
    p.c_stride = p.n + draw(t, 0, 2);
    if (p.n <= 4 && !p.transpose_b && one_in(t, 2))
        p.b_stride = p.c_stride = p.n;
    p.accumulate = one_in(t, 3);
    p.relu = !p.accumulate && one_in(t, 2);
    return p;
}

/* Compares all of c, so the gaps between its rows must be left alone too. */
static void compare(struct trial *t, struct matmul p, float tolerance) {
    float *expected = p.accumulate ? new_integers(t, c_floats(&p)) : new_floats(t, c_floats(&p));
    p.bias = !p.accumulate && one_in(t, 2) ? new_integers(t, p.n) : NULL;
    p.c = new_copy(t, expected, c_floats(&p));
    if (one_in(t, 3)) {
        float *packed = new_scratch(t, matmul_packed_floats(p.n, p.k));
        t->kernels->matmul_pack(packed, &p);
        p.packed = packed;
    }
    struct prefetch_list prefetches = {{{p.a, a_floats(&p)}, {p.b, b_floats(&p)}}, 2};
    p.prefetches = one_in(t, 3) ? &prefetches : NULL;
    p.large = one_in(t, 3);
    t->kernels->matmul(
        &p, new_scratch(t, p.large ? MATMUL_LARGE_SCRATCH_FLOATS : MATMUL_SCRATCH_FLOATS));
    const float *actual = p.c;
    p.c = expected;
    kernels_plain.matmul(&p, NULL);
    expect_close(t, "c", actual, expected, c_floats(&p), tolerance);
}

static void check_integers(struct trial *t) {
    struct matmul p = draw_shape(t);
    float *a = new_integers(t, a_floats(&p));
    float *b = new_integers(t, b_floats(&p));
    if (p.k > 0 && one_in(t, 4)) {
        a[draw(t, 0, a_floats(&p) - 1)] = NAN;
        b[draw(t, 0, b_floats(&p) - 1)] = NAN;
    }
    p.a = a;
    p.b = b;
    compare(t, p, 0);
}

Test(kernels_matmul, is_exact_on_integers_and_passes_nan) {
    run_trials(check_integers, 750);
}

static void check_reals(struct trial *t) {
    struct matmul p = draw_shape(t);
    p.a = new_reals(t, a_floats(&p), 1);
    p.b = new_reals(t, b_floats(&p), 1);
    compare(t, p, 1e-7F * (float)(p.k + 8));
}

Test(kernels_matmul, rounds_like_a_sum_of_floats) {
    run_trials(check_reals, 60);
}

static void check_addresses(struct trial *t) {
    struct matmul p = draw_shape(t);
    p.accumulate = false;
    p.a = new_reals(t, a_floats(&p), 1);
    p.b = new_reals(t, b_floats(&p), 1);
    p.c = new_floats(t, c_floats(&p));
    struct matmul moved = p;
    moved.a = new_copy(t, p.a, a_floats(&p));
    moved.b = new_copy(t, p.b, b_floats(&p));
    moved.c = new_floats(t, c_floats(&p));
    float *scratch = new_scratch(t, MATMUL_SCRATCH_FLOATS);
    t->kernels->matmul(&p, scratch);
    t->kernels->matmul(&moved, scratch);
    expect_same_bytes(t, "results", moved.c, p.c, c_floats(&p) * sizeof(float));
}

Test(kernels_matmul, does_not_depend_on_addresses) {
    run_trials(check_addresses, 100);
}

/* It adds to c, so a tile that runs twice shows, as does one that never runs. */
static void check_runs_of_tiles(struct trial *t) {
    struct matmul p = draw_shape(t);
    p.a = new_reals(t, a_floats(&p), 1);
    p.b = new_reals(t, b_floats(&p), 1);
    p.accumulate = p.large = true;
    p.relu = false;
    float *whole = p.c = new_reals(t, c_floats(&p), 1), *cut = new_copy(t, whole, c_floats(&p));
    struct call call = {t->kernels, .scratch = new_scratch(t, MATMUL_LARGE_SCRATCH_FLOATS)};
    t->kernels->matmul(&p, call.scratch);
    p.c = cut;
    const size_t first = draw(t, 0, 3), end = first + product_tiles(p.m, p.n);
    for (; call.tile < end; call.tile += call.tile_count) {
        call.tile_count = one_in(t, 2) ? 1 : draw(t, 1, end);
        product_tiles_run(&call, p, first);
    }
    expect_same_bytes(t, "results", cut, whole, c_floats(&p) * sizeof(float));
}

Test(kernels_matmul, has_the_same_bits_in_any_runs_of_its_tiles) {
    run_trials(check_runs_of_tiles, 200);
}

/* Of reals, with an `a` that is not transposed and a b that is given in both forms. */
static struct matmul draw_narrow_product(struct trial *t) {
    struct matmul p = draw_shape(t);
    p.transpose_a = false;
    if (t->seed < 6) { /* several blocks each way */
        p.n = draw(t, 400, 600);
        p.k = draw(t, 400, 600);
        p.b_stride = (p.transpose_b ? p.k : p.n) + draw(t, 0, 2);
        p.c_stride = p.n + draw(t, 0, 2);
    }
    p.a_stride = p.k + draw(t, 0, 2);
    p.a = new_reals(t, a_floats(&p), 1);
    float *b = new_reals(t, b_floats(&p), 1);
    p.narrow_b = new_halves(t, b, b_floats(&p));
    p.b = b;
    p.c = new_reals(t, c_floats(&p), 1);
    return p;
}

/* With one form of b, and a c of its own. */
static struct matmul choose_b(struct trial *t, struct matmul p, bool narrow) {
    p.b = narrow ? NULL : p.b;
    p.narrow_b.bits = narrow ? p.narrow_b.bits : NULL;
    p.c = new_copy(t, p.c, c_floats(&p));
    return p;
}

static void check_narrow_b(struct trial *t) {
    struct matmul p = draw_narrow_product(t);
    p.bias = !p.accumulate && one_in(t, 2) ? new_reals(t, p.n, 1) : NULL;
    struct call call = {t->kernels, .scratch = new_scratch(t, MATMUL_LARGE_SCRATCH_FLOATS)};
    const struct kernels *tables[] = {&kernels_plain, t->kernels};
    struct matmul widened;
    for (size_t i = 0; i < COUNT_OF(tables); i++) {
        const struct matmul narrow = choose_b(t, p, true);
        widened = choose_b(t, p, false);
        widened.large = true;
        tables[i]->matmul(&narrow, call.scratch);
        tables[i]->matmul(&widened, call.scratch);
        expect_same_bytes(t, "results", narrow.c, widened.c, c_floats(&p) * sizeof(float));
    }
    const struct matmul cut = choose_b(t, p, true);
    for (call.tile_count = 1; call.tile < product_tiles(p.m, p.n); call.tile++)
        product_tiles_run(&call, cut, 0);
    expect_same_bytes(t, "tiles", cut.c, widened.c, c_floats(&p) * sizeof(float));
}

Test(kernels_matmul, a_narrow_b_gives_the_bits_of_the_widened_one) {
    run_trials(check_narrow_b, 100);
}

static struct matmul draw_thin_product(struct trial *t) {
    struct matmul p = draw_narrow_product(t);
    p.m = size_min(p.m, draw(t, 1, 9));
    p.accumulate = p.relu = false;
    return p;
}

static void check_thin(struct trial *t) {
    const struct matmul p = draw_thin_product(t), exact = choose_b(t, p, false);
    const struct matmul widened = choose_b(t, p, false), narrow = choose_b(t, p, true);
    const struct matmul plain = choose_b(t, p, true);
    kernels_plain.matmul(&exact, NULL);
    kernels_plain.matmul_thin(&plain);
    t->kernels->matmul_thin(&widened);
    t->kernels->matmul_thin(&narrow);
    expect_equal(t, "plain c", plain.c, exact.c, c_floats(&p));
    expect_close(t, "c", widened.c, exact.c, c_floats(&p), 1e-7F * (float)(p.k + 8));
    expect_same_bytes(t, "results", narrow.c, widened.c, c_floats(&p) * sizeof(float));
}

Test(kernels_matmul, a_thin_one_rounds_like_a_sum_of_floats_however_b_is_stored) {
    run_trials(check_thin, 150);
}

static void check_thin_pieces(struct trial *t) {
    const struct matmul p = draw_thin_product(t);
    const bool narrow = one_in(t, 2);
    const struct matmul whole = choose_b(t, p, narrow), cut = choose_b(t, p, narrow);
    t->kernels->matmul_thin(&whole);
    for (size_t row = 0; p.k > 0 && row < p.m; row++) {
        struct matmul piece;
        for (size_t column = 0; column < p.n; column += piece.n) {
            piece = cut;
            piece.m = 1;
            piece.n = draw(t, 1, p.n - column);
            piece.a += row * p.a_stride;
            piece.c += row * p.c_stride + column;
            matmul_skip_b(&piece, column * (p.transpose_b ? p.b_stride : 1));
            t->kernels->matmul_thin(&piece);
        }
    }
    if (p.k > 0)
        expect_same_bytes(t, "results", cut.c, whole.c, c_floats(&p) * sizeof(float));
}

Test(kernels_matmul, a_thin_one_has_the_same_bits_in_any_pieces) {
    run_trials(check_thin_pieces, 100);
}

Test(kernels_matmul, matches_a_worked_example) {
    const float a[] = {1, 2, 3, 4, 5, 6};
    const float b[] = {1, -1, 0, 2, -2, 1};
    const float bias[] = {6, -7};
    for (size_t i = 0; kernels_at(i); i++) {
        _Alignas(CACHE_LINE) static float scratch[MATMUL_SCRATCH_FLOATS];
        float c[4];
        kernels_at(i)->matmul(&(struct matmul){2, 2, 3, c, a, b, 2, 3, 2, .bias = bias, true},
                              scratch);
        expect_equal(&(struct trial){kernels_at(i)}, "c", c, (const float[]){1, 0, 0, 5}, 4);
    }
}
