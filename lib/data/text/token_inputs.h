/* What tables and corpora share once a pretrained model's tokenizer reads their text. Any thread.
 */
#pragma once

#include "base/field.h"
#include "onnx/builder.h"
#include "tokenizer/tokenizer.h"

enum {
    TOKEN_TYPES_MAX = 64
};

/* Sets the fields of the tokens and, unless `types` is 0, of their types. */
void token_inputs_describe(struct field *fields, const struct tokenizer *tokenizer, size_t length,
                           size_t types);

/* Adds the inputs that Hugging Face's tokenizers give, of any length up to the field's, and sets
 * the `values` of the two fields. */
void token_inputs_write_onnx(struct onnx_builder *b, const struct field *fields,
                             const char **values);
