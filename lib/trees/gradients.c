/* The gradients of a round, in fixed point.
 *
 * A channel's unit is set by the sum of its magnitudes, and not by the largest, so no sum of rows
 * can overflow and one outlier costs the others little precision. That sum is a float, so the rows
 * are cut into tiles by their number alone, and the tiles' sums are added in order.
 *
 * Each output has a channel if there are few. Otherwise a channel is the sum of all outputs with
 * random signs, drawn for each tree, as in SketchBoost (Iosipoi and Vakhrushev, 2022). That only
 * chooses the splits; leaves are fitted to the gradients of all outputs. */
#include <math.h>
#include <string.h>

#include "base/abandon.h"
#include "base/random.h"
#include "trees/booster.h"

enum {
    TILE_ROWS = 4096
};

static const double fixed_point_sum = 0x1p30;

struct gradient_sums {
    struct {
        double magnitude, squares, hessian;
        gradient_pair total;
    } channels[CHANNELS_MAX];
};

void gradients_place(struct booster *booster, struct arena_layout *layout) {
    const size_t rows = booster->binned.rows;
    booster->derivatives = arena_place(layout, size_mul(rows, booster->model->forest.outputs),
                                       sizeof(struct derivatives));
    booster->tile_sums =
        arena_place(layout, size_div_up(rows, TILE_ROWS), sizeof *booster->tile_sums);
}

struct gradient_round {
    struct booster *booster;
    uint64_t row_stream, sign_stream;
    float gradient_scales[CHANNELS_MAX], hessian_scales[CHANNELS_MAX];
};

static struct slice tile_rows(const struct booster *booster, size_t tile) {
    const size_t first = tile * TILE_ROWS;
    return (struct slice){first, size_min(booster->set.rows - first, TILE_ROWS)};
}

static void derive(const struct booster *booster, struct slice rows, size_t thread) {
    const struct tree_objective *objective = &booster->model->objective;
    const size_t outputs = objective->outputs;
    float *scores = (float *)(booster->scratch + thread * booster_scratch_size(booster));
    struct derivatives *out = booster->derivatives + rows.first * outputs;
    memcpy(scores, booster->scores + rows.first * outputs, rows.count * outputs * sizeof *scores);
    objective->type->derive(out, scores, booster->set.labels + rows.first, rows.count, objective,
                            booster->grower.kernels);
    for (size_t row = rows.first; row < rows.first + rows.count; row++) {
        const float weight = booster->set.weights[row];
        for (size_t k = 0; k < outputs; k++, out++)
            *out = (struct derivatives){weight * out->gradient, weight * out->hessian};
    }
}

static struct derivatives sketch(const struct derivatives *own, size_t outputs, uint64_t stream) {
    struct derivatives sum = {0};
    for (size_t first = 0; first < outputs; first += 64) {
        uint64_t signs = random_bits(stream, first);
        for (size_t k = first; k < size_min(first + 64, outputs); k++, signs >>= 1) {
            sum.gradient += (float)(2 * (int)(signs & 1) - 1) * own[k].gradient;
            sum.hessian += own[k].hessian;
        }
    }
    return sum;
}

/* Until they are rounded, a channel's values lie in its array of pairs. */
static void fill_channel(const struct gradient_round *round, size_t c, struct slice rows,
                         struct gradient_sums *sums) {
    const struct booster *booster = round->booster;
    const struct grower *grower = &booster->grower;
    const size_t outputs = booster->model->objective.outputs;
    const uint64_t signs = random_bits(round->sign_stream, c);
    double magnitude = 0, squares = 0, hessian = 0;
    for (size_t row = rows.first; row < rows.first + rows.count; row++) {
        const struct derivatives *own = booster->derivatives + row * outputs;
        const struct derivatives value =
            outputs > grower->channel_count ? sketch(own, outputs, signs) : own[c];
        memcpy(&grower->channels[c].pairs[row], &value, sizeof value);
        magnitude += fabsf(value.gradient);
        squares += (double)value.gradient * value.gradient;
        hessian += value.hessian;
    }
    sums->channels[c].magnitude = magnitude;
    sums->channels[c].squares = squares;
    sums->channels[c].hessian = hessian;
}

