/* Reads and writes a conversion as JSON. Version 1 of `fitted` has no `background` and no `range`,
 * and gets the defaults. */
#include "data/images/conversion.h"

#include "base/json.h"
#include "base/keys.h"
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

static const char *const library_names[] = {"none", "torchvision", "pillow", "pillow_even", NULL};

static const struct key resampling_keys[] = {
    {"library", KEY_CHOICE, offsetof(struct resampling, library), .choices = library_names},
    {"cubic", KEY_BOOL, offsetof(struct resampling, cubic)},
    {"size", KEY_PAIR, offsetof(struct resampling, size), .min = 1, .max = CONVERSION_SIDE_MAX},
    {"keeps_ratio", KEY_BOOL, offsetof(struct resampling, keeps_ratio)},
    {0},
};

static bool read_resampling(struct conversion *conversion, const json_t *object) {
    struct resampling *resampling = &conversion->resampling;
    struct error ignored;
    json_t *copy = json_deep_copy(object);
    const bool ok =
        keys_read(copy, "", &(struct key_set){resampling_keys, resampling}, 1, &ignored);
    json_decref(copy);
    return ok && resampling->size[0] >= conversion->size.height &&
           resampling->size[1] >= conversion->size.width;
}

bool conversion_read_settings(struct conversion *conversion, const json_t *object) {
    int height, width, channels, background = WHITE, low = 0, high = WHITE_16_BITS;
    json_t *resampling = NULL;
    if (json_unpack((json_t *)object, "{s:[ii], s:i, s?i, s?[ii], s?o}", "size", &height, &width,
                    "channels", &channels, "background", &background, "range", &low, &high,
                    "resampling", &resampling) != 0)
        return false;
    if (!is_within(height, 1, CONVERSION_SIDE_MAX) || !is_within(width, 1, CONVERSION_SIDE_MAX) ||
        (channels != 1 && channels != 3) || !is_within(background, 0, WHITE) ||
        !is_within(high, 1, WHITE_16_BITS) || !is_within(low, 0, high - 1))
        return false;
    struct conversion read = {{(size_t)height, (size_t)width, (size_t)channels},
                              (unsigned)background,
                              (unsigned)low,
                              (unsigned)high};
    if (resampling && !read_resampling(&read, resampling))
        return false;
    *conversion = read;
    return true;
}

bool conversion_read(struct conversion *conversion, const json_t *fitted) {
    return (are_labels(json_object_get(fitted, "labels")) || json_object_get(fitted, "target")) &&
           conversion_read_settings(conversion, fitted);
}

static json_t *write_resampling(const struct resampling *resampling) {
    if (resampling->library == RESAMPLE_NONE)
        return NULL;
    return json_pack("{s:s, s:b, s:[oo], s:b}", "library", library_names[resampling->library],
                     "cubic", resampling->cubic, "size", json_size(resampling->size[0]),
                     json_size(resampling->size[1]), "keeps_ratio", resampling->keeps_ratio);
}

json_t *conversion_write(const struct conversion *conversion, json_t *labels) {
    const struct image_size size = conversion->size;
    return json_pack("{s:s, s:i, s:O*, s:[oo], s:o, s:o, s:[oo], s:o*}", "format", "images",
                     "version", FITTED_VERSION, "labels", labels, "size", json_size(size.height),
                     json_size(size.width), "channels", json_size(size.channels), "background",
                     json_size(conversion->background), "range", json_size(conversion->low),
                     json_size(conversion->high), "resampling",
                     write_resampling(&conversion->resampling));
}
