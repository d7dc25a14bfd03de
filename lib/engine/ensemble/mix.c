/* Greedy selection with replacement (Caruana et al., 2004): again and again, add the member that
 * gives the mean of those chosen the least loss. Logits are then calibrated, by a temperature for
 * many classes and by Platt's scale and shift for two. */
#include "engine/ensemble/mix.h"

#include <math.h>
#include <string.h>

#include "base/abandon.h"

enum {
    SELECTIONS = 16,
    SEARCH_STEPS = 10,
};

/* Outputs as own * a + other * b + shift. */
struct blend {
    const float *own, *other;
    float a, b, shift;
};

static double blend_loss(const struct scored_rows *rows, struct blend blend, size_t first,
                         size_t count, float *scratch) {
    const struct kernels *kernels = kernels_best();
    struct loss loss = *rows->loss;
    loss.label_smoothing = 0;
    double total = 0;
    for (size_t row = first; row < first + count && !abandon_is_due(); row++) {
        for (size_t k = 0, at = row * loss.outputs; k < loss.outputs; k++, at++)
            scratch[k] = blend.a * blend.own[at] + blend.b * blend.other[at] + blend.shift;
        total += (double)rows->weights[row] * loss.type->compute(scratch + loss.outputs, scratch,
                                                                 rows->labels + row * loss.labels,
                                                                 &loss, kernels);
    }
    return total;
}

double scored_rows_loss(const struct scored_rows *rows, const float *outputs, size_t first,
                        size_t count, float *scratch) {
    return blend_loss(rows, (struct blend){outputs, outputs, 1}, first, count, scratch);
}

/* Selection */

struct selection {
    const struct mix_search *search;
    size_t chosen; /* how many are in the search's `sum` */
    double losses[MEMBERS_MAX];
};

static void try_member(void *context, size_t member, size_t thread) {
    (void)thread;
    struct selection *selection = context;
    const struct mix_search *search = selection->search;
    const float share = 1 / (float)(selection->chosen + 1);
    const struct blend blend = {search->outputs[member], search->sum, share, share};
    selection->losses[member] =
        blend.own ? blend_loss(search->rows, blend, 0, search->rows->count,
                               search->scratch + 2 * member * search->rows->loss->outputs)
                  : INFINITY;
}

static void add_to_sum(const struct mix_search *search, size_t member, float factor) {
    for (size_t i = 0; i < search->rows->count * search->rows->loss->outputs; i++)
        search->sum[i] += factor * search->outputs[member][i];
}

static void clear_sum(const struct mix_search *search) {
    memset(search->sum, 0, search->rows->count * search->rows->loss->outputs * sizeof(float));
}

/* Keeps the best of the means along the way. */
static void select_members(float *weights, const struct mix_search *search, struct team *team) {
    struct selection selection = {search};
    size_t counts[MEMBERS_MAX] = {0};
    double least = INFINITY;
    clear_sum(search);
    while (selection.chosen < SELECTIONS) {
        team_run(team, search->member_count, try_member, &selection);
        size_t best = 0;
        for (size_t i = 1; i < search->member_count; i++)
            best =
                !search->outputs[best] || selection.losses[i] < selection.losses[best] ? i : best;
        add_to_sum(search, best, 1);
        counts[best]++;
        if (selection.chosen++ > 0 && !(selection.losses[best] < least))
            continue;
        least = selection.losses[best];
        for (size_t i = 0; i < search->member_count; i++)
            weights[i] = (float)counts[i] / (float)selection.chosen;
    }
}

/* Calibration. Logits are scaled about their mean, so that the scale and the shift hardly depend on
 * each other, and one search for each is enough. */

struct calibration_trial {
    const struct mix_search *search;
    float mean;
    double scale, shift;
};

static struct blend blend_of(const struct calibration_trial *trial) {
    const float *logits = trial->search->sum;
    return (struct blend){logits, logits, (float)trial->scale, 0,
                          (float)(trial->shift + (1 - trial->scale) * trial->mean)};
}

static double try_value(struct calibration_trial *trial, double *parameter, double value) {
    const struct mix_search *search = trial->search;
    *parameter = value;
    return blend_loss(search->rows, blend_of(trial), 0, search->rows->count, search->scratch);
}

/* A golden-section search for one of the trial's parameters, in which the loss is convex. */
static void search_between(struct calibration_trial *trial, double *parameter, double low,
                           double high) {
    static const double golden = 0.6180339887498949;
    double best = low + golden * (high - low), least = try_value(trial, parameter, best);
    for (size_t i = 0; i < SEARCH_STEPS; i++) {
        const double other = low + high - best, loss = try_value(trial, parameter, other);
        const double worse = loss < least ? best : other;
        best = loss < least ? other : best;
        least = fmin(loss, least);
        *(worse < best ? &low : &high) = worse;
    }
    *parameter = best;
}

static void calibrate(struct mix *mix, const struct mix_search *search) {
    const struct scored_rows *rows = search->rows;
    clear_sum(search);
    for (size_t i = 0; i < search->member_count; i++)
        if (mix->weights[i] > 0)
            add_to_sum(search, i, mix->weights[i]);
    const bool shifts = rows->loss->outputs == 1;
    double sum = 0;
    for (size_t row = 0; shifts && row < rows->count; row++)
        sum += search->sum[row];
    struct calibration_trial trial = {search, (float)(sum / (double)rows->count), 1, 0};
    search_between(&trial, &trial.scale, 0.5, 2);
    if (shifts)
        search_between(&trial, &trial.shift, -1, 1);
    mix->calibration.scale = blend_of(&trial).a;
    mix->calibration.shift = blend_of(&trial).shift;
}

void mix_choose(struct mix *mix, const struct mix_search *search, struct team *team) {
    *mix = (struct mix){.calibration.scale = 1};
    select_members(mix->weights, search, team);
    if (search->rows->loss->type->kind != OUTPUT_VALUES)
        calibrate(mix, search);
}
