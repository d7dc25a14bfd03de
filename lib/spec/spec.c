/* Reading a spec, section by section and stage by stage. Any thread. */
#include "spec/spec.h"

#include <stdlib.h>

#include "base/memory.h"
#include "base/schema.h"
#include "spec/encoded_model.h"
#include "spec/folds_defaults.h"
#include "spec/image_defaults.h"
#include "spec/patch.h"
#include "spec/pretrained_defaults.h"
#include "spec/pretrained_model.h"
#include "spec/table_defaults.h"
#include "spec/top_level.h"

/* In the order of patched_sections. */
enum {
    DATA,
    MODEL,
    OPTIMIZER,
    PATCHED_COUNT
};

static const struct key stage_keys[] = {
    {"train", KEY_DURATION, offsetof(struct stage_spec, length), "the length of the stage",
     .required = true, .positive = true},
    {"deepen", KEY_TEXT, offsetof(struct stage_spec, deepen),
     "a stack whose new blocks start as copies of the trained ones", .max = PARAM_NAME_MAX},
    {0},
};

static const struct key patch_keys[] = {
    {"data", KEY_OBJECT, DATA * sizeof(json_t *), "changes to the data"},
    {"model", KEY_OBJECT, MODEL * sizeof(json_t *), "changes to the model"},
    {"optimizer", KEY_OBJECT, OPTIMIZER * sizeof(json_t *), "changes to the optimizer"},
    {0},
};

static const struct key rename_keys[] = {
    {"rename", KEY_LIST, 0, "rules for the names of the parameters that it takes over",
     .max = PATTERNS_MAX},
    {0},
};

/* A section on its way through the stages. Patches apply to it as the user wrote it, without
 * defaults, which might not suit a later stage's `type`. */
struct patched_section {
    json_t *written;
    struct key_path path; /* where it was last changed */
};

static json_t *with_default(json_t *spec, const char *key, const char *fallback) {
    if (!json_object_get(spec, key))
        json_object_set_new(spec, key, json_loads(fallback, JSON_DECODE_ANY, NULL));
    return json_object_get(spec, key);
}

static size_t count_outputs(const struct data_facts *facts, const struct loss *loss) {
    const struct field *labels = &facts->fields[FIELD_LABELS];
    size_t classes = data_facts_classes(facts);
    return loss->type->kind == OUTPUT_CLASSES && classes ? classes : shape_size(&labels->shape);
}

/* A preset or a pretrained model is expanded into the layers that it stands for. In an evaluation
 * that has not seen its data yet it cannot be, and the engine gets no model. */
static bool read_model(struct engine_spec *engine, json_t *model, const struct spec *spec,
                       const struct data_facts *facts, struct error *error) {
    const char *path = engine->model_path.text;
    const size_t outputs = facts ? count_outputs(facts, &spec->loss) : 0;
    const bool is_encoded = encoded_model_is(model);
    const bool is_pretrained = spec_given(model, "pretrained") != NULL;
    if (is_encoded) {
        if (!encoded_model_expand(model, path, facts, outputs, error))
            return false;
    } else if (is_pretrained) {
        if (!pretrained_model_expand(model, path, facts, outputs, error))
            return false;
    } else {
        engine->implied_layers = preset_imply_layers(model, facts);
        if (json_object_get(model, "preset") && !preset_expand(model, path, facts, outputs, error))
            return false;
    }
    const char *stand_in = is_pretrained ? "pretrained" : "preset";
    if (json_object_get(model, stand_in) && !spec_given(model, is_encoded ? "encoder" : "layers"))
        return !mode_trains(spec->job.mode) || fail_key(error, path, stand_in, "needs data.train");
    engine->model = model;
    return true;
}

/* The engine checks its sections and writes their defaults. Its layers are added to `*layers`. */
static bool read_engine(struct stage_spec *stage, const struct patched_section *sections,
                        const struct spec *spec, const struct data_facts *facts, size_t *layers,
                        struct error *error) {
    struct engine_spec *engine = &stage->engine;
    *engine = (struct engine_spec){
        .model_path = sections[MODEL].path,
        .optimizer_path = sections[OPTIMIZER].path,
        .extensions = spec->extensions,
    };
    json_t *model = json_object_get(stage->json, "model");
    if (model && !read_model(engine, model, spec, facts, error))
        return false;
    engine->type = engine_type_for(model);
    if (mode_trains(spec->job.mode) && engine->type->takes_optimizer)
        with_default(stage->json, "optimizer", "{}");
    engine->optimizer = json_object_get(stage->json, "optimizer");
    if (engine->optimizer && facts && facts->pretrained)
        pretrained_fill_optimizer(engine->optimizer, model, facts);

    struct engine *checked = engine_new(engine, error);
    if (!checked)
        return false;
    *layers += checked->layer_count;
    engine_free(checked);
    return *layers <= ALL_LAYERS_MAX ||
           fail_key(error, "", "stages", "have more than %d layers together", ALL_LAYERS_MAX);
}

