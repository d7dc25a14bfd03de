/* A product is cut into panels of columns, and a panel into tiles whose sums stay in registers. One
 * function is generated for every size of tile, so the edges waste no arithmetic. */
#include "kernels/fast/product.h"

#include "kernels/fast/prefetch_list.h"
#include "kernels/fast/tile_sizes.h"

enum {
    CHUNK_ROWS = 96, /* a multiple of both heights */
    LINE_FLOATS = CACHE_LINE / sizeof(float),
};

struct product_row {
    const float *a;
    float *c;
};

struct panel {
    const struct product *product;
    size_t column, columns;
    const float *b;
    size_t b_k;
    const float *next; /* the panel to prefetch, or NULL */
    size_t next_k;
    /* A tile prefetches one cache line at each turn of its loop. */
    const float *prefetch;
    size_t prefetch_step;
    bool copies;
};

/* What a tile does besides its arithmetic. */
enum tile_chore {
    NO_CHORE,
    PREFETCHING,
    COPYING,
};

INLINE void tile_multiply(vec sums[MAX_HEIGHT][MAX_WIDTH], const struct product_row *rows,
                          const struct panel *panel, size_t height, size_t width,
                          enum tile_chore chore) {
    const struct product *p = panel->product;
    const size_t a_k = p->a_k, b_k = panel->b_k;
    float *copy = p->b_copy;
    const float *a[MAX_HEIGHT]; /* which the copy's stores cannot alias */
    UNROLLED
    for (size_t i = 0; i < height; i++)
        a[i] = rows[i].a;
    const float *next = panel->prefetch;
    const size_t next_k = panel->prefetch_step;
    for (size_t run = 0; run < p->runs; run++) {
        size_t offset = run * p->a_run;
        const float *b = panel->b + run * p->b_run;
        UNROLLED_TWICE
        for (size_t k = p->depth; k > 0; k--, offset += a_k, b += b_k) {
            vec factors[MAX_WIDTH];
            UNROLLED
            for (size_t v = 0; v < width; v++)
                factors[v] = vec_load(b + v * LANES);
            UNROLLED
            for (size_t v = 0; chore == COPYING && v < width; v++, copy += LANES)
                vec_store(copy, factors[v]);
            if (chore == PREFETCHING) {
                __builtin_prefetch(next, 0, 2);
                next += next_k;
            }
            UNROLLED
            for (size_t i = 0; i < height; i++) {
                vec factor = vec_splat(a[i][offset]);
                UNROLLED
                for (size_t v = 0; v < width; v++)
                    sums[i][v] = vec_fma(factor, factors[v], sums[i][v]);
            }
        }
    }
}

INLINE void add_row(vec sums[MAX_WIDTH], const float *values, size_t columns, size_t width) {
    UNROLLED
    for (size_t v = 0; v < width; v++)
        sums[v] += vec_load_upto(values + v * LANES, v + 1 < width ? LANES : columns - v * LANES);
}

/* Each test is made once for the whole tile, and every load comes before the first store. */
INLINE void tile_finish(vec sums[MAX_HEIGHT][MAX_WIDTH], const struct product_row *rows,
                        const struct panel *panel, size_t height, size_t width) {
    const struct product *p = panel->product;
    const size_t column = panel->column;
    const size_t columns = panel->columns;
    if (p->accumulate) {
        UNROLLED
        for (size_t i = 0; i < height; i++)
            add_row(sums[i], rows[i].c + column, columns, width);
    }
    if (p->bias) {
        vec bias[MAX_WIDTH] = {0};
        add_row(bias, p->bias + column, columns, width);
        UNROLLED
        for (size_t i = 0; i < height * width; i++)
            sums[i / width][i % width] += bias[i % width];
    }
    if (p->relu) {
        UNROLLED
        for (size_t i = 0; i < height * width; i++)
            sums[i / width][i % width] = vec_relu(sums[i / width][i % width]);
    }
    UNROLLED
    for (size_t i = 0; i < height; i++) {
        float *c = rows[i].c + column;
        UNROLLED
        for (size_t v = 0; v < width; v++)
            vec_store_upto(c + v * LANES, sums[i][v], v + 1 < width ? LANES : columns - v * LANES);
    }
}

