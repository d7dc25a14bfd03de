/* Products in bfloat16, alone and in wide models: every table's emulations, and the instructions
 * that this processor has. */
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

/* Leaves TRAIND_KERNELS set. */
static const struct kernels *named_table(const char *name) {
    setenv("TRAIND_KERNELS", name, 1);
    const struct kernels *table = kernels_for_bfloat16();
    return strcmp(table->name, name) == 0 ? table : NULL;
}

/* Linux lists AMX only if it can grant it. */
static bool cpuinfo_has(const char *word) {
    FILE *file = fopen("/proc/cpuinfo", "re");
    cr_assert_not_null(file);
    bool found = false;
    for (char next[64]; !found && fscanf(file, "%63s", next) == 1;)
        found = strcmp(next, word) == 0;
    fclose(file);
    return found && strcmp(kernels_at(0)->name, "avx512") == 0;
}

Test(bfloat16, the_processors_make_chooses_the_instruction) {
    const bool dpbf16 = cpuinfo_has("avx512_bf16"), amx = dpbf16 && cpuinfo_has("amx_bf16");
    unsetenv("TRAIND_KERNELS");
    cr_assert_str_eq(kernels_for_bfloat16()->name, amx && cpuinfo_has("GenuineIntel") ? "avx512_amx"
                                                   : dpbf16 && cpuinfo_has("AuthenticAMD")
                                                       ? "avx512_bf16"
                                                       : kernels_best()->name);
    cr_assert_eq(named_table("avx512_amx") != NULL, amx);
    cr_assert_eq(named_table("avx512_bf16") != NULL, dpbf16);
    for (size_t i = 0; kernels_at(i); i++) {
        cr_assert_eq(named_table(kernels_at(i)->name), kernels_at(i));
        cr_assert_null(kernels_at(i)->matmul_bfloat16);
    }
}

static struct kernels emulating(const struct kernels *table, bool amx) {
    struct kernels emulation = *table;
    emulation.matmul_bfloat16 = amx ? table->matmul_amx : table->matmul_dpbf16;
    return emulation;
}

/* A table with a `matmul_bfloat16`, and the naive loops that should give its bits. */
struct subject {
    struct kernels table;
    matmul_kernel *plain;
};

/* Returns how many there are. */
static size_t list_subjects(struct subject subjects[8]) {
    size_t count = 0;
    for (int amx = 0; amx < 2; amx++) {
        matmul_kernel *plain = emulating(&kernels_plain, amx).matmul_bfloat16;
        for (size_t i = 0; kernels_at(i) != &kernels_plain; i++)
            subjects[count++] = (struct subject){emulating(kernels_at(i), amx), plain};
        const struct kernels *native = named_table(amx ? "avx512_amx" : "avx512_bf16");
        if (native)
            subjects[count++] = (struct subject){*native, plain};
    }
    return count;
}

static void try_subjects(void (*check)(struct trial *, const struct subject *), uint64_t trials) {
    struct subject subjects[8];
    for (size_t i = list_subjects(subjects); i-- > 0;) {
        for (uint64_t seed = 0; seed < trials; seed++) {
            struct trial trial = {&subjects[i].table, seed};
            check(&trial, &subjects[i]);
            trial_done(&trial);
        }
    }
}

static void check_bits(struct trial *t, const struct subject *subject) {
    const struct matmul p = draw_product(t);
    expect_same_bytes(t, "results", multiply(t, t->kernels->matmul_bfloat16, p),
                      multiply(t, subject->plain, p), c_floats(&p) * sizeof(float));
}

Test(bfloat16, a_product_has_the_bits_of_the_plain_one) {
    try_subjects(check_bits, 100);
}

