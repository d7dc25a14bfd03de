/* Times the kernels on one core, on the calls that training makes, beside OpenBLAS.
 *
 *   ninja -C build time-kernels && build/bin/time-kernels [part of a row's name]
 *
 * TRAIND_KERNELS chooses the table. A convolution's GFLOP/s count the direct method's arithmetic,
 * so a method that needs less can pass the processor's peak. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/memory.h"
#include "base/random.h"
#include "kernels/blas.h"
#include "kernels/conv.h"

/* Each row goes round a whole layer's tiles, or a whole batch, so that neither the caches nor the
 * branch predictor know more than they would in training. */
static const struct product_case {
    const char *name;
    struct matmul shape;
    size_t tiles, a_step, b_step;
} products[] = {
    {"cnn dense, 64 columns", {32, 64, 3136, .a_stride = 3136, .b_stride = 256}, 4, 0, 64},
    {"cnn dense, 32 columns", {32, 32, 3136, .a_stride = 3136, .b_stride = 256}, 8, 0, 32},
    {"cnn dense, 196 inputs", {32, 256, 196, .a_stride = 3136}, 16, 196, (size_t)196 * 256},
    {"cnn dense dx", {32, 64, 256, .transpose_b = true}, 49, 0, (size_t)64 * 256},
    {"cnn dense dweights", {64, 256, 32, .a_stride = 3136, .transpose_a = true}, 49, 64},
    {"cnn head", {4, 10, 256}, 1},
    {"cnn head dx", {4, 256, 10, .transpose_b = true}, 1},
    {"cnn head dweights", {256, 10, 4, .transpose_a = true, .accumulate = true}, 1},
    {"mlp", {128, 64, 784, .b_stride = 512}, 8, 0, 64},
    {"mlp, 8 rows", {8, 512, 512}, 1},
    {"mlp dx", {128, 64, 512, .transpose_b = true}, 8, 0, (size_t)64 * 512},
    {"mlp dweights", {64, 512, 128, .a_stride = 512, .transpose_a = true}, 8, 64},
    {"transformer 49x64x64", {49, 64, 64}, 1},
    {"transformer 49x49x16", {49, 49, 16, .transpose_b = true}, 1},
    {"transformer 256x512x128", {256, 512, 128}, 1},
    {"transformer 256x128x512", {256, 128, 512, .transpose_b = true}, 1},
    {"square 1024", {1024, 1024, 1024}, 1},
    {"square 1024 transposed", {1024, 1024, 1024, .transpose_a = true}, 1},
    {"one row", {1, 512, 512}, 1},
    {"one row dx", {1, 512, 512, .transpose_b = true}, 1},
    {"tiny", {8, 3, 128}, 1},
};

static const struct conv_case {
    const char *name;
    size_t side, channels, filters, size, stride, pool;
} convs[] = {
    {"cnn conv 1->32", 28, 1, 32, 3, 1, 2},     {"cnn conv 32->64", 14, 32, 64, 3, 1, 2},
    {"resnet 3->16", 32, 3, 16, 3, 1},          {"resnet 16->16", 32, 16, 16, 3, 1},
    {"resnet 32->32", 16, 32, 32, 3, 1},        {"resnet 64->64", 8, 64, 64, 3, 1},
    {"resnet 16->32 /2", 32, 16, 32, 3, 2},     {"resnet 32->64 /2", 16, 32, 64, 3, 2},
    {"resnet 16->32 1x1 /2", 32, 16, 32, 1, 2}, {"wide 128->128", 8, 128, 128, 3, 1},
};

static const struct conv_case tiled_convs[] = {
    {"tiled 3->64 7x7 /2", 224, 3, 64, 7, 2}, {"tiled 64->64", 56, 64, 64, 3, 1},
    {"tiled 128->128", 28, 128, 128, 3, 1},   {"tiled 256->256", 14, 256, 256, 3, 1},
    {"tiled 512->512", 7, 512, 512, 3, 1},    {"tiled 128->256 /2", 28, 128, 256, 3, 2},
    {"tiled 64->256 1x1", 56, 64, 256, 1, 1}, {"tiled 1024->256 1x1", 14, 1024, 256, 1, 1},
};

enum {
    BATCH = 32,
    IMAGES = 2, /* a call */
    TILED_IMAGES = 16,
    ARRAY_FLOATS = 13 << 20,
};

