/* Opening the first source of a run before the rest of its spec is read. Any thread that may block.
 */
#include "train/data_probe.h"

#include "base/json.h"
#include "data/row_set.h"
#include "spec/image_defaults.h"
#include "spec/patch.h"
#include "spec/presets/auto_choice.h"
#include "spec/pretrained_model.h"
#include "spec/table_defaults.h"
#include "spec/top_level.h"
#include "train/warm_start.h"

static void forget_data(struct data_probe *probe) {
    data_spec_done(&probe->data);
    json_decref(probe->json);
    probe->data = (struct data_spec){0};
    probe->json = NULL;
}

static bool read_data(struct data_probe *probe, const json_t *spec,
                      const struct extension *extensions, struct error *error) {
    forget_data(probe);
    probe->json = patch_complete(spec, NULL, 0);
    bool ok = data_spec_read(&probe->data, json_object_get(probe->json, "data"), "data", extensions,
                             error);
    data_spec_take_model(&probe->data, probe->json);
    return ok;
}

/* Lets the preset give types to the training source's columns, and reads the result. */
static bool declare_columns(struct data_probe *probe, json_t *spec, const struct preset *preset,
                            const struct dataset_registry *datasets, struct error *error) {
    const struct source *source = probe->data.train.source;
    if (!preset || !preset->declare_columns || !source_has_columns(source))
        return true;
    json_t *names = source_column_names(source, datasets->opener, datasets->preprocessor,
                                        datasets->stop, error);
    if (!names)
        return false;
    preset->declare_columns(json_object_get(spec, "data"), json_object_get(probe->json, "model"),
                            names, probe->data.table.time_column);
    json_decref(names);
    return read_data(probe, spec, probe->data.extensions, error);
}

static bool has_same_assets(const struct preprocessor *stored,
                            const struct pretrained *pretrained) {
    return stored->assets && strcmp(stored->assets->hash, pretrained->assets->hash) == 0;
}

/* A preprocessor for another kind of data is not inherited: a model of text may be the warm start
 * of a model of tables. Nor is one that another pretrained model has given. */
static bool inherit(struct data_probe *probe, struct dataset_registry *datasets,
                    const struct checkpoint *earlier, bool is_fresh, struct error *error) {
    struct preprocessor *stored = probe->stored ? preprocessor_ref(probe->stored)
                                                : checkpoint_read_preprocessor(earlier, error);
    if (!stored)
        return is_fresh && fail_at(error, "trainer.init_from", "path");
    const struct source *source = data_spec_first(&probe->data)->source;
    memcpy(probe->facts.fields, stored->fields, sizeof stored->fields);
    datasets->inherits_preprocessor =
        source_can_inherit(source, stored) &&
        (!probe->pretrained || has_same_assets(stored, probe->pretrained));
    if (datasets->inherits_preprocessor)
        datasets->preprocessor = preprocessor_ref(stored);
    const bool ok = is_fresh || source_check_preprocessor(source, stored, error);
    preprocessor_unref(stored);
    return ok;
}

static bool open_first(struct data_probe *probe, struct dataset_registry *datasets,
                       struct error *error) {
    const struct data_spec *data = &probe->data;
    const struct dataset *dataset = dataset_registry_open(
        datasets, data, data_spec_first(data),
        data->train.source ? "train" : data->evals[0].split.text, false, error);
    if (!dataset)
        return false;
    probe->facts.examples =
        dataset_kept(dataset) ? dataset_kept(dataset)->count : dataset_examples(dataset);
    probe->facts.follows_time = data->table.time_column != NULL;
    memcpy(probe->facts.fields, dataset_fields(dataset), sizeof probe->facts.fields);
    return true;
}

/* A run that goes on from a checkpoint, or evaluates one, has no need of the folder. */
static bool recall_pretrained(struct data_probe *probe, const json_t *model,
                              const struct checkpoint *checkpoint, struct error *error) {
    json_t *stored = patch_complete(NULL, checkpoint->spec, checkpoint->stage);
    const bool same = json_members_equal(model, json_object_get(stored, "model"), "pretrained");
    json_decref(stored);
    if (!(probe->stored = checkpoint_read_preprocessor(checkpoint, error)))
        return false;
    if (!same || !probe->stored->assets) {
        error_set(error, ERROR_CONFLICT,
                  "differs from the checkpoint's, whose weights the run has");
        return fail_at(error, "model", "pretrained");
    }
    probe->pretrained =
        pretrained_from_assets(probe->stored->assets, pretrained_model_path(model), error);
    return probe->pretrained != NULL;
}

static bool open_folder(struct data_probe *probe, json_t *spec, const char *path,
                        const struct dataset_registry *datasets, struct error *error) {
    struct job_spec job;
    if (!job_spec_read(&job, spec, error))
        return false;
    probe->pretrained =
        probe->place
            ? pretrained_open_checkpoint(datasets->opener, probe->place, datasets->stop, error)
            : pretrained_open(datasets->opener, path, datasets->stop, error);
    if (probe->pretrained && !mode_trains(job.mode) &&
        !spec_given(spec_given(spec, "trainer"), "init_from"))
        pretrained_use_as_is(probe->pretrained, pretrained_model_wants_sigmoids(spec));
    return probe->pretrained != NULL;
}

/* A model of text would take a folder of images for a file of text, and fail less clearly. */
static void claim_folder(json_t *source, const struct opener *opener) {
    const char *path = json_string_value(json_object_get(source, "path"));
    if (path && !json_object_get(source, "format") &&
        (archive_path_length(path) || path_is_folder(opener, path)))
        json_object_set_new(source, "format", json_string("images"));
}

