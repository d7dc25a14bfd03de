/* An engine knows what a step and an example take, and the timeline how many of them there are. On
 * the thread that plans the run. */
#include "train/estimate.h"

#include <math.h>

/* One comes with the stage's last step, whatever the cadence. */
static double count_evaluations(const struct stage *stage) {
    const struct spec *run = stage->run;
    const struct span *span = stage->span;
    const bool is_last = stage->spec == &run->stages[run->stage_count - 1];
    uint64_t count = is_last && run->trainer.run_post_eval;
    if (run->job.mode == MODE_TRAIN_AND_EVAL)
        count += cadence_count(&span->evals, span->end - 1) -
                 cadence_count(&span->evals, span->begin) + 1;
    return (double)count;
}

/* Of `reads` spread evenly over a set, those that miss a cache with room for `cached` examples. */
static double count_misses(double reads, size_t examples, size_t cached) {
    const double cached_share = examples ? (double)cached / (double)examples : 0;
    return reads * (1 - cached_share) + fmin(reads * cached_share, (double)cached);
}

static double stage_seconds(const struct stage *stage, size_t threads) {
    const struct engine *engine = stage->engine;
    struct engine_times times;
    if (!engine->type->estimate || !engine->type->estimate(engine, threads, &times))
        return NAN;
    const double steps = (double)(stage->span->end - stage->span->begin);
    double evaluated = 0;
    double misses = count_misses(steps * (double)stage_step_rows(stage), stage->train.count,
                                 stage->recurrence.train.count);
    for (size_t i = 0; i < stage->spec->data.eval_count; i++) {
        const size_t examples = stage_examples_evaluated(stage, &stage->evals[i]);
        const double reads = count_evaluations(stage) * (double)examples;
        evaluated += reads;
        misses += count_misses(reads, examples, stage->recurrence.evals[i].count);
    }
    const double shared = evaluated * times.evaluation_seconds + misses * times.uncached_seconds;
    return steps * times.step_seconds + shared / (double)stage->partition.workers;
}

double estimate_seconds(const struct experiment *experiment, size_t max_threads) {
    const size_t share = size_max(max_threads / job_workers(&experiment->spec->job), 1);
    double seconds = 0;
    for (size_t i = 0; i < experiment->stage_count; i++)
        seconds += stage_seconds(&experiment->stages[i], size_min(share, experiment->threads));
    return seconds;
}
