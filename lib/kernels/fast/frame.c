/* Borders of zeros around images. */
#include "kernels/fast/conv_parts.h"

void frame_clear_border(float *values, const struct frame *frame, size_t height, size_t width) {
    /* The gap from the end of each row to the start of the next is one stretch of memory. */
    size_t gap = 0;
    for (size_t i = 0; i < height; i++) {
        size_t start = (frame->top + i) * frame->row + frame->left * frame->pixel;
        zero_floats(values + gap, start - gap);
        gap = start + width * frame->pixel;
    }
    zero_floats(values + gap, frame->height * frame->row - gap);
}

const float *frame_image(const struct conv_call *call, const float *x, size_t image) {
    const struct window *w = &call->conv->window;
    const struct frame *frame = &call->layout.x;
    x += image * conv_x_floats(call->conv);

    /* Without a border x will do, unless whole vectors of it are read and could pass its end. */
    bool by_vectors = call->layout.winograd || call->layout.sparse;
    if (frame->height == w->in_h && frame->width == w->in_w &&
        (!by_vectors || w->channels % LANES == 0))
        return x;

    float *framed = call->scratch + call->layout.x_at;
    if (image == 0)
        frame_clear_border(framed, frame, w->in_h, w->in_w);
    size_t row = w->in_w * w->channels;
    for (size_t i = 0; i < w->in_h; i++)
        copy_floats(framed + (frame->top + i) * frame->row + frame->left * frame->pixel,
                    x + i * row, row);
    return framed;
}
