/* The defaults that let a spec for a table leave out its model, loss, metrics and training
 * settings. */
#pragma once

#include "spec/data_spec.h"
#include "spec/job_spec.h"
#include "spec/preset.h"

enum {
    USUAL_EVALUATIONS = 20 /* in a run of the default length */
};

/* Tells `data` what the rest of an unchecked spec without stages expects of it, such as whether the
 * target has classes. That guides the fitting of its preprocessor. It borrows from `spec`. */
void data_spec_take_model(struct data_spec *data, const json_t *spec);

/* Writes the model, the loss, the metrics, the batch size and, for training, the optimizer and the
 * length into `spec`, where it has none. */
void table_fill_defaults(json_t *spec, enum mode mode, const struct data_facts *facts);

/* Parts of the defaults that images and pretrained models share. The first writes the loss and the
 * metrics for a target that is a number or a list of labels, and leaves classes alone. */
void defaults_fill_loss(json_t *spec, const struct data_facts *facts);
void defaults_fill_optimizer(json_t *spec, const struct preset *preset,
                             const struct data_facts *facts);
void defaults_fill_length(json_t *spec, enum mode mode, double epochs, int evaluations);
/* The same for a model whose steps each see the whole table. An epoch, and so the interval of
 * evaluations, is then `interval` steps. A `patience` of 0 is for no early stopping. */
void defaults_fill_steps(json_t *spec, enum mode mode, double steps, size_t interval,
                         size_t patience);

/* Fewer for more examples, within the bounds. */
double defaults_choose_epochs(const struct data_facts *facts, double least, double most);
