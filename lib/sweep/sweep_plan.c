/* A probe is the plan of one point. Each costs as much as a dry run, so a probe tests a value of
 * every parameter at once, and only the values of one that fails are tried alone. On the thread
 * that plans. */
#include "sweep/sweep_plan.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/json_path.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/warnings.h"
#include "sweep/halving.h"
#include "sweep/search.h"
#include "sweep/yardstick.h"

enum {
    BASE_DRAWS = 16,   /* in search of one point that works */
    COMPANY_DRAWS = 4, /* in search of other values with which a doubtful one works */
    ESTIMATE_DRAWS = 8,
};

struct sweep_check {
    json_t *spec;
    struct sweep_spec sweep;
    const struct trial_planner *planner;
    json_t *base;         /* the values of a point that works */
    struct run_plan plan; /* of that point */
    json_t *warnings;
    json_t *differences; /* the names in which some probe's yardstick differs from the base's */
    json_t *widest;      /* the yardstick with the most examples */
};

static bool plan_point(const struct sweep_check *check, const double *point, struct run_plan *plan,
                       struct error *error) {
    json_t *spec;
    const bool ok = sweep_make_trial(&check->sweep, point, &spec, error) &&
                    check->planner->plan(check->planner->context, spec,
                                         halving_count_rungs(&check->sweep), plan, error);
    json_decref(spec);
    if (!ok)
        run_plan_done(plan);
    return ok;
}

static void compare_with_base(struct sweep_check *check, const struct run_plan *plan) {
    json_t *own = yardstick_of(plan, check->sweep.metric);
    json_t *base = yardstick_of(&check->plan, check->sweep.metric);
    yardstick_compare(check->differences, own, base);
    if (yardstick_examples(own) > yardstick_examples(check->widest)) {
        json_decref(check->widest);
        check->widest = json_incref(own);
    }
    json_decref(base);
    json_decref(own);
}

static bool probe(struct sweep_check *check, const double *point, struct error *error) {
    struct run_plan plan = {0};
    const bool ok = plan_point(check, point, &plan, error);
    if (ok)
        compare_with_base(check, &plan);
    run_plan_done(&plan);
    return ok;
}

static bool read_again(struct sweep_check *check, struct error *error) {
    sweep_spec_done(&check->sweep);
    return sweep_spec_read(&check->sweep, check->spec, error);
}

/* Attributes an error about the key `error->param` to the parameter that has set it. */
static bool fail_for(const struct sweep_parameter *parameter, struct error *error) {
    const char *rest = text_after(error->message, key_path("%s: ", parameter->path).text);
    if (rest)
        memmove(error->message, rest, strlen(rest) + 1);
    return fail_at(error, parameter_place(parameter).text, "");
}

static bool is_about(const struct error *error, const struct sweep_parameter *parameter) {
    return *error->param && json_paths_overlap(error->param, parameter->path);
}

/* A point that works */

static bool find_base(struct sweep_check *check, struct error *error) {
    const struct sweep_spec *sweep = &check->sweep;
    double point[SWEEP_PARAMETERS_MAX];
    run_plan_done(&check->plan);
    for (size_t draw = BASE_DRAWS; draw-- > 0;) {
        search_draw(point, sweep, draw);
        if (plan_point(check, point, &check->plan, error)) {
            json_decref(check->base);
            check->base = sweep_describe_point(sweep, point);
            return true;
        }
        if (error_may_pass(error))
            return false;
    }
    for (size_t i = 0; i < sweep->parameter_count; i++)
        if (error->is_refused_key && is_about(error, &sweep->parameters[i]))
            return fail_for(&sweep->parameters[i], error);
    return false;
}

static bool take_aim(struct sweep_check *check, struct error *error) {
    const json_t *best = json_path_get(check->plan.spec, "trainer.best");
    if (best)
        return json_path_set(check->spec, "trainer.best", json_deep_copy(best), error) &&
               read_again(check, error);
    error_set_key(error, "", "sweep", "needs evaluations to compare its trials by");
    return fail_hint(error, "give data.eval or data.evals");
}

/* Whole numbers */

/* {"min": 0, "max": 1} is two values for a depth, and all in between for a dropout. So a range with
 * whole ends is taken for whole until a fraction is seen to work. */
static bool may_be_whole(const struct sweep_parameter *range) {
    return !json_object_get(range->json, "values") && !json_object_get(range->json, "integer") &&
           range->min == floor(range->min) && range->max == floor(range->max);
}

static bool try_fraction(struct sweep_check *check, size_t index, struct error *error) {
    struct sweep_parameter *range = &check->sweep.parameters[index];
    const struct sweep_parameter whole = *range;
    double point[SWEEP_PARAMETERS_MAX];
    range->values = NULL;
    range->integer = false;
    sweep_read_point(&check->sweep, check->base, point);
    point[index] += point[index] < range->max ? 0.5 : -0.5;
    const bool works = probe(check, point, error);
    *range = whole;
    json_object_set_new(range->json, "integer", json_boolean(!works));
    return works || !error_may_pass(error);
}

