/* WebP files, through libwebp, and the first frame of animated ones. The library works on a file
 * and an image that are both in memory as a whole. */
#include <string.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include "base/memory.h"
#include "data/images/codec.h"

#define EXIF_PREFIX "Exif\0"

enum {
    RIFF_HEADER_BYTES = 8,
    STEP_BYTES = 1 << 16, /* read or decoded between two looks at the stop flag */
    FORMAT_LOSSY = 1,
    ROWS_HELD = 64, /* by libwebp, at 4 bytes a pixel */
    TABLES_BYTES = 1 << 20,
};

struct webp_reader {
    struct decoding *decoding;
    struct arena file, canvas;
    WebPData data;
    WebPDemuxer *demuxer;
    WebPIterator frame;
};

static bool read_file(struct webp_reader *reader) {
    struct decoding *decoding = reader->decoding;
    unsigned char header[RIFF_HEADER_BYTES];
    if (!decoding_read(decoding, header, sizeof header))
        return false;
    const size_t size = sizeof header + little_endian(header + 4, 4);
    FILE *stream = decoding->file->stream;
    if (fseeko(stream, 0, SEEK_END) != 0 || ftello(stream) < (off_t)size ||
        fseeko(stream, sizeof header, SEEK_SET) != 0)
        return decoding_blame(decoding, CUT_SHORT);
    if (!arena_init(&reader->file, size, decoding->file->name, decoding->error))
        return false;
    memcpy(reader->file.base, header, sizeof header);
    for (size_t at = sizeof header; at < size; at += STEP_BYTES)
        if (!decoding_read(decoding, reader->file.base + at, size_min(size - at, STEP_BYTES)))
            return false;
    reader->data = (WebPData){reader->file.base, size};
    return true;
}

/* Some writers keep the prefix that EXIF data has in a JPEG file. */
static unsigned read_orientation(const struct webp_reader *reader) {
    WebPChunkIterator exif;
    if (!WebPDemuxGetChunk(reader->demuxer, "EXIF", 1, &exif))
        return 1;
    const WebPData chunk = exif.chunk;
    WebPDemuxReleaseChunkIterator(&exif);
    const bool prefixed = chunk.size >= sizeof EXIF_PREFIX &&
                          memcmp(chunk.bytes, EXIF_PREFIX, sizeof EXIF_PREFIX) == 0;
    const size_t skipped = prefixed ? sizeof EXIF_PREFIX : 0;
    return exif_orientation(chunk.bytes + skipped, chunk.size - skipped);
}

static size_t pixel_bytes(const struct picture *picture) {
    return picture->samples == SAMPLES_RGB_ALPHA ? 4 : 3;
}

/* Besides the canvas, the library holds all of a lossless image, or of a lossy one's alpha. */
static size_t count_bytes(const struct webp_reader *reader, const WebPBitstreamFeatures *features) {
    const struct picture *picture = &reader->decoding->picture;
    const size_t held = features->format != FORMAT_LOSSY || features->has_alpha ? 5 : 0;
    return reader->data.size + TABLES_BYTES + 4 * (size_t)ROWS_HELD * picture->width +
           (pixel_bytes(picture) + held) * picture->height * picture->width;
}

static bool read_header(struct webp_reader *reader) {
    struct decoding *decoding = reader->decoding;
    if (!read_file(reader))
        return false;
    WebPBitstreamFeatures features;
    reader->demuxer = WebPDemux(&reader->data);
    if (!reader->demuxer || !WebPDemuxGetFrame(reader->demuxer, 1, &reader->frame) ||
        WebPGetFeatures(reader->data.bytes, reader->data.size, &features) != VP8_STATUS_OK)
        return decoding_blame(decoding, "its header is damaged");
    decoding->picture = (struct picture){
        .height = WebPDemuxGetI(reader->demuxer, WEBP_FF_CANVAS_HEIGHT),
        .width = WebPDemuxGetI(reader->demuxer, WEBP_FF_CANVAS_WIDTH),
        .samples = features.has_alpha ? SAMPLES_RGB_ALPHA : SAMPLES_RGB,
        .orientation = read_orientation(reader),
    };
    decoding->picture.decoder_bytes = count_bytes(reader, &features);
    return decoding_describe(decoding);
}

/* The demuxer has checked that the frame lies within the canvas. */
static bool read_frame(struct webp_reader *reader, size_t stride) {
    struct decoding *decoding = reader->decoding;
    const WebPIterator *frame = &reader->frame;
    const size_t bytes = pixel_bytes(&decoding->picture);
    const size_t corner = (size_t)frame->y_offset * stride + (size_t)frame->x_offset * bytes;
    WebPIDecoder *decoder =
        WebPINewRGB(bytes == 4 ? MODE_RGBA : MODE_RGB, reader->canvas.base + corner,
                    decoding->picture.height * stride - corner, (int)stride);
    VP8StatusCode status = decoder ? VP8_STATUS_SUSPENDED : VP8_STATUS_OUT_OF_MEMORY;
    for (size_t size = 0; status == VP8_STATUS_SUSPENDED && size < frame->fragment.size &&
                          decoding_check_stop(decoding);) {
        size = size_min(size + STEP_BYTES, frame->fragment.size);
        status = WebPIUpdate(decoder, frame->fragment.bytes, size);
    }
    WebPIDelete(decoder);
    if (status == VP8_STATUS_OUT_OF_MEMORY)
        return fail(decoding->error, ERROR_NO_MEMORY, "not enough memory to read %s",
                    decoding->file->name);
    return decoding_check_stop(decoding) &&
           (status == VP8_STATUS_OK || decoding_blame(decoding, "its pixels are damaged"));
}

static bool read_rows(struct webp_reader *reader) {
    struct decoding *decoding = reader->decoding;
    const struct picture *picture = &decoding->picture;
    const size_t stride = picture->width * pixel_bytes(picture);
    if (!arena_init(&reader->canvas, picture->height * stride, decoding->file->name,
                    decoding->error) ||
        !read_frame(reader, stride) || !decoding_begin(decoding, 1))
        return false;
    for (size_t y = 0; y < picture->height; y++) {
        if (!decoding_check_stop(decoding))
            return false;
        decoding_take(decoding, reader->canvas.base + y * stride);
    }
    return true;
}

bool codec_read_webp(struct decoding *decoding) {
    struct webp_reader reader = {decoding};
    bool ok = read_header(&reader) && (decoding->only_header || read_rows(&reader));
    WebPDemuxReleaseIterator(&reader.frame);
    WebPDemuxDelete(reader.demuxer);
    arena_done(&reader.canvas);
    arena_done(&reader.file);
    return ok;
}