INLINE void run_tile(const struct product_row *rows, const struct panel *panel, size_t height,
                     size_t width) {
    vec sums[MAX_HEIGHT][MAX_WIDTH];
    UNROLLED
    for (size_t i = 0; i < height * width; i++)
        sums[i / width][i % width] = vec_zero();
    if (panel->product->cold) {
        UNROLLED
        for (size_t i = 0; i < height * width; i++)
            __builtin_prefetch(rows[i / width].c + panel->column + i % width * LANES, 1);
    }
    if (width == MAX_WIDTH && panel->copies)
        tile_multiply(sums, rows, panel, height, width, COPYING);
    else if (width > 1 && panel->prefetch_step) /* the narrowest tile has no load to spare */
        tile_multiply(sums, rows, panel, height, width, PREFETCHING);
    else
        tile_multiply(sums, rows, panel, height, width, NO_CHORE);
    tile_finish(sums, rows, panel, height, width);
}

typedef void tile_function(const struct product_row *rows, const struct panel *panel);

#define DEFINE_TILE(height, width)                                                                 \
    static void tile_##height##x##width(const struct product_row *rows,                            \
                                        const struct panel *panel) {                               \
        run_tile(rows, panel, height, width);                                                      \
    }
#define LIST_TILE(height, width) [height][width] = tile_##height##x##width,

TILE_SIZES(DEFINE_TILE)
static tile_function *const tiles[MAX_HEIGHT + 1][MAX_WIDTH + 1] = {TILE_SIZES(LIST_TILE)};

/* The first tiles each prefetch a line from every row of `next`. The others work through the
 * caller's prefetch list. */
static void choose_prefetch(struct panel *panel, size_t tile) {
    const struct product *p = panel->product;
    panel->prefetch_step = 0;
    if (panel->next && tile * LINE_FLOATS < panel->columns) {
        panel->prefetch = panel->next + tile * LINE_FLOATS;
        panel->prefetch_step = panel->next_k;
        return;
    }
    struct prefetch_range range =
        prefetch_list_take(p->prefetches, p->runs * p->depth * LINE_FLOATS);
    if (range.count > 0) {
        panel->prefetch = range.values;
        panel->prefetch_step = LINE_FLOATS;
    }
}

static const float *find_panel(const struct product *p, size_t column) {
    return p->b + (p->b_panel ? column / PRODUCT_PANEL * p->b_panel : column);
}

static void run_panel(const struct product *p, size_t column, const struct product_row *rows,
                      size_t count) {
    const bool last = column + PRODUCT_PANEL >= p->columns;
    struct panel panel = {
        .product = p,
        .column = column,
        .columns = size_min(PRODUCT_PANEL, p->columns - column),
        .b = find_panel(p, column),
        .b_k = p->b_k,
        .next = last        ? p->next
                : p->cold_b ? find_panel(p, column + PRODUCT_PANEL)
                            : NULL,
        .next_k = last ? p->next_k : p->b_k,
    };
    const size_t width = size_div_up(panel.columns, LANES);
    const size_t tile_count = count_tiles(count, width);
    const size_t least = count / tile_count;
    const size_t taller = count % tile_count;
    for (size_t i = 0; i < tile_count; i++) {
        panel.copies = p->b_copy && i == 0;
        if (!panel.copies)
            choose_prefetch(&panel, i - (p->b_copy != NULL));
        size_t height = least + (i < taller);
        tiles[height][width](rows, &panel);
        rows += height;
        if (panel.copies) {
            panel.b = p->b_copy;
            panel.b_k = PRODUCT_PANEL;
        }
    }
}

/* Finds the rows' addresses a chunk at a time, which keeps that arithmetic out of the tiles. */
void product_run(const struct product *p) {
    size_t line = 0;
    size_t row = 0;
    for (size_t left = p->lines * p->rows; left > 0;) {
        struct product_row rows[CHUNK_ROWS + CHUNK_ROWS / 2];
        const size_t count = left <= COUNT_OF(rows) ? left : CHUNK_ROWS;
        for (size_t i = 0; i < count;) {
            const float *a = p->a + line * p->a_line;
            float *c = p->c + line * p->c_line;
            for (size_t end = size_min(count, i + p->rows - row); i < end; i++, row++)
                rows[i] = (struct product_row){a + row * p->a_row, c + row * p->c_row};
            if (row == p->rows) {
                row = 0;
                line++;
            }
        }
        for (size_t column = 0; column < p->columns; column += PRODUCT_PANEL) {
            if (abandon_is_due())
                return;
            run_panel(p, column, rows, count);
        }
        left -= count;
    }
}
