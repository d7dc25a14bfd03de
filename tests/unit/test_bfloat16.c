/* Products in bfloat16, alone and in wide models. The tables that emulate them are always tested,
 * and avx512_bf16 too if TRAIND_KERNELS names it. */
#include "nn/product_tiles.h"
#include "rig.h"
#include "test_kernels.h"

TestSuite(bfloat16, .timeout = 120);

static size_t a_floats(const struct matmul *p) {
    return p->transpose_a ? p->k * p->a_stride : p->m * p->a_stride;
}

static size_t b_floats(const struct matmul *p) {
    return p->transpose_b ? p->n * p->b_stride : p->k * p->b_stride;
}

static size_t c_floats(const struct matmul *p) {
    return p->m * p->c_stride;
}

/* Of many magnitudes, or most sums would be exact in any order. */
static float *new_operand(struct trial *t, size_t count) {
    float *values = new_reals(t, count, 1);
    for (size_t i = 0; i < count; i++)
        values[i] = ldexpf(values[i], -(int)draw(t, 0, 8));
    return values;
}

static struct matmul new_product(struct trial *t, size_t m, size_t n, size_t k) {
    struct matmul p = {m, n, k};
    p.transpose_a = one_in(t, 2);
    p.transpose_b = one_in(t, 2);
    p.a_stride = (p.transpose_a ? p.m : p.k) + draw(t, 0, 2);
    p.b_stride = (p.transpose_b ? p.k : p.n) + draw(t, 0, 2);
    p.c_stride = p.n + draw(t, 0, 2);
    p.accumulate = one_in(t, 3);
    p.relu = !p.accumulate && one_in(t, 2);
    p.bias = !p.accumulate && one_in(t, 2) ? new_operand(t, p.n) : NULL;
    p.a = new_operand(t, a_floats(&p));
    p.b = new_operand(t, b_floats(&p));
    p.c = new_operand(t, c_floats(&p));
    return p;
}

/* One side may be long enough for several blocks. */
static struct matmul draw_product(struct trial *t) {
    size_t sizes[] = {draw(t, 1, 20), draw(t, 1, 70), draw(t, 0, 40)};
    if (one_in(t, 2)) {
        sizes[1] = draw(t, 1, 20);
        sizes[draw(t, 0, 2)] = draw(t, 100, 1100);
    }
    return new_product(t, sizes[0], sizes[1], sizes[2]);
}

/* Returns a copy of c with the result, so the gaps between its rows can be compared too. */
static float *multiply(struct trial *t, matmul_kernel *kernel, struct matmul p) {
    p.c = new_copy(t, p.c, c_floats(&p));
    kernel(&p, new_scratch(t, MATMUL_LARGE_SCRATCH_FLOATS));
    return p.c;
}

/* Without this, a run that was meant for the real instruction could pass on the others alone. */
Test(bfloat16, the_native_table_is_there_exactly_if_it_is_named) {
    const char *wanted = getenv("TRAIND_KERNELS");
    const bool named = wanted && strcmp(wanted, "avx512_bf16") == 0;
    cr_assert_eq(kernels_best()->native_bfloat16, named, "the table is %s", kernels_best()->name);
    for (size_t i = named; kernels_at(i); i++)
        cr_assert_not(kernels_at(i)->native_bfloat16);
}

static void check_bits(struct trial *t) {
    const struct matmul p = draw_product(t);
    expect_same_bytes(t, "results", multiply(t, t->kernels->matmul_bfloat16, p),
                      multiply(t, kernels_plain.matmul_bfloat16, p), c_floats(&p) * sizeof(float));
}

/* And so those of every other table. */
Test(bfloat16, a_product_has_the_bits_of_the_plain_one) {
    run_trials(check_bits, 150);
}

static float *new_rounded(struct trial *t, const float *values, size_t count) {
    float *rounded = new_copy(t, values, count);
    for (size_t i = 0; i < count; i++) {
        int exponent;
        const double fraction = frexpf(values[i], &exponent);
        rounded[i] = (float)ldexp(nearbyint(fraction * 256) / 256, exponent);
    }
    return rounded;
}

/* The plain float32 product takes its sums in double. The first seeds have several blocks each way.
 */
static void check_formula(struct trial *t) {
    struct matmul p = t->seed < 2 ? new_product(t, 197, 403, 521) : draw_product(t);
    if (p.k > 0 && one_in(t, 3)) {
        float *a = new_copy(t, p.a, a_floats(&p)), *b = new_copy(t, p.b, b_floats(&p));
        memset(&a[draw(t, 0, a_floats(&p) - 1)], 0xff, sizeof *a); /* a NaN that rounds up to 0 */
        b[draw(t, 0, b_floats(&p) - 1)] = INFINITY;
        p.a = a;
        p.b = b;
    }
    const float *actual = multiply(t, t->kernels->matmul_bfloat16, p);
    p.a = new_rounded(t, p.a, a_floats(&p));
    p.b = new_rounded(t, p.b, b_floats(&p));
    expect_close(t, "c", actual, multiply(t, kernels_plain.matmul, p), c_floats(&p),
                 1e-8F * (float)(p.k + 40));
}

Test(bfloat16, a_product_is_the_sum_in_float64_of_its_rounded_operands) {
    run_trials(check_formula, 150);
}

/* 2^24 swallows the 0.75 only if it is added before -2^24. The second column's 257 is a tie, which
 * goes down to 256, and 259 is one that goes up to 260. */
