/* Opening a file with its source's settings and, where they are silent, those of the training data.
 * One thread at a time. */
#pragma once

#include "data/csv/file.h"
#include "data/table/table.h"

/* As sheet_open. Of the layouts that the setup's own and the style allow, it takes the first under
 * which the file has the request's columns. */
struct csv_file *layout_open_file(const struct csv_setup *setup, const struct csv_layout *trained,
                                  const struct table_request *request, struct error *error);