static bool resolve(struct sweep_check *check, struct error *error) {
    bool is_open[SWEEP_PARAMETERS_MAX] = {false};
    const size_t count = check->sweep.parameter_count;
    for (size_t i = 0; i < count; i++) {
        const struct sweep_parameter *parameter = &check->sweep.parameters[i];
        if ((is_open[i] = may_be_whole(parameter)))
            json_object_set_new(parameter->json, "integer", json_true());
    }
    if (!read_again(check, error) || !find_base(check, error) || !take_aim(check, error))
        return false;
    for (size_t i = 0; i < count; i++)
        if (is_open[i] && !try_fraction(check, i, error))
            return false;
    if (!read_again(check, error))
        return false;
    json_object_set_new(json_object_get(check->spec, "sweep"), "trials",
                        json_size(check->sweep.trials));
    return true;
}

/* Every value */

static size_t count_probed(const struct sweep_parameter *parameter) {
    return parameter->values ? json_array_size(parameter->values) : 2;
}

static double probed_coordinate(const struct sweep_parameter *parameter, size_t index) {
    return parameter->values ? (double)index : index ? parameter->max : parameter->min;
}

static void warn_of_value(const struct sweep_check *check, size_t index, const double *point,
                          const struct error *error) {
    const struct sweep_parameter *parameter = &check->sweep.parameters[index];
    json_t *values = sweep_describe_point(&check->sweep, point);
    char *value = json_print(json_object_get(values, parameter->path), false);
    warnings_add(check->warnings, "%s: trials with %.200s are likely to fail: %s",
                 parameter_place(parameter).text, value, error->message);
    free(value);
    json_decref(values);
}

static bool check_alone(struct sweep_check *check, size_t index, double coordinate,
                        struct error *error) {
    const struct sweep_parameter *parameter = &check->sweep.parameters[index];
    double point[SWEEP_PARAMETERS_MAX];
    for (size_t draw = COMPANY_DRAWS + 1; draw-- > 0;) {
        if (draw > 0)
            search_draw(point, &check->sweep, draw);
        else
            sweep_read_point(&check->sweep, check->base, point);
        point[index] = coordinate;
        if (probe(check, point, error))
            return true;
        if (error_may_pass(error))
            return false;
    }
    const bool is_unreadable = error->code != ERROR_BAD_SPEC && error->code != ERROR_NO_MEMORY;
    if (is_about(error, parameter) && (error->is_refused_key || is_unreadable))
        return fail_for(parameter, error);
    warn_of_value(check, index, point, error);
    return true;
}

static bool check_values(struct sweep_check *check, struct error *error) {
    const struct sweep_spec *sweep = &check->sweep;
    size_t rounds = 0;
    for (size_t i = 0; i < sweep->parameter_count; i++)
        rounds = size_max(rounds, count_probed(&sweep->parameters[i]));
    for (size_t round = 0; round < rounds; round++) {
        double point[SWEEP_PARAMETERS_MAX];
        sweep_read_point(sweep, check->base, point);
        for (size_t i = 0; i < sweep->parameter_count; i++)
            if (round < count_probed(&sweep->parameters[i]))
                point[i] = probed_coordinate(&sweep->parameters[i], round);
        if (probe(check, point, error))
            continue;
        for (size_t i = 0; i < sweep->parameter_count; i++)
            if (round < count_probed(&sweep->parameters[i]) &&
                !check_alone(check, i, point[i], error))
                return false;
    }
    return true;
}

/* One yardstick */

static bool is_swept(const struct sweep_spec *sweep, const char *path) {
    for (size_t i = 0; i < sweep->parameter_count; i++)
        if (json_paths_overlap(sweep->parameters[i].path, path))
            return true;
    return false;
}

/* Where the trials' defaults would hold out different examples, all get the largest such set. */
static bool share_evaluation(struct sweep_check *check, struct error *error) {
    json_t *widest = json_object_get(check->widest, "data.eval");
    if (!json_object_get(check->differences, "data.eval") || !json_is_object(widest) ||
        json_path_get(check->spec, "data.eval") || is_swept(&check->sweep, "data.eval") ||
        is_swept(&check->sweep, "model.folds"))
        return true;
    char *text = json_print(widest, false);
    json_array_clear(check->warnings);
    warnings_add(check->warnings,
                 "data.eval: its default differs among the trials, so all are given %s", text);
    free(text);
    json_object_clear(check->differences);
    return json_path_set(check->spec, "data.eval", json_deep_copy(widest), error) &&
           find_base(check, error) && check_values(check, error);
}

/* Warnings */

static void warn_of_differences(const struct sweep_check *check) {
    char names[256] = "";
    const char *name;
    const json_t *unused;
    json_object_foreach(check->differences, name, unused) {
        text_append(names, sizeof names, "%s%s", *names ? ", " : "", name);
    }
    if (*names)
        warnings_add(check->warnings,
                     "sweep: %s may not mean the same in all trials, so the winner may only have "
                     "had the easiest task. They differ in: %s",
                     check->sweep.metric, names);
}

