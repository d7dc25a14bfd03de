/* Convolution and pooling beside their plain twins. */
#include "kernels/conv.h"
#include "kernels/conv_tiling.h"
#include "test_kernels.h"

TestSuite(kernels_conv, .timeout = 120);

static size_t draw_channels(struct trial *t, size_t least) {
    return one_in(t, 3) ? 16 * draw(t, 1, 3) : draw(t, least, one_in(t, 2) ? least + 4 : 70);
}

/* An input size for `out` windows. The last may reach past the edge, or stop short of it. */
static size_t draw_input(struct trial *t, size_t out, size_t size, size_t stride, size_t pad) {
    size_t reach = (out - 1) * stride + size;
    size_t trimmed = pad + draw(t, 0, size - 1);
    return (reach > trimmed ? reach - trimmed : 1) + (one_in(t, 4) ? draw(t, 0, 3) : 0);
}

static void draw_edges(struct trial *t, struct window *w) {
    w->pad_top = draw(t, 0, w->size_h - 1);
    w->pad_left = draw(t, 0, w->size_w - 1);
    w->in_h = draw_input(t, w->out_h, w->size_h, w->stride_h, w->pad_top);
    w->in_w = draw_input(t, w->out_w, w->size_w, w->stride_w, w->pad_left);
}

static struct window draw_window(struct trial *t) {
    struct window w = {.channels = draw_channels(t, 1)};
    w.size_h = draw(t, 1, 4);
    w.size_w = draw(t, 1, 5);
    w.stride_h = draw(t, 1, 3);
    w.stride_w = draw(t, 1, 3);
    w.out_h = draw(t, 1, 6);
    w.out_w = draw(t, 1, 6);
    return w;
}

/* A trial's number picks one of three families of shapes, so that every method is tested. */
static struct conv draw_conv(struct trial *t) {
    struct conv conv = {draw_window(t)};
    struct window *w = &conv.window;
    conv.filters = draw_channels(t, 1);
    if (t->seed % 8 == 0) { /* Winograd's shapes, some with several batches of tiles */
        *w = (struct window){.size_h = 3, .size_w = 3, .stride_h = 1, .stride_w = 1};
        w->channels = one_in(t, 2) ? 16 : draw(t, 17, 35);
        conv.filters = one_in(t, 2) ? 16 : draw(t, 17, 35);
        w->out_h = draw(t, 6, 15);
        w->out_w = draw(t, 6, 13);
    } else if (t->seed % 8 == 1) { /* several bands of rows, and more winners than one list holds */
        w->channels = draw(t, 1, 8);
        conv.filters = one_in(t, 4) ? draw(t, 60, 70) : draw(t, 1, 36);
        w->out_h = draw(t, 12, 24);
        w->out_w = draw(t, 12, 24);
    }
    draw_edges(t, w);
    if (one_in(t, 8)) { /* a whole window of padding */
        w->pad_top += w->size_h;
        w->pad_left += w->size_w;
    }
    conv.relu = one_in(t, 2);
    if (one_in(t, 2)) {
        conv.pool_h = size_min(w->out_h, one_in(t, 2) ? 2 : draw(t, 1, 4));
        conv.pool_w = size_min(w->out_w, one_in(t, 2) ? 2 : draw(t, 1, 4));
    }
    return conv;
}

struct problem {
    struct conv conv;
    size_t images;
    size_t x_floats, y_floats, weight_floats;
    float *x, *weights, *bias, *dy;
};

struct result {
    float *y, *dx, *dweights, *dbias;
    uint8_t *winners;
};

static struct problem problem_of(struct trial *t, struct conv conv, size_t images, bool integers) {
    const struct window *w = &conv.window;
    struct problem p = {conv, images};
    p.x_floats = p.images * w->in_h * w->in_w * w->channels;
    p.y_floats = p.images * conv_y_height(&conv) * conv_y_width(&conv) * conv.filters;
    p.weight_floats = w->size_h * w->size_w * w->channels * conv.filters;
    p.x = integers ? new_integers(t, p.x_floats) : new_reals(t, p.x_floats, 1);
    p.weights = integers ? new_integers(t, p.weight_floats) : new_reals(t, p.weight_floats, 1);
    p.dy = integers ? new_integers(t, p.y_floats) : new_reals(t, p.y_floats, 1);
    p.bias = one_in(t, 4) ? NULL : new_integers(t, conv.filters);
    return p;
}

