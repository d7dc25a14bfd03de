/* What every table's convolution agrees on. Private to the kernels. */
#pragma once

#include "kernels/kernels.h"

/* A winner byte is the position in the pool's window, row * pool_w + column, or this. */
enum {
    CONV_CUT_OFF = 255
};

static inline size_t conv_y_height(const struct conv *conv) {
    return conv->pool_h ? conv->window.out_h / conv->pool_h : conv->window.out_h;
}

static inline size_t conv_y_width(const struct conv *conv) {
    return conv->pool_h ? conv->window.out_w / conv->pool_w : conv->window.out_w;
}
