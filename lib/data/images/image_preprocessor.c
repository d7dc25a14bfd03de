/* The preprocessor of images. It decodes the files that a user sends, one at a time, into bytes at
 * the model's size. A small file can hold a large image, so all headers are read first, and the
 * memory that they call for is reserved before anything is decoded. Any thread. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/base64.h"
#include "base/keys.h"
#include "base/memory.h"
#include "data/arrays/array_preprocessor.h"
#include "data/images/blank.h"
#include "data/images/image_reader.h"
#include "data/images/image_target.h"
#include "kernels/kernels.h"

/* In all the files together. It bounds the time that decoding them can take. */
static const size_t pixels_max = (size_t)1 << 30;

static struct image_size size_of(const struct preprocessor *preprocessor) {
    const struct shape *shape = &preprocessor->fields[FIELD_INPUTS].shape;
    return (struct image_size){shape->dims[0], shape->dims[1],
                               shape->rank == 3 ? shape->dims[2] : 1};
}

static bool takes_pixels(const struct preprocessor *preprocessor) {
    const size_t rank = preprocessor->fields[FIELD_INPUTS].shape.rank;
    const size_t channels = size_of(preprocessor).channels;
    return (rank == 2 || rank == 3) && (channels == 1 || channels == 3) &&
           preprocessor->input_scale == IMAGE_SCALE;
}

struct conversion image_reader_conversion(const struct preprocessor *preprocessor) {
    struct conversion conversion = conversion_default(size_of(preprocessor));
    (void)conversion_read_settings(&conversion, preprocessor->fitted);
    if (conversion.size.height != size_of(preprocessor).height ||
        conversion.size.width != size_of(preprocessor).width)
        conversion.resampling = (struct resampling){0};
    conversion.size = size_of(preprocessor);
    return conversion;
}

/* Decoding */

struct image_decoding {
    const struct raw_examples *raw;
    size_t count;
    struct conversion conversion;
    struct arena file; /* the current one, decoded from base64 */
    size_t pixels, work_bytes;
    struct blanks blanks;
};

static bool measure(struct image_decoding *decoding, const struct image_file *file,
                    struct error *error) {
    struct image_header header;
    if (!image_read_header(&header, file, error))
        return false;
    decoding->pixels += header.size.height * header.size.width;
    decoding->work_bytes =
        size_max(decoding->work_bytes, image_work_bytes(&header, decoding->conversion.size));
    return decoding->pixels <= pixels_max ||
           fail(error, ERROR_BAD_DATA, "the images up to here have more than %zu pixels together",
                pixels_max);
}

static bool decode(struct image_decoding *decoding, const struct image_file *file,
                   unsigned char *pixels, struct error *error) {
    struct image_findings findings;
    if (!image_decode(pixels, &findings, &decoding->conversion, file, error))
        return false;
    (void)blanks_count(&decoding->blanks, pixels, &findings, &decoding->conversion);
    return true;
}

/* Decodes an image into `pixels`. If that is NULL, it only measures what decoding will take. */
static bool visit(struct image_decoding *decoding, size_t index, unsigned char *pixels,
                  struct error *error) {
    const struct raw_examples *raw = decoding->raw;
    void *bytes = (void *)raw->bytes;
    size_t size = raw->size;
    if (raw->list) {
        const char *text = json_string_value(json_array_get(raw->list, index));
        if (!text || !base64_decode(bytes = decoding->file.base, &size, text))
            return fail(error, ERROR_BAD_DATA, "expected an image file as a base64 string");
    }
    const struct image_file file = {fmemopen(bytes, size, "r"), raw->list ? "the file" : "the body",
                                    raw->stop};
    if (!file.stream)
        return fail_errno(error, errno, "cannot read %s", file.name);
    bool ok = pixels ? decode(decoding, &file, pixels, error) : measure(decoding, &file, error);
    (void)fclose(file.stream);
    return ok;
}

static bool visit_all(struct image_decoding *decoding, unsigned char *pixels, struct error *error) {
    const size_t bytes = image_bytes(decoding->conversion.size);
    for (size_t i = 0; i < decoding->count; i++)
        if (!visit(decoding, i, pixels ? pixels + i * bytes : NULL, error))
            return decoding->raw->list && fail_at(error, key_path("images[%zu]", i).text, "");
    return true;
}

