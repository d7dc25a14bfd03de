/* Converts a codec's rows to a model's pixels. Rows are brought to grey or RGB and resized as they
 * arrive, and only the small result is rotated upright. */
#include "data/images/image.h"

#include <errno.h>
#include <stdlib.h>

#include "base/memory.h"
#include "data/images/codec.h"
#include "data/images/file_type.h"
#include "data/images/resample.h"
#include "data/images/resize.h"

enum {
    PIXEL_MAX_BYTES = 8,
    /* A codec shrinks an image to no less than this many times the wanted size. */
    SHRINK_MARGIN = 3,
};

/* By EXIF orientation: how a place in the upright image becomes one in the stored image. */
static const struct orientation_transform {
    bool transposes, from_bottom, from_right;
} turns[] = {
    [1] = {false, false, false}, [2] = {false, false, true}, [3] = {false, true, true},
    [4] = {false, true, false},  [5] = {true, false, false}, [6] = {true, true, false},
    [7] = {true, true, true},    [8] = {true, false, true},
};

struct image_decoder {
    struct decoding decoding;
    struct conversion conversion;
    struct image_findings findings;
    size_t row_pixels;
    unsigned char *row;
    /* One of these two. */
    struct resizer *resizer;
    struct resampler *resampler;
};

static size_t channels_of(const struct picture *picture) {
    return samples_channels(picture->samples);
}

static struct image_size turned(struct image_size size, const struct picture *picture) {
    return turns[picture->orientation].transposes
               ? (struct image_size){size.width, size.height, size.channels}
               : size;
}

/* The size of the resizer's result, which is not yet upright, and is grey if either the file or the
 * model is. */
static struct image_size resized_size(const struct image_decoder *decoder) {
    struct image_size size = turned(decoder->conversion.size, &decoder->decoding.picture);
    size.channels = size_min(size.channels, channels_of(&decoder->decoding.picture));
    return size;
}

bool decoding_check_stop(struct decoding *decoding) {
    const atomic_bool *stop = decoding->file->stop;
    return !stop || !atomic_load(stop) ||
           fail(decoding->error, ERROR_STOPPED, "stopped while decoding %s", decoding->file->name);
}

bool decoding_blame(struct decoding *decoding, const char *why) {
    const struct image_file *file = decoding->file;
    if (ferror(file->stream))
        return fail(decoding->error, ERROR_IO, "cannot read %s: an I/O error", file->name);
    return fail(decoding->error, ERROR_BAD_DATA, "%s is %s that cannot be read: %s", file->name,
                decoding->type->name, why);
}

bool decoding_read(struct decoding *decoding, void *out, size_t size) {
    return decoding_check_stop(decoding) && (fread(out, 1, size, decoding->file->stream) == size ||
                                             decoding_blame(decoding, CUT_SHORT));
}

bool decoding_describe(struct decoding *decoding) {
    const struct picture *picture = &decoding->picture;
    if (size_max(picture->height, picture->width) <= IMAGE_SIDE_MAX &&
        picture->height * picture->width <= IMAGE_PIXELS_MAX)
        return true;
    return fail(decoding->error, ERROR_BAD_DATA,
                "%s is too large: it is %zu pixels wide and %zu high, and the limits are %d a side "
                "and %d in all",
                decoding->file->name, picture->width, picture->height, IMAGE_SIDE_MAX,
                IMAGE_PIXELS_MAX);
}

size_t decoding_slack(const struct decoding *decoding) {
    const struct image_decoder *decoder = OWNER_OF(decoding, struct image_decoder, decoding);
    if (decoder->conversion.resampling.library)
        return 1;
    struct image_size to = resized_size(decoder);
    size_t ratio =
        size_min(decoding->picture.height / to.height, decoding->picture.width / to.width);
    return size_max(ratio / SHRINK_MARGIN, 1);
}