static void derive_tile(void *context, size_t tile, size_t thread) {
    const struct gradient_round *round = context;
    const struct booster *booster = round->booster;
    const struct slice rows = tile_rows(booster, tile);
    if (abandon_is_due())
        return;
    for (size_t done = 0; done < rows.count; done += TREE_BLOCK)
        derive(booster, (struct slice){rows.first + done, size_min(rows.count - done, TREE_BLOCK)},
               thread);
    for (size_t c = 0; c < booster->grower.channel_count; c++)
        fill_channel(round, c, rows, &booster->tile_sums[tile]);
}

/* A hessian is at least one unit, so that only a side without rows has none. */
static gradient_pair round_pair(struct derivatives value, float gradient_scale,
                                float hessian_scale) {
    const gradient_pair hessian = lrintf(value.hessian * hessian_scale);
    return lrintf(value.gradient * gradient_scale) * ((gradient_pair)1 << 32) +
           (hessian > 0 ? hessian : 1);
}

static void round_tile(void *context, size_t tile, size_t thread) {
    (void)thread;
    const struct gradient_round *round = context;
    const struct grower *grower = &round->booster->grower;
    const struct slice rows = tile_rows(round->booster, tile);
    const size_t end = rows.first + rows.count;
    const float fraction = (float)grower->settings->row_fraction;
    uint8_t *sampled = grower->sampled;
    for (size_t row = rows.first; sampled && row < end; row++)
        sampled[row] = random_uniform(round->row_stream, row) < fraction;
    for (size_t c = 0; c < grower->channel_count; c++) {
        const float gradient_scale = round->gradient_scales[c];
        const float hessian_scale = round->hessian_scales[c];
        gradient_pair *pairs = grower->channels[c].pairs, total = 0;
        for (size_t row = rows.first; row < end; row++) {
            struct derivatives value;
            memcpy(&value, &pairs[row], sizeof value);
            pairs[row] = round_pair(value, gradient_scale, hessian_scale);
            total += pairs[row] * (sampled ? sampled[row] : 1);
        }
        round->booster->tile_sums[tile].channels[c].total = total;
    }
}

/* Histograms do not count rows, so `min_leaf_rows` stands for so many rows of the mean hessian. */
static int32_t min_hessian(const struct booster *booster) {
    const double rows = (double)booster->model->settings.min_leaf_rows;
    const double share = (rows - 0.5) / (double)booster->set.rows;
    return rows > 1 ? (int32_t)(fixed_point_sum * fmin(share, 1)) + 1 : 1;
}

/* Returns what a split gains on average by chance, in the channel. */
static double choose_units(struct gradient_round *round, size_t c, size_t tiles) {
    static const double least_sum = 1e-12;
    struct booster *booster = round->booster;
    double magnitude = least_sum, squares = 0, hessian = least_sum;
    for (const struct gradient_sums *sums = booster->tile_sums; sums < booster->tile_sums + tiles;
         sums++) {
        magnitude += sums->channels[c].magnitude;
        squares += sums->channels[c].squares;
        hessian += sums->channels[c].hessian;
    }
    round->gradient_scales[c] = (float)(fixed_point_sum / magnitude);
    round->hessian_scales[c] = (float)(fixed_point_sum / hessian);
    booster->grower.channels[c].rule = (struct gain_rule){
        .gradient_unit = 1 / round->gradient_scales[c],
        .hessian_unit = 1 / round->hessian_scales[c],
        .l2 = (float)fmax(booster->model->settings.l2, L2_MIN),
        .min_hessian = min_hessian(booster),
    };
    return squares / hessian;
}

void gradients_prepare(struct booster *booster, uint64_t stream, struct team *team) {
    struct grower *grower = &booster->grower;
    struct gradient_round round = {booster, random_bits(stream, 0), random_bits(stream, 1)};
    const size_t tiles = size_div_up(booster->set.rows, TILE_ROWS);
    team_run(team, tiles, derive_tile, &round);
    if (abandon_has_begun())
        return;
    double chance = 0;
    for (size_t c = 0; c < grower->channel_count; c++)
        chance += choose_units(&round, c, tiles) / (double)grower->channel_count;
    grower->noise_scale = (float)(grower->settings->split_noise * sqrt(chance));
    team_run(team, tiles, round_tile, &round);
    for (size_t c = 0; c < grower->channel_count; c++)
        for (size_t tile = 0; tile < tiles; tile++)
            grower->channels[c].rule.total += booster->tile_sums[tile].channels[c].total;
}
