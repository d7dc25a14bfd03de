/* Helpers for the tests of the table readers. They work in a scratch folder. */
#pragma once

#include "data/cache.h"
#include "data/table/reader.h"
#include "support.h"

extern const struct table_request infer_all;

void save_text(const char *path, const char *text);
void save_gzip(const char *path, const void *data, size_t size);

/* Opens the source, a JSON object written with ' for ", as `data.train`. The cache is the folder
 * "cache". */
struct table *open_source(const char *source, const struct table_request *request,
                          struct error *error);

/* The same with another reader than that of CSV. */
struct table *open_with_reader(const struct table_reader *reader, const char *source,
                               const struct table_request *request, struct error *error);

/* The columns that are not ignored, as "a:number=1|_|2.5 b:text=x|y|_". The caller frees it. */
char *table_text(const struct table *table);

/* Closes the table, which must have opened and have these cells. */
void expect_cells(struct table *table, const struct error *error, const char *cells);