static struct problem new_problem(struct trial *t, struct conv conv, bool integers) {
    return problem_of(t, conv, draw(t, 1, 2), integers);
}

static struct result forward(struct trial *t, const struct kernels *k, const struct problem *p) {
    struct result r = {new_floats(t, p->y_floats), .winners = new_bytes(t, p->y_floats)};
    k->conv_forward(r.y, r.winners, p->x, p->weights, p->bias, p->images, &p->conv,
                    new_scratch(t, conv_scratch_floats(&p->conv)));
    return r;
}

/* Bits 0, 1 and 2 of `wanted` ask for dx, dweights and dbias. The last two do not start at 0. */
static void backward(struct result *r, struct trial *t, const struct kernels *k,
                     const struct problem *p, size_t wanted) {
    r->dx = new_floats(t, p->x_floats);
    r->dweights = new_copy(t, p->weights, p->weight_floats);
    r->dbias = new_copy(t, p->weights, p->conv.filters);
    float *packed = new_scratch(t, conv_packed_floats(&p->conv));
    k->conv_pack(packed, p->weights, &p->conv);
    struct conv_gradients gradients = {
        .dx = wanted & 1 ? r->dx : NULL,
        .dweights = wanted & 2 ? r->dweights : NULL,
        .dbias = wanted & 4 ? r->dbias : NULL,
        .dy = p->dy,
        .x = p->x,
        .y = p->conv.relu && !p->conv.pool_h ? r->y : NULL,
        .winners = p->conv.pool_h ? r->winners : NULL,
        .packed = wanted & 1 ? packed : NULL,
    };
    k->conv_backward(&gradients, p->images, &p->conv,
                     new_scratch(t, conv_scratch_floats(&p->conv)));
}

static void compare_backward(struct trial *t, const struct problem *p, struct result expected,
                             float tolerance) {
    size_t wanted = one_in(t, 2) ? 7 : draw(t, 1, 6);
    struct result actual = expected;
    backward(&actual, t, t->kernels, p, wanted);
    backward(&expected, t, &kernels_plain, p, wanted);
    expect_close(t, "dx", actual.dx, expected.dx, p->x_floats, tolerance);
    expect_close(t, "dweights", actual.dweights, expected.dweights, p->weight_floats, tolerance);
    expect_close(t, "dbias", actual.dbias, expected.dbias, p->conv.filters, tolerance);
}

static struct result compare_forward(struct trial *t, const struct problem *p) {
    struct result expected = forward(t, &kernels_plain, p);
    struct result actual = forward(t, t->kernels, p);
    expect_equal(t, "y", actual.y, expected.y, p->y_floats);
    expect_same_bytes(t, "winners", actual.winners, expected.winners, p->y_floats);

    float *y = new_floats(t, p->y_floats);
    t->kernels->conv_forward(y, NULL, p->x, p->weights, p->bias, p->images, &p->conv,
                             new_scratch(t, conv_scratch_floats(&p->conv)));
    expect_equal(t, "y without winners", y, expected.y, p->y_floats);
    return expected;
}

enum {
    EXACT_TRIALS = 320
};

static void check_integers(struct trial *t) {
    struct problem p = new_problem(t, draw_conv(t), true);
    compare_backward(t, &p, compare_forward(t, &p), 0);
}

Test(kernels_conv, is_exact_on_integers) {
    run_trials(check_integers, EXACT_TRIALS);
}

