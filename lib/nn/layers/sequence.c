/* The shapes that layers over sequences accept. */
#include "nn/layers/sequence.h"

bool sequence_check(const struct node *node, const char *what, const struct shape *shape,
                    struct error *error) {
    if (shape->rank != 2) {
        error_set_key(error, node->path.text, "",
                      "%s needs inputs of shape [positions, width], but gets %s", what,
                      shape_text(shape).text);
        return fail_hint(error, "an embedding or a patch_embedding makes such a sequence");
    }
    const struct node *ids = node->input_count > 1 ? node->inputs[1] : NULL;
    if (ids && !shape_equal(&ids->shape, &(struct shape){1, {shape->dims[0]}}))
        return fail_key(error, node->path.text, "mask_padding",
                        "needs an id for each of the %zu positions, but \"%s\" has shape %s",
                        shape->dims[0], ids->name, shape_text(&ids->shape).text);
    return true;
}

const char *sequence_onnx_mask(struct onnx_builder *b, const char *ids, const char *axes) {
    return onnx_op(b, "Unsqueeze", onnx_op(b, "GreaterOrEqual", ids, onnx_float(b, 0)), axes);
}

const char *sequence_onnx_length(struct onnx_builder *b, const char *x) {
    const char *length = onnx_op(b, "Shape", x);
    onnx_set_int(b, "start", 1);
    onnx_set_int(b, "end", 2);
    return length;
}