static bool read_sections(struct stage_spec *stage, const struct patched_section *sections,
                          const struct spec *spec, const struct data_facts *facts, size_t *layers,
                          struct error *error) {
    bool trains = mode_trains(spec->job.mode);
    stage->json = json_object();
    for (size_t i = 0; i < PATCHED_COUNT; i++) {
        if (sections[i].written)
            json_object_set_new(stage->json, patched_sections[i],
                                json_deep_copy(sections[i].written));
        else if (trains && i != OPTIMIZER)
            return fail_key(error, "", patched_sections[i], "is required");
    }
    json_t *data = json_object_get(stage->json, "data");
    if (data &&
        !data_spec_read(&stage->data, data, sections[DATA].path.text, spec->extensions, error))
        return false;
    if (trains && !stage->data.train.source)
        return fail_key(error, sections[DATA].path.text, "train", "is required");
    return read_engine(stage, sections, spec, facts, layers, error);
}

static bool read_patches(struct stage_spec *stage, json_t *object, struct patched_section *sections,
                         struct error *error) {
    json_t *patches[PATCHED_COUNT] = {0}, *renames = NULL;
    struct key_set sets[] = {{stage_keys, stage}, {patch_keys, patches}, {rename_keys, &renames}};
    if (!keys_read(object, stage->path.text, sets, COUNT_OF(sets), error) ||
        !renames_read(&stage->renames, renames, key_path("%s.rename", stage->path.text).text,
                      error))
        return false;
    for (size_t i = 0; i < PATCHED_COUNT; i++) {
        if (!patches[i])
            continue;
        json_t *patched = patch_apply(sections[i].written, patches[i]);
        json_decref(sections[i].written);
        sections[i] = (struct patched_section){
            patched, key_path("%s.%s", stage->path.text, patched_sections[i])};
    }
    return true;
}

/* Writes a stage's defaults back, such that reading the spec again gives the same stage: a section
 * as it first stands, and a patch as the difference that it makes. */
static void write_resolved(struct spec *spec, size_t index, json_t *object) {
    for (const char *const *section = patched_sections; *section; section++) {
        json_t *resolved = json_object_get(spec->stages[index].json, *section);
        const json_t *before =
            json_object_get(index ? spec->stages[index - 1].json : spec->json, *section);
        /* The defaults of an optimizer may change with the model. */
        if (json_object_get(object, *section) ||
            (index && resolved && !json_equal(before, resolved)))
            json_object_set_new(object, *section, patch_between(before, resolved));
        else if (index == 0 && resolved)
            json_object_set(spec->json, *section, resolved);
    }
}

static bool read_stages(struct spec *spec, json_t *stages, const struct data_facts *facts,
                        struct error *error) {
    struct patched_section sections[PATCHED_COUNT];
    for (size_t i = 0; i < PATCHED_COUNT; i++)
        sections[i] =
            (struct patched_section){json_incref(json_object_get(spec->json, patched_sections[i])),
                                     key_path("%s", patched_sections[i])};
    spec->staged = stages != NULL;
    spec->stage_count = size_max(json_array_size(stages), 1);
    spec->stages = memory_new(spec->stage_count, sizeof *spec->stages);

    bool ok = true;
    for (size_t i = 0, layers = 0; ok && i < spec->stage_count; i++) {
        struct stage_spec *stage = &spec->stages[i];
        json_t *object = json_array_get(stages, i);
        stage->path = stages ? key_path("stages[%zu]", i) : key_path("trainer");
        stage->length = spec->trainer.train;
        ok = (!stages || read_patches(stage, object, sections, error)) &&
             read_sections(stage, sections, spec, facts, &layers, error) &&
             (i == 0 || pretrained_model_check_stage(stage->engine.model, stage[-1].engine.model,
                                                     stage->engine.model_path.text, error));
        if (ok)
            write_resolved(spec, i, object);
    }
    for (size_t i = 0; i < PATCHED_COUNT; i++)
        json_decref(sections[i].written);
    return ok;
}

