/* Surveying the data. Any thread that may block. */
#include "train/data_probe.h"

#include "data/features/table_dataset.h"
#include "data/row_set.h"
#include "spec/patch.h"
#include "spec/table_defaults.h"
#include "spec/top_level.h"
#include "train/warm_start.h"

static bool read_data(struct data_probe *probe, const json_t *spec,
                      const struct extension *extensions, struct error *error) {
    data_probe_done(probe);
    probe->json = patch_complete(spec, NULL, 0);
    bool ok = data_spec_read(&probe->data, json_object_get(probe->json, "data"), "data", extensions,
                             error);
    probe->data.table.task = table_task(probe->json);
    probe->data.table.layers = json_object_get(json_object_get(probe->json, "model"), "layers");
    return ok;
}

static bool declare_pair(struct data_probe *probe, json_t *spec,
                         const struct dataset_registry *datasets, struct error *error) {
    json_t *names = source_column_names(probe->data.train.source, datasets->opener,
                                        datasets->encoder ? datasets->encoder->style : NULL,
                                        datasets->stop, error);
    if (!names)
        return false;
    table_declare_pair(json_object_get(spec, "data"), json_object_get(probe->json, "model"), names,
                       probe->data.table.time_column);
    json_decref(names);
    return read_data(probe, spec, probe->data.extensions, error);
}

/* Only the kind that the data has: a text model may be the start of a table's. */
static bool take_preprocessing(struct data_probe *probe, struct dataset_registry *datasets,
                               const struct checkpoint *checkpoint, struct error *error) {
    struct preprocessing stored;
    if (!checkpoint_read_preprocessing(checkpoint, &stored, error))
        return false;
    const struct source_spec *first = data_spec_first(&probe->data);
    memcpy(probe->facts.fields, stored.fields, sizeof stored.fields);
    if (source_is_table(first->source)) {
        datasets->encoder = stored.encoder;
        datasets->inherits_encoder = stored.encoder != NULL;
        stored.encoder = NULL;
    }
    if (json_equal(json_object_get(stored.fitted, "format"),
                   json_object_get(first->json, "format")))
        datasets->fitted = json_incref(stored.fitted);
    preprocessing_done(&stored);
    return true;
}

static bool inherit(struct data_probe *probe, struct dataset_registry *datasets,
                    const struct checkpoint *earlier, bool is_fresh, struct error *error) {
    datasets->refits_target = is_fresh;
    if (is_fresh)
        return !earlier || take_preprocessing(probe, datasets, earlier, error) ||
               fail_at(error, "trainer.init_from", "path");
    return take_preprocessing(probe, datasets, earlier, error) &&
           (datasets->encoder || !source_is_table(data_spec_first(&probe->data)->source) ||
            fail_key(error, "", "data",
                     "is a table, and the checkpoint's model was not trained on one"));
}

/* A preset sizes its embedding for the items, whereas layers state how many ids they have. */
static size_t count_room_for_items(const json_t *model) {
    const json_t *layers = json_object_get(model, "layers");
    size_t room = SIZE_MAX;
    for (size_t i = 0; i < json_array_size(layers); i++) {
        const json_t *ids = json_object_get(json_array_get(layers, i), "vocabulary");
        if (json_number_value(ids) >= 1)
            room = size_min(room, (size_t)fmin(json_number_value(ids), IDS_MAX));
    }
    return room;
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
    memcpy(probe->facts.fields, dataset_fields(dataset), sizeof probe->facts.fields);
    return true;
}

static const struct preset *first_preset(const json_t *spec) {
    json_t *first = patch_complete(spec, NULL, 0);
    const struct preset *preset = preset_of(json_object_get(first, "model"));
    json_decref(first);
    return preset;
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
    const struct preset *preset = first_preset(spec);
    if (preset && preset->prepare)
        preset->prepare(spec);

    /* Where there are only arrays, the reader of the whole spec is better placed to say what is
     * wrong.
     */
    const struct data_spec *data = &probe->data;
    if (!read_data(probe, spec, extensions, error))
        return !json_object_get(sections.data, "target") &&
               !json_object_get(json_object_get(sections.data, "train"), "path");
    const struct source *source = data_spec_first(data)->source;
    if (!source || !(preset || source_usual_fraction(source)))
        return true;

    if (is_fresh && (mode_trains(job.mode) || !earlier))
        datasets->labels_max = count_room_for_items(json_object_get(probe->json, "model"));
    bool opens = mode_trains(job.mode) || is_fresh;
    if (!inherit(probe, datasets, earlier, is_fresh, error))
        return false;
    if (opens && preset == &matrix_factorization_preset && source_is_table(data->train.source) &&
        !declare_pair(probe, spec, datasets, error))
        return false;
    if (opens && !open_first(probe, datasets, error))
        return false;
    if (!opens)
        probe->facts.examples = datasets->encoder ? datasets->encoder->rows : 1;
    probe->facts.encoder = datasets->encoder;
    probe->facts.fitted = datasets->fitted;
    return true;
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
    data_spec_done(&probe->data);
    json_decref(probe->json);
    *probe = (struct data_probe){0};
}
