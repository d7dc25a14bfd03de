/* What a spec for a table need not say. */
#pragma once

#include "data/features/table_spec.h"
#include "spec/job_spec.h"
#include "spec/preset.h"

/* What the loss, the metrics or the model of a spec without stages take the target for. */
enum task table_task(const json_t *spec);

/* For a model of users and items, whose ids would be taken for amounts: gives every one of `names`,
 * the table's columns, a type in `data`. */
void table_declare_pair(json_t *data, const json_t *model, const json_t *names,
                        const char *time_column);

/* Writes the model, the loss, the metrics, the batch size and, for training, the optimizer and the
 * length into `spec`, where it has none. */
void table_fill_defaults(json_t *spec, enum mode mode, const struct data_facts *facts);
