/* Expands palette indices to colours, for the GIF and BMP codecs. Any thread. */
#include "data/images/palette.h"

enum samples palette_samples(const struct palette *palette) {
    bool grey = true, alpha = false;
    for (size_t i = 0; i < PALETTE_MAX; i++) {
        const unsigned char *colour = palette->colours[i];
        grey &= colour[0] == colour[1] && colour[0] == colour[2];
        alpha |= palette->transparent[i];
    }
    if (grey)
        return alpha ? SAMPLES_GREY_ALPHA : SAMPLES_GREY;
    return alpha ? SAMPLES_RGB_ALPHA : SAMPLES_RGB;
}

void palette_look_up(unsigned char *row, const unsigned char *indices, size_t pixels,
                     const struct palette *palette, enum samples samples) {
    const size_t channels = samples_channels(samples);
    for (size_t x = 0; x < pixels; x++) {
        for (size_t c = 0; c < channels; c++)
            *row++ = palette->colours[indices[x]][c];
        if (samples_have_alpha(samples))
            *row++ = palette->transparent[indices[x]] ? 0 : 255;
    }
}
