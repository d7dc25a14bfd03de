/* How much memory a convolution needs. */
#include "base/memory.h"
#include "kernels/conv.h"

size_t conv_scratch_floats(const struct conv *conv) {
    return conv->filters;
}

size_t conv_packed_floats(const struct conv *conv) {
    const struct window *window = &conv->window;
    return size_mul(size_mul(window->size_h, window->size_w),
                    size_mul(window->channels, conv->filters));
}
