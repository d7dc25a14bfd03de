/* Examples from a source in the spec, whatever its format.
 *
 * A dataset is opened first, which is quick and tells its shapes and size, and loaded only once the
 * plan is accepted. After that it is immutable, and any number of threads may read it. */
#pragma once

#include <jansson.h>
#include <stdatomic.h>
#include <stdint.h>

#include "base/error.h"
#include "base/extension.h"
#include "base/field.h"
#include "base/file.h"

struct source;

/* Checks the source `object`, found at `path` in the spec, and writes its defaults and its `format`
 * into it. Reads no file. The source borrows from `object`. */
struct source *source_new(json_t *object, const char *path, const struct extension *extensions,
                          struct error *error);
void source_free(struct source *source);

struct dataset;
struct table_use;

/* Reads the headers and the labels. Borrows `source` and `opener`; only a table needs `use`. Every
 * fault of a file, a missing one included, is ERROR_BAD_DATA (or ERROR_FORBIDDEN), and names the
 * file and its spec field. */
struct dataset *dataset_open(const struct source *source, const struct opener *opener,
                             uint64_t seed, const struct table_use *use, struct error *error);
void dataset_close(struct dataset *dataset);

size_t dataset_examples(const struct dataset *dataset);            /* at least 1 */
const struct field *dataset_fields(const struct dataset *dataset); /* FIELD_COUNT of them */
size_t dataset_memory_bytes(const struct dataset *dataset);        /* once loaded */

/* For a dry run: {"format", "examples", "shape", "dtype", "label_shape"}. A new reference. */
json_t *dataset_describe(const struct dataset *dataset);

/* For labels of rank 0: checks that each is a whole number below `classes`. */
bool dataset_check_classes(const struct dataset *dataset, size_t classes, struct error *error);

/* Checks that the labels lie between 0 and 1, as far as they are known: all are once it is loaded.
 */
bool dataset_check_probabilities(const struct dataset *dataset, struct error *error);

/* Checks that the inputs, once they are loaded, are whole numbers below `vocabulary`, or NO_ID. */
bool dataset_check_ids(const struct dataset *dataset, size_t vocabulary, struct error *error);

/* What the inputs, as they stand in their file, are multiplied by. */
float dataset_input_scale(const struct dataset *dataset);

/* Reads the rest and refuses values that are not finite. Gives up with ERROR_STOPPED soon after
 * `*stop` becomes true. Loading twice does nothing. */
bool dataset_load(struct dataset *dataset, const atomic_bool *stop, struct error *error);

/* A hash of the loaded examples, as the model sees them or as stored, but not of how the file was
 * named or compressed. */
uint64_t dataset_fingerprint(const struct dataset *dataset);

/* out[count, the field's shape] = that field of the examples `indices`. */
void dataset_read(const struct dataset *dataset, size_t field, const size_t *indices, size_t count,
                  void *out);
