/* Decoding a request's images, one at a time, into bytes at the model's size. A small file can be a
 * large image, so the headers are read first, and what they call for is asked of the lender. */
#include "predict/image_request.h"

#include <errno.h>
#include <string.h>

#include "base/text.h"
#include "data/images/blank.h"

/* In all of a request's files: it bounds the time that one can take. */
static const size_t pixels_max = (size_t)1 << 30;

static struct image_size size_of(const struct predictor *predictor) {
    const struct shape *shape = predictor_input_shape(predictor);
    return (struct image_size){shape->dims[0], shape->dims[1],
                               shape->rank == 3 ? shape->dims[2] : 1};
}

bool takes_images(const struct predictor *predictor) {
    size_t rank = predictor_input_shape(predictor)->rank, channels = size_of(predictor).channels;
    return (rank == 2 || rank == 3) && (channels == 1 || channels == 3) &&
           predictor_input_scale(predictor) == IMAGE_SCALE && !predictor_vocabulary(predictor) &&
           !predictor_takes_tokens(predictor);
}

/* A model of arrays has stored none, and gets the default. */
static struct conversion conversion_of(const struct predictor *predictor) {
    struct conversion conversion = conversion_default(size_of(predictor));
    (void)conversion_read(&conversion, predictor_fitted(predictor));
    conversion.size = size_of(predictor);
    return conversion;
}

struct image_batch {
    const struct predict_request *request;
    size_t first, count;
};

/* The graph ends in its loss, which gets labels of zero and is not looked at. */
static void feed_images(void *context, size_t field, size_t first_row, size_t rows,
                        struct field_values out) {
    const struct image_batch *batch = context;
    const struct predict_request *request = batch->request;
    const size_t size = predictor_field_size(request->predictor, field);
    memset(out.numbers, 0, rows * size * sizeof(float));
    if (field == FIELD_INPUTS && first_row < batch->count)
        kernels_best()->scale_bytes(out.numbers,
                                    request->inputs.base + (batch->first + first_row) * size,
                                    IMAGE_SCALE, size_min(rows, batch->count - first_row) * size);
}

static void run_images(const struct predict_request *request, float *outputs, size_t first,
                       size_t count) {
    struct image_batch batch = {request, first, count};
    predictor_run_batch(
        request->predictor, outputs,
        (struct feed){predictor_number_fields(request->predictor), feed_images, &batch}, count);
}

/* Of either alphabet; negative for any other byte. */
static int base64_digit(char c) {
    if (c >= 'A' && c <= 'Z')
        return c - 'A';
    if (c >= 'a' && c <= 'z')
        return c - 'a' + 26;
    if (c >= '0' && c <= '9')
        return c - '0' + 52;
    return c == '+' || c == '-' ? 62 : c == '/' || c == '_' ? 63 : -1;
}

/* Takes line breaks, missing padding, and the start of a data URL. `out` is as long as `text`. */
static bool base64_decode(unsigned char *out, size_t *size, const char *text) {
    const char *mark = text_after(text, "data:") ? strstr(text, ";base64,") : NULL;
    uint32_t bits = 0;
    unsigned held = 0;
    *size = 0;
    for (text = mark ? mark + strlen(";base64,") : text; *text && *text != '='; text++) {
        int digit = base64_digit(*text);
        if (digit < 0 && !strchr(" \t\r\n", *text))
            return false;
        if (digit < 0)
            continue;
        bits = (bits & 0xff) << 6 | (uint32_t)digit;
        held += 6;
        if (held >= 8) {
            held -= 8;
            out[(*size)++] = (unsigned char)(bits >> held);
        }
    }
    return text[strspn(text, "= \t\r\n")] == '\0';
}

struct gallery {
    const struct reading *reading;
    struct conversion conversion;
    struct arena room; /* for the file in hand, out of base64 */
    size_t pixels, work_bytes;
    struct blanks blanks;
};

