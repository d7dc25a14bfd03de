/* Each density is a mixture, with a component for each of its trials and a broad one as a prior. A
 * component covers all parameters jointly, so it can follow those that depend on each other. Ranges
 * are mapped to [0, 1], where a component is a truncated normal.
 *
 * It is Optuna's sampler with changes that make it use each result better: a few more trials
 * count as good, the better of those weigh more and their prior less, and kernels may be narrower.
 * That makes up for choosing a trial before the last few have ended. Those are left out: to count
 * them as bad, as Optuna does, did worse on standard test functions. */
#include "sweep/tpe.h"

#include <math.h>
#include <stdlib.h>

#include "base/memory.h"
#include "base/random.h"

enum {
    GOOD_SHARE = 8, /* one trial in so many is good */
    GOOD_MAX = 25,
    RECENT_TRIALS = 25, /* of the bad ones, these have the full weight, and older ones less */
    RESOLUTION_MAX = 100,
};

/* No kernel is narrower than this over the number of kernels. */
static const double narrowest = 0.7;

/* A component's part for one parameter. */
struct parzen_kernel {
    double centre;    /* in [0, 1], or the index of a choice; NaN in the prior of a choice */
    double deviation; /* the rest is for a range */
    double log_mass;  /* of the part within [0, 1] */
};

struct mixture {
    const struct sweep_spec *sweep;
    size_t count;                  /* of components; the last is the prior */
    double *weights;               /* [count], adding up to 1 */
    struct parzen_kernel *kernels; /* [parameter_count][count] */
};

struct sorted_number {
    double value;
    size_t index;
};

static int compare_numbers(const void *a, const void *b) {
    const struct sorted_number *x = a, *y = b;
    return x->value != y->value ? (x->value > y->value) - (x->value < y->value)
                                : (x->index > y->index) - (x->index < y->index);
}

static double normal_mass(const struct parzen_kernel *kernel, double from, double to) {
    const double scale = M_SQRT1_2 / kernel->deviation;
    return (erf((to - kernel->centre) * scale) - erf((from - kernel->centre) * scale)) / 2;
}

/* Fitting */

/* A trial's kernel is as wide as the larger gap to its neighbours, or to the ends if it has none.
 */
static void fit_deviations(struct parzen_kernel *kernels, size_t count) {
    const size_t trials = count - 1;
    struct sorted_number *sorted = memory_new(count, sizeof *sorted);
    for (size_t i = 0; i < trials; i++)
        sorted[i] = (struct sorted_number){kernels[i].centre, i};
    qsort(sorted, trials, sizeof *sorted, compare_numbers);
    const double least = narrowest / (double)size_min(count + 1, RESOLUTION_MAX);
    for (size_t i = 0; i < trials; i++) {
        const double centre = sorted[i].value;
        const double below = i > 0 ? centre - sorted[i - 1].value : 0;
        const double above = i + 1 < trials ? sorted[i + 1].value - centre : 0;
        const double gap = trials > 1 ? fmax(below, above) : fmax(centre, 1 - centre);
        kernels[sorted[i].index].deviation = fmax(gap, least);
    }
    kernels[trials].deviation = 1;
    for (size_t i = 0; i < count; i++)
        kernels[i].log_mass = log(normal_mass(&kernels[i], 0, 1));
    free(sorted);
}

/* In both, the place after the last trial's is that of the prior. */
static double weigh_good(size_t place, size_t trials) {
    return place == trials ? 0.5 : 2 * (double)(trials - place) / (double)(trials + 1);
}

static double weigh_bad(size_t place, size_t trials) {
    const size_t older = trials - size_min(trials, RECENT_TRIALS);
    return place < older ? (double)(place + 1) / (double)(older + 1) : 1;
}

static void fit_weights(double *weights, size_t count, double (*weigh)(size_t, size_t)) {
    double sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += weights[i] = weigh(i, count - 1);
    for (size_t i = 0; i < count; i++)
        weights[i] /= sum;
}

/* Each of the `trials` has its number as its index. */
static struct mixture mixture_fit(const struct sweep_spec *sweep, const double *points,
                                  const struct sorted_number *trials, size_t trial_count,
                                  double (*weigh)(size_t place, size_t trials)) {
    const size_t count = trial_count + 1, width = sweep->parameter_count;
    const struct mixture mixture = {sweep, count, memory_new(count, sizeof *mixture.weights),
                                    memory_new(count * width, sizeof *mixture.kernels)};
    fit_weights(mixture.weights, count, weigh);
    for (size_t i = 0; i < width; i++) {
        const struct sweep_parameter *parameter = &sweep->parameters[i];
        struct parzen_kernel *kernels = mixture.kernels + i * count;
        for (size_t place = 0; place < trial_count; place++) {
            const double value = points[trials[place].index * width + i];
            kernels[place].centre = parameter->values ? value : range_to_unit(parameter, value);
        }
        kernels[trial_count].centre = parameter->values ? NAN : 0.5;
        if (!parameter->values)
            fit_deviations(kernels, count);
    }
    return mixture;
}

static void mixture_done(const struct mixture *mixture) {
    free(mixture->weights);
    free(mixture->kernels);
}

/* Densities */

