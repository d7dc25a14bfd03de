/* Planning an engine's cache. On the thread that plans the run. */
#include "train/recurrence.h"

#include "train/stage.h"

/* An epoch is rounded to whole steps, so even a single one may repeat a part of a batch. */
static bool trains_repeatedly(const struct stage *stage) {
    const size_t steps = stage->span->end - stage->span->begin;
    return stage->trains && steps > size_div_up(stage->train.count, stage_step_rows(stage));
}

static bool evaluates_repeatedly(const struct stage *stage) {
    const struct spec *run = stage->run;
    const struct span *span = stage->span;
    const bool is_last = stage->spec == &run->stages[run->stage_count - 1];
    if (run->job.mode != MODE_TRAIN_AND_EVAL)
        return false;
    /* One evaluation comes with the stage's last step. */
    return cadence_next(&span->evals, span->begin) < span->end ||
           (is_last && run->trainer.run_post_eval);
}

static struct slice take_numbers(struct recurrence *recurrence, size_t wanted, size_t capacity) {
    const size_t first = recurrence->cached, count = size_min(wanted, capacity - first);
    recurrence->cached += count;
    return (struct slice){first, count};
}

/* The sets for evaluation come first, since they are seldom read less often than once an epoch. */
size_t recurrence_plan(struct stage *stage, size_t room) {
    struct recurrence *recurrence = &stage->recurrence;
    const size_t example_bytes = stage->engine->needs.cache_bytes_per_example;
    if (example_bytes == 0)
        return 0;
    const size_t capacity = room / example_bytes;
    for (size_t i = 0; evaluates_repeatedly(stage) && i < stage->spec->data.eval_count; i++)
        recurrence->evals[i] =
            take_numbers(recurrence, stage_examples_evaluated(stage, &stage->evals[i]), capacity);
    if (trains_repeatedly(stage))
        recurrence->train = take_numbers(recurrence, stage->train.count, capacity);
    return recurrence->cached * example_bytes;
}