/* The crop is chosen in the upright image, and then found in the stored one. */
static struct resampler *start_resampler(const struct image_decoder *decoder,
                                         struct image_size stored) {
    const struct picture *picture = &decoder->decoding.picture;
    const struct orientation_transform turn = turns[picture->orientation];
    struct resampled_axis down, across;
    resample_plan(turn.transposes ? &across : &down, turn.transposes ? &down : &across,
                  turned(stored, picture), &decoder->conversion);
    if (turn.from_bottom)
        down.first = down.resized - down.count - down.first;
    if (turn.from_right)
        across.first = across.resized - across.count - across.first;
    return resampler_new(down, across, stored.channels, &decoder->conversion.resampling);
}

unsigned char *decoding_begin(struct decoding *decoding, size_t divisor) {
    struct image_decoder *decoder = OWNER_OF(decoding, struct image_decoder, decoding);
    const struct picture *picture = &decoding->picture;
    struct image_size to = resized_size(decoder);
    decoder->row_pixels = size_div_up(picture->width, divisor);
    decoder->row = memory_new(decoder->row_pixels, PIXEL_MAX_BYTES);
    const struct image_size from = {picture->height, picture->width, to.channels};
    if (decoder->conversion.resampling.library)
        decoder->resampler = start_resampler(decoder, from);
    else
        decoder->resizer = resizer_new(from, divisor, to);
    if (decoder->resizer || decoder->resampler)
        return decoder->row;
    error_set(decoding->error, ERROR_NO_MEMORY, "not enough memory to resize %s",
              decoding->file->name);
    return NULL;
}

static unsigned char multiply(unsigned a, unsigned b) {
    return (unsigned char)((a * b + 127) / 255);
}

unsigned image_narrow(unsigned value, const struct conversion *conversion) {
    const unsigned span = conversion->high - conversion->low;
    if (value <= conversion->low)
        return 0;
    return value >= conversion->high ? WHITE
                                     : ((value - conversion->low) * WHITE + span / 2) / span;
}

/* Reduces 16-bit samples to 8 bits. Alpha always uses the whole range. */
static void narrow_row(struct image_decoder *decoder, unsigned char *row, size_t channels,
                       bool has_alpha) {
    const struct conversion conversion = decoder->conversion;
    unsigned low = decoder->findings.low, high = decoder->findings.high;
    const unsigned char *in = row;
    for (size_t x = 0; x < decoder->row_pixels; x++) {
        for (size_t c = 0; c < channels + has_alpha; c++, in += 2) {
            const unsigned value = (unsigned)in[0] << 8 | in[1];
            if (c == channels) {
                *row++ = (unsigned char)((value * WHITE + WHITE_16_BITS / 2) / WHITE_16_BITS);
                continue;
            }
            low = value < low ? value : low;
            high = value > high ? value : high;
            *row++ = (unsigned char)image_narrow(value, &conversion);
        }
    }
    decoder->findings.low = low;
    decoder->findings.high = high;
}

/* Composites the row over the background. Returns whether any of the background shows. */
static bool lay_on(unsigned background, unsigned char *row, size_t pixels, size_t channels) {
    unsigned common_bits = WHITE;
    for (const unsigned char *in = row; pixels > 0; pixels--, in += channels + 1) {
        const unsigned alpha = in[channels], behind = background * (WHITE - alpha);
        common_bits &= alpha;
        for (size_t c = 0; c < channels; c++)
            *row++ = (unsigned char)((in[c] * alpha + behind + WHITE / 2) / WHITE);
    }
    return common_bits != WHITE;
}

static void print_inks(unsigned char *row, size_t pixels, bool inverted) {
    const unsigned flip = inverted ? 0 : 255;
    for (const unsigned char *in = row; pixels > 0; pixels--, in += 4) {
        unsigned light = in[3] ^ flip;
        for (size_t c = 0; c < 3; c++)
            *row++ = multiply(in[c] ^ flip, light);
    }
}

/* The luma of ITU-R BT.601. */
static void turn_grey(unsigned char *row, size_t pixels) {
    for (const unsigned char *in = row; pixels > 0; pixels--, in += 3)
        *row++ = (unsigned char)((299U * in[0] + 587U * in[1] + 114U * in[2] + 500) / 1000);
}

