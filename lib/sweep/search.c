/* Grid and random search, and when TPE takes over from the latter. */
#include "sweep/search.h"

#include <string.h>

#include "base/memory.h"
#include "base/random.h"
#include "sweep/tpe.h"

enum {
    RANDOM_TRIALS = 8, /* before TPE has enough to learn from */
    REDRAWS_MAX = 32,
    /* Unless the spec says otherwise, TPE lets one in so many trials be under way, within bounds.
     * The more trials have ended, the less it misses of those that have not. */
    CONCURRENCY_SHARE = 16,
    CONCURRENCY_LEAST = 4,
    CONCURRENCY_MOST = 64,
};

/* The parts of a trial's random stream. */
enum {
    STREAM_ORDER,
    STREAM_TPE,
    STREAM_DRAWS,
};

static uint64_t stream_of(const struct sweep_spec *sweep, size_t number, uint64_t part) {
    return random_bits(random_stream(sweep->seed, RANDOM_SWEEP, number), part);
}

static bool is_tried(const double *point, const struct sweep_spec *sweep,
                     const struct history *history) {
    const size_t width = sweep->parameter_count;
    for (size_t i = 0; i < history->count; i++)
        if (memcmp(point, history->points + i * width, width * sizeof *point) == 0)
            return true;
    return false;
}

/* The last parameter changes fastest. */
static void place_on_grid(double *point, const struct sweep_spec *sweep, size_t index) {
    for (size_t i = sweep->parameter_count; i-- > 0;) {
        const struct sweep_parameter *parameter = &sweep->parameters[i];
        const size_t count = parameter_count_values(parameter);
        point[i] = (double)(index % count) + (parameter->values ? 0 : parameter->min);
        index /= count;
    }
}

static void draw(double *point, const struct sweep_spec *sweep, uint64_t stream) {
    for (size_t i = 0; i < sweep->parameter_count; i++) {
        const struct sweep_parameter *parameter = &sweep->parameters[i];
        point[i] = parameter->values
                       ? (double)(random_bits(stream, i) % json_array_size(parameter->values))
                       : range_from_unit(parameter, random_uniform(stream, i));
    }
}

void search_draw(double *point, const struct sweep_spec *sweep, size_t index) {
    draw(point, sweep, stream_of(sweep, index, STREAM_DRAWS));
}

/* Where nearly all points are taken, it goes through them for one that is not. */
static void choose_at_random(double *point, const struct sweep_spec *sweep,
                             const struct history *history) {
    for (size_t i = 0; i < REDRAWS_MAX; i++) {
        draw(point, sweep, stream_of(sweep, history->count, STREAM_DRAWS + i));
        if (!is_tried(point, sweep, history))
            return;
    }
    const size_t count = sweep_count_points(sweep);
    const uint64_t order = stream_of(sweep, history->count, STREAM_ORDER);
    for (size_t i = 0; count < SIZE_MAX && is_tried(point, sweep, history); i++)
        place_on_grid(point, sweep, random_permute(order, i, count));
}

/* A part of a grid should cover all of it. And pruning judges a trial by those before it, which in
 * the grid's own order would all be from one corner. */
static void choose_on_grid(double *point, const struct sweep_spec *sweep,
                           const struct history *history) {
    if (sweep->prune || sweep->trials < sweep_count_points(sweep))
        choose_at_random(point, sweep, history);
    else
        place_on_grid(point, sweep, history->count);
}

static bool choose_by_tpe(double *point, const struct sweep_spec *sweep,
                          const struct history *history, size_t ended) {
    struct tpe_candidate candidates[TPE_CANDIDATES];
    tpe_propose(candidates, sweep, history, ended, stream_of(sweep, history->count, STREAM_TPE));
    const struct tpe_candidate *best = NULL;
    for (const struct tpe_candidate *one = candidates; one < candidates + TPE_CANDIDATES; one++)
        if ((!best || one->promise > best->promise) && !is_tried(one->point, sweep, history))
            best = one;
    if (best)
        memcpy(point, best->point, sweep->parameter_count * sizeof *point);
    return best != NULL;
}

size_t search_trials_needed(const struct sweep_spec *sweep, size_t number) {
    if (sweep->search != SEARCH_TPE || number < RANDOM_TRIALS)
        return 0;
    const size_t usual =
        size_min(size_max(number / CONCURRENCY_SHARE, CONCURRENCY_LEAST), CONCURRENCY_MOST);
    return number + 1 - size_min(sweep->concurrency ? sweep->concurrency : usual, number + 1);
}

void search_choose(double *point, const struct sweep_spec *sweep, const struct history *history) {
    const size_t ended = search_trials_needed(sweep, history->count);
    if (sweep->search == SEARCH_GRID)
        choose_on_grid(point, sweep, history);
    else if (ended == 0 || !choose_by_tpe(point, sweep, history, ended))
        choose_at_random(point, sweep, history);
}
