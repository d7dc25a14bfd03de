/* Times the three products of large dense layers on one core, in float32 and in bfloat16.
 *
 *   ninja -C build time-bfloat16 && build/bin/time-bfloat16
 *
 * TRAIND_KERNELS chooses the table. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"
#include "kernels/kernels.h"

static const struct dense_case {
    size_t tokens, features, units;
} cases[] = {{128, 384, 384}, {512, 384, 1536}, {1024, 768, 768}, {1024, 3072, 768}};

enum {
    ARRAY_FLOATS = 1 << 22,
    ROUNDS = 9,
};

/* The two take turns, and each is given the round that other programs disturbed least. */
static void time_product(const char *name, struct matmul p, float *arrays) {
    p.a_stride = p.transpose_a ? p.m : p.k;
    p.b_stride = p.transpose_b ? p.k : p.n;
    p.c_stride = p.n;
    p.a = arrays;
    p.b = p.a + ARRAY_FLOATS;
    p.c = arrays + (size_t)2 * ARRAY_FLOATS;
    p.large = true;
    const struct kernels *table = kernels_for_bfloat16();
    matmul_kernel *const kernels[] = {table->matmul, table->matmul_bfloat16};
    double best[] = {INFINITY, INFINITY};
    for (size_t i = 0; i < (size_t)2 * ROUNDS; i++) {
        const double start = clock_monotonic();
        kernels[i % 2](&p, p.c + ARRAY_FLOATS);
        best[i % 2] = fmin(best[i % 2], clock_monotonic() - start);
    }
    const double gflop = 2e-9 * (double)(p.m * p.n * p.k);
    printf("%-8s %5zu %5zu %5zu %8.1f %8.1f %6.2f\n", name, p.m, p.n, p.k, gflop / best[0],
           gflop / best[1], best[0] / best[1]);
}

int main(void) {
    if (!kernels_for_bfloat16()->matmul_bfloat16) {
        fprintf(stderr, "%s has no products in bfloat16\n", kernels_for_bfloat16()->name);
        return EXIT_FAILURE;
    }
    struct arena arena;
    struct error error;
    if (!arena_init(&arena, 4 * sizeof(float) * ARRAY_FLOATS, "the arrays", &error)) {
        fprintf(stderr, "%s\n", error.message);
        return EXIT_FAILURE;
    }
    float *arrays = (float *)arena.base;
    for (size_t i = 0; i < (size_t)2 * ARRAY_FLOATS; i++)
        arrays[i] = random_uniform(1, i) - 0.5F;

    printf("GFLOP/s of %s\n", kernels_for_bfloat16()->name);
    printf("%-8s %5s %5s %5s %8s %8s %6s\n", "", "m", "n", "k", "float32", "bfloat16", "ratio");
    for (const struct dense_case *c = cases; c < cases + COUNT_OF(cases); c++) {
        time_product("y", (struct matmul){c->tokens, c->units, c->features}, arrays);
        time_product("dx", (struct matmul){c->tokens, c->features, c->units, .transpose_b = true},
                     arrays);
        time_product("dweights",
                     (struct matmul){c->features, c->units, c->tokens, .transpose_a = true},
                     arrays);
    }
    arena_done(&arena);
    return EXIT_SUCCESS;
}