Test(kernels_conv, the_trials_reach_every_method) {
    size_t counts[2][2][2] = {0};
    for (uint64_t seed = 0; seed < EXACT_TRIALS; seed++) {
        struct conv conv = draw_conv(&(struct trial){.seed = seed});
        struct conv_layout layout = conv_layout_of(&conv);
        counts[layout.winograd][conv.pool_h > 0][layout.sparse]++;
    }
    for (size_t winograd = 0; winograd < 2; winograd++) {
        cr_assert_geq(counts[winograd][false][false], 10);
        cr_assert_geq(counts[winograd][true][false], 2);
        cr_assert_geq(counts[winograd][true][true], 10);
    }
}

/* Both backward passes get the same winners, so that a near-tie cannot part them. */
static void check_reals(struct trial *t) {
    struct problem p = new_problem(t, draw_conv(t), false);
    struct result expected = forward(t, &kernels_plain, &p);
    expect_close(t, "y", forward(t, t->kernels, &p).y, expected.y, p.y_floats, 5e-5F);
    compare_backward(t, &p, expected, 1e-4F);
}

Test(kernels_conv, rounds_like_a_sum_of_floats) {
    run_trials(check_reals, 48);
}

static void check_nan(struct trial *t) {
    struct problem p = new_problem(t, draw_conv(t), true);
    p.x[draw(t, 0, p.x_floats - 1)] = NAN;
    if (p.bias)
        p.bias[draw(t, 0, p.conv.filters - 1)] = NAN;
    compare_forward(t, &p);
}

Test(kernels_conv, passes_nan_through_relu_and_the_pool) {
    run_trials(check_nan, 48);
}

/* Large convolutions */

static struct tiled_conv tiled_of(const struct problem *p, enum conv_product product) {
    return (struct tiled_conv){
        p->conv,     product,        p->images, .x = p->x, .weights = p->weights,
        .dy = p->dy, .bias = p->bias};
}

static size_t result_floats(const struct problem *p, enum conv_product product) {
    return product == CONV_Y ? p->y_floats : product == CONV_DX ? p->x_floats : p->weight_floats;
}

/* Takes the tiles from last to first, so that one which wrote past its end would spoil another. */
static float *run_tiles(struct trial *t, const struct kernels *k, const struct problem *p,
                        enum conv_product product) {
    struct tiled_conv tiled = tiled_of(p, product);
    const struct conv_tiles tiles = conv_tiles_of(&tiled);
    float *result = new_floats(t, result_floats(p, product));
    float *scratch = new_scratch(t, tiles.scratch_floats);
    tiled.result = product == CONV_DWEIGHTS ? NULL : result;
    tiled.workspace = new_scratch(t, tiles.workspace_floats);
    for (size_t tile = tiles.packing; tile-- > 0;)
        k->conv_pack_tile(&tiled, tile);
    for (size_t tile = tiles.multiplying; tile-- > 0;)
        k->conv_tile(&tiled, tile, scratch);
    for (size_t tile = tiles.summing; tile-- > 0;) {
        const struct slice piece = k->conv_sum_tile(&tiled, tile, scratch);
        memcpy(result + piece.first, scratch, piece.count * sizeof(float));
    }
    return result;
}

static struct window square_window(size_t side, size_t channels) {
    return (struct window){side, side, channels, side, side, 3, 3, 1, 1, 1, 1};
}

/* A trial's number picks a family of shapes, as in draw_conv. */
static struct problem draw_tiled(struct trial *t) {
    struct conv conv = {draw_window(t), draw_channels(t, 1), one_in(t, 2)};
    struct window *w = &conv.window;
    size_t images = draw(t, 1, 3);
    if (t->seed % 4 == 0) { /* Winograd's, with many places or with many channels */
        const bool many_places = t->seed % 8 == 0;
        *w = square_window(1, draw(t, 16, many_places ? 20 : 80));
        conv.filters = draw(t, 16, many_places ? 20 : 40);
        w->out_h = draw(t, 3, many_places ? 22 : 7);
        w->out_w = draw(t, 3, many_places ? 22 : 7);
    } else if (t->seed % 16 == 1) { /* so many pixels that a part has several blocks of them */
        w->channels = draw(t, 1, 2);
        conv.filters = draw(t, 1, 3);
        w->out_h = draw(t, 40, 50);
        w->out_w = draw(t, 40, 50);
    } else if (t->seed % 16 == 2) { /* tiles of several panels */
        *w = (struct window){.channels = draw(t, 1, 2), 40, 40, 1, draw(t, 1, 2), 1, 1};
        conv.filters = draw(t, 65, 100);
        images = 1;
    }
    draw_edges(t, w);
    if (one_in(t, 8)) {
        w->pad_top += w->size_h;
        w->pad_left += w->size_w;
    }
    return problem_of(t, conv, images, true);
}