static bool measure(struct gallery *gallery, const struct image_file *file, struct error *error) {
    struct image_header header;
    if (!image_read_header(&header, file, error))
        return false;
    gallery->pixels += header.size.height * header.size.width;
    gallery->work_bytes =
        size_max(gallery->work_bytes, image_work_bytes(&header, gallery->conversion.size));
    return gallery->pixels <= pixels_max ||
           fail(error, ERROR_BAD_DATA, "the images up to here have more than %zu pixels together",
                pixels_max);
}

static bool decode(struct gallery *gallery, const struct image_file *file, unsigned char *pixels,
                   struct error *error) {
    struct image_findings findings;
    if (!image_decode(pixels, &findings, &gallery->conversion, file, error))
        return false;
    (void)blanks_count(&gallery->blanks, pixels, &findings, &gallery->conversion);
    return true;
}

/* Decodes an image into `pixels`, or with NULL only counts what that will take. */
static bool visit(struct gallery *gallery, size_t index, unsigned char *pixels,
                  struct error *error) {
    const struct reading *reading = gallery->reading;
    void *bytes = (void *)reading->body->bytes;
    size_t size = reading->body->size;
    if (reading->examples) {
        const char *text = json_string_value(json_array_get(reading->examples, index));
        if (!text || !base64_decode(bytes = gallery->room.base, &size, text))
            return fail(error, ERROR_BAD_DATA, "expected an image file as a base64 string");
    }
    const struct image_file file = {fmemopen(bytes, size, "r"),
                                    reading->examples ? "the file" : "the body", reading->stop};
    if (!file.stream)
        return fail_errno(error, errno, "cannot read %s", file.name);
    bool ok = pixels ? decode(gallery, &file, pixels, error) : measure(gallery, &file, error);
    (void)fclose(file.stream);
    return ok;
}

static bool visit_all(struct gallery *gallery, unsigned char *pixels, struct error *error) {
    const struct reading *reading = gallery->reading;
    for (size_t i = 0; i < reading->request->examples; i++)
        if (!visit(gallery, i, pixels ? pixels + i * image_bytes(gallery->conversion.size) : NULL,
                   error))
            return reading->examples && fail_at(error, key_path("images[%zu]", i).text, "");
    return true;
}

static bool borrow(const struct reading *reading, size_t bytes, struct error *error) {
    const struct memory_budget *budget = &reading->body->budget;
    return !budget->reserve ||
           budget->reserve(budget->context, bytes, "decoding the images", error);
}

static bool read_images(const struct reading *reading, size_t count, struct error *error) {
    struct predict_request *request = reading->request;
    request->run = run_images;
    request->examples = count;
    struct gallery gallery = {reading, conversion_of(request->predictor)};
    size_t room_bytes = 1,
           all_bytes = size_add(size_mul(count, image_bytes(gallery.conversion.size)), 1);
    for (size_t i = 0; i < json_array_size(reading->examples); i++)
        room_bytes = size_max(room_bytes, json_string_length(json_array_get(reading->examples, i)));
    bool ok = borrow(reading, room_bytes, error) &&
              arena_init(&gallery.room, room_bytes, "an image", error) &&
              visit_all(&gallery, NULL, error) &&
              borrow(reading, size_add(all_bytes, gallery.work_bytes), error) &&
              arena_init(&request->inputs, all_bytes, "the images", error) &&
              visit_all(&gallery, request->inputs.base, error);
    arena_done(&gallery.room);
    blanks_warn(request->warnings, &gallery.blanks, 1, "images",
                "convert the files, or train a model with", &gallery.conversion);
    return ok;
}

bool read_image_body(const struct reading *reading, struct error *error) {
    return read_images(reading, 1, error) ||
           (error->code == ERROR_BAD_DATA &&
            fail_hint(error, "send JSON, or the exact bytes of a " IMAGE_TYPES
                             " file, as curl --data-binary @cat.jpg"));
}

bool read_image_list(const struct reading *reading, struct error *error) {
    return read_images(reading, json_array_size(reading->examples), error) ||
           (error->code == ERROR_BAD_DATA &&
            fail_hint(error, "each image is a whole " IMAGE_TYPES " file, in base64"));
}
