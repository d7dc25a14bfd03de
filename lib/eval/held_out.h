/* One evaluation set of a stored model, with that model loaded, so that any of its examples can be
 * predicted and scored. The report and the comparison of two models use it. It computes on the
 * caller's thread alone, and one thread at a time may use it. */
#pragma once

#include "eval/checkpoint_eval.h"

/* It must not move while it is open. */
struct held_out {
    struct stage *stage;
    const struct eval_spec *spec;
    const struct dataset *dataset;
    const struct loss *loss;
    size_t *indices; /* of its examples in the dataset, in a random order that is always the same */
    size_t count;

    /* Private. */
    struct run_setup setup;
    struct checkpoint_eval eval;
    struct team *team;
    bool takes_turns; /* a model with folds answers by one fold's model at a time, not their mean */
    struct arena index_memory;
};

/* `setup` has an evaluation's spec, which the checkpoint completes, and a control. It borrows what
 * that points to. `split` is NULL for the first. The model has to be a classifier or a regressor.
 * It needs held_out_close even if it fails. */
bool held_out_open(struct held_out *set, const struct run_setup *setup,
                   const struct checkpoint *checkpoint, const char *split, struct error *error);
void held_out_close(struct held_out *set);

/* A new array with the name of each of the model's classes, as predictions give it. */
json_t *held_out_labels(const struct held_out *set);

/* What a model has given for some examples, row by row. */
struct predictions {
    size_t capacity;
    float *outputs, *labels, *losses;
    struct arena memory;
};

bool predictions_init(struct predictions *predictions, const struct loss *loss, size_t capacity,
                      struct error *error);
void predictions_done(struct predictions *predictions);

/* Fills the rows from `first` on for the examples `indices`, each by a model that has not trained
 * on it. With `swapped`, their inputs are its rows in place of the dataset's own. */
bool held_out_predict(struct held_out *set, struct predictions *predictions, size_t first,
                      const size_t *indices, size_t count, const struct feed *swapped,
                      struct error *error);

/* The spec's metrics of the first `count` rows, which are of the examples `indices`. A new object.
 */
json_t *held_out_score(struct held_out *set, const struct predictions *predictions,
                       const size_t *indices, size_t count);

/* The metric by which models are compared on a set. */
struct deciding_metric {
    const char *split; /* NULL for the first */
    const char *name;
    enum goal goal;
    struct key_path text;
};

/* That of the `trainer.best` of a job's `spec`, or else the loss. It must not be moved. */
void deciding_metric_read(struct deciding_metric *metric, const json_t *spec);
/* How much better the first of two objects of metrics is; NaN if either lacks the metric. */
double deciding_metric_gain(const struct deciding_metric *metric, const json_t *first,
                            const json_t *second);
