/* The same register tiles as in product.c, with the loops over tiles and items inside. */
#include "kernels/fast/stack.h"

#include "kernels/fast/prefetch_list.h"
#include "kernels/fast/tile_sizes.h"
#include "kernels/prefetch.h"

/* A tile prefetches one float for each multiplication of vectors, but no more than the processor
 * can have under way at once. */
enum {
    PREFETCH_FLOATS_MAX = 512,
    PACE_DEPTH = 8, /* steps of k for each prefetch from a list of lines */
    PACE_BITS = 16,
};

/* The progress through a list of lines, in fixed point. A line that is prefetched again costs less
 * than a branch would. */
struct pace {
    const uintptr_t *lines; /* NULL if there are none */
    size_t position, step;
};

INLINE size_t column_at(size_t column, size_t gap) {
    return column + column / CONV_STRIP * gap;
}

INLINE void multiply(vec sums[MAX_HEIGHT][MAX_WIDTH], const float *a, const float *b,
                     const struct stack *s, size_t height, size_t width) {
    vec factors[MAX_WIDTH];
    UNROLLED
    for (size_t v = 0; v < width; v++)
        factors[v] = vec_load(b + column_at(v * LANES, s->b_gap));
    UNROLLED
    for (size_t i = 0; i < height * width; i++)
        sums[i / width][i % width] = vec_fma(vec_splat(a[i / width * s->a_row]), factors[i % width],
                                             sums[i / width][i % width]);
}

INLINE void run_tile(float *c, const float *a, const float *b, const struct stack *s,
                     struct pace *pace, size_t height, size_t width) {
    vec sums[MAX_HEIGHT][MAX_WIDTH];
    UNROLLED
    for (size_t i = 0; i < height * width; i++)
        sums[i / width][i % width] = vec_zero();
    size_t k = s->depth;
    for (; pace && k >= PACE_DEPTH; k -= PACE_DEPTH, pace->position += pace->step) {
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        __builtin_prefetch((const void *)pace->lines[pace->position >> PACE_BITS], 0, 1);
#pragma GCC unroll 1 /* or GCC spills sums */
        for (size_t i = 0; i < PACE_DEPTH; i++, a += s->a_k, b += s->b_k)
            multiply(sums, a, b, s, height, width);
    }
    for (; k > 0; k--, a += s->a_k, b += s->b_k)
        multiply(sums, a, b, s, height, width);
    if (s->accumulate) {
        UNROLLED
        for (size_t i = 0; i < height * width; i++)
            sums[i / width][i % width] +=
                vec_load(c + i / width * s->c_row + column_at(i % width * LANES, s->c_gap));
    }
    UNROLLED
    for (size_t i = 0; i < height * width; i++)
        vec_store(c + i / width * s->c_row + column_at(i % width * LANES, s->c_gap),
                  sums[i / width][i % width]);
}

/* Works from a copy, which the stores cannot alias. Its rows are a multiple of `height`. */
INLINE void run_tiles(const struct stack *part, struct pace *pace, size_t height, size_t width) {
    struct stack s = *part;
    if (s.depth == 0) /* which spares each tile a test */
        __builtin_unreachable();
    for (; s.items > 0; s.items--, s.a += s.a_item, s.b += s.b_item, s.c += s.c_item) {
        for (size_t row = 0; row < s.rows; row += height) {
            struct prefetch_range range =
                prefetch_list_take(pace ? NULL : s.prefetches,
                                   size_min(s.depth * height * width, PREFETCH_FLOATS_MAX));
            prefetch(range.values, range.count * sizeof(float));
            run_tile(s.c + row * s.c_row, s.a + row * s.a_row, s.b, &s, pace, height, width);
        }
    }
}

#define DEFINE_TILES(height, width)                                                                \
    static void tiles_##height##x##width(const struct stack *part) {                               \
        run_tiles(part, NULL, height, width);                                                      \
    }                                                                                              \
    static size_t paced_##height##x##width(const struct stack *part, struct pace pace) {           \
        run_tiles(part, &pace, height, width);                                                     \
        return pace.position;                                                                      \
    }
#define LIST_TILES(height, width)                                                                  \
    [height][width] = {tiles_##height##x##width, paced_##height##x##width},

TILE_SIZES(DEFINE_TILES)
static const struct {
    void (*run)(const struct stack *part);
    size_t (*run_paced)(const struct stack *part, struct pace pace);
} tiles[MAX_HEIGHT + 1][MAX_WIDTH + 1] = {TILE_SIZES(LIST_TILES)};

INLINE void run_part(const struct stack *part, struct pace *pace, size_t height, size_t width) {
    if (pace->lines)
        pace->position = tiles[height][width].run_paced(part, *pace);
    else
        tiles[height][width].run(part);
}

INLINE struct pace pace_of(const struct line_list *lines, size_t turns) {
    if (!lines || lines->count == 0 || turns == 0)
        return (struct pace){0};
    return (struct pace){lines->items, 0, (lines->count << PACE_BITS) / turns};
}

/* The first panel prefetches all of the lines. */
INLINE void run_panels(const struct stack *stack, const struct line_list *lines) {
    for (size_t column = 0; column < stack->columns; column += PRODUCT_PANEL, lines = NULL) {
        const size_t width = size_min((stack->columns - column) / LANES, MAX_WIDTH);
        const size_t count = count_tiles(stack->rows, width), least = stack->rows / count;
        const size_t taller_rows = stack->rows % count * (least + 1);
        struct pace pace = pace_of(lines, stack->items * count * (stack->depth / PACE_DEPTH));
        struct stack part = *stack;
        part.b += column_at(column, part.b_gap);
        part.c += column_at(column, part.c_gap);
        part.rows = taller_rows;
        if (taller_rows > 0)
            run_part(&part, &pace, least + 1, width);
        part.a += taller_rows * part.a_row;
        part.c += taller_rows * part.c_row;
        part.rows = stack->rows - taller_rows;
        run_part(&part, &pace, least, width);
    }
}

void stack_run(const struct stack *stack) {
    run_panels(stack, NULL);
}

void stack_run_fetching(const struct stack *stack, const struct line_list *lines) {
    run_panels(stack, lines);
}