struct bench {
    const struct kernels *kernels;
    float *a, *b, *c, *dy, *dx, *dweights, *packed, *scratch;
    uint8_t *winners;
    const struct product_case *product;
    struct conv conv;
    enum conv_product tiled;
};

/* The time of one call in microseconds, from the round that other programs disturbed least. */
static double time_us(void (*call)(const struct bench *, size_t), const struct bench *bench,
                      size_t calls) {
    double best = INFINITY;
    for (double end = clock_monotonic() + 0.05; clock_monotonic() < end;) {
        double start = clock_monotonic();
        size_t made = 0;
        for (size_t repeats = 1; clock_monotonic() - start < 2e-4; repeats *= 2)
            for (size_t i = 0; i < repeats; i++, made += calls)
                for (size_t j = 0; j < calls; j++)
                    call(bench, j);
        best = fmin(best, (clock_monotonic() - start) * 1e6 / (double)made);
    }
    return best;
}

static void print_time(const char *label, double us, double flops) {
    printf("  %s %8.2f us %6.1f GFLOP/s", label, us, flops / us / 1e3);
}

static struct matmul tile_of(const struct bench *bench, size_t tile) {
    struct matmul p = bench->product->shape;
    p.a = bench->a + tile * bench->product->a_step;
    p.b = bench->b + tile * bench->product->b_step;
    p.c = bench->c;
    p.a_stride = size_max(p.a_stride, p.transpose_a ? p.m : p.k);
    p.b_stride = size_max(p.b_stride, p.transpose_b ? p.k : p.n);
    p.c_stride = p.n;
    return p;
}

static void call_matmul(const struct bench *bench, size_t tile) {
    struct matmul p = tile_of(bench, tile);
    bench->kernels->matmul(&p, bench->scratch);
}

static void call_blas(const struct bench *bench, size_t tile) {
    struct matmul p = tile_of(bench, tile);
    blas_multiply(&p);
}

static void time_product(struct bench *bench, const struct product_case *row) {
    bench->product = row;
    double flops = 2 * (double)(row->shape.m * row->shape.n * row->shape.k);
    printf("%-24s", row->name);
    print_time("ours   ", time_us(call_matmul, bench, row->tiles), flops);
    print_time("OpenBLAS", time_us(call_blas, bench, row->tiles), flops);
    printf("\n");
}

static size_t x_offset(const struct conv *conv, size_t call) {
    return call * IMAGES * conv->window.in_h * conv->window.in_w * conv->window.channels;
}

static size_t y_offset(const struct conv *conv, size_t call) {
    return call * IMAGES * conv_y_height(conv) * conv_y_width(conv) * conv->filters;
}

static void call_forward(const struct bench *b, size_t call) {
    size_t at = y_offset(&b->conv, call);
    b->kernels->conv_forward(b->c + at, b->winners + at, b->a + x_offset(&b->conv, call), b->b,
                             b->b, IMAGES, &b->conv, b->scratch);
}

static void call_backward(const struct bench *b, size_t call) {
    size_t at = y_offset(&b->conv, call);
    struct conv_gradients gradients = {
        .dx = b->conv.window.channels > 3 ? b->dx : NULL, /* a first layer needs none */
        .dweights = b->dweights,
        .dbias = b->dweights + ARRAY_FLOATS / 2,
        .dy = b->dy + at,
        .x = b->a + x_offset(&b->conv, call),
        .y = b->c + at,
        .winners = b->winners + at,
        .packed = b->packed,
    };
    b->kernels->conv_backward(&gradients, IMAGES, &b->conv, b->scratch);
}

static struct window window_of(const struct conv_case *row) {
    size_t out = row->side / row->stride;
    size_t pad = (size_max(row->size, row->stride) - row->stride) / 2;
    return (struct window){row->side, row->side,   row->channels, out, out, row->size,
                           row->size, row->stride, row->stride,   pad, pad};
}

static double image_flops(const struct conv_case *row) {
    size_t out = row->side / row->stride;
    return 2 * (double)(out * out * row->size * row->size * row->channels * row->filters);
}

static void time_conv(struct bench *bench, const struct conv_case *row) {
    bench->conv = (struct conv){window_of(row), row->filters, true, row->pool, row->pool};
    bench->kernels->conv_pack(bench->packed, bench->b, &bench->conv);
    double flops = IMAGES * image_flops(row);
    printf("%-24s", row->name);
    print_time("forward", time_us(call_forward, bench, BATCH / IMAGES), flops);
    print_time("backward", time_us(call_backward, bench, BATCH / IMAGES),
               row->channels > 3 ? 2 * flops : flops);
    size_t y_floats = y_offset(&bench->conv, BATCH / IMAGES);
    size_t alive = 0;
    for (size_t i = 0; i < y_floats; i++)
        alive += bench->c[i] > 0;
    printf("  %.0f%% pass ReLU\n", 100 * (double)alive / (double)y_floats);
}

