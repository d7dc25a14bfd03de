/* A spec, planned as for a dry run, with synthetic data only. The resolved spec of one that is
 * accepted is accepted too, and has the same length. */
#include "base/json.h"
#include "spec/job_spec.h"
#include "support.h"
#include "sweep/sweep_plan.h"

static bool open_nothing(void *context, const char *path, int *fd, struct error *error) {
    (void)context;
    *fd = -1;
    return fail(error, ERROR_NOT_FOUND, "cannot open %s", path);
}

static bool plan_run(void *context, json_t *spec, size_t rung_count, struct run_plan *plan,
                     struct error *error) {
    (void)context;
    static const struct opener opener = {open_nothing};
    const struct run_setup setup = {.spec = spec,
                                    .model_dir = "no-such-run",
                                    .trial = {.rung_count = rung_count},
                                    .opener = &opener,
                                    .max_threads = 4};
    return run_plan(&setup, plan, error);
}

static bool plan_spec(json_t *spec, struct run_plan *plan, struct error *error) {
    struct job_spec job;
    if (!job_spec_read(&job, spec, error))
        return false;
    return job.sweep ? sweep_plan(spec, &(struct trial_planner){plan_run}, true, plan, error)
                     : plan_run(NULL, spec, 0, plan, error);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    json_t *spec = json_loadb((const char *)data, size, JSON_DECODE_ANY, NULL);
    struct run_plan plan = {0}, again = {0};
    struct error error = {0};
    if (spec && plan_spec(spec, &plan, &error))
        assert(plan_spec(plan.spec, &again, &error) && again.total_steps == plan.total_steps);
    else if (spec)
        fuzz_check_error(&error);
    run_plan_done(&again);
    run_plan_done(&plan);
    json_decref(spec);
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t max_size, unsigned seed) {
    return fuzz_mutate_json(data, size, max_size, seed);
}