enum {
    TILED_TRIALS = 160
};

static void check_tiled_integers(struct trial *t) {
    struct problem p = draw_tiled(t);
    struct result expected = forward(t, &kernels_plain, &p);
    expect_equal(t, "y", run_tiles(t, t->kernels, &p, CONV_Y), expected.y, p.y_floats);

    p.conv.relu = false;
    backward(&expected, t, &kernels_plain, &p, 3);
    for (size_t i = 0; i < p.weight_floats; i++)
        expected.dweights[i] -= p.weights[i];
    expect_equal(t, "dx", run_tiles(t, t->kernels, &p, CONV_DX), expected.dx, p.x_floats);
    expect_equal(t, "dweights", run_tiles(t, t->kernels, &p, CONV_DWEIGHTS), expected.dweights,
                 p.weight_floats);
}

Test(kernels_conv, tiles_are_exact_on_integers) {
    run_trials(check_tiled_integers, TILED_TRIALS);
    for (uint64_t seed = 0; seed < 16; seed++) {
        struct trial trial = {&kernels_plain, seed};
        check_tiled_integers(&trial);
        trial_done(&trial);
    }
}

Test(kernels_conv, the_trials_reach_every_tiling) {
    size_t deep[2][3] = {0}, parted[2] = {0}, broad = 0;
    for (uint64_t seed = 0; seed < TILED_TRIALS; seed++) {
        struct trial trial = {.seed = seed};
        const struct problem p = draw_tiled(&trial);
        for (enum conv_product product = CONV_Y; product <= CONV_DWEIGHTS; product++) {
            const struct tiled_conv tiled = tiled_of(&p, product);
            const struct conv_tiling tiling = conv_tiling_of(&tiled);
            deep[tiling.winograd][tiling.ahead] += tiling.depth_blocks > 1;
            parted[tiling.winograd] += tiling.parts > 1;
            broad += axis_block(tiling.columns, 0).count > 4 * (size_t)CONV_STRIP;
        }
        trial_done(&trial);
    }
    cr_expect(parted[false] && parted[true] && broad);
    cr_expect(deep[false][AHEAD_NOTHING] && deep[false][AHEAD_INPUTS] &&
              deep[false][AHEAD_WEIGHTS] && deep[true][AHEAD_INPUTS]);
}

static double relative_error(const float *actual, const float *expected, size_t count) {
    double errors = 0, squares = 0;
    for (size_t i = 0; i < count; i++) {
        errors += pow((double)actual[i] - expected[i], 2);
        squares += pow(expected[i], 2);
    }
    return sqrt(errors / squares);
}

/* The plain table sums in double. With 64 channels of uniform values, NumPy's F(4x4) in float32 is
 * off by 1.7e-6 to 1.8e-6, and a direct sum by 4e-7. */
static void check_tiled_reals(struct trial *t) {
    struct conv conv = {square_window(12, 64), 64};
    const bool winograd = t->seed == 0;
    conv.window.size_w -= !winograd;
    struct problem p = problem_of(t, conv, 2, false);
    p.bias = NULL;
    for (enum conv_product product = CONV_Y; product <= CONV_DWEIGHTS; product++) {
        const double error =
            relative_error(run_tiles(t, t->kernels, &p, product),
                           run_tiles(t, &kernels_plain, &p, product), result_floats(&p, product));
        cr_expect_leq(error, winograd ? 2e-6 : 4e-7, "%s, product %d: off by %g", t->kernels->name,
                      product, error);
    }
}

