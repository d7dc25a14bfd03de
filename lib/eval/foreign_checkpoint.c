/* Each checkpoint is planned anew, since it brings its own config, tokenizer and classes. */
#include "eval/foreign_checkpoint.h"

#include <stdlib.h>
#include <string.h>

#include "base/abandon.h"
#include "base/hash.h"
#include "base/stop.h"
#include "base/text.h"
#include "checkpoint/base.h"
#include "checkpoint/tensors.h"
#include "spec/patch.h"
#include "spec/pretrained_model.h"
#include "torch/weight_file.h"

enum {
    DIGEST_BLOCK_BYTES = 256 << 10
};

/* Planning */

/* A file that traind wrote says what its model is, unless the spec says how to read it. */
static bool open_own(struct foreign_checkpoint *foreign, const struct watched_entry *entry,
                     const struct watch_spec *watch, struct error *error) {
    if (entry->is_folder || watch->naming.layout == NAMING_PYTORCH || watch->naming.renames.count)
        return true;
    const struct opener *opener = foreign->setup->opener;
    const struct path path = watched_entry_path(watch, entry);
    int fd;
    if (opener->open(opener->context, path.text, &fd, error))
        foreign->own = checkpoint_from_file(fd, path.text, error);
    return foreign->own ? base_attach(foreign->own->file, opener, error) : !error->transient;
}

static bool plan_own(struct foreign_checkpoint *foreign, struct error *error) {
    const struct checkpoint *own = foreign->own;
    json_t *spec = patch_complete(foreign->setup->spec, own->spec, own->stage);
    foreign->experiment = experiment_new(spec, foreign->setup, own, error);
    json_decref(spec);
    return foreign->experiment &&
           checkpoint_match_weights(own, foreign->experiment->stages->engine, error);
}

static bool plan_pretrained(struct foreign_checkpoint *foreign, const struct watched_entry *entry,
                            const struct watch_spec *watch, struct error *error) {
    const json_t *given = foreign->setup->spec;
    const struct path path = watched_entry_path(watch, entry);
    const struct checkpoint_place place = {
        .folder = entry->is_folder ? path.text : watch->path,
        .file = entry->is_folder ? NULL : entry->name,
        .base = pretrained_model_path(json_object_get(given, "model")),
        .renames = &watch->naming.renames,
    };
    json_t *spec = patch_complete(given, NULL, 0);
    spec_fill(spec_fill(spec, "model", json_object()), "pretrained", json_string(watch->path));
    foreign->experiment = experiment_new_for_checkpoint(spec, foreign->setup, &place, error);
    json_decref(spec);
    return foreign->experiment != NULL;
}

/* Weights alone do not say how their trainer turned cells into numbers, or numbered its items. */
static bool check_data_needs_no_fitting(const struct experiment *experiment, struct error *error) {
    const struct label_names *labels =
        &dataset_preprocessor(stage_dataset(experiment->stages))->labels;
    if (!experiment->probe.facts.encoder && !labels->are_inputs &&
        !(labels->target && json_array_size(labels->names) <= 2))
        return true;
    error_set_key(error, "data", "", "bare weights do not say how their trainer encoded a table");
    return fail_hint(error, "save the encoded inputs and labels with numpy.save, and evaluate on "
                            "those arrays");
}

static bool open_bare(struct model_folder *folder, const struct watched_entry *entry,
                      const struct watch_spec *watch, const struct run_setup *setup,
                      struct error *error) {
    const struct path path = watched_entry_path(watch, entry);
    if (!model_folder_open(folder, setup->opener, entry->is_folder ? path.text : watch->path,
                           run_setup_stop(setup), error) ||
        !(entry->is_folder ? model_folder_open_weights(folder, error)
                           : model_folder_open_file(folder, entry->name, error)))
        return false;
    return folder->file_count == 1 ||
           fail(error, ERROR_UNSUPPORTED, "%s has shards, and bare weights have to be one file",
                path.text);
}

