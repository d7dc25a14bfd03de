/* The fields of a pretrained model's tokens, and their form in ONNX. */
#include "data/text/token_inputs.h"

void token_inputs_describe(struct field *fields, const struct tokenizer *tokenizer, size_t length,
                           size_t types) {
    fields[FIELD_INPUTS] = field_of_sequences(FIELD_INPUTS, length, tokenizer_id_bound(tokenizer),
                                              LENGTH_PADDED_RIGHT);
    if (types)
        fields[FIELD_TOKEN_TYPES] =
            field_of_sequences(FIELD_TOKEN_TYPES, length, types, LENGTH_PADDED_RIGHT);
}

static const char *add_input(struct onnx_builder *b, const char *wanted) {
    const char *name = b->scope = onnx_name(b, wanted);
    onnx_input(b, name, ONNX_INT64, &(struct shape){1, {ONNX_ANY_LENGTH}});
    return onnx_cast(b, name, ONNX_FLOAT);
}

void token_inputs_write_onnx(struct onnx_builder *b, const struct field *fields,
                             const char **values) {
    const char *ids = add_input(b, "input_ids"), *mask = add_input(b, "attention_mask");
    const char *zero = onnx_float(b, 0);
    values[FIELD_INPUTS] =
        onnx_op(b, "Where", onnx_op(b, "Equal", mask, zero), onnx_float(b, NO_ID), ids);
    if (fields[FIELD_TOKEN_TYPES].ids > 1)
        values[FIELD_TOKEN_TYPES] = add_input(b, "token_type_ids");
    else if (fields[FIELD_TOKEN_TYPES].ids)
        values[FIELD_TOKEN_TYPES] = onnx_op(b, "Mul", mask, zero);
}
