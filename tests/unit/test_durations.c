/* Durations, schedules and the loss scale, against values worked out from their formulas. */
#include <math.h>

#include "base/memory.h"
#include "optim/loss_scale.h"
#include "optim/schedule.h"
#include "support.h"
#include "train/timeline.h"

TestSuite(durations, .timeout = 60);

/* Reads `name` with any ending from the JSON, and converts it. */
static bool steps_of(const char *name, const char *json, double examples, size_t batch_size,
                     uint64_t total, uint64_t *steps) {
    json_t *object = parse_json("%s", json);
    struct duration duration = {0};
    struct error error;
    cr_assert(keys_read_one(object, "", &(struct key){name, KEY_DURATION}, &duration, &error));
    json_decref(object);
    struct timebase timebase = {batch_size, batch_size ? examples / (double)batch_size : 0, total};
    return duration_steps(duration, &timebase, steps);
}

Test(durations, each_unit_converts_and_a_missing_entry_keeps_its_default) {
    static const struct {
        const char *json;
        double examples;
        size_t batch_size;
        uint64_t total, expected;
    } cases[] = {
        {"{'foo_steps': 3}", 1000, 0, 0, 3},     {"{'foo_epochs': 3}", 1000, 100, 0, 30},
        {"{'foo_examples': 300}", 0, 100, 0, 3}, {"{'foo_percent': 0.3}", 0, 0, 10, 3},
        {"{'foo_steps': 3}", 1001, 0, 0, 3},     {"{'foo_epochs': 3}", 1001, 100, 0, 30},
        {"{'foo_examples': 300}", 0, 101, 0, 3}, {"{'foo_percent': 0.3}", 0, 0, 11, 3},
        {"{'foo_examples': 25}", 0, 10, 0, 2},   {"{'foo_examples': 35}", 0, 10, 0, 4},
        {"{'foo_examples': 1}", 0, 100, 0, 1},   {"{'foo_epochs': 0}", 1000, 10, 0, 0},
        {"{'foo_epochs': 5e-324}", 1, 9, 0, 1},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        uint64_t steps = 1234;
        cr_expect_not(steps_of("bar", cases[i].json, cases[i].examples, cases[i].batch_size,
                               cases[i].total, &steps));
        cr_expect_eq(steps, 1234);
        cr_expect(steps_of("foo", cases[i].json, cases[i].examples, cases[i].batch_size,
                           cases[i].total, &steps));
        cr_expect_eq(steps, cases[i].expected, "%s", cases[i].json);
    }
}

Test(durations, a_unit_that_is_not_known_keeps_the_default) {
    uint64_t steps = 7;
    cr_expect_not(steps_of("foo", "{'foo_epochs': 3}", 0, 100, 10, &steps));
    cr_expect_not(steps_of("foo", "{'foo_percent': 0.5}", 1000, 100, 0, &steps));
    cr_expect_eq(steps, 7);
}

static double rate_at(json_t *object, double learning_rate, struct timebase timebase,
                      uint64_t step) {
    struct schedule schedule;
    struct error error;
    cr_assert(schedule_read(&schedule, object, "schedule", &error) &&
                  schedule_build(&schedule, &timebase, &error),
              "%s", error.message);
    json_decref(object);
    return schedule_rate(&schedule, learning_rate, step);
}

Test(durations, schedules_with_warmup_cooldown_and_batch_scaling) {
    static const struct {
        const char *keys;
        uint64_t step;
        double expected;
    } cases[] = {
        {"'type': 'linear'", 13, 0.5},
        {"'type': 'polynomial', 'end': 0.1, 'power': 2", 13, 0.325},
        {"'type': 'cosine'", 13, 0.5},
        {"'type': 'rsqrt', 'timescale_steps': 1", 13, 0.3333333},
        {"'type': 'stair', 'boundaries_steps': [10], 'mults': [0.5]", 5, 1},
        {"'type': 'stair', 'boundaries_steps': [10], 'mults': [0.5]", 10, 0.5},
        {"'type': 'rsqrt', 'timescale_steps': 1", 3, 0.6},
        {"'type': 'rsqrt', 'timescale_steps': 1", 20, 0.05},
        {"'type': 'stair', 'boundaries_epochs': [1, 2], 'mults': [0.5, 0.2]", 14, 0.2},
        {"'type': 'cosine', 'end': 0.25, 'decay_examples': 2048", 15, 0.25},
        {"'type': 'constant'", 0, 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        json_t *object = parse_json("{%s, 'warmup_steps': 5, 'cooldown_steps': 5, "
                                    "'scale_with_batch_size': true}",
                                    cases[i].keys);
        double rate = rate_at(object, 0.5, (struct timebase){512, 7, 21}, cases[i].step);
        cr_expect(fabs(rate - cases[i].expected) < 5e-8, "%s gives %g", cases[i].keys, rate);
    }
}

Test(durations, polynomial_warmup_rises_to_the_decayed_rate) {
    static const double thousandths[] = {4, 4, 8, 7, 6, 5, 4, 3, 2, 1, 0, 0};
    for (size_t step = 0; step < COUNT_OF(thousandths); step++) {
        json_t *object = parse_json("{'type': 'polynomial', 'decay_steps': 10, 'warmup_steps': 2, "
                                    "'warmup_type': 'polynomial'}");
        double rate = rate_at(object, 0.01, (struct timebase){2, 5, 12}, step);
        cr_expect(fabs(rate - thousandths[step] / 1000) < 1e-12, "step %zu: %g", step, rate);
    }
}

Test(durations, every_epoch_ends_on_an_evaluation_however_it_divides) {
    for (unsigned examples = 100; examples < 200; examples++) {
        struct cadence epochs = {3, examples / 7.0, 1},
                       evals = {3, examples / 7.0, examples % 13 + 1};
        for (uint64_t step = 0; step < 300; step++)
            if (cadence_hits(&epochs, step))
                cr_assert(cadence_hits(&evals, step) &&
                          cadence_count(&evals, step) ==
                              cadence_count(&epochs, step) * (examples % 13 + 1));
        cr_assert_eq(cadence_next(&epochs, examples), 3 + examples);
    }
}

Test(durations, the_loss_scale_doubles_halves_and_stays_in_range) {
    struct loss_scale scale = {LOSS_SCALE_FIRST};
    for (int i = 0; i < 1999; i++)
        loss_scale_adjust(&scale, true);
    cr_expect_eq(scale.factor, 32768);
    loss_scale_adjust(&scale, true);
    cr_expect_eq(scale.factor, 65536);
    loss_scale_adjust(&scale, true);
    loss_scale_adjust(&scale, false);
    cr_expect(scale.factor == 32768 && scale.finite_steps == 0);
    for (int i = 0; i < 20; i++)
        loss_scale_adjust(&scale, false);
    cr_expect_eq(scale.factor, 1);

    scale = (struct loss_scale){0x1p127F, 1999};
    loss_scale_adjust(&scale, true);
    cr_expect_eq(scale.factor, 0x1p127F);
}
