/* The same register tiles as in product.c, with the loops over tiles and items inside. */
#include "kernels/fast/stack.h"

#include "kernels/fast/prefetch_list.h"
#include "kernels/fast/tile_sizes.h"
#include "kernels/prefetch.h"

/* A tile prefetches one float for each multiplication of vectors, but no more than the processor
 * can have under way at once. */
enum {
    PREFETCH_FLOATS_MAX = 512
};

INLINE void run_tile(float *c, const float *a, const float *b, const struct stack *s, size_t height,
                     size_t width) {
    vec sums[MAX_HEIGHT][MAX_WIDTH];
    UNROLLED
    for (size_t i = 0; i < height * width; i++)
        sums[i / width][i % width] = vec_zero();
    size_t k = s->depth;
    do {
        vec factors[MAX_WIDTH];
        UNROLLED
        for (size_t v = 0; v < width; v++)
            factors[v] = vec_load(b + v * LANES);
        UNROLLED
        for (size_t i = 0; i < height * width; i++)
            sums[i / width][i % width] = vec_fma(vec_splat(a[i / width * s->a_row]),
                                                 factors[i % width], sums[i / width][i % width]);
        a += s->a_k;
        b += s->b_k;
    } while (--k > 0);
    if (s->accumulate) {
        UNROLLED
        for (size_t i = 0; i < height * width; i++)
            sums[i / width][i % width] += vec_load(c + i / width * s->c_row + i % width * LANES);
    }
    UNROLLED
    for (size_t i = 0; i < height * width; i++)
        vec_store(c + i / width * s->c_row + i % width * LANES, sums[i / width][i % width]);
}

/* Works from a copy, which the stores cannot alias. Its rows are a multiple of `height`. */
INLINE void run_tiles(const struct stack *part, size_t height, size_t width) {
    struct stack s = *part;
    for (; s.items > 0; s.items--, s.a += s.a_item, s.b += s.b_item, s.c += s.c_item) {
        for (size_t row = 0; row < s.rows; row += height) {
            struct prefetch_range range = prefetch_list_take(
                s.prefetches, size_min(s.depth * height * width, PREFETCH_FLOATS_MAX));
            prefetch(range.values, range.count * sizeof(float));
            run_tile(s.c + row * s.c_row, s.a + row * s.a_row, s.b, &s, height, width);
        }
    }
}

#define DEFINE_TILES(height, width)                                                                \
    static void tiles_##height##x##width(const struct stack *part) {                               \
        run_tiles(part, height, width);                                                            \
    }
#define LIST_TILES(height, width) [height][width] = tiles_##height##x##width,

TILE_SIZES(DEFINE_TILES)
static void (*const tiles[MAX_HEIGHT + 1][MAX_WIDTH + 1])(const struct stack *) = {
    TILE_SIZES(LIST_TILES)};

void stack_run(const struct stack *stack) {
    for (size_t column = 0; column < stack->columns; column += PRODUCT_PANEL) {
        const size_t width = size_min((stack->columns - column) / LANES, MAX_WIDTH);
        const size_t count = count_tiles(stack->rows, width), least = stack->rows / count;
        const size_t taller_rows = stack->rows % count * (least + 1);
        struct stack part = *stack;
        part.b += column;
        part.c += column;
        part.rows = taller_rows;
        if (taller_rows > 0)
            tiles[least + 1][width](&part);
        part.a += taller_rows * part.a_row;
        part.c += taller_rows * part.c_row;
        part.rows = stack->rows - taller_rows;
        tiles[least][width](&part);
    }
}
