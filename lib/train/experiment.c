/* Planning a whole run. Any thread, one at a time. */
#include "train/experiment.h"

#include <stdlib.h>

#include "base/json.h"
#include "checkpoint/exports.h"
#include "device/gpus.h"
#include "params/weights.h"
#include "train/footprint.h"
#include "train/one_template.h"
#include "train/snapshot.h"
#include "train/stage_base.h"
#include "train/warm_start.h"

static bool plan_timeline(struct experiment *experiment, struct error *error) {
    size_t *examples = memory_new(experiment->stage_count, sizeof *examples);
    for (size_t i = 0; i < experiment->stage_count; i++)
        examples[i] = stage_trained_examples(&experiment->stages[i]);
    bool ok = timeline_plan(experiment->spans, experiment->spec, examples, error);
    free(examples);
    return ok;
}

static bool plan_transfers(struct experiment *experiment, struct error *error) {
    json_array_append_new(experiment->transfers, json_object());
    for (size_t i = 1; i < experiment->stage_count; i++) {
        const struct stage *stage = &experiment->stages[i];
        struct tree *inherited = stage_inheritance(stage, stage - 1, error);
        if (!inherited)
            return false;
        struct tree *weights = engine_weights(stage->engine);
        json_array_append_new(experiment->transfers, weights_describe_transfer(weights, inherited));
        tree_free(weights);
        tree_free(inherited);
    }
    return true;
}

static void warn_of_cutoff(const struct experiment *experiment) {
    const struct metric_list *metrics = &experiment->spec->metrics;
    size_t k = 0;
    for (size_t i = 0; i < metrics->count; i++)
        k = size_max(k, metrics->items[i].k);
    if (experiment->datasets.count)
        dataset_check_cutoff(experiment->datasets.items[0].dataset, k);
}

static bool check_planning_stop(const struct experiment *experiment, struct error *error) {
    const atomic_bool *stop = experiment->datasets.stop;
    return !stop || !atomic_load(stop) || fail(error, ERROR_STOPPED, "stopped while planning");
}

static bool open_stages(struct experiment *experiment, struct error *error) {
    for (size_t i = 0; i < experiment->stage_count; i++)
        if (!check_planning_stop(experiment, error) ||
            !stage_open(&experiment->stages[i], experiment->spec, i, &experiment->datasets, error))
            return false;
    warn_of_cutoff(experiment);
    return one_template_check(&experiment->datasets, error);
}

static bool plan_training(struct experiment *experiment, struct error *error) {
    const struct stage *last = &experiment->stages[experiment->stage_count - 1];
    return plan_timeline(experiment, error) &&
           exports_check(&experiment->spec->trainer, last->engine, error);
}

static bool plan_stages(struct experiment *experiment, struct collective *collective,
                        struct error *error) {
    for (size_t i = 0; i < experiment->stage_count; i++) {
        struct stage *stage = &experiment->stages[i];
        if (!check_planning_stop(experiment, error) ||
            !stage_plan(stage, &experiment->spans[i], experiment->threads, collective, error))
            return false;
        if (!stage->trains)
            continue;
        if (!stage_base_choose(stage, error))
            return false;
        experiment->snapshot_bytes =
            size_max(experiment->snapshot_bytes, snapshot_size_bytes(stage));
    }
    return true;
}

/* A run that goes on from a save has not opened the folder, and needs nothing of it. */
static bool plan_import(struct experiment *experiment, struct error *error) {
    const struct pretrained *pretrained = experiment->probe.pretrained;
    if (!pretrained || !pretrained->folder.directory)
        return true;
    const struct stage *stage = experiment->stages;
    experiment->import = weight_import_new(
        pretrained, stage_first_model(stage), dataset_preprocessor(stage_dataset(stage)),
        !stage->trains && !experiment->spec->trainer.init_from.path, experiment->datasets.warnings,
        error);
    return experiment->import != NULL;
}

static bool plan(struct experiment *experiment, struct collective *collective,
                 struct error *error) {
    if (!open_stages(experiment, error) || !plan_import(experiment, error) ||
        !plan_transfers(experiment, error))
        return false;
    if (mode_trains(experiment->spec->job.mode) && !plan_training(experiment, error))
        return false;
    if (!plan_stages(experiment, collective, error))
        return false;
    return holdouts_check_early(&experiment->datasets, experiment->stages, experiment->stage_count,
                                error) &&
           check_planning_stop(experiment, error);
}

