/* A warm start whose file cannot be opened for a moment. */
#include <errno.h>

#include "data/cache.h"
#include "run/run.h"
#include "support.h"

TestSuite(warm_start, .timeout = 60, .init = scratch_enter, .fini = scratch_leave);

#define SPEC(seed, trainer)                                                                        \
    "{'seed': " seed ", 'data': {'train': {'path': 'rows.csv'}, 'target': 'y'},"                   \
    " 'trainer': {'train_steps': 1" trainer "}}"

struct outage {
    size_t opens, at;
};

static bool open_with_outage(void *context, const char *path, int *fd, struct error *error) {
    struct outage *outage = context;
    if (strstr(path, ".safetensors") && outage->opens++ == outage->at)
        return fail_errno(error, EMFILE, "cannot open %s", path);
    return file_opener.open(NULL, path, fd, error);
}

static void train_first(struct run_setup setup) {
    FILE *file = fopen("rows.csv", "w");
    fputs("x,y\n", file);
    for (int i = 0; i < 200; i++)
        fprintf(file, "%d.5,%c\n", i * 7 % 200, "ab"[i % 2]);
    fclose(file);
    json_t *spec = parse_json(SPEC("0", ""));
    setup.spec = spec;
    setup.model_dir = "first";
    setup.control = &(struct run_control){0};
    struct run_result result;
    struct error error;
    cr_assert(run_execute(&setup, &result, &error), "%s", error.message);
    json_decref(result.post_eval);
    json_decref(spec);
}

Test(warm_start, fails_or_has_the_same_plan_whichever_open_fails) {
    struct outage outage = {.at = SIZE_MAX};
    const struct opener opener = {open_with_outage, &outage, &cache_in_memory};
    json_t *spec =
        parse_json(SPEC("1", ", 'init_from': {'path': 'first/exports/model.safetensors'}"));
    const struct run_setup setup = {spec, "second", .opener = &opener, .max_threads = 1};
    train_first(setup);

    struct run_plan whole, plan;
    struct error error;
    cr_assert(run_plan(&setup, &whole, &error), "%s", error.message);
    const json_t *warnings = json_object_get(whole.summary, "warnings");
    cr_assert_eq(json_array_size(warnings), 1);
    for (size_t at = 0, opens = outage.opens; at < opens; at++) {
        outage = (struct outage){.at = at};
        if (!run_plan(&setup, &plan, &error)) {
            cr_expect(error.transient, "%s", error.message);
            continue;
        }
        cr_expect(json_equal(json_object_get(plan.summary, "warnings"), warnings), "open %zu", at);
        run_plan_done(&plan);
    }
    run_plan_done(&whole);
    json_decref(spec);
}
