/* Surveying a table. Any thread that may block. */
#include "train/survey.h"

#include "data/tabular/labelled.h"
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
    return ok;
}

static bool declare_pair(struct data_survey *survey, json_t *spec, const struct shelf *shelf,
                         struct error *error) {
    json_t *names = source_column_names(survey->data.train.source, shelf->opener, error);
    if (!names)
        return false;
    table_declare_pair(json_object_get(spec, "data"), json_object_get(survey->json, "model"), names,
                       survey->data.table.time_column);
    json_decref(names);
    return read_data(survey, spec, survey->data.extensions, error);
}

static bool take_encoder(struct shelf *shelf, const struct checkpoint *checkpoint,
                         struct error *error) {
    struct preprocessing stored;
    if (!checkpoint_read_preprocessing(checkpoint, &stored, error))
        return false;
    shelf->encoder = stored.encoder;
    return true;
}

static bool inherit_encoder(struct shelf *shelf, const json_t *spec,
                            const struct checkpoint *checkpoint, struct error *error) {
    if (checkpoint)
        return take_encoder(shelf, checkpoint, error) &&
               (shelf->encoder ||
                fail_key(error, "", "data",
                         "is a table, and the checkpoint's model was trained on arrays"));
    struct checkpoint *first = warm_start_peek(spec, shelf->opener);
    bool ok =
        !first || take_encoder(shelf, first, error) || fail_at(error, "trainer.init_from", "path");
    checkpoint_close(first);
    shelf->refits_target = true;
    return ok;
}

bool data_survey_take(struct data_survey *survey, json_t *spec, const struct checkpoint *checkpoint,
                      const struct extension *extensions, struct shelf *shelf,
                      struct error *error) {
    struct job_spec job;
    struct sections sections;
    if (!top_level_read(&job, &sections, spec, error))
        return false;
    shelf->seed = (uint64_t)sections.seed;

    /* Where there is no table, the reader of the whole spec is better placed to say what is wrong.
     */
    const struct data_spec *data = &survey->data;
    if (!read_data(survey, spec, extensions, error))
        return !json_object_get(sections.data, "target") &&
               !json_object_get(json_object_get(sections.data, "train"), "path");
    if (!source_is_table(data_spec_first(data)->source))
        return true;

    bool pairs = preset_of(json_object_get(survey->json, "model")) == &matrix_factorization_preset;
    if ((pairs && data->train.source && (mode_trains(job.mode) || !checkpoint) &&
         !declare_pair(survey, spec, shelf, error)) ||
        !inherit_encoder(shelf, spec, checkpoint, error))
        return false;
    const struct dataset *dataset = NULL;
    if (mode_trains(job.mode) || !checkpoint) {
        bool trained_on = data->train.source != NULL;
        dataset = shelf_open(shelf, data, data_spec_first(data),
                             trained_on ? "train" : data->evals[0].split.text, false, error);
        if (!dataset)
            return false;
    }
    survey->facts = (struct data_facts){dataset ? dataset_labelled(dataset)->split.kept.count
                                                : shelf->encoder->rows,
                                        shelf->encoder};
    return true;
}

void data_survey_done(struct data_survey *survey) {
    data_spec_done(&survey->data);
    json_decref(survey->json);
    *survey = (struct data_survey){0};
}
