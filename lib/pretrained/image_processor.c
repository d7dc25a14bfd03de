/* Every processor resizes an image, may crop its centre, and standardizes its channels. The types
 * differ in their defaults, and in what their `size` means. */
#include "pretrained/image_processor.h"

#include <math.h>
#include <string.h>

#include "base/text.h"

enum {
    PILLOW_BILINEAR = 2,
    PILLOW_BICUBIC = 3,
    CONVNEXT_STRETCHED_MIN = 384, /* from this size on, its images are not cropped */
};

static const struct processor_type {
    const char *name; /* as before "ImageProcessor" or "FeatureExtractor" */
    const char *defaults;
    bool sizes_shorter_side; /* with a bare number */
    bool crops_share;        /* its size is that of the crop, which is `crop_pct` of the image */
} types[] = {
    {"ViT", "{\"size\": 224, \"resample\": 2, \"image_mean\": 0.5, \"image_std\": 0.5}"},
    {"DeiT", "{\"size\": 256, \"resample\": 3, \"do_center_crop\": true, \"crop_size\": 224,"
             " \"image_mean\": 0.5, \"image_std\": 0.5}"},
    {"Bit",
     "{\"size\": 224, \"resample\": 3, \"do_center_crop\": true, \"crop_size\": 224,"
     " \"image_mean\": [0.48145466, 0.4578275, 0.40821073],"
     " \"image_std\": [0.26862954, 0.26130258, 0.27577711]}",
     true},
    {"ConvNext",
     "{\"size\": 384, \"resample\": 3, \"crop_pct\": 0.875, \"image_mean\": 0.5, \"image_std\": "
     "0.5}",
     true, true},
};

struct processor_settings {
    size_t resample;
    bool crops, rescales, normalizes;
    double rescale_factor, crop_share;
    json_t *size, *crop_size, *mean, *deviation;
};

#define AT(member) offsetof(struct processor_settings, member)

static const struct key keys[] = {
    {"resample", KEY_SIZE, AT(resample), .min = PILLOW_BILINEAR, .max = PILLOW_BICUBIC},
    {"do_center_crop", KEY_BOOL, AT(crops)},
    {"do_rescale", KEY_BOOL, AT(rescales), .fallback = "true"},
    {"do_normalize", KEY_BOOL, AT(normalizes), .fallback = "true"},
    {"rescale_factor", KEY_NUMBER, AT(rescale_factor), .min = 1e-9, .max = 1e9},
    {"crop_pct", KEY_NUMBER, AT(crop_share), .min = 0.25, .max = 1},
    {"size", KEY_ANY, AT(size)},
    {"crop_size", KEY_ANY, AT(crop_size)},
    {"image_mean", KEY_ANY, AT(mean)},
    {"image_std", KEY_ANY, AT(deviation)},
    {0},
};

static const struct key side_key = {.type = KEY_SIZE, .min = 1, .max = CONVERSION_SIDE_MAX};

static const struct processor_type *find_type(const json_t *json, const char *usual,
                                              struct error *error) {
    const char *name = json_string_value(json_object_get(json, "image_processor_type"));
    name = name ? name : json_string_value(json_object_get(json, "feature_extractor_type"));
    for (const struct processor_type *type = types; type < types + COUNT_OF(types); type++) {
        const char *rest = text_after(name ? name : usual, type->name);
        if (rest &&
            (!name || text_after(rest, "ImageProcessor") || text_after(rest, "FeatureExtractor")))
            return type;
    }
    error_set(error, ERROR_BAD_DATA, "the image processor \"%s\" is not supported; traind knows",
              name);
    for (size_t i = 0; i < COUNT_OF(types); i++)
        text_append(error->message, sizeof error->message, "%s %sImageProcessor", i ? "," : "",
                    types[i].name);
    return NULL;
}

