/* Placing rungs on a run's timeline. Any thread. */
#include "train/rungs.h"

#include "base/memory.h"
#include "train/experiment.h"

/* A stage that evaluates at all does so at its end too. */
static uint64_t first_evaluation_from(const struct experiment *experiment, uint64_t step) {
    for (size_t i = 0; i < experiment->stage_count; i++) {
        const struct span *span = &experiment->spans[i];
        if (step <= span->end && experiment->spec->stages[i].data.eval_count)
            return size_min(cadence_next(&span->evals, size_max(step - 1, span->begin)), span->end);
    }
    return experiment_total_steps(experiment);
}

void rungs_place(uint64_t steps[RUNGS_MAX], size_t count, const struct experiment *experiment) {
    const uint64_t total = experiment_total_steps(experiment);
    uint64_t above = total, divisor = 1;
    for (size_t rung = RUNGS_MAX; rung-- > 0;) {
        divisor *= rung < count ? HALVING_FACTOR : 1;
        const uint64_t step = first_evaluation_from(experiment, size_max(total / divisor, 1));
        steps[rung] = step < above ? step : 0;
        above = step;
    }
}