static bool admit_match(struct foreign_checkpoint *foreign, struct error *error) {
    const struct run_admission *admission = &foreign->setup->admission;
    struct run_need *need = &foreign->experiment->need;
    need->bytes = size_add(need->bytes, weight_match_memory_bytes(foreign->match));
    return !admission->admit || admission->admit(admission->context, need, error);
}

static bool plan_bare(struct foreign_checkpoint *foreign, const struct watched_entry *entry,
                      const struct watch_spec *watch, struct error *error) {
    const struct run_setup *setup = foreign->setup;
    if (!open_bare(&foreign->bare, entry, watch, setup, error))
        return false;
    if (!json_object_get(setup->spec, "model")) {
        error_set(error, ERROR_UNSUPPORTED, "it has bare weights, and the spec lacks a model");
        return fail_hint(error, "give model.layers, or give model.pretrained for a transformers "
                                "model's state_dict");
    }
    struct experiment *experiment = foreign->experiment =
        experiment_new(setup->spec, setup, NULL, error);
    if (!experiment || !check_data_needs_no_fitting(experiment, error))
        return false;
    foreign->match =
        weight_match_new(foreign->bare.files->tensors, &watch->naming, "checkpoints",
                         experiment->stages->engine, experiment->datasets.warnings, error);
    return foreign->match && admit_match(foreign, error);
}

static bool plan_model(struct foreign_checkpoint *foreign, const struct watched_entry *entry,
                       const struct watch_spec *watch, struct error *error) {
    const json_t *model = json_object_get(foreign->setup->spec, "model");
    if (!open_own(foreign, entry, watch, error))
        return false;
    if (foreign->own)
        return plan_own(foreign, error);
    const bool is_bare = model ? !pretrained_model_path(model) : !entry->is_folder;
    return (is_bare ? plan_bare : plan_pretrained)(foreign, entry, watch, error);
}

/* A metric that is misspelled must not leave the choice to the loss. */
static bool check_criterion(struct spec *spec, struct error *error) {
    const struct data_spec *data = &spec->stages->data;
    if (!spec->trainer.best.metric)
        return true;
    json_t *splits = data_spec_splits(data);
    const bool ok = trainer_spec_choose_best(&spec->trainer, splits, &spec->metrics, error);
    json_decref(splits);
    return ok;
}

/* Without the file's name, so that one warning serves for all of a run's checkpoints. */
static void warn_of_passed_over(const struct foreign_checkpoint *foreign) {
    const struct model_folder *folder =
        foreign->match ? &foreign->bare : &foreign->experiment->probe.pretrained->folder;
    const struct safetensors *file = folder->files->tensors;
    const char *sentence = weight_file_passed_over(file), *name = safetensors_name(file);
    const char *at = sentence ? strstr(sentence, name) : NULL;
    if (at)
        dataset_registry_warn(&foreign->experiment->datasets, "%.*sa checkpoint%s",
                              (int)(at - sentence), sentence, at + strlen(name));
}

bool foreign_checkpoint_plan(struct foreign_checkpoint *foreign, const struct watched_entry *entry,
                             const struct watch_spec *watch, const struct run_setup *setup,
                             struct error *error) {
    *foreign = (struct foreign_checkpoint){setup};
    if (!plan_model(foreign, entry, watch, error) ||
        !check_criterion(foreign->experiment->spec, error))
        return false;
    if (!foreign->own)
        warn_of_passed_over(foreign);
    return true;
}

void foreign_checkpoint_done(struct foreign_checkpoint *foreign) {
    weight_match_free(foreign->match);
    experiment_free(foreign->experiment);
    model_folder_done(&foreign->bare);
    checkpoint_close(foreign->own);
    *foreign = (struct foreign_checkpoint){0};
}

/* Loading and scoring */

