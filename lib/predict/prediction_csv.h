/* Predictions as the lines of a CSV file: the kept columns, and then `label` and each `p(LABEL)`,
 * or `value`. */
#pragma once

#include "base/buffer.h"
#include "data/unlabelled.h"
#include "predict/prediction.h"

/* It starts zeroed. It is immutable once it is made, so any thread may use it. */
struct prediction_csv {
    struct prediction_format format;
    struct buffer header;
    char **labels;      /* the name of each class */
    size_t cells_bytes; /* the most that the cells of one prediction take */
};

/* `kept` is an array of names. It needs prediction_csv_done even if it fails. */
bool prediction_csv_init(struct prediction_csv *csv, const struct predictor *predictor,
                         double threshold, const json_t *kept, struct error *error);
void prediction_csv_done(struct prediction_csv *csv);

/* Writes a prediction's cells and the end of its line, and returns the end of what it wrote.
 * `outputs` is NULL for an example that has no prediction. `room` has a double for each class. */
char *prediction_csv_write(char *out, const struct prediction_csv *csv, const float *outputs,
                           double *room);

/* Whether a spreadsheet would run the text as a formula. Such a cell is written after an
 * apostrophe. */
bool csv_text_is_formula(struct cell text);

/* Appends a cell of text and the comma after it. */
bool csv_append_text(struct buffer *line, struct cell text, struct error *error);