/* A size is a number, a pair, {"height", "width"} or {"shortest_edge"}. */
static bool read_size(size_t size[2], bool *shorter_side, json_t *value, const char *path,
                      struct error *error) {
    struct key pair_key = side_key;
    pair_key.type = KEY_PAIR;
    json_t *edge = json_object_get(value, "shortest_edge");
    const bool has_edge = json_is_number(edge);
    if (!config_check_fixed(value, (const struct fixed_option[]){{"longest_edge", "null"}, {0}},
                            error))
        return false;
    *shorter_side = has_edge || (*shorter_side && json_is_number(value));
    json_t *pair = has_edge                ? json_incref(edge)
                   : json_is_object(value) ? json_pack("[O?O?]", json_object_get(value, "height"),
                                                       json_object_get(value, "width"))
                                           : json_incref(value);
    const bool ok = keys_read_value(pair, path, &pair_key, size, error);
    json_decref(pair);
    return ok;
}

/* One number for all channels, or one for each. */
static bool read_channels(double values[3], json_t *value, const char *path, double least,
                          struct error *error) {
    const struct key key = {.type = KEY_NUMBER, .min = least, .max = 1e9};
    if (json_is_array(value) && json_array_size(value) != 3)
        return fail_key(error, "", path, "expected a value for each of 3 channels");
    for (size_t c = 0; c < 3; c++)
        if (!keys_read_value(json_is_array(value) ? json_array_get(value, c) : value, path, &key,
                             &values[c], error))
            return false;
    return true;
}

static bool set_crop(struct conversion *conversion, const size_t crop[2], struct error *error) {
    const size_t *resized = conversion->resampling.size;
    conversion->size = (struct image_size){crop[0], crop[1], 3};
    if (size_max(resized[0], resized[1]) > CONVERSION_SIDE_MAX)
        return fail(error, ERROR_BAD_DATA, "it resizes images to more than %d a side",
                    CONVERSION_SIDE_MAX);
    return (crop[0] <= resized[0] && crop[1] <= resized[1]) ||
           fail(error, ERROR_BAD_DATA, "its crop is larger than the resized image");
}

static bool read_geometry(struct conversion *conversion, const struct processor_type *type,
                          const struct processor_settings *settings, struct error *error) {
    struct resampling *resampling = &conversion->resampling;
    *resampling = (struct resampling){RESAMPLE_TORCHVISION, settings->resample == PILLOW_BICUBIC,
                                      .keeps_ratio = type->sizes_shorter_side};
    if (!read_size(resampling->size, &resampling->keeps_ratio, settings->size, "size", error))
        return false;
    size_t crop[2] = {resampling->size[0], resampling->size[1]};
    if (type->crops_share) {
        resampling->keeps_ratio = crop[0] < CONVNEXT_STRETCHED_MIN;
        if (resampling->keeps_ratio)
            resampling->size[0] = resampling->size[1] =
                (size_t)((double)crop[0] / settings->crop_share);
    } else if (settings->crops) {
        if (!settings->crop_size)
            return fail_key(error, "", "crop_size", "is missing");
        if (!read_size(crop, &(bool){false}, settings->crop_size, "crop_size", error))
            return false;
    } else if (resampling->keeps_ratio) {
        return fail_key(error, "", "do_center_crop", "is false, so images would keep their shapes");
    }
    return set_crop(conversion, crop, error);
}

static bool read_scale(struct image_processor *processor, const struct processor_settings *settings,
                       struct error *error) {
    for (size_t c = 0; c < 3; c++)
        processor->deviation[c] = 1;
    if (settings->normalizes &&
        (!read_channels(processor->mean, settings->mean, "image_mean", -1e9, error) ||
         !read_channels(processor->deviation, settings->deviation, "image_std", 1e-9, error)))
        return false;
    const double white = settings->rescales ? WHITE * settings->rescale_factor : WHITE;
    for (size_t c = 0; c < 3; c++) {
        processor->mean[c] /= white;
        processor->deviation[c] /= white;
    }
    return true;
}