static void call_tiles(const struct bench *b, size_t call) {
    (void)call;
    const struct tiled_conv tiled = {b->conv, b->tiled, TILED_IMAGES, b->c,
                                     b->a,    b->b,     b->dy,        .workspace = b->packed};
    const struct conv_tiles tiles = conv_tiles_of(&tiled);
    for (size_t i = 0; i < tiles.packing; i++)
        b->kernels->conv_pack_tile(&tiled, i);
    for (size_t i = 0; i < tiles.multiplying; i++)
        b->kernels->conv_tile(&tiled, i, b->scratch);
    for (size_t i = 0; i < tiles.summing; i++)
        b->kernels->conv_sum_tile(&tiled, i, b->scratch);
}

static void time_tiled_conv(struct bench *bench, const struct conv_case *row) {
    static const char *const labels[] = {
        [CONV_Y] = "y", [CONV_DX] = "dx", [CONV_DWEIGHTS] = "dweights"};
    bench->conv = (struct conv){window_of(row), row->filters};
    printf("%-24s", row->name);
    for (bench->tiled = CONV_Y; bench->tiled <= CONV_DWEIGHTS; bench->tiled++)
        if (bench->tiled != CONV_DX || row->channels > 3)
            print_time(labels[bench->tiled], time_us(call_tiles, bench, 1),
                       TILED_IMAGES * image_flops(row));
    printf("\n");
}

/* The weights of the cnn's dense layer, a block at a time, with the gradient in cache. */
enum {
    SGD_BLOCK = 64 * 256,
    SGD_BLOCKS = 49
};

static void call_sgd(const struct bench *b, size_t block) {
    b->kernels->sgd(b->dweights + block * SGD_BLOCK, b->dx + block * SGD_BLOCK, b->dy, SGD_BLOCK,
                    &(struct sgd_step){0.01F, 0.9F, 1});
}

int main(int argc, char **argv) {
    struct bench bench = {kernels_best()};
    float **arrays[] = {&bench.a,  &bench.b,        &bench.c,      &bench.dy,
                        &bench.dx, &bench.dweights, &bench.packed, &bench.scratch};
    struct arena arena;
    struct error error;
    if (!arena_init(&arena, (COUNT_OF(arrays) + 1) * ARRAY_FLOATS * sizeof(float), "the arrays",
                    &error)) {
        fprintf(stderr, "%s\n", error.message);
        return EXIT_FAILURE;
    }
    float *floats = (float *)arena.base;
    for (size_t i = 0; i < COUNT_OF(arrays); i++)
        *arrays[i] = floats + i * ARRAY_FLOATS;
    bench.winners = (uint8_t *)(floats + COUNT_OF(arrays) * ARRAY_FLOATS);
    /* Inputs are positive, as after a ReLU, so that about half of the pooled values pass theirs. */
    for (size_t i = 0; i < ARRAY_FLOATS; i++) {
        bench.a[i] = 1 + random_uniform(1, i);
        bench.b[i] = bench.dy[i] = random_uniform(2, i) - 0.5F;
        bench.c[i] = bench.packed[i] =
            0; /* a long call is timed once, and must not fault pages in */
    }

    printf("%s, beside %s\n", bench.kernels->name, kernels_blas_name());
    const char *wanted = argc > 1 ? argv[1] : "";
    for (size_t i = 0; i < COUNT_OF(products); i++)
        if (strstr(products[i].name, wanted))
            time_product(&bench, &products[i]);
    for (size_t i = 0; i < COUNT_OF(convs); i++)
        if (strstr(convs[i].name, wanted))
            time_conv(&bench, &convs[i]);
    for (size_t i = 0; i < COUNT_OF(tiled_convs); i++)
        if (strstr(tiled_convs[i].name, wanted))
            time_tiled_conv(&bench, &tiled_convs[i]);
    if (strstr("cnn dense sgd", wanted))
        printf("%-24s  %zu weights %.2f us\n", "cnn dense sgd", (size_t)SGD_BLOCK,
               time_us(call_sgd, &bench, SGD_BLOCKS));
    arena_done(&arena);
    return EXIT_SUCCESS;
}
