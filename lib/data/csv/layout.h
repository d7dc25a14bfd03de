/* Chooses the layout of a file that is read for a trained model. Where the source's settings are
 * silent, the layout of the training data may or may not apply. One thread at a time. */
#pragma once

#include "data/csv/file.h"
#include "data/table/table.h"

/* As csv_file_open. It tries the setup's layout with and without the parts of `trained`, and takes
 * the first under which the file has the request's columns. */
struct csv_file *layout_open_file(const struct csv_setup *setup, const struct csv_layout *trained,
                                  const struct table_request *request, struct error *error);
