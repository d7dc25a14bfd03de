/* What a run's owner can count on while a checkpoint is being written. */
#include <sched.h>

#include "checkpoint/model_dir.h"
#include "run/run.h"
#include "support.h"

TestSuite(saving, .timeout = 60, .init = scratch_enter, .fini = scratch_leave);

enum {
    SAVED_STEP = 10,
    LAST_STEP = 15
};

struct owner {
    struct run_control control;
    _Atomic uint64_t last_heard;
    size_t commits, announcements;
};

/* The first save is kept waiting until the run has made all its steps. If saving held up training,
 * that would never be. */
static bool commit(void *context, struct error *error) {
    (void)error;
    struct owner *owner = context;
    if (owner->commits++ > 0)
        return true;
    while (atomic_load(&owner->control.step) < LAST_STEP)
        sched_yield();
    cr_expect_not(file_exists(model_dir_checkpoint("run", SAVED_STEP).text));
    cr_expect_eq(atomic_load(&owner->last_heard), SAVED_STEP);
    return true;
}

static void on_event(void *context, const struct event *event) {
    struct owner *owner = context;
    cr_expect_geq(event->step, atomic_load(&owner->last_heard));
    atomic_store(&owner->last_heard, event->step);
    if (event->type == EVENT_CHECKPOINT) {
        cr_expect(file_exists(model_dir_checkpoint("run", event->step).text));
        owner->announcements++;
    }
}

Test(saving, training_goes_on_and_the_file_follows_the_commit) {
    struct owner owner = {0};
    json_t *spec = parse_json("{'data': {'train': {'examples': 640, 'shape': [4], 'classes': 2}},"
                              " 'model': {'layers': [{'type': 'dense', 'units': 2}]},"
                              " 'trainer': {'train_steps': %d, 'checkpoint_every_steps': %d,"
                              "             'steps_per_loop': 2}}",
                              LAST_STEP, SAVED_STEP);
    struct run_setup setup = {
        .spec = spec,
        .model_dir = "run",
        .opener = &file_opener,
        .max_threads = 1,
        .control = &owner.control,
        .listener = {on_event, commit, &owner},
    };
    struct run_result result;
    struct error error;
    cr_assert(run_execute(&setup, &result, &error), "%s", error.message);
    cr_expect(owner.announcements == 2 && owner.commits >= 2);
    json_decref(result.post_eval);
    json_decref(spec);
}