/* A new object: the members of `json` that are not null, over those of `defaults`. */
static json_t *with_defaults(const json_t *json, const char *defaults) {
    json_t *merged = json_loads(defaults, 0, NULL), *value;
    const char *key;
    json_object_foreach((json_t *)json, key, value) {
        if (!json_is_null(value))
            json_object_set_new(merged, key, json_deep_copy(value));
    }
    return merged;
}

bool image_processor_read(struct image_processor *processor, const json_t *json, const char *usual,
                          struct error *error) {
    static const struct fixed_option fixed[] = {{"do_resize", "true"}, {"do_pad", "false"}, {0}};
    const struct processor_type *type = find_type(json, usual, error);
    if (!type)
        return false;
    *processor = (struct image_processor){conversion_default((struct image_size){0})};
    struct processor_settings settings = {.rescale_factor = 1.0 / WHITE};
    json_t *merged = with_defaults(json, type->defaults);
    const bool ok = config_check_fixed(merged, fixed, error) &&
                    config_read_keys(merged, "", keys, &settings, error) &&
                    read_geometry(&processor->conversion, type, &settings, error) &&
                    read_scale(processor, &settings, error);
    json_decref(merged);
    return ok;
}

/* timm */

struct timm_settings {
    struct shape input;
    int interpolation;
    double crop_share;
    json_t *mean, *deviation;
};

static const struct key timm_keys[] = {
    {"input_size", KEY_SHAPE, offsetof(struct timm_settings, input), .min = 1,
     .max = CONVERSION_SIDE_MAX},
    {"interpolation", KEY_CHOICE, offsetof(struct timm_settings, interpolation),
     .choices = (const char *const[]){"bilinear", "bicubic", NULL}},
    {"crop_pct", KEY_NUMBER, offsetof(struct timm_settings, crop_share), .min = 0.25, .max = 1},
    {"mean", KEY_ANY, offsetof(struct timm_settings, mean)},
    {"std", KEY_ANY, offsetof(struct timm_settings, deviation)},
    {0},
};

static bool read_timm(struct image_processor *processor, json_t *object, struct error *error) {
    struct timm_settings settings;
    if (!config_check_fixed(object, (const struct fixed_option[]){{"crop_mode", "\"center\""}, {0}},
                            error) ||
        !config_read_keys(object, "pretrained_cfg", timm_keys, &settings, error))
        return false;
    const size_t *input = settings.input.dims;
    if (settings.input.rank != 3 || input[0] != 3 || input[1] != input[2])
        return fail_key(error, "pretrained_cfg", "input_size", "expected a square of 3 channels");
    const size_t side = (size_t)floor((double)input[1] / settings.crop_share);
    processor->conversion.resampling =
        (struct resampling){RESAMPLE_PILLOW_EVEN, settings.interpolation == 1, {side, side}, true};
    return set_crop(&processor->conversion, input + 1, error) &&
           read_channels(processor->mean, settings.mean, "pretrained_cfg.mean", -1e9, error) &&
           read_channels(processor->deviation, settings.deviation, "pretrained_cfg.std", 1e-9,
                         error);
}

bool image_processor_read_timm(struct image_processor *processor, const json_t *config,
                               struct error *error) {
    const json_t *own = json_object_get(config, "pretrained_cfg");
    json_t *merged = with_defaults(
        own ? own : config,
        "{\"input_size\": [3, 224, 224], \"interpolation\": \"bicubic\", \"crop_pct\": 0.875,"
        " \"mean\": [0.485, 0.456, 0.406], \"std\": [0.229, 0.224, 0.225]}");
    *processor = (struct image_processor){conversion_default((struct image_size){0})};
    const bool ok = read_timm(processor, merged, error);
    json_decref(merged);
    return ok;
}

void image_processor_add_layer(struct blueprint *blueprint,
                               const struct image_processor *processor) {
    const double *mean = processor->mean, *deviation = processor->deviation;
    blueprint_add(blueprint, "pixels", "standardize", "{s:[fff], s:[fff]}", "mean", mean[0],
                  mean[1], mean[2], "deviation", deviation[0], deviation[1], deviation[2]);
}
