/* Reads and writes a conversion as JSON. Version 1 of `fitted` has no `background` and no `range`,
 * and gets the defaults. */
#include "data/images/conversion.h"

#include "base/json.h"
#include "data/preprocessor_type.h"

struct conversion conversion_default(struct image_size size) {
    return (struct conversion){size, WHITE, 0, WHITE_16_BITS};
}

static bool is_within(int value, int min, int max) {
    return value >= min && value <= max;
}

static bool are_labels(const json_t *labels) {
    for (size_t i = 0; i < json_array_size(labels); i++)
        if (!json_is_string(json_array_get(labels, i)))
            return false;
    return json_array_size(labels) > 0;
}

bool conversion_read(struct conversion *conversion, const json_t *fitted) {
    int height, width, channels, background = WHITE, low = 0, high = WHITE_16_BITS;
    json_t *labels;
    if (json_unpack((json_t *)fitted, "{s:o, s:[ii], s:i, s?i, s?[ii]}", "labels", &labels, "size",
                    &height, &width, "channels", &channels, "background", &background, "range",
                    &low, &high) != 0)
        return false;
    if (!are_labels(labels) || !is_within(height, 1, CONVERSION_SIDE_MAX) ||
        !is_within(width, 1, CONVERSION_SIDE_MAX) || (channels != 1 && channels != 3) ||
        !is_within(background, 0, WHITE) || !is_within(high, 1, WHITE_16_BITS) ||
        !is_within(low, 0, high - 1))
        return false;
    *conversion = (struct conversion){{(size_t)height, (size_t)width, (size_t)channels},
                                      (unsigned)background,
                                      (unsigned)low,
                                      (unsigned)high};
    return true;
}

json_t *conversion_write(const struct conversion *conversion, json_t *labels) {
    const struct image_size size = conversion->size;
    return json_pack("{s:s, s:i, s:O, s:[oo], s:o, s:o, s:[oo]}", "format", "images", "version",
                     FITTED_VERSION, "labels", labels, "size", json_size(size.height),
                     json_size(size.width), "channels", json_size(size.channels), "background",
                     json_size(conversion->background), "range", json_size(conversion->low),
                     json_size(conversion->high));
}
