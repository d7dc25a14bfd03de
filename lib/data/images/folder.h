/* What others need to know of the format `images`. */
#pragma once

#include "data/dataset.h"

/* For a dry run: {"classes": {label: count}} of these rows, or NULL for another format. */
json_t *images_report(const struct dataset *dataset, const struct row_set *rows);