static bool open_pretrained(struct data_probe *probe, json_t *spec, const json_t *model,
                            const struct checkpoint *checkpoint, struct dataset_registry *datasets,
                            struct error *error) {
    const char *path = pretrained_model_path(model);
    if (!path)
        return true;
    if (checkpoint ? !recall_pretrained(probe, model, checkpoint, error)
                   : !open_folder(probe, spec, path, datasets, error))
        return false;
    probe->facts.pretrained = probe->pretrained;
    datasets->pretrained = &probe->pretrained->inputs;
    if (pretrained_reads_text(probe->pretrained))
        claim_folder(json_object_get(json_object_get(spec, "data"), "train"), datasets->opener);
    if (pretrained_is_decoder(probe->pretrained) && spec_given(spec_given(spec, "data"), "target"))
        return pretrained_refuse_table(probe->pretrained, error);
    pretrained_model_prepare(spec, probe->pretrained);
    return true;
}

static bool check_modality(const struct pretrained *pretrained, const struct source *source,
                           struct error *error) {
    if (pretrained && pretrained_is_decoder(pretrained) && source_has_columns(source))
        return pretrained_refuse_table(pretrained, error);
    if (!pretrained || pretrained_reads_text(pretrained) == source_has_text(source))
        return true;
    const bool text = pretrained_reads_text(pretrained);
    error_set_key(error, "model", "pretrained", "%s is a model of %s, and the data has none",
                  pretrained->path.text, text ? "text" : "images");
    return fail_hint(error, "give it %s",
                     text ? "a table with a column of text, or a text file" : "a folder of images");
}

static bool take_facts(struct data_probe *probe, json_t *spec, enum mode mode,
                       struct auto_choice *choice, const struct dataset_registry *datasets,
                       struct error *error) {
    data_facts_take(&probe->facts, datasets->preprocessor);
    if (!auto_choice_finish(choice, spec, mode, &probe->facts, error))
        return false;
    const char *const warnings[] = {auto_choice_warning(choice, mode),
                                    image_defaults_warning(spec, mode, &probe->facts)};
    for (size_t i = 0; i < COUNT_OF(warnings); i++)
        if (warnings[i])
            dataset_registry_warn(datasets, "%s", warnings[i]);
    return true;
}

/* `earlier` is the run's checkpoint or, if it `is_fresh`, its `init_from` file or NULL. */
static bool take(struct data_probe *probe, json_t *spec, const struct checkpoint *earlier,
                 bool is_fresh, const struct extension *extensions,
                 struct dataset_registry *datasets, struct error *error) {
    struct job_spec job;
    struct sections sections;
    if (!top_level_read(&job, &sections, spec, error))
        return false;
    datasets->seed = (uint64_t)sections.seed;
    datasets->warnings = json_array();
    if (earlier)
        holdouts_inherit(&datasets->holdouts, earlier, is_fresh);
    data_spec_infer_folders(sections.data, datasets->opener);
    struct auto_choice choice;
    if (!auto_choice_begin(&choice, spec, extensions, error))
        return false;
    json_t *first = patch_complete(spec, NULL, 0);
    const struct preset *preset = preset_of(json_object_get(first, "model"));
    const bool opened = open_pretrained(probe, spec, json_object_get(first, "model"),
                                        is_fresh ? NULL : earlier, datasets, error);
    json_decref(first);
    if (!opened)
        return false;
    if (preset && preset->prepare)
        preset->prepare(spec);

    /* Where there are only arrays, the reader of the whole spec is better placed to say what is
     * wrong. */
    const struct data_spec *data = &probe->data;
    if (!read_data(probe, spec, extensions, error))
        return !json_object_get(sections.data, "target") &&
               !json_object_get(json_object_get(sections.data, "train"), "path");
    const struct source *source = data_spec_first(data)->source;
    if (!source || !(preset || probe->pretrained || source_usual_fraction(source)))
        return true;
    if (!check_modality(probe->pretrained, source, error))
        return false;

    if (is_fresh && (mode_trains(job.mode) || !earlier))
        datasets->labels_max = preset_room_for_items(json_object_get(probe->json, "model"));
    datasets->may_refit = is_fresh;
    if (earlier && !inherit(probe, datasets, earlier, is_fresh, error))
        return false;
    if (!mode_trains(job.mode) && !is_fresh) {
        probe->facts.stored_folds = (size_t)json_integer_value(
            json_object_get(json_object_get(earlier->spec, "model"), "folds"));
        const struct preprocessor *stored = datasets->preprocessor;
        probe->facts.examples = size_max(stored ? stored->fitted_examples : 0, 1);
    } else if (!declare_columns(probe, spec, preset, datasets, error) ||
               !open_first(probe, datasets, error)) {
        return false;
    }
    return take_facts(probe, spec, job.mode, &choice, datasets, error);
}

bool data_probe_run(struct data_probe *probe, json_t *spec, const struct checkpoint *checkpoint,
                    const struct extension *extensions, struct dataset_registry *datasets,
                    struct error *error) {
    if (checkpoint)
        return take(probe, spec, checkpoint, false, extensions, datasets, error);
    struct checkpoint *first;
    bool ok = warm_start_peek(&first, spec, datasets->opener, error) &&
              take(probe, spec, first, true, extensions, datasets, error);
    checkpoint_close(first);
    return ok;
}

void data_probe_done(struct data_probe *probe) {
    forget_data(probe);
    pretrained_close(probe->pretrained);
    preprocessor_unref(probe->stored);
    *probe = (struct data_probe){0};
}
