/* The preprocessor of arrays. It reads the arrays that a user sends as JSON, and writes their
 * scaling as ONNX. Any thread. */
#include "data/arrays/array_preprocessor.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/json.h"
#include "base/keys.h"
#include "base/memory.h"
#include "data/images/image_reader.h"
#include "onnx/builder.h"

struct encoded_arrays {
    const struct preprocessor *preprocessor;
    size_t count;
    struct arena numbers; /* [count, the shape of the inputs], not yet scaled */
};

/* Strips dimensions of size 1, which the example and the model may each have or omit. */
static const json_t *unwrap(const json_t *value) {
    while (json_array_size(value) == 1)
        value = json_array_get(value, 0);
    return value;
}

static bool read_number(float *out, const json_t *value) {
    const double number = json_is_string(value) ? json_long_integer_value(value)
                          : json_is_true(value) ? 1
                                                : json_number_value(value);
    if (!(json_is_number(value) || json_is_boolean(value) || number != 0) || fabs(number) > FLT_MAX)
        return false;
    *out = (float)number;
    return true;
}

/* Returns the end of what it wrote, or NULL if the value does not have those dimensions.
 * NOLINTNEXTLINE(misc-no-recursion): as deep as the shape's rank */
static float *read_array(float *out, const json_t *value, const size_t *dims, size_t rank) {
    value = unwrap(value);
    if (rank == 0)
        return read_number(out, value) ? out + 1 : NULL;
    if (*dims == 1)
        return read_array(out, value, dims + 1, rank - 1);
    if (json_array_size(value) != *dims)
        return NULL;
    for (size_t i = 0; out && i < *dims; i++)
        out = read_array(out, json_array_get(value, i), dims + 1, rank - 1);
    return out;
}

static bool read_examples(float *out, const json_t *list, const struct shape *shape,
                          struct error *error) {
    const size_t size = shape_size(shape);
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *example = unwrap(json_array_get(list, i));
        out = json_array_size(example) == size ? read_array(out, example, &size, 1)
                                               : read_array(out, example, shape->dims, shape->rank);
        if (out)
            continue;
        error_set(error, ERROR_BAD_DATA,
                  "expected %zu numbers within float32's range, flat or in the shape %s", size,
                  shape_text(shape).text);
        error_locate(error, key_path("inputs[%zu]", i).text, "");
        return fail_hint(error, "inputs is a list of examples, even if there is only one");
    }
    return true;
}

/* Padding and labels are zeros. */
static void feed_arrays(void *context, size_t field, size_t first_row, size_t rows,
                        struct field_values out) {
    const struct encoded_arrays *arrays = context;
    const size_t size = shape_size(&arrays->preprocessor->fields[field].shape);
    const float *numbers = (const float *)arrays->numbers.base;
    const float scale = arrays->preprocessor->input_scale;
    size_t filled = 0;
    if (field == FIELD_INPUTS && first_row < arrays->count)
        filled = size_min(rows, arrays->count - first_row) * size;
    for (size_t i = 0; i < filled; i++)
        out.numbers[i] = scale * numbers[first_row * size + i];
    memset(out.numbers + filled, 0, (rows * size - filled) * sizeof(float));
}

static void free_arrays(void *context) {
    struct encoded_arrays *arrays = context;
    arena_done(&arrays->numbers);
    free(arrays);
}

static bool encode_arrays(struct encoded_examples *encoded, const struct preprocessor *preprocessor,
                          const struct raw_examples *raw, struct error *error) {
    struct encoded_arrays *arrays = memory_new(1, sizeof *arrays);
    *arrays = (struct encoded_arrays){preprocessor, json_array_size(raw->list)};
    encoded->count = arrays->count;
    encoded->feed.read = feed_arrays;
    encoded->feed.context = arrays;
    encoded->free_context = free_arrays;

    /* Each number takes at least a byte of the text. So a list that is too short for its shape
     * fails before more numbers than that have been written. */
    const struct shape *shape = &preprocessor->fields[FIELD_INPUTS].shape;
    const size_t numbers = size_min(size_mul(arrays->count, shape_size(shape)), raw->size);
    return arena_init(&arrays->numbers, (numbers + 1) * sizeof(float), "the inputs", error) &&
           read_examples((float *)arrays->numbers.base, raw->list, shape, error);
}

const struct raw_reader array_list_reader = {.encode = encode_arrays};

bool array_write_onnx(const struct preprocessor *preprocessor, struct onnx_builder *builder,
                      const char **fields, json_t **columns, struct error *error) {
    (void)columns, (void)error;
    const struct field *field = &preprocessor->fields[FIELD_INPUTS];
    const char *x = builder->scope = onnx_name(builder, field->name);
    onnx_input(builder, x, ONNX_FLOAT, &field->shape);
    const float scale = preprocessor->input_scale;
    fields[FIELD_INPUTS] = scale == 1 ? x : onnx_op(builder, "Mul", x, onnx_float(builder, scale));
    return true;
}

/* Arrays of pixels, such as MNIST's, give a model that can read image files too. */
const struct preprocessor_type arrays_preprocessor = {
    .readers = {[RAW_ARRAYS] = &array_list_reader,
                [RAW_IMAGES] = &image_reader,
                [RAW_IMAGE_FILE] = &image_reader},
    .write_onnx = array_write_onnx,
};