void decoding_take(struct decoding *decoding, unsigned char *row) {
    struct image_decoder *decoder = OWNER_OF(decoding, struct image_decoder, decoding);
    const enum samples samples = decoding->picture.samples;
    const size_t channels = channels_of(&decoding->picture);
    if (decoding->picture.has_16_bits)
        narrow_row(decoder, row, channels, samples_have_alpha(samples));
    if (samples_have_alpha(samples))
        decoder->findings.has_transparency |=
            lay_on(decoder->conversion.background, row, decoder->row_pixels, channels);
    if (samples == SAMPLES_CMYK || samples == SAMPLES_INVERTED_CMYK)
        print_inks(row, decoder->row_pixels, samples == SAMPLES_INVERTED_CMYK);
    if (channels > decoder->conversion.size.channels)
        turn_grey(row, decoder->row_pixels);
    if (decoder->resampler)
        resampler_add_row(decoder->resampler, row);
    else
        resizer_add_row(decoder->resizer, row);
}

static unsigned char result_at(const struct image_decoder *decoder, size_t index) {
    if (decoder->resampler)
        return resampler_result(decoder->resampler, index);
    return (unsigned char)size_min((size_t)(resizer_result(decoder->resizer)[index] + 0.5F), 255);
}

static void write_upright(unsigned char *pixels, const struct image_decoder *decoder) {
    const struct orientation_transform turn = turns[decoder->decoding.picture.orientation];
    const struct image_size from = resized_size(decoder), to = decoder->conversion.size;
    for (size_t y = 0; y < to.height; y++) {
        for (size_t x = 0; x < to.width; x++) {
            size_t row = turn.transposes ? x : y, column = turn.transposes ? y : x;
            row = turn.from_bottom ? from.height - 1 - row : row;
            column = turn.from_right ? from.width - 1 - column : column;
            const size_t at = (row * from.width + column) * from.channels;
            for (size_t c = 0; c < to.channels; c++)
                *pixels++ = result_at(decoder, at + (from.channels > 1 ? c : 0));
        }
    }
}

static bool run(struct decoding *decoding) {
    const struct image_file *file = decoding->file;
    unsigned char start[FILE_TYPE_BYTES];
    size_t size =
        fseek(file->stream, 0, SEEK_SET) == 0 ? fread(start, 1, sizeof start, file->stream) : 0;
    if (ferror(file->stream) || fseek(file->stream, 0, SEEK_SET) != 0)
        return fail_errno(decoding->error, errno, "cannot read %s", file->name);
    decoding->type = file_type_of(start, size);
    return decoding->type->read ? decoding->type->read(decoding)
                                : fail(decoding->error, ERROR_BAD_DATA, "%s is %s", file->name,
                                       decoding->type->name);
}

bool image_read_header(struct image_header *header, const struct image_file *file,
                       struct error *error) {
    struct decoding decoding = {file, error, .only_header = true};
    if (!run(&decoding))
        return false;
    const struct picture *picture = &decoding.picture;
    struct image_size stored = {picture->height, picture->width, channels_of(picture)};
    *header = (struct image_header){turned(stored, picture),
                                    picture->decoder_bytes + picture->width * PIXEL_MAX_BYTES,
                                    picture->has_16_bits || samples_have_alpha(picture->samples)};
    return true;
}

size_t image_work_bytes(const struct image_header *header, struct image_size size) {
    /* The resizer's line is as long as the result's longer side, if that is stored sideways. */
    const size_t resizing =
        resizer_memory_bytes(header->size, size) + size.height * size.channels * sizeof(float);
    return header->decoder_bytes + size_max(resizing, resampler_memory_bytes(header->size, size));
}

bool image_decode(unsigned char *pixels, struct image_findings *findings,
                  const struct conversion *conversion, const struct image_file *file,
                  struct error *error) {
    struct image_decoder decoder = {{file, error}, *conversion, {.low = WHITE_16_BITS}};
    bool ok = run(&decoder.decoding);
    if (ok)
        write_upright(pixels, &decoder);
    if (ok && findings)
        *findings = decoder.findings;
    resizer_free(decoder.resizer);
    resampler_free(decoder.resampler);
    free(decoder.row);
    return ok;
}
