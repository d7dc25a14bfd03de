/* Decodes JPEG files with libjpeg-turbo. Its errors end in a longjmp, so all that must be freed
 * after one lives in a struct jpeg_reader outside the function that calls setjmp. */
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <jpeglib.h>

#include <jerror.h>

#include "base/memory.h"
#include "data/images/codec.h"

#define EXIF_PREFIX "Exif\0"

enum {
    SCANS_MAX = 200, /* a few bytes make a scan, and each is a pass over the whole image */
    MARKER_MAX_BYTES = 1 << 16,
    ROWS_HELD = 160, /* by libjpeg, for each component, at the highest sampling factor */
    TABLES_BYTES = 1 << 18,
};

struct jpeg_reader {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    struct decoding *decoding;
    unsigned orientation; /* 0 until EXIF data is met */
    unsigned char marker[MARKER_MAX_BYTES];
};

static _Noreturn void give_up(struct jpeg_reader *reader, const char *why) {
    decoding_blame(reader->decoding, why);
    longjmp(reader->escape, 1);
}

static void on_error(j_common_ptr jpeg) {
    char message[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, message);
    give_up(jpeg->client_data, message);
}

/* Treats missing pixels as an error. libjpeg would only warn, and make them up. */
static void on_message(j_common_ptr jpeg, int level) {
    (void)level;
    int code = jpeg->err->msg_code;
    if (code == JWRN_JPEG_EOF)
        give_up(jpeg->client_data, CUT_SHORT);
    if (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC)
        on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg) {
    struct jpeg_reader *reader = jpeg->client_data;
    if (reader->jpeg.input_scan_number > SCANS_MAX)
        give_up(reader, "it has too many scans");
    if (!decoding_check_stop(reader->decoding))
        longjmp(reader->escape, 1);
}

static unsigned char next_byte(j_decompress_ptr jpeg) {
    if (jpeg->src->bytes_in_buffer == 0)
        jpeg->src->fill_input_buffer(jpeg);
    jpeg->src->bytes_in_buffer--;
    return *jpeg->src->next_input_byte++;
}

/* Reads APP1 markers itself, because jpeg_save_markers would keep them all, however many there
 * are. */
static boolean on_app1(j_decompress_ptr jpeg) {
    struct jpeg_reader *reader = jpeg->client_data;
    size_t size = (size_t)next_byte(jpeg) << 8;
    size = size_max(size | next_byte(jpeg), 2) - 2;
    for (size_t i = 0; i < size; i++)
        reader->marker[i] = next_byte(jpeg);
    if (!reader->orientation && size >= sizeof EXIF_PREFIX &&
        memcmp(reader->marker, EXIF_PREFIX, sizeof EXIF_PREFIX) == 0)
        reader->orientation =
            exif_orientation(reader->marker + sizeof EXIF_PREFIX, size - sizeof EXIF_PREFIX);
    return TRUE;
}

/* A file of several scans is held whole, as coefficients. */
static size_t count_bytes(j_decompress_ptr jpeg) {
    size_t bytes = sizeof(struct jpeg_reader) + TABLES_BYTES;
    for (int i = 0; i < jpeg->num_components; i++) {
        const jpeg_component_info *component = &jpeg->comp_info[i];
        bytes += (size_t)jpeg->image_width * ROWS_HELD;
        if (jpeg_has_multiple_scans(jpeg))
            bytes += ((size_t)component->width_in_blocks + MAX_SAMP_FACTOR) *
                     ((size_t)component->height_in_blocks + MAX_SAMP_FACTOR) * sizeof(JBLOCK);
    }
    return bytes;
}

static bool read_header(struct jpeg_reader *reader) {
    j_decompress_ptr jpeg = &reader->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &reader->progress;
    jpeg_stdio_src(jpeg, reader->decoding->file->stream);
    jpeg_set_marker_processor(jpeg, JPEG_APP0 + 1, on_app1);
    jpeg_read_header(jpeg, TRUE);

    enum samples samples = jpeg->out_color_space == JCS_GRAYSCALE ? SAMPLES_GREY : SAMPLES_RGB;
    if (jpeg->out_color_space == JCS_CMYK)
        samples = jpeg->saw_Adobe_marker ? SAMPLES_INVERTED_CMYK : SAMPLES_CMYK;
    else if (jpeg->out_color_space != JCS_GRAYSCALE && jpeg->out_color_space != JCS_RGB)
        give_up(reader, "its colours are not grey, RGB or CMYK");
    reader->decoding->picture =
        (struct picture){jpeg->image_height, jpeg->image_width, samples,
                         reader->orientation ? reader->orientation : 1, count_bytes(jpeg)};
    return decoding_describe(reader->decoding);
}

/* libjpeg decodes faster at a half, a quarter or an eighth of the size, since it uses fewer
 * coefficients. */
static bool read_rows(struct jpeg_reader *reader) {
    j_decompress_ptr jpeg = &reader->jpeg;
    jpeg->scale_num = 1;
    for (jpeg->scale_denom = DCTSIZE; jpeg->scale_denom > decoding_slack(reader->decoding);)
        jpeg->scale_denom /= 2;
    unsigned char *row = decoding_begin(reader->decoding, jpeg->scale_denom);
    if (!row)
        return false;
    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height) {
        jpeg_read_scanlines(jpeg, &row, 1);
        decoding_take(reader->decoding, row);
    }
    return true;
}

static bool try_reading(struct jpeg_reader *reader) {
    if (setjmp(reader->escape))
        return false;
    return read_header(reader) && (reader->decoding->only_header || read_rows(reader));
}

bool codec_read_jpeg(struct decoding *decoding) {
    struct jpeg_reader *reader = memory_new(1, sizeof *reader);
    reader->decoding = decoding;
    reader->jpeg.client_data = reader;
    reader->jpeg.err = jpeg_std_error(&reader->errors);
    reader->errors.error_exit = on_error;
    reader->errors.emit_message = on_message;
    reader->progress.progress_monitor = on_progress;
    bool ok = try_reading(reader);
    jpeg_destroy_decompress(&reader->jpeg);
    free(reader);
    return ok;
}
