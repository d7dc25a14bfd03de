/* Laying out a run in steps. Any thread. */
#include "train/timeline.h"

#include <inttypes.h>
#include <math.h>

static uint64_t point(const struct cadence *cadence, uint64_t index) {
    return cadence->origin +
           (uint64_t)nearbyint((double)index / cadence->divisions * cadence->period);
}

uint64_t cadence_count(const struct cadence *cadence, uint64_t step) {
    if (cadence->period == 0 || step < cadence->origin)
        return 0;
    uint64_t count =
        (uint64_t)((double)(step - cadence->origin) / cadence->period * cadence->divisions);
    count -= count > 0;
    while (point(cadence, count + 1) <= step)
        count++;
    return count;
}

uint64_t cadence_next(const struct cadence *cadence, uint64_t step) {
    return cadence->period ? point(cadence, cadence_count(cadence, step) + 1) : UINT64_MAX;
}

bool cadence_hits(const struct cadence *cadence, uint64_t step) {
    return step > 0 && cadence_next(cadence, step - 1) == step;
}

uint64_t span_epoch(const struct span *span, uint64_t step) {
    return span->epochs_before + cadence_count(&span->epochs, step) + 1;
}

static bool plan_lengths(struct span *spans, const struct spec *spec, struct error *error) {
    uint64_t total = 0, end = 0;
    duration_steps(spec->trainer.train, &spans[0].timebase, &total);
    for (size_t i = 0; i < spec->stage_count; i++) {
        const struct stage_spec *stage = &spec->stages[i];
        struct timebase timebase = spans[i].timebase;
        timebase.total_steps = total;
        uint64_t length;
        if (!duration_steps(stage->length, &timebase, &length))
            return fail_key(error, stage->path.text, "train_percent",
                            "needs the length of the whole run, as trainer.train_steps");
        spans[i].begin = end;
        spans[i].end = end += length;
    }
    /* Fractions that add up to 1 may round to a few steps more. */
    struct span *last = &spans[spec->stage_count - 1];
    bool rounded_over = spec->stages[spec->stage_count - 1].length.unit == DURATION_PERCENT &&
                        end <= total + spec->stage_count / 2 && last->begin < total;
    if (total && total < end && !rounded_over)
        return fail_key(error, "trainer", duration_key("train", spec->trainer.train).text,
                        "is %" PRIu64 " steps, but the stages add up to %" PRIu64, total, end);
    last->end = total ? total : end;
    for (size_t i = 0; i < spec->stage_count; i++)
        spans[i].timebase.total_steps = spans[i].end - spans[i].begin;
    return true;
}

/* Epochs run on through a stage boundary, unless their length changes there. */
static void plan_epochs(struct span *span, const struct span *before) {
    span->epochs = (struct cadence){span->begin, fmax(span->timebase.steps_per_epoch, 1), 1};
    if (!before)
        return;
    bool same = before->epochs.period == span->epochs.period;
    span->epochs.origin = same ? before->epochs.origin : span->begin;
    span->epochs_before = same ? before->epochs_before : span_epoch(before, span->begin - 1);
}

static struct cadence every(struct duration interval, const struct span *span, uint64_t total,
                            struct cadence otherwise) {
    struct timebase timebase = span->timebase;
    timebase.total_steps = total;
    uint64_t steps;
    if (!duration_steps(interval, &timebase, &steps))
        return otherwise;
    bool absolute = interval.unit == DURATION_STEPS || interval.unit == DURATION_PERCENT;
    return (struct cadence){absolute ? 0 : span->epochs.origin, (double)steps, 1};
}

static bool plan_intervals(struct span *span, const struct trainer_spec *trainer, uint64_t total,
                           struct error *error) {
    struct cadence in_epochs = span->epochs;
    in_epochs.divisions = fmax((double)trainer->evals_per_epoch, 1);
    if (in_epochs.divisions > in_epochs.period)
        return fail_key(error, "trainer", "evals_per_epoch",
                        "is %zu, but an epoch has only %g steps", trainer->evals_per_epoch,
                        in_epochs.period);
    span->evals = every(trainer->eval_every, span, total, in_epochs);
    span->checkpoints = every(trainer->checkpoint_every, span, total, span->evals);
    span->keeps = every(trainer->keep_every, span, total, (struct cadence){0});
    return true;
}

static json_t *whole_if_possible(double value) {
    return value == floor(value) ? json_integer((json_int_t)value) : json_real(value);
}

/* A default is left out of the spec if it differs between stages, or is no whole number of steps.
 */
static void write_defaults(const struct spec *spec, const struct span *span) {
    const struct trainer_spec *trainer = &spec->trainer;
    if (!trainer->steps_per_epoch && !spec->staged)
        json_object_set_new(trainer->json, "steps_per_epoch",
                            whole_if_possible(span->timebase.steps_per_epoch));
    if (trainer->checkpoint_every.unit)
        return;
    if (trainer->eval_every.unit)
        json_object_set_new(trainer->json,
                            duration_key("checkpoint_every", trainer->eval_every).text,
                            whole_if_possible(trainer->eval_every.amount));
    else if (!spec->staged && fmod(span->evals.period, span->evals.divisions) == 0)
        json_object_set_new(trainer->json, "checkpoint_every_steps",
                            whole_if_possible(span->evals.period / span->evals.divisions));
}

bool timeline_plan(struct span *spans, struct spec *spec, const size_t *examples,
                   struct error *error) {
    for (size_t i = 0; i < spec->stage_count; i++) {
        const struct stage_spec *stage = &spec->stages[i];
        size_t batch_size =
            stage->engine.type->steps_over_whole_set ? examples[i] : stage->data.batch_size;
        double given = spec->trainer.steps_per_epoch;
        spans[i] = (struct span){
            .timebase = {batch_size, given ? given : (double)examples[i] / (double)batch_size},
        };
    }
    if (!plan_lengths(spans, spec, error))
        return false;
    for (size_t i = 0; i < spec->stage_count; i++) {
        plan_epochs(&spans[i], i ? &spans[i - 1] : NULL);
        if (!plan_intervals(&spans[i], &spec->trainer, spans[spec->stage_count - 1].end, error))
            return false;
    }
    write_defaults(spec, spans);
    return true;
}
