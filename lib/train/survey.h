/* A first look at a run's data. The spec of a table can only be read once the table has been, since
 * its defaults and its model depend on the columns. */
#pragma once

#include "spec/preset.h"
#include "train/checkpoint.h"
#include "train/shelf.h"

/* The shelf borrows from it. */
struct data_survey {
    json_t *json; /* the first stage, as a spec without stages */
    struct data_spec data;
    struct data_facts facts; /* without an encoder unless the data is a table */
};

/* Gives an empty shelf its seed and, for a table, its encoder: that of `checkpoint`, which may be
 * NULL, or of the spec's `init_from`, or else a new one. It may add to `spec`. `survey` starts
 * zeroed, and needs data_survey_done even if this fails. */
bool data_survey_take(struct data_survey *survey, json_t *spec, const struct checkpoint *checkpoint,
                      const struct extension *extensions, struct shelf *shelf, struct error *error);
void data_survey_done(struct data_survey *survey);