Test(kernels_conv, tiles_round_as_their_methods_should) {
    run_trials(check_tiled_reals, 2);
}

/* Too large for the plain table, so it is compared with the methods of small convolutions. Each of
 * its products has several blocks of k and several strips in a tile. */
static void check_long_blocks(struct trial *t) {
    const struct conv conv = {square_window(4, 81), 130};
    const struct problem p = problem_of(t, conv, 600, false);
    struct result expected = forward(t, t->kernels, &p);
    backward(&expected, t, t->kernels, &p, 3);
    for (size_t i = 0; i < p.weight_floats; i++)
        expected.dweights[i] -= p.weights[i];
    const float *results[] = {expected.y, expected.dx, expected.dweights};
    for (enum conv_product product = CONV_Y; product <= CONV_DWEIGHTS; product++) {
        const struct tiled_conv tiled = tiled_of(&p, product);
        const struct conv_tiling tiling = conv_tiling_of(&tiled);
        cr_assert(tiling.winograd && tiling.depth_blocks > 1 &&
                  axis_block(tiling.columns, 0).count > CONV_STRIP);
        cr_expect_leq(relative_error(run_tiles(t, t->kernels, &p, product), results[product],
                                     result_floats(&p, product)),
                      3e-6, "%s, product %d", t->kernels->name, product);
    }
}

Test(kernels_conv, winograds_tiles_add_up_several_blocks) {
    run_trials(check_long_blocks, 1);
}

/* The whole batch has its weights packed ahead, and its last image alone has its inputs. */
static void check_image_alone(struct trial *t) {
    struct conv conv = {square_window(7, 70), 70};
    conv.window.size_w -= t->seed;
    const struct problem all = problem_of(t, conv, 24, false);
    struct problem last = all;
    last.images = 1;
    last.x_floats /= all.images;
    last.y_floats /= all.images;
    last.x += all.x_floats - last.x_floats;
    last.dy += all.y_floats - last.y_floats;
    for (enum conv_product product = CONV_Y; product <= CONV_DX; product++) {
        const struct tiled_conv many = tiled_of(&all, product), one = tiled_of(&last, product);
        cr_assert_neq(conv_tiling_of(&many).ahead, conv_tiling_of(&one).ahead);
        const size_t count = result_floats(&last, product);
        expect_same_bytes(t, "the last images", run_tiles(t, t->kernels, &last, product),
                          run_tiles(t, t->kernels, &all, product) + (all.images - 1) * count,
                          count * sizeof(float));
    }
}

Test(kernels_conv, an_image_has_the_same_bits_in_any_batch) {
    run_trials(check_image_alone, 2);
}

static void check_tiled_nan(struct trial *t) {
    struct problem p = draw_tiled(t);
    p.x[draw(t, 0, p.x_floats - 1)] = NAN;
    const float *expected = forward(t, &kernels_plain, &p).y;
    const float *actual = run_tiles(t, t->kernels, &p, CONV_Y);
    for (size_t i = 0; i < p.y_floats; i++)
        if (!isnan(actual[i]))
            expect_equal(t, "y", actual + i, expected + i, 1);
}

Test(kernels_conv, tiles_pass_nan_through_relu) {
    run_trials(check_tiled_nan, 16);
}

Test(kernels_conv, fewer_images_need_no_more_memory) {
    for (uint64_t seed = 0; seed < 600; seed++) {
        struct trial t = {.seed = seed};
        struct tiled_conv tiled = {{square_window(draw(&t, 1, 30), draw(&t, 1, 600))}, seed % 3};
        tiled.conv.filters = draw(&t, 1, 600);
        tiled.conv.window.size_w = draw(&t, 2, 3);
        struct conv_tiles fewer = {0};
        for (tiled.images = 1; tiled.images <= 70; tiled.images++) {
            const struct conv_tiles tiles = conv_tiles_of(&tiled);
            if (tiles.workspace_floats < fewer.workspace_floats ||
                tiles.scratch_floats < fewer.scratch_floats)
                cr_assert_fail("seed %zu, %zu images", (size_t)seed, tiled.images);
            fewer = tiles;
        }
    }
}