static bool measure_all(struct image_decoding *decoding, struct error *error) {
    const struct raw_examples *raw = decoding->raw;
    size_t longest = 1;
    for (size_t i = 0; i < json_array_size(raw->list); i++)
        longest = size_max(longest, json_string_length(json_array_get(raw->list, i)));
    return raw_examples_reserve(raw, longest, "decoding the images", error) &&
           arena_init(&decoding->file, longest, "an image", error) &&
           visit_all(decoding, NULL, error);
}

/* Feeding */

struct encoded_images {
    const struct field *fields;
    size_t count;
    struct arena pixels;
};

/* Padding and labels are zeros. */
static void feed_images(void *context, size_t field, size_t first_row, size_t rows,
                        struct field_values out) {
    const struct encoded_images *images = context;
    const size_t size = shape_size(&images->fields[field].shape);
    memset(out.numbers, 0, rows * size * sizeof(float));
    if (field == FIELD_INPUTS && first_row < images->count)
        kernels_best()->scale_bytes(out.numbers, images->pixels.base + first_row * size,
                                    IMAGE_SCALE, size_min(rows, images->count - first_row) * size);
}

static void free_images(void *context) {
    struct encoded_images *images = context;
    arena_done(&images->pixels);
    free(images);
}

unsigned char *image_reader_make_room(struct encoded_examples *encoded,
                                      const struct preprocessor *preprocessor, size_t count,
                                      struct error *error) {
    struct encoded_images *images = memory_new(1, sizeof *images);
    *images = (struct encoded_images){preprocessor->fields, count};
    encoded_examples_init(encoded, preprocessor);
    encoded->count = count;
    encoded->feed.read = feed_images;
    encoded->feed.context = images;
    encoded->free_context = free_images;
    const size_t bytes = size_add(size_mul(count, image_bytes(size_of(preprocessor))), 1);
    return arena_init(&images->pixels, bytes, "the images", error) ? images->pixels.base : NULL;
}

static bool decode_all(struct encoded_examples *encoded, const struct preprocessor *preprocessor,
                       struct image_decoding *decoding, struct error *error) {
    const size_t bytes = size_mul(decoding->count, image_bytes(decoding->conversion.size));
    if (!raw_examples_reserve(decoding->raw, size_add(bytes, decoding->work_bytes),
                              "decoding the images", error))
        return false;
    unsigned char *pixels = image_reader_make_room(encoded, preprocessor, decoding->count, error);
    return pixels && visit_all(decoding, pixels, error);
}

static bool encode_images(struct encoded_examples *encoded, const struct preprocessor *preprocessor,
                          const struct raw_examples *raw, struct error *error) {
    struct image_decoding decoding = {raw, raw->list ? json_array_size(raw->list) : 1,
                                      image_reader_conversion(preprocessor)};
    const bool ok =
        measure_all(&decoding, error) && decode_all(encoded, preprocessor, &decoding, error);
    arena_done(&decoding.file);
    blanks_warn(raw->warnings, &decoding.blanks, 1, "images",
                "convert the files, or train a model with", &decoding.conversion);
    if (ok || error->code != ERROR_BAD_DATA)
        return ok;
    if (raw->list)
        return fail_hint(error, "each image is a whole " IMAGE_TYPES " file, in base64");
    return fail_hint(error, "send JSON, or the exact bytes of a " IMAGE_TYPES
                            " file, as curl --data-binary @cat.jpg");
}

const struct raw_reader image_reader = {takes_pixels, encode_images};

/* The type */

/* The stored fields lack the scale of a number. */
static bool images_init(struct preprocessor *preprocessor, struct error *error) {
    struct target target = {0};
    const bool ok = image_target_read(&target, preprocessor->fitted, error);
    if (ok && target.name) {
        preprocessor->fields[FIELD_LABELS] = image_target_field(&target);
        preprocessor->labels.target = target.name;
        preprocessor->labels.offset = target_offset(&target);
    }
    target_done(&target);
    return ok;
}

bool preprocessor_is_of_images(const struct preprocessor *preprocessor) {
    return preprocessor && preprocessor->type == &images_preprocessor;
}

const struct preprocessor_type images_preprocessor = {
    .format = "images",
    .init = images_init,
    .readers = {[RAW_ARRAYS] = &array_list_reader,
                [RAW_IMAGES] = &image_reader,
                [RAW_IMAGE_FILE] = &image_reader},
    .write_onnx = array_write_onnx,
};