static bool read_spec(struct experiment *experiment, const json_t *json,
                      const struct run_setup *setup, const struct checkpoint *checkpoint,
                      struct error *error) {
    json_t *completed = warm_start_complete(json, setup->opener);
    const struct data_facts *facts = &experiment->probe.facts;
    if (data_probe_run(&experiment->probe, completed, checkpoint, setup->extensions,
                       &experiment->datasets, error))
        experiment->spec =
            spec_new_for(completed, setup->extensions, facts->examples ? facts : NULL, error);
    json_decref(completed);
    const struct spec *spec = experiment->spec;
    if (!spec)
        return false;
    experiment->stage_count = spec->stage_count;
    experiment->stages = memory_new(spec->stage_count, sizeof(struct stage));
    experiment->spans = memory_new(spec->stage_count, sizeof(struct span));
    experiment->threads =
        size_min(spec->job.threads ? spec->job.threads : TEAM_MAX, setup->max_threads);
    return true;
}

static bool admit_planning(void *context, size_t bytes, struct error *error) {
    const struct run_admission *admission = context;
    return admission->admit(admission->context, &(struct run_need){bytes, bytes, true}, error);
}

/* A cache takes at most a quarter of what the run leaves of the budget, so that other such jobs, an
 * evaluator and predictions still find room. A stage's cache is freed before the next one's is
 * touched. */
static void plan_caches(struct experiment *experiment, size_t budget) {
    static const size_t room_without_budget = (size_t)1 << 30;
    const size_t needed = experiment->need.bytes;
    const size_t room = budget ? (budget - size_min(needed, budget)) / 4 : room_without_budget;
    size_t largest = 0;
    for (size_t i = 0; i < experiment->stage_count; i++)
        largest = size_max(largest, recurrence_plan(&experiment->stages[i], room));
    experiment->need.bytes += largest;
}

/* Returns whether any stage could. */
static bool save_memory(struct experiment *experiment) {
    bool saved = false;
    for (size_t i = 0; i < experiment->stage_count; i++) {
        struct engine *engine = experiment->stages[i].engine;
        saved |= engine->type->save_memory && engine->type->save_memory(engine);
    }
    if (saved)
        dataset_registry_warn(&experiment->datasets,
                              "to fit the memory budget, activations are computed again for the "
                              "backward pass. The weights are the same, and a step takes up to "
                              "half as long again");
    return saved;
}

static bool plan_measured(struct experiment *experiment, const json_t *json,
                          const struct run_setup *setup, const struct checkpoint *checkpoint,
                          struct error *error) {
    struct run_admission admission = setup->admission;
    struct meter meter = {.ask = admission.admit ? admit_planning : NULL,
                          .context = &admission,
                          .stop = run_setup_stop(setup)};
    meter_start(&meter);
    bool ok = read_spec(experiment, json, setup, checkpoint, error) &&
              plan(experiment, setup->collective, error);
    if (ok)
        experiment->need = footprint_of(experiment, &meter);
    if (ok && setup->memory_budget && experiment->need.bytes > setup->memory_budget &&
        save_memory(experiment))
        experiment->need = footprint_of(experiment, &meter);
    if (!meter_stop(&meter, error) || !ok)
        return false;
    if (experiment->need.bytes >= SIZE_MAX / 2)
        return fail_key(error, "", "model", "needs more memory than any machine has");
    if (experiment_device_bytes(experiment)) {
        if (!gpus_check_memory(experiment_device_bytes(experiment), error))
            return false;
        experiment->need.bytes += GPU_PROCESS_HOST_BYTES;
    }
    plan_caches(experiment, setup->memory_budget);
    return !admission.admit || admission.admit(admission.context, &experiment->need, error);
}

static struct experiment *create(const json_t *json, const struct run_setup *setup,
                                 const struct checkpoint *checkpoint,
                                 const struct checkpoint_place *place, struct error *error) {
    struct experiment *experiment = memory_new(1, sizeof *experiment);
    *experiment = (struct experiment){
        .probe.place = place,
        .datasets = {.opener = setup->opener, .stop = run_setup_stop(setup)},
        .transfers = json_array(),
    };
    if (plan_measured(experiment, json, setup, checkpoint, error))
        return experiment;
    experiment_free(experiment);
    return NULL;
}

struct experiment *experiment_new(const json_t *json, const struct run_setup *setup,
                                  const struct checkpoint *checkpoint, struct error *error) {
    return create(json, setup, checkpoint, NULL, error);
}

struct experiment *experiment_new_for_checkpoint(const json_t *json, const struct run_setup *setup,
                                                 const struct checkpoint_place *place,
                                                 struct error *error) {
    return create(json, setup, NULL, place, error);
}

void experiment_free(struct experiment *experiment) {
    if (!experiment)
        return;
    weight_import_free(experiment->import);
    for (size_t i = 0; i < experiment->stage_count; i++)
        stage_done(&experiment->stages[i]);
    dataset_registry_done(&experiment->datasets);
    data_probe_done(&experiment->probe);
    spec_free(experiment->spec);
    json_decref(experiment->transfers);
    free(experiment->stages);
    free(experiment->spans);
    free(experiment);
}