Test(bfloat16, a_product_matches_a_worked_example) {
    const float a[] = {1, 1}, b[] = {-0x1p24F, 257, 0x1p24F, 259};
    for (size_t i = 0; kernels_at(i); i++) {
        struct trial t = {kernels_at(i)};
        const struct matmul p = {1, 2, 2, (float[]){0.75F, 0}, a, b, 2, 2, 2, .accumulate = true};
        expect_equal(&t, "c", multiply(&t, t.kernels->matmul_bfloat16, p), (const float[]){0, 516},
                     2);
        trial_done(&t);
    }
}

static void check_runs_of_tiles(struct trial *t) {
    const struct matmul p = draw_product(t);
    const float *whole = multiply(t, t->kernels->matmul_bfloat16, p);
    struct call call = {t->kernels, .bfloat16_products = true,
                        .scratch = new_scratch(t, MATMUL_LARGE_SCRATCH_FLOATS)};
    for (const size_t end = product_tiles(p.m, p.n); call.tile < end;
         call.tile += call.tile_count) {
        call.tile_count = one_in(t, 2) ? 1 : draw(t, 1, end);
        product_tiles_run(&call, p, 0);
    }
    expect_same_bytes(t, "results", p.c, whole, c_floats(&p) * sizeof(float));
}

Test(bfloat16, a_product_has_the_same_bits_in_any_runs_of_its_tiles) {
    run_trials(check_runs_of_tiles, 100);
}

enum {
    ROWS = 3,
    LENGTH = 23,
    IDS = 211,
};

/* With the tiled products of the token loss, of dense layers, and of both. */
static const struct wide_case {
    const char *layers;
    struct shape labels;
} models[] = {
    {"{'type': 'unembedding', 'tied': 'e'}", {1, {LENGTH}}},
    {"{'type': 'dense', 'units': 141}, {'type': 'gelu'}, {'type': 'dense', 'units': 211},"
     " {'type': 'sequence_mean'}"},
    {"{'type': 'transformer_block', 'heads': 2}, {'type': 'unembedding', 'use_bias': true}",
     {1, {LENGTH}}},
};

struct gradients {
    float *values; /* of all the parameters */
    size_t count;
};

static struct gradients differentiate(const struct wide_case *model, const struct kernels *kernels,
                                      enum precision precision, size_t threads) {
    const struct rig_options options = {
        .inputs = {1, {LENGTH}},
        .labels = model->labels,
        .rows = ROWS,
        .threads = threads,
        .kernels = kernels,
        .precision = precision,
        .ids = IDS,
        .way = WAY_WIDE,
    };
    struct rig rig;
    rig_init(&rig,
             parse_json("{'loss': 'softmax_cross_entropy', 'model': {'layers': "
                        "[{'type': 'embedding', 'name': 'e', 'width': 130}, %s]}}",
                        model->layers),
             &options);
    rig_start(&rig, &options);
    float *ids = random_floats((size_t)ROWS * LENGTH + 1, IDS, 1);
    rig.fields[FIELD_INPUTS] = ids;
    rig.fields[FIELD_LABELS] = ids + 1;
    rig_differentiate(&rig);
    const struct param_list *params = &rig.graph->params;
    struct gradients all = {0};
    for (size_t i = 0; i < params->count; i++)
        all.count += params->items[i]->size;
    all.values = memory_new(all.count, sizeof(float));
    for (size_t i = 0, at = 0; i < params->count; at += params->items[i++]->size)
        memcpy(all.values + at, rig.gradients[i], params->items[i]->size * sizeof(float));
    rig_done(&rig);
    free(ids);
    return all;
}

/* As a share of the length of `from`. It frees `other`. */
static double distance(struct gradients from, struct gradients other) {
    double difference = 0, length = 0;
    for (size_t i = 0; i < from.count; i++) {
        difference += pow(other.values[i] - from.values[i], 2);
        length += pow(from.values[i], 2);
    }
    free(other.values);
    return sqrt(difference / length);
}

/* The best table, as it would be with and without the instruction. */
static struct kernels best_table(bool native_bfloat16) {
    struct kernels table = *kernels_best();
    table.native_bfloat16 = native_bfloat16;
    return table;
}

Test(bfloat16, a_wide_model_has_the_same_gradients_at_any_thread_count_close_to_those_of_float32) {
    const struct kernels native = best_table(true);
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        struct gradients one = differentiate(&models[i], &native, PRECISION_MIXED_BFLOAT16, 1);
        for (size_t threads = 2; threads <= 16; threads += 7)
            cr_expect_eq(distance(one, differentiate(&models[i], &native, PRECISION_MIXED_BFLOAT16,
                                                     threads)),
                         0, "model %zu, %zu threads", i, threads);
        const double error =
            distance(one, differentiate(&models[i], &native, PRECISION_FLOAT32, 2));
        cr_expect_lt(error, 0.02, "model %zu: %g", i, error);
        free(one.values);
    }
}

Test(bfloat16, only_mixed_bfloat16_on_a_native_table_uses_it) {
    const struct kernels native = best_table(true), other = best_table(false);
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        for (enum precision p = PRECISION_FLOAT32; p <= PRECISION_MIXED_BFLOAT16; p++) {
            struct gradients usual = differentiate(&models[i], &other, p, 2);
            const double apart = distance(usual, differentiate(&models[i], &native, p, 2));
            cr_expect_eq(apart > 0, p == PRECISION_MIXED_BFLOAT16, "model %zu, precision %d", i, p);
            free(usual.values);
        }
    }
}