/* Every choice has a share of 1 / components, and the kernel's own has 1 more. */
static double choice_probability(const struct parzen_kernel *kernel, double choice, size_t choices,
                                 size_t components) {
    const double share = 1 / (double)components;
    return (share + (kernel->centre == choice)) /
           (share * (double)choices + !isnan(kernel->centre));
}

/* Adds, for each component, the logarithm of its density at `value`, less a constant. */
static void add_log_densities(double *sums, const struct sweep_parameter *parameter,
                              const struct parzen_kernel *kernels, size_t count, double value) {
    const size_t choices = json_array_size(parameter->values);
    if (choices) {
        for (size_t i = 0; i < count; i++)
            sums[i] += log(choice_probability(&kernels[i], value, choices, count));
        return;
    }
    const double reach = parameter->integer ? 0.5 : 0;
    const double from = range_to_unit(parameter, value - reach);
    const double to = range_to_unit(parameter, value + reach);
    const bool is_wide = to - from > 1e-6; /* a difference of two erf loses the mass of less */
    for (size_t i = 0; i < count; i++) {
        const struct parzen_kernel *kernel = &kernels[i];
        const double z = (from - kernel->centre) / kernel->deviation;
        sums[i] +=
            is_wide ? log(normal_mass(kernel, from, to)) : -z * z / 2 - log(kernel->deviation);
        sums[i] -= kernel->log_mass;
    }
}

static double mixture_log_density(const struct mixture *mixture, const double *point) {
    const size_t count = mixture->count;
    double *sums = memory_new(count, sizeof *sums), highest = -INFINITY, total = 0;
    for (size_t i = 0; i < mixture->sweep->parameter_count; i++)
        add_log_densities(sums, &mixture->sweep->parameters[i], mixture->kernels + i * count, count,
                          point[i]);
    for (size_t i = 0; i < count; i++)
        highest = fmax(highest, sums[i]);
    for (size_t i = 0; i < count; i++)
        total += mixture->weights[i] * exp(sums[i] - highest);
    free(sums);
    return highest + log(total);
}

/* Drawing */

static double draw_unit(const struct parzen_kernel *kernel, uint64_t stream) {
    for (uint64_t at = 0;; at += 2) {
        const double radius = sqrt(-2 * log1p(-(double)random_uniform(stream, at)));
        const double angle = 2 * M_PI * random_uniform(stream, at + 1);
        const double unit = kernel->centre + kernel->deviation * radius * cos(angle);
        if (unit >= 0 && unit <= 1)
            return unit;
    }
}

static double draw_choice(const struct parzen_kernel *kernel, size_t choices, size_t components,
                          uint64_t stream) {
    double left = random_uniform(stream, 0);
    size_t choice = 0;
    while (choice + 1 < choices &&
           (left -= choice_probability(kernel, (double)choice, choices, components)) >= 0)
        choice++;
    return (double)choice;
}

static void mixture_draw(double *point, const struct mixture *mixture, uint64_t stream) {
    const struct sweep_spec *sweep = mixture->sweep;
    double left = random_uniform(stream, sweep->parameter_count);
    size_t component = 0;
    while (component + 1 < mixture->count && (left -= mixture->weights[component]) >= 0)
        component++;
    for (size_t i = 0; i < sweep->parameter_count; i++) {
        const struct sweep_parameter *parameter = &sweep->parameters[i];
        const struct parzen_kernel *kernel = &mixture->kernels[i * mixture->count + component];
        const uint64_t own = random_bits(stream, i);
        point[i] = parameter->values ? draw_choice(kernel, json_array_size(parameter->values),
                                                   mixture->count, own)
                                     : range_from_unit(parameter, draw_unit(kernel, own));
    }
}

/* Puts the good trials first, from the best on, and then the others from the oldest on. Returns how
 * many are good. One that has failed never is. */
static size_t split_trials(struct sorted_number *trials, const double *losses, size_t count) {
    for (size_t i = 0; i < count; i++)
        trials[i] = (struct sorted_number){losses[i], i};
    qsort(trials, count, sizeof *trials, compare_numbers);
    size_t good = size_min(size_div_up(count, GOOD_SHARE), GOOD_MAX);
    while (good > 0 && isinf(trials[good - 1].value))
        good--;
    for (size_t i = good; i < count; i++)
        trials[i].value = 0;
    qsort(trials + good, count - good, sizeof *trials, compare_numbers);
    return good;
}

void tpe_propose(struct tpe_candidate candidates[TPE_CANDIDATES], const struct sweep_spec *sweep,
                 const struct history *history, size_t ended, uint64_t stream) {
    struct sorted_number *trials = memory_new(ended, sizeof *trials);
    const size_t cut = split_trials(trials, history->losses, ended);
    const struct mixture good = mixture_fit(sweep, history->points, trials, cut, weigh_good);
    const struct mixture bad =
        mixture_fit(sweep, history->points, trials + cut, ended - cut, weigh_bad);
    for (size_t i = 0; i < TPE_CANDIDATES; i++) {
        double *point = candidates[i].point;
        mixture_draw(point, &good, random_bits(stream, i));
        candidates[i].promise =
            mixture_log_density(&good, point) - mixture_log_density(&bad, point);
    }
    mixture_done(&bad);
    mixture_done(&good);
    free(trials);
}