bool experiment_load(struct experiment *experiment, struct team *team, const atomic_bool *stop,
                     struct error *error) {
    if (!dataset_registry_load(&experiment->datasets, team, stop, error))
        return false;
    for (size_t i = 0; i < experiment->stage_count; i++)
        if (!stage_check_labels(&experiment->stages[i], error))
            return false;
    return holdouts_check(&experiment->datasets, experiment->stages, experiment->stage_count,
                          error);
}

size_t experiment_memory_bytes(const struct experiment *experiment) {
    return experiment->need.bytes;
}

/* A stage is freed only once the next has taken its weights. */
size_t experiment_device_bytes(const struct experiment *experiment) {
    size_t most = 0, before = 0;
    for (size_t i = 0; i < experiment->stage_count; i++) {
        const size_t own = experiment->stages[i].engine->needs.device_bytes;
        most = size_max(most, size_add(before, own));
        before = own;
    }
    return most ? size_add(most, GPU_PROCESS_BYTES) : 0;
}

size_t experiment_useful_threads(const struct experiment *experiment) {
    size_t threads = 1;
    for (size_t i = 0; i < experiment->stage_count; i++)
        threads = size_max(threads, experiment->stages[i].engine->needs.useful_threads);
    return threads;
}

static struct warm_start *open_warm_start(const struct experiment *experiment,
                                          struct error *error) {
    struct warm_start *start =
        warm_start_open(&experiment->spec->trainer.init_from, experiment->stages,
                        experiment->datasets.opener, error);
    if (start)
        warm_start_warn(start, &experiment->datasets);
    return start;
}

bool experiment_plan_warm_start(struct experiment *experiment, struct error *error) {
    if (!experiment->spec->trainer.init_from.path)
        return true;
    struct warm_start *start = open_warm_start(experiment, error);
    if (!start)
        return false;
    json_array_set_new(experiment->transfers, 0, warm_start_describe(start));
    warm_start_close(start);
    return true;
}

static bool load_warm_start(const struct experiment *experiment, struct error *error) {
    struct warm_start *start = open_warm_start(experiment, error);
    bool ok = start && warm_start_load(start, error);
    warm_start_close(start);
    return ok;
}

bool experiment_initialise(const struct experiment *experiment, struct team *team,
                           struct error *error) {
    struct engine *engine = experiment->stages->engine;
    if (experiment->probe.pretrained && !experiment->import)
        return fail(error, ERROR_CONFLICT, "the checkpoint that the run was planned from is gone");
    if (!engine->type->initialise(engine, (uint64_t)experiment->spec->seed, team, error) ||
        (experiment->import && !weight_import_load(experiment->import, error)))
        return false;
    const bool warm = experiment->spec->trainer.init_from.path != NULL;
    if (warm && !load_warm_start(experiment, error))
        return false;
    const bool has_loaded_part =
        (warm || experiment->import) && stage_first_model(experiment->stages) != engine;
    return !has_loaded_part || !engine->type->spread_weights ||
           engine->type->spread_weights(engine, error);
}

static void describe_subset(json_t *data, const char *split, const struct subset *subset) {
    json_object_set_new(data, split, subset_describe(subset, json_object_size(data) == 0));
}

static json_t *describe_stage(const struct stage *stage) {
    json_t *data = json_object();
    if (stage->trains)
        describe_subset(data, "train", &stage->train);
    for (size_t i = 0; i < stage->spec->data.eval_count; i++)
        describe_subset(data, stage->spec->data.evals[i].split.text, &stage->evals[i]);
    json_t *description = stage->engine->type->describe(stage->engine);
    json_object_set_new(description, "data", data);
    return description;
}

json_t *experiment_describe(const struct experiment *experiment) {
    json_t *plan =
        json_pack("{s:o, s:o}", "total_steps", json_size(experiment_total_steps(experiment)),
                  "memory_bytes", json_size(experiment_memory_bytes(experiment)));
    if (experiment_device_bytes(experiment))
        json_object_set_new(plan, "device_memory_bytes",
                            json_size(experiment_device_bytes(experiment)));
    json_object_update_new(plan, describe_stage(&experiment->stages[experiment->stage_count - 1]));
    json_object_set_new(plan, "warnings", dataset_registry_warnings(&experiment->datasets));
    if (experiment->import)
        json_object_set_new(plan, "pretrained", weight_import_describe(experiment->import));
    if (json_object_size(json_array_get(experiment->transfers, 0)))
        json_object_set_new(plan, "init_from",
                            json_deep_copy(json_array_get(experiment->transfers, 0)));
    if (!experiment->spec->staged)
        return plan;
    json_t *stages = json_array();
    for (size_t i = 0; i < experiment->stage_count; i++) {
        json_t *stage = json_pack("{s:o}", "end_step", json_size(experiment->spans[i].end));
        json_object_update_new(stage, describe_stage(&experiment->stages[i]));
        json_object_update_new(stage, json_deep_copy(json_array_get(experiment->transfers, i)));
        json_array_append_new(stages, stage);
    }
    json_object_set_new(plan, "stages", stages);
    return plan;
}
