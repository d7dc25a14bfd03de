/* Decodes PNG files with libpng. It reports errors with longjmp, so all that must be freed after
 * one lives in a struct png_reader outside the function that calls setjmp. */
#include <png.h>

#include "base/memory.h"
#include "data/images/codec.h"

enum {
    CHUNK_MAX_BYTES = 1 << 20, /* of EXIF data, the only large chunk that is held */
    ROWS_HELD = 4,             /* by libpng, at up to 8 bytes a pixel */
};

struct png_reader {
    struct decoding *decoding;
    png_structp png;
    png_infop info;
    struct arena whole; /* of an interlaced image */
};

static void on_error(png_structp png, png_const_charp message) {
    decoding_blame(png_get_error_ptr(png), message);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, png_const_charp message) {
    (void)png, (void)message;
}

static void on_read(png_structp png, png_bytep out, size_t size) {
    if (!decoding_read(png_get_io_ptr(png), out, size))
        png_longjmp(png, 1);
}

static bool is_interlaced(const struct png_reader *reader) {
    return png_get_interlace_type(reader->png, reader->info) != PNG_INTERLACE_NONE;
}

static bool read_header(struct png_reader *reader) {
    png_structp png = reader->png;
    png_set_read_fn(png, reader->decoding, on_read);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_set_benign_errors(png, 1);
    /* Text and colour profiles are skipped unread, however far they would unpack. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
    png_set_chunk_malloc_max(png, CHUNK_MAX_BYTES);
    png_read_info(png, reader->info);

    int type = png_get_color_type(png, reader->info);
    bool alpha = type & PNG_COLOR_MASK_ALPHA || png_get_valid(png, reader->info, PNG_INFO_tRNS);
    png_bytep exif = NULL;
    png_uint_32 exif_bytes = 0;
    png_get_eXIf_1(png, reader->info, &exif_bytes, &exif);
    struct picture *picture = &reader->decoding->picture;
    *picture = (struct picture){
        .height = png_get_image_height(png, reader->info),
        .width = png_get_image_width(png, reader->info),
        .samples = type & PNG_COLOR_MASK_COLOR ? (alpha ? SAMPLES_RGB_ALPHA : SAMPLES_RGB)
                                               : (alpha ? SAMPLES_GREY_ALPHA : SAMPLES_GREY),
        .orientation = exif_orientation(exif, exif_bytes),
        .has_16_bits = png_get_bit_depth(png, reader->info) == 16,
    };
    size_t held_bytes = (samples_channels(picture->samples) + alpha) * (1 + picture->has_16_bits);
    size_t pixel_bytes =
        8 * (size_t)ROWS_HELD + (is_interlaced(reader) ? held_bytes * picture->height : 0);
    picture->decoder_bytes =
        size_add(size_mul(picture->width, pixel_bytes), 3 * (size_t)CHUNK_MAX_BYTES);
    return decoding_describe(reader->decoding);
}

static bool read_rows(struct png_reader *reader) {
    struct decoding *decoding = reader->decoding;
    png_set_expand(reader->png);
    int passes = png_set_interlace_handling(reader->png);
    png_read_update_info(reader->png, reader->info);

    unsigned char *rows = decoding_begin(decoding, 1);
    if (!rows)
        return false;
    size_t height = decoding->picture.height, stride = 0;
    if (is_interlaced(reader)) {
        stride = png_get_rowbytes(reader->png, reader->info);
        if (!arena_init(&reader->whole, height * stride, decoding->file->name, decoding->error))
            return false;
        rows = reader->whole.base;
    }
    for (int pass = 1; pass <= passes; pass++) {
        for (size_t y = 0; y < height; y++) {
            if (!decoding_check_stop(decoding))
                return false;
            png_read_row(reader->png, rows + y * stride, NULL);
            if (pass == passes)
                decoding_take(decoding, rows + y * stride);
        }
    }
    return true;
}

static bool try_reading(struct png_reader *reader) {
    if (setjmp(png_jmpbuf(reader->png)))
        return false;
    return read_header(reader) && (reader->decoding->only_header || read_rows(reader));
}

bool codec_read_png(struct decoding *decoding) {
    struct png_reader reader = {
        decoding, png_create_read_struct(PNG_LIBPNG_VER_STRING, decoding, on_error, on_warning)};
    reader.info = png_create_info_struct(reader.png);
    bool ok = reader.info ? try_reading(&reader)
                          : fail(decoding->error, ERROR_NO_MEMORY, "not enough memory to read %s",
                                 decoding->file->name);
    png_destroy_read_struct(&reader.png, &reader.info, NULL);
    arena_done(&reader.whole);
    return ok;
}
