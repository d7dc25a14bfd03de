/* From PyTorch's layout to ours. Any thread. */
#include "params/weight_form.h"

bool weight_form_differs(const struct weight_form *form) {
    return form->is_kernel || form->images.count > 0;
}

struct shape weight_form_shape(const struct weight_form *form, const struct shape *shape) {
    if (!form->is_kernel)
        return *shape;
    struct shape theirs = {shape->rank, {shape_last(shape), shape->dims[shape->rank - 2]}};
    for (size_t axis = 2; axis < shape->rank; axis++)
        theirs.dims[axis] = shape->dims[axis - 2];
    return theirs;
}

static size_t their_row(const struct flattened_images *images, size_t row) {
    for (size_t i = 0; i < images->count; i++) {
        const struct flattened_image *image = &images->items[i];
        const size_t at = row - image->start;
        if (row >= image->start && at < image->pixels * image->channels)
            return image->start + at % image->channels * image->pixels + at / image->channels;
    }
    return row;
}

void weight_form_convert(float *ours, const float *theirs, const struct weight_form *form,
                         const struct shape *shape) {
    const size_t columns = form->is_kernel ? shape_last(shape) : 1;
    const size_t rows = columns ? shape_size(shape) / columns : 0;
    for (size_t row = 0; row < rows; row++) {
        const float *source = theirs + their_row(&form->images, row);
        for (size_t column = 0; column < columns; column++)
            ours[row * columns + column] = source[column * rows];
    }
}