static bool load_weights(const struct foreign_checkpoint *foreign, struct error *error) {
    struct engine *engine = foreign->experiment->stages->engine;
    if (foreign->own)
        return safetensors_verify(foreign->own->file, error) &&
               checkpoint_load_weights(foreign->own, engine, error);
    if (foreign->match)
        return weight_match_load(foreign->match, error) &&
               member_verify(foreign->bare.files->member, error);
    struct team *team = team_new(1);
    const bool ok = experiment_initialise(foreign->experiment, team, error);
    team_free(team);
    return ok;
}

static bool add_to_digest(uint64_t *digest, const struct engine *engine,
                          const struct tensor *weight, void *block, struct error *error) {
    const size_t total = tensor_size_bytes(weight);
    for (size_t offset = 0; offset < total; offset += DIGEST_BLOCK_BYTES) {
        const size_t size = size_min(total - offset, DIGEST_BLOCK_BYTES);
        if (!engine->type->get_tensor(engine, weight, offset, size, block, error))
            return false;
        *digest = XXH3_64bits_withSeed(block, size, *digest);
    }
    return true;
}

static bool take_digest(uint64_t *digest, const struct stage *stage, struct error *error) {
    const struct assets *assets = stage_assets(stage);
    *digest = assets ? XXH3_64bits(assets->hash, sizeof assets->hash) : 0;
    struct tensor_list weights = {0};
    stage->engine->type->list_state(stage->engine, STATE_WEIGHTS, &weights);
    void *block = memory_new(DIGEST_BLOCK_BYTES, 1);
    bool ok = true;
    for (size_t i = 0; ok && i < weights.count; i++)
        ok = add_to_digest(digest, stage->engine, &weights.items[i], block, error);
    free(block);
    tensor_list_done(&weights);
    return ok;
}

/* The weights come before the data, since their trainer may remove them at any time. */
bool foreign_checkpoint_load(struct foreign_checkpoint *foreign, const struct watched_entry *entry,
                             const struct watch_spec *watch, const struct run_setup *setup,
                             uint64_t *digest, struct error *error) {
    if (!foreign_checkpoint_plan(foreign, entry, watch, setup, error))
        return false;
    struct stage *stage = foreign->experiment->stages;
    struct abandon_scope scope;
    abandon_scope_begin(&scope, &foreign->setup->control->stop);
    const bool ok = stage_start(stage, error) && load_weights(foreign, error);
    return check_scope_end(&scope, error) && ok && take_digest(digest, stage, error);
}

json_t *foreign_checkpoint_score(struct foreign_checkpoint *foreign, struct error *error) {
    struct experiment *experiment = foreign->experiment;
    struct run_control *control = foreign->setup->control;
    const struct exec_context exec = {team_new(experiment->threads),
                                      experiment_useful_threads(experiment), control};
    json_t *results = experiment_load(experiment, NULL, &control->stop, error)
                          ? stage_evaluate(experiment->stages, &exec, error)
                          : NULL;
    team_free(exec.team);
    return results;
}

uint64_t foreign_checkpoint_data_digest(const struct foreign_checkpoint *foreign) {
    const struct stage *stage = foreign->experiment->stages;
    uint64_t digest = 0;
    for (size_t i = 0; i < stage->spec->data.eval_count; i++)
        digest = 31 * digest + dataset_fingerprint(stage->evals[i].dataset);
    return digest;
}

/* Errors */

bool foreign_checkpoint_is_at_fault(const struct error *error, bool proven) {
    if (proven && !error->transient &&
        (error->code == ERROR_BAD_SPEC || error->code == ERROR_NO_MEMORY))
        return true;
    if (error->code == ERROR_STOPPED || error->code == ERROR_NO_MEMORY ||
        error->code == ERROR_DISK_FULL)
        return false;
    return error->code == ERROR_CONFLICT ||
           !(text_after(error->param, "data") || text_after(error->param, "trainer") ||
             text_after(error->param, "model.layers"));
}

char *foreign_checkpoint_explain(const struct watched_entry *entry, const struct error *error) {
    const char *gap = !*error->hint ? "" : strchr(error->message, '\n') ? "\n  " : "; ";
    return text_new("%s cannot be scored: %s%s%s", entry->name, error->message, gap, error->hint);
}
