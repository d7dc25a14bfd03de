/* Image augmentation: flips, shifts and mixup. Any thread. */
#include "data/augment.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"

/* Stored runs depend on these constants: the sub-stream of the step's random stream, and the
 * position of each draw within a row's stream. */
static const uint64_t augment_stream = 0x6175676d656e74;
enum {
    DRAW_FLIP,
    DRAW_DOWN,
    DRAW_RIGHT,
    DRAW_RADIUS,
    DRAW_ANGLE,
};

const struct key augment_keys[] = {
    {"flip", KEY_BOOL, offsetof(struct augment, flip),
     "whether half of the images are mirrored left to right", .fallback = "false"},
    {"pad", KEY_SIZE, offsetof(struct augment, pad),
     "the zeros put around an image, before its size is cropped out at random", .fallback = "0",
     .max = 1 << 16},
    {"mixup", KEY_NUMBER, offsetof(struct augment, mixup),
     "the alpha of the shares in which pairs of examples are blended", .fallback = "0.0",
     .max = 1000},
    {0},
};

bool augment_check(const struct augment *augment, const struct shape *shape, const char *path,
                   struct error *error) {
    if (shape->rank != 2 && shape->rank != 3)
        return fail_key(error, path, "",
                        "is for images, [height, width] or [height, width, channels], and the "
                        "inputs have shape %s",
                        shape_text(shape).text);
    return augment->pad < size_min(shape->dims[0], shape->dims[1]) ||
           fail_key(error, path, "pad", "is %zu, which could crop all of an image of shape %s away",
                    augment->pad, shape_text(shape).text);
}

static uint64_t draw(uint64_t stream, size_t row, size_t which) {
    return random_bits(random_bits(random_bits(stream, augment_stream), row), which);
}

/* Returns a number in the open interval (0, 1). */
static double draw_uniform(uint64_t stream, size_t row, size_t which) {
    return ((double)(draw(stream, row, which) >> 12) + 0.5) * 0x1p-52;
}

static void mirror(float *line, size_t width, size_t channels) {
    float *left = line, *right = line + (width - 1) * channels;
    for (; left < right; left += channels, right -= channels) {
        for (size_t i = 0; i < channels; i++) {
            float kept = left[i];
            left[i] = right[i];
            right[i] = kept;
        }
    }
}

/* Puts `pad` zeros at both ends of `count` values, and keeps `count` of them from `start` on. */
static void crop(float *values, size_t count, size_t pad, size_t start) {
    if (start < pad) {
        size_t gap = pad - start;
        memmove(values + gap, values, (count - gap) * sizeof *values);
        memset(values, 0, gap * sizeof *values);
    } else if (start > pad) {
        size_t gap = start - pad;
        memmove(values, values + gap, (count - gap) * sizeof *values);
        memset(values + count - gap, 0, gap * sizeof *values);
    }
}

void augment_move(float *image, const struct augment *augment, const struct shape *shape,
                  uint64_t stream, size_t row) {
    const size_t height = shape->dims[0], width = shape->dims[1], pad = augment->pad;
    const size_t channels = shape->rank == 3 ? shape->dims[2] : 1, line = width * channels;
    const bool flips = augment->flip && draw(stream, row, DRAW_FLIP) >> 63;
    const size_t top = draw(stream, row, DRAW_DOWN) % (2 * pad + 1);
    const size_t left = draw(stream, row, DRAW_RIGHT) % (2 * pad + 1);
    for (size_t y = 0; y < height; y++) {
        if (flips)
            mirror(image + y * line, width, channels);
        crop(image + y * line, line, pad * channels, left * channels);
    }
    crop(image, height * line, pad * line, top * line);
}

/* Draws from Beta(alpha, alpha) without rejection sampling. The polar method gives Student's t with
 * 2 alpha degrees of freedom, here divided by the square root of that number, and (1 + t / sqrt(1 +
 * t^2)) / 2 then has the wanted distribution. */
float augment_share(const struct augment *augment, uint64_t stream, size_t row) {
    double radius = sqrt(expm1(-log(draw_uniform(stream, row, DRAW_RADIUS)) / augment->mixup));
    double t = radius * cos(2 * M_PI * draw_uniform(stream, row, DRAW_ANGLE));
    return (float)((1 + sin(atan(t))) / 2);
}

void augment_mix(float *restrict own, const float *restrict other, float share, size_t count) {
    for (size_t i = 0; i < count; i++)
        own[i] = share * own[i] + (1 - share) * other[i];
}