static void add_warnings(const struct sweep_check *check) {
    const struct sweep_spec *sweep = &check->sweep;
    warn_of_differences(check);
    if (sweep->trials < sweep->given_trials)
        warnings_add(check->warnings,
                     "sweep.trials: is %zu, but the parameters make only %zu different trials",
                     sweep->given_trials, sweep->trials);
    bool has_rungs = false;
    for (size_t i = 0; i < RUNGS_MAX; i++)
        has_rungs |= check->plan.rung_steps[i] > 0;
    if (sweep->prune && !has_rungs)
        warnings_add(check->warnings,
                     "sweep.prune: a trial makes no evaluation between a third of its length and "
                     "its end, so it cannot be pruned; set trainer.eval_every_percent to 0.1");
}

/* The estimate */

/* The share of its steps that a trial takes on average, if the trials come in no order of merit. */
static double share_taken(const struct run_plan *plan, size_t trials) {
    double steps = 0, left = (double)trials;
    uint64_t from = 0;
    for (size_t rung = 0; rung < RUNGS_MAX; rung++) {
        if (!plan->rung_steps[rung])
            continue;
        steps += left * (double)(plan->rung_steps[rung] - from);
        from = plan->rung_steps[rung];
        double passing = 0;
        for (size_t arrived = 1; (double)arrived < left + 0.5; arrived++)
            passing += (double)size_max(arrived / HALVING_FACTOR, 1) / (double)arrived;
        left = passing;
    }
    steps += left * (double)(plan->total_steps - from);
    return steps / (double)trials / (double)plan->total_steps;
}

struct sweep_work {
    double plans, full_steps, steps, seconds;
    size_t memory_bytes;
};

static void add_work(struct sweep_work *work, const struct run_plan *plan, size_t trials) {
    const double share = share_taken(plan, trials);
    work->plans++;
    work->full_steps += (double)plan->total_steps;
    work->steps += share * (double)plan->total_steps;
    work->seconds +=
        share * json_measure_value(json_object_get(plan->summary, "estimated_seconds"));
    work->memory_bytes = size_max(work->memory_bytes, plan->memory_bytes);
}

static json_t *describe_rungs(const struct run_plan *plan) {
    json_t *steps = json_array();
    for (size_t i = 0; i < RUNGS_MAX; i++)
        if (plan->rung_steps[i])
            json_array_append_new(steps, json_size(plan->rung_steps[i]));
    return steps;
}

/* From a random sample of points, with which a random or TPE search also begins. */
static bool measure_work(const struct sweep_check *check, struct sweep_work *work,
                         struct error *error) {
    struct sweep_spec sampled = check->sweep;
    sampled.trials = size_min(sampled.trials, ESTIMATE_DRAWS);
    sampled.search = SEARCH_RANDOM;
    double points[ESTIMATE_DRAWS * SWEEP_PARAMETERS_MAX];
    for (size_t i = 0; i < sampled.trials; i++) {
        double *point = points + i * sampled.parameter_count;
        search_choose(point, &sampled, &(struct history){i, points});
        struct run_plan plan = {0};
        if (plan_point(check, point, &plan, error))
            add_work(work, &plan, check->sweep.trials);
        else if (error_may_pass(error))
            return false;
        run_plan_done(&plan);
    }
    if (work->plans == 0)
        add_work(work, &check->plan, check->sweep.trials);
    return true;
}

static bool add_estimate(const struct sweep_check *check, struct error *error) {
    struct sweep_work work = {0};
    if (!measure_work(check, &work, error))
        return false;
    const double scale = (double)check->sweep.trials / work.plans;
    json_object_set_new(
        check->plan.summary, "sweep",
        json_pack("{s:o, s:O, s:o, s:o, s:o, s:o, s:o}", "trials", json_size(check->sweep.trials),
                  "parameters", check->base, "rungs", describe_rungs(&check->plan), "total_steps",
                  json_size((size_t)fmin(round(work.full_steps * scale), 0x1p62)),
                  "estimated_steps", json_size((size_t)fmin(round(work.steps * scale), 0x1p62)),
                  "estimated_seconds", json_measure(work.seconds * scale), "memory_bytes",
                  json_size(work.memory_bytes)));
    return true;
}

bool sweep_plan(json_t *spec, const struct trial_planner *planner, bool estimates,
                struct run_plan *plan, struct error *error) {
    struct sweep_check check = {spec, .planner = planner, .warnings = json_array(),
                                .differences = json_object()};
    const bool ok = sweep_spec_read(&check.sweep, spec, error) && resolve(&check, error) &&
                    check_values(&check, error) && share_evaluation(&check, error) &&
                    (!estimates || add_estimate(&check, error));
    if (ok) {
        add_warnings(&check);
        json_t *summary = check.plan.summary;
        if (estimates)
            json_array_extend(check.warnings, json_object_get(summary, "warnings"));
        json_object_set(summary, "warnings", check.warnings);
        *plan = (struct run_plan){json_incref(spec), json_incref(summary), check.sweep.trials,
                                  .useful_threads = 1};
    }
    run_plan_done(&check.plan);
    json_decref(check.widest);
    json_decref(check.differences);
    json_decref(check.base);
    json_decref(check.warnings);
    sweep_spec_done(&check.sweep);
    return ok;
}
