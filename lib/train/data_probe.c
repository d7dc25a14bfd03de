/* Surveying the data. Any thread that may block. */
#include "train/data_probe.h"

#include "data/features/table_dataset.h"
#include "data/row_set.h"
#include "spec/patch.h"
#include "spec/table_defaults.h"
#include "spec/top_level.h"
#include "train/warm_start.h"

static bool read_data(struct data_survey *survey, const json_t *spec,
                      const struct extension *extensions, struct error *error) {
    data_survey_done(survey);
    survey->json = patch_complete(spec, NULL, 0);
    bool ok = data_spec_read(&survey->data, json_object_get(survey->json, "data"), "data",
                             extensions, error);
    survey->data.table.task = table_task(survey->json);
    survey->data.table.layers = json_object_get(json_object_get(survey->json, "model"), "layers");
    return ok;
}

static bool declare_pair(struct data_survey *survey, json_t *spec, const struct shelf *shelf,
                         struct error *error) {
    json_t *names =
        source_column_names(survey->data.train.source, shelf->opener,
                            shelf->encoder ? shelf->encoder->style : NULL, shelf->stop, error);
    if (!names)
        return false;
    table_declare_pair(json_object_get(spec, "data"), json_object_get(survey->json, "model"), names,
                       survey->data.table.time_column);
    json_decref(names);
    return read_data(survey, spec, survey->data.extensions, error);
}

/* Only the kind that the data has: a text model may be the start of a table's. */
static bool take_preprocessing(struct data_survey *survey, struct shelf *shelf,
                               const struct checkpoint *checkpoint, struct error *error) {
    struct preprocessing stored;
    if (!checkpoint_read_preprocessing(checkpoint, &stored, error))
        return false;
    const struct source_spec *first = data_spec_first(&survey->data);
    memcpy(survey->facts.fields, stored.fields, sizeof stored.fields);
    if (source_is_table(first->source)) {
        shelf->encoder = stored.encoder;
        shelf->inherits_encoder = stored.encoder != NULL;
        stored.encoder = NULL;
    }
    if (json_equal(json_object_get(stored.fitted, "format"),
                   json_object_get(first->json, "format")))
        shelf->fitted = json_incref(stored.fitted);
    preprocessing_done(&stored);
    return true;
}

static bool inherit(struct data_survey *survey, struct shelf *shelf,
                    const struct checkpoint *earlier, bool is_fresh, struct error *error) {
    shelf->refits_target = is_fresh;
    if (is_fresh)
        return !earlier || take_preprocessing(survey, shelf, earlier, error) ||
               fail_at(error, "trainer.init_from", "path");
    return take_preprocessing(survey, shelf, earlier, error) &&
           (shelf->encoder || !source_is_table(data_spec_first(&survey->data)->source) ||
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

static bool open_first(struct data_survey *survey, struct shelf *shelf, struct error *error) {
    const struct data_spec *data = &survey->data;
    const struct dataset *dataset =
        shelf_open(shelf, data, data_spec_first(data),
                   data->train.source ? "train" : data->evals[0].split.text, false, error);
    if (!dataset)
        return false;
    survey->facts.examples =
        dataset_kept(dataset) ? dataset_kept(dataset)->count : dataset_examples(dataset);
    memcpy(survey->facts.fields, dataset_fields(dataset), sizeof survey->facts.fields);
    return true;
}

static const struct preset *first_preset(const json_t *spec) {
    json_t *first = patch_complete(spec, NULL, 0);
    const struct preset *preset = preset_of(json_object_get(first, "model"));
    json_decref(first);
    return preset;
}

/* `earlier` is the run's checkpoint or, if it `is_fresh`, its `init_from` file or NULL. */
static bool take(struct data_survey *survey, json_t *spec, const struct checkpoint *earlier,
                 bool is_fresh, const struct extension *extensions, struct shelf *shelf,
                 struct error *error) {
    struct job_spec job;
    struct sections sections;
    if (!top_level_read(&job, &sections, spec, error))
        return false;
    shelf->seed = (uint64_t)sections.seed;
    shelf->warnings = json_array();
    if (earlier)
        holdouts_inherit(&shelf->holdouts, earlier, is_fresh);
    const struct preset *preset = first_preset(spec);
    if (preset && preset->prepare)
        preset->prepare(spec);

    /* Where there are only arrays, the reader of the whole spec is better placed to say what is
     * wrong.
     */
    const struct data_spec *data = &survey->data;
    if (!read_data(survey, spec, extensions, error))
        return !json_object_get(sections.data, "target") &&
               !json_object_get(json_object_get(sections.data, "train"), "path");
    const struct source *source = data_spec_first(data)->source;
    if (!source || !(preset || source_usual_fraction(source)))
        return true;

    if (is_fresh && (mode_trains(job.mode) || !earlier))
        shelf->labels_max = count_room_for_items(json_object_get(survey->json, "model"));
    bool opens = mode_trains(job.mode) || is_fresh;
    if (!inherit(survey, shelf, earlier, is_fresh, error))
        return false;
    if (opens && preset == &matrix_factorization_preset && source_is_table(data->train.source) &&
        !declare_pair(survey, spec, shelf, error))
        return false;
    if (opens && !open_first(survey, shelf, error))
        return false;
    if (!opens)
        survey->facts.examples = shelf->encoder ? shelf->encoder->rows : 1;
    survey->facts.encoder = shelf->encoder;
    survey->facts.fitted = shelf->fitted;
    return true;
}

bool data_survey_take(struct data_survey *survey, json_t *spec, const struct checkpoint *checkpoint,
                      const struct extension *extensions, struct shelf *shelf,
                      struct error *error) {
    if (checkpoint)
        return take(survey, spec, checkpoint, false, extensions, shelf, error);
    struct checkpoint *first;
    bool ok = warm_start_peek(&first, spec, shelf->opener, error) &&
              take(survey, spec, first, true, extensions, shelf, error);
    checkpoint_close(first);
    return ok;
}

void data_survey_done(struct data_survey *survey) {
    data_spec_done(&survey->data);
    json_decref(survey->json);
    *survey = (struct data_survey){0};
}
