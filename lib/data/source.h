/* A source is the place in a spec that says where some examples are and what format they have.
 * Checking one reads no file; dataset.h opens it. */
#pragma once

#include <jansson.h>
#include <stdatomic.h>

#include "base/error.h"
#include "base/extension.h"
#include "base/file.h"

struct preprocessor;
struct source;

/* Sets the `format` of the unchecked source `object` where its own keys would suggest the wrong
 * one, going by the training source `train`, which may be NULL, and by whether the spec names a
 * target column. */
void source_infer_format(json_t *object, const struct source *train, bool has_target);

/* The same by looking at the disk. A folder or an archive of files that are named as tables is one
 * table. Any other folder holds images. */
void source_infer_parts(json_t *object, const struct opener *opener);
void source_infer_folder(json_t *object, bool has_target, const struct opener *opener);

/* Checks the source `object`, found at `path` in the spec, and writes its defaults and its `format`
 * into it. The source borrows from `object`. */
struct source *source_new(json_t *object, const char *path, const struct extension *extensions,
                          struct error *error);
void source_free(struct source *source);

/* These accept NULL. */

/* The `fraction` of it that is held out where a spec names no set to evaluate on, or 0 for none. A
 * source that has one is opened before the rest of its spec is read, and splits itself. */
double source_usual_fraction(const struct source *source);
/* Whether its examples are cut from sequences; see dataset_has_sequences. */
bool source_has_sequences(const struct source *source);
/* Whether a pretrained model of text can read it. */
bool source_has_text(const struct source *source);
/* Whether it is of the format `chat`. */
bool source_has_conversations(const struct source *source);
/* Whether its labels may come from a table beside it, whose column `data.target` names. */
bool source_has_metadata(const struct source *source);
/* Whether its examples are rows whose columns the spec can give types and roles. */
bool source_has_columns(const struct source *source);

/* The names of those columns, as a new array. It reads only the start of the file, in the way that
 * `preprocessor` reads files. That and `stop` may be NULL. */
json_t *source_column_names(const struct source *source, const struct opener *opener,
                            const struct preprocessor *preprocessor, const atomic_bool *stop,
                            struct error *error);

/* Whether the preprocessor was fitted on data of the same kind, so that the source can use it. */
bool source_can_inherit(const struct source *source, const struct preprocessor *preprocessor);

/* Fails if a stored model with this preprocessor cannot be resumed or evaluated on the source. */
bool source_check_preprocessor(const struct source *source, const struct preprocessor *preprocessor,
                               struct error *error);

/* The JSON Schema of a source; see base/schema.h. */
json_t *source_schema(void);