Test(kernels_conv, sizes_saturate) {
    const size_t huge = (size_t)1 << 31;
    struct conv conv = {{huge, huge, huge, huge, huge, 3, 3, 1, 1, 1, 1}, huge};
    cr_assert_eq(conv_packed_floats(&conv), SIZE_MAX);
    for (enum conv_product product = CONV_Y; product <= CONV_DWEIGHTS; product++)
        cr_assert_eq(conv_tiles_of(&(struct tiled_conv){conv, product, huge}).workspace_floats,
                     SIZE_MAX);
    cr_assert_eq(conv_scratch_floats(&conv), SIZE_MAX);
}

static void check_max_pool(struct trial *t) {
    struct window w = draw_window(t);
    draw_edges(t, &w);
    const size_t images = draw(t, 1, 3);
    const size_t x_floats = images * w.in_h * w.in_w * w.channels;
    const size_t y_floats = images * w.out_h * w.out_w * w.channels;
    float *x = new_integers(t, x_floats);
    for (size_t i = 0; i < x_floats; i++)
        if (one_in(t, 20))
            x[i] = one_in(t, 4) ? NAN : -INFINITY;
    const float *dy = new_integers(t, y_floats);

    float *y[2];
    float *dx[2];
    uint32_t *winners[2];
    for (size_t i = 0; i < 2; i++) {
        const struct kernels *k = i == 0 ? t->kernels : &kernels_plain;
        y[i] = new_floats(t, y_floats);
        dx[i] = new_floats(t, x_floats);
        winners[i] = new_bytes(t, y_floats * sizeof(uint32_t));
        for (size_t n = 0, shares = i == 0 ? draw(t, 1, 5) : 1; n < shares; n++)
            k->max_pool_forward(y[i], winners[i], x, slice_share(y_floats / w.channels, n, shares),
                                &w);
        for (size_t shares = i == 0 ? draw(t, 1, 5) : 1, n = shares; n-- > 0;)
            k->max_pool_backward(dx[i], dy, winners[i],
                                 slice_share(x_floats / w.channels, n, shares), &w);
    }
    expect_equal(t, "y", y[0], y[1], y_floats);
    expect_same_bytes(t, "winners", winners[0], winners[1], y_floats * sizeof(uint32_t));
    expect_equal(t, "dx", dx[0], dx[1], x_floats);

    y[0] = new_floats(t, y_floats);
    t->kernels->max_pool_forward(y[0], NULL, x, (struct slice){0, y_floats / w.channels}, &w);
    expect_equal(t, "y without winners", y[0], y[1], y_floats);
}

Test(kernels_conv, max_pool) {
    run_trials(check_max_pool, 150);
}

static void check_avg_pool(struct trial *t) {
    struct window w = draw_window(t);
    draw_edges(t, &w);
    const size_t images = draw(t, 1, 3);
    const size_t x_floats = images * w.in_h * w.in_w * w.channels;
    const size_t y_floats = images * w.out_h * w.out_w * w.channels;
    const float *x = new_integers(t, x_floats), *dy = new_integers(t, y_floats);
    float *y[2];
    float *dx[2];
    for (size_t i = 0; i < 2; i++) {
        const struct kernels *k = i == 0 ? t->kernels : &kernels_plain;
        y[i] = new_floats(t, y_floats);
        dx[i] = new_floats(t, x_floats);
        for (size_t n = 0, shares = i == 0 ? draw(t, 1, 5) : 1; n < shares; n++) {
            k->avg_pool_forward(y[i], x, slice_share(y_floats / w.channels, n, shares), &w);
            k->avg_pool_backward(dx[i], dy, slice_share(x_floats / w.channels, n, shares), &w);
        }
    }
    expect_close(t, "y", y[0], y[1], y_floats, 3e-7F);
    expect_close(t, "dx", dx[0], dx[1], x_floats, 1e-6F);
}

Test(kernels_conv, avg_pool) {
    run_trials(check_avg_pool, 150);
}