/* The settings that only make sense together, in a run that trains. */
static bool check_training(struct spec *spec, struct error *error) {
    struct trainer_spec *trainer = &spec->trainer;
    const struct data_spec *data = &spec->stages[spec->stage_count - 1].data;
    if (spec->stages->deepen)
        return fail_key(error, "stages[0]", "deepen", "there is no stage before it");
    if (spec->stages->renames.count)
        return fail_key(error, "stages[0]", "rename",
                        "there is no stage before it; use trainer.init_from.rename");
    if (!spec->staged && !trainer->train.unit) {
        error_set_key(error, "trainer", "train_steps", "is required");
        return fail_hint(error, "give the length of the run as train_steps, train_examples or "
                                "train_epochs");
    }
    if (spec->job.publish.if_better &&
        (data->eval_count == 0 || source_has_sequences(data->train.source)))
        return fail_key(error, "publish", "if_better", "%s",
                        data->eval_count ? "compares only classifiers and regressors"
                                         : "needs data.eval or data.evals");
    const char *needs_turns = trainer->early_stopping.patience       ? "early_stopping"
                              : spec_given(trainer->json, "samples") ? "samples"
                                                                     : NULL;
    const char *needs_evals = needs_turns                              ? needs_turns
                              : json_object_get(trainer->json, "best") ? "best"
                              : trainer->run_post_eval                 ? "run_post_eval"
                                                                       : NULL;
    if (data->eval_count == 0)
        return !needs_evals ||
               fail_key(error, "trainer", needs_evals, "needs data.eval or data.evals");
    if (spec->job.mode == MODE_TRAIN && needs_turns)
        return fail_key(error, "trainer", needs_turns,
                        "needs evaluations, and the mode \"train\" makes none");
    if (spec->job.mode == MODE_TRAIN && !json_object_get(trainer->json, "best"))
        return true;

    json_t *splits = data_spec_splits(data);
    bool ok = trainer_spec_choose_best(trainer, splits, &spec->metrics, error);
    json_decref(splits);
    return ok;
}

static bool read_spec(struct spec *spec, const struct data_facts *facts, struct error *error) {
    json_t *json = spec->json;
    struct sections sections;
    if (!top_level_read(&spec->job, &sections, json, error))
        return false;
    if (facts && facts->pretrained && !encoded_model_is(sections.model))
        pretrained_fill_defaults(json, spec->job.mode, facts);
    else if (facts && facts->encoder)
        table_fill_defaults(json, spec->job.mode, facts);
    else if (facts && facts->has_images)
        image_fill_defaults(json, spec->job.mode, facts);
    if (facts)
        folds_fill_defaults(json, facts);
    spec->seed = sections.seed;
    with_default(json, "seed", "0");
    if (!loss_read(&spec->loss, with_default(json, "loss", "\"softmax_cross_entropy\""), "loss",
                   spec->extensions, error))
        return false;
    const char *metrics = spec->loss.type->kind == OUTPUT_VALUES ? "[]" : "[\"accuracy\"]";
    return metric_list_read(&spec->metrics, with_default(json, "metrics", metrics), "metrics",
                            spec->extensions, error) &&
           trainer_spec_read(&spec->trainer, with_default(json, "trainer", "{}"), error) &&
           (!spec->job.watches || watch_spec_read(&spec->watch, json, error)) &&
           read_stages(spec, sections.stages, facts, error) &&
           (!mode_trains(spec->job.mode) || check_training(spec, error));
}

struct spec *spec_new(const json_t *json, const struct extension *extensions, struct error *error) {
    return spec_new_for(json, extensions, NULL, error);
}

struct spec *spec_new_for(const json_t *json, const struct extension *extensions,
                          const struct data_facts *facts, struct error *error) {
    struct spec *spec = memory_new(1, sizeof *spec);
    spec->json = json_deep_copy(json);
    spec->extensions = extensions;
    if (read_spec(spec, facts, error))
        return spec;
    spec_free(spec);
    return NULL;
}

void spec_free(struct spec *spec) {
    if (!spec)
        return;
    for (size_t i = 0; i < spec->stage_count; i++) {
        struct stage_spec *stage = &spec->stages[i];
        renames_done(&stage->renames);
        data_spec_done(&stage->data);
        json_decref(stage->json);
    }
    trainer_spec_done(&spec->trainer);
    watch_spec_done(&spec->watch);
    free(spec->stages);
    json_decref(spec->json);
    free(spec);
}

json_t *stage_spec_schema(void) {
    json_t *stage = SCHEMA_OBJECT(stage_keys, patch_keys, rename_keys);
    schema_refine(stage, "data", schema_ref("DataPatch"));
    schema_refine(stage, "model", schema_ref("ModelPatch"));
    schema_refine(stage, "optimizer", schema_ref("OptimizerPatch"));
    schema_refine_items(stage, "rename", rename_schema());
    return stage;
}