static void check_narrow_b(struct trial *t, const struct subject *subject) {
    struct matmul p = t->seed < 4 ? new_product(t, 19, 403, 521) : draw_product(t);
    if (p.transpose_a) {
        p.transpose_a = false;
        p.a_stride = p.k;
    }
    float *widened = new_copy(t, p.b, b_floats(&p));
    const struct halves halves = new_halves(t, widened, b_floats(&p));
    p.b = widened;
    const float *expected = multiply(t, t->kernels->matmul_bfloat16, p);
    p.b = NULL;
    p.narrow_b = halves;
    expect_same_bytes(t, "results", multiply(t, t->kernels->matmul_bfloat16, p), expected,
                      c_floats(&p) * sizeof(float));
    if (t->seed >= 4)
        expect_same_bytes(t, "plain results", multiply(t, subject->plain, p), expected,
                          c_floats(&p) * sizeof(float));
}

Test(bfloat16, a_narrow_b_gives_the_bits_of_the_widened_one) {
    try_subjects(check_narrow_b, 60);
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
static void check_formula(struct trial *t, const struct subject *subject) {
    (void)subject;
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
    try_subjects(check_formula, 100);
}

/* 2^24 swallows the 0.75 in the order of vdpbf16ps, which adds it before -2^24, and not in that of
 * tdpbf16ps. The second column's 257 is a tie, which goes down to 256, and 259 is one that goes up
 * to 260. */
Test(bfloat16, a_product_matches_a_worked_example) {
    const float a[] = {1, 1}, b[] = {-0x1p24F, 257, 0x1p24F, 259};
    const struct matmul p = {1, 2, 2, (float[]){0.75F, 0}, a, b, 2, 2, 2, .accumulate = true};
    for (size_t i = 0; kernels_at(i); i++) {
        struct trial t = {kernels_at(i)};
        expect_equal(&t, "c", multiply(&t, t.kernels->matmul_dpbf16, p), (const float[]){0, 516},
                     2);
        expect_equal(&t, "c", multiply(&t, t.kernels->matmul_amx, p), (const float[]){0.75F, 516},
                     2);
        trial_done(&t);
    }
}

static void check_runs_of_tiles(struct trial *t, const struct subject *subject) {
    (void)subject;
    const struct matmul p = draw_product(t);
    const float *whole = multiply(t, t->kernels->matmul_bfloat16, p);
    struct call call = {t->kernels, .scratch = new_scratch(t, MATMUL_LARGE_SCRATCH_FLOATS)};
    for (const size_t end = product_tiles(p.m, p.n); call.tile < end;
         call.tile += call.tile_count) {
        call.tile_count = one_in(t, 2) ? 1 : draw(t, 1, end);
        product_tiles_run(&call, p, 0);
    }
    expect_same_bytes(t, "results", p.c, whole, c_floats(&p) * sizeof(float));
}

Test(bfloat16, a_product_has_the_same_bits_in_any_runs_of_its_tiles) {
    try_subjects(check_runs_of_tiles, 60);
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
    {"{'type': 'transformer_block', 'heads': 5, 'kv_heads': 1, 'rotary': {}, 'gated': true,"
     " 'norm': 'rms_norm'}, {'type': 'unembedding'}",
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

/* With the processor's own instruction if it has one that pays. */
static struct kernels bfloat16_table(void) {
    const struct kernels *table = kernels_for_bfloat16();
    return table->matmul_bfloat16 ? *table : emulating(table, true);
}

Test(bfloat16, a_wide_model_has_the_same_gradients_at_any_thread_count_close_to_those_of_float32) {
    const struct kernels table = bfloat16_table();
    const enum precision mixed = PRECISION_MIXED_BFLOAT16;
    for (const struct wide_case *model = models; model < models + COUNT_OF(models); model++) {
        struct gradients one = differentiate(model, &table, mixed, 1);
        for (size_t threads = 2; threads <= 16; threads += 7)
            cr_expect_eq(distance(one, differentiate(model, &table, mixed, threads)), 0,
                         "%s, %zu threads", model->layers, threads);
        cr_expect_gt(distance(one, differentiate(model, kernels_best(), mixed, 2)), 0,
                     "%s multiplies in float32", model->layers);
        const double error =
            distance(one, differentiate(model, kernels_best(), PRECISION_FLOAT32, 2));
        cr_expect_lt(error, 0.02, "%s: %g", model->layers, error);
        free(one.values);
    }
}
