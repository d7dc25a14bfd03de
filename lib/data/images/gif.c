/* The first frame of a GIF file, through giflib. A frame may cover only a part of the image, and
 * may be interlaced, so the image is held whole, as indices. */
#include <gif_lib.h>
#include <string.h>

#include "base/memory.h"
#include "data/images/palette.h"

enum {
    GIFLIB_BYTES = 1 << 16
};

struct gif_reader {
    struct decoding *decoding;
    GifFileType *gif;
    int transparent; /* an index, or NO_TRANSPARENT_COLOR */
    struct palette palette;
    struct arena indices;
};

/* Every `step`th row from `first` on. A list of passes ends with a step of 0. */
struct interlace_pass {
    size_t first, step;
};

static const struct interlace_pass in_order[] = {{0, 1}, {0}},
                                   interlaced[] = {{0, 8}, {4, 8}, {2, 4}, {1, 2}, {0}};

static int on_read(GifFileType *gif, GifByteType *out, int size) {
    const struct gif_reader *reader = gif->UserData;
    return decoding_check_stop(reader->decoding)
               ? (int)fread(out, 1, (size_t)size, reader->decoding->file->stream)
               : 0;
}

static bool blame(const struct gif_reader *reader, int code) {
    const char *why = feof(reader->decoding->file->stream) ? CUT_SHORT : GifErrorString(code);
    return decoding_check_stop(reader->decoding) &&
           decoding_blame(reader->decoding, why ? why : "it is damaged");
}

static bool check(const struct gif_reader *reader, int status) {
    return status == GIF_OK || blame(reader, reader->gif->Error);
}

static bool read_extension(struct gif_reader *reader) {
    int code;
    GifByteType *block; /* its length, and then its bytes */
    if (!check(reader, DGifGetExtension(reader->gif, &code, &block)))
        return false;
    GraphicsControlBlock control;
    if (block && code == GRAPHICS_EXT_FUNC_CODE &&
        DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK)
        reader->transparent = control.TransparentColor;
    while (block)
        if (!check(reader, DGifGetExtensionNext(reader->gif, &block)))
            return false;
    return true;
}

static bool find_frame(struct gif_reader *reader) {
    for (GifRecordType type; check(reader, DGifGetRecordType(reader->gif, &type));) {
        if (type == IMAGE_DESC_RECORD_TYPE)
            return check(reader, DGifGetImageDesc(reader->gif));
        if (type != EXTENSION_RECORD_TYPE)
            return decoding_blame(reader->decoding, "it has no frame");
        if (!read_extension(reader))
            break;
    }
    return false;
}

/* Without a table of colours, the indices are grey levels. */
static void read_palette(struct gif_reader *reader) {
    const GifFileType *gif = reader->gif;
    const ColorMapObject *map = gif->Image.ColorMap ? gif->Image.ColorMap : gif->SColorMap;
    for (int i = 0; i < (map ? map->ColorCount : PALETTE_MAX); i++) {
        unsigned char *colour = reader->palette.colours[i];
        colour[0] = map ? map->Colors[i].Red : (unsigned char)i;
        colour[1] = map ? map->Colors[i].Green : (unsigned char)i;
        colour[2] = map ? map->Colors[i].Blue : (unsigned char)i;
    }
    if (reader->transparent != NO_TRANSPARENT_COLOR)
        reader->palette.transparent[reader->transparent] = true;
}

/* The image grows to hold a frame that reaches outside it. */
static bool read_header(struct gif_reader *reader) {
    if (!find_frame(reader))
        return false;
    const GifImageDesc *frame = &reader->gif->Image;
    if (frame->Width == 0 || frame->Height == 0)
        return decoding_blame(reader->decoding, "its first frame has no pixels");
    read_palette(reader);
    const size_t height =
        size_max((size_t)reader->gif->SHeight, (size_t)frame->Top + (size_t)frame->Height);
    const size_t width =
        size_max((size_t)reader->gif->SWidth, (size_t)frame->Left + (size_t)frame->Width);
    reader->decoding->picture = (struct picture){height, width, palette_samples(&reader->palette),
                                                 1, height * width + GIFLIB_BYTES};
    return decoding_describe(reader->decoding);
}

/* Around the frame lies the transparent colour, or else the first. */
static bool read_frame(struct gif_reader *reader) {
    struct decoding *decoding = reader->decoding;
    const GifImageDesc *frame = &reader->gif->Image;
    const size_t width = decoding->picture.width, pixels = decoding->picture.height * width;
    if (!arena_init(&reader->indices, pixels, decoding->file->name, decoding->error))
        return false;
    if (reader->transparent != NO_TRANSPARENT_COLOR)
        memset(reader->indices.base, reader->transparent, pixels);
    unsigned char *corner = reader->indices.base + (size_t)frame->Top * width + frame->Left;
    for (const struct interlace_pass *pass = frame->Interlace ? interlaced : in_order; pass->step;
         pass++)
        for (size_t y = pass->first; y < (size_t)frame->Height; y += pass->step)
            if (!check(reader, DGifGetLine(reader->gif, corner + y * width, frame->Width)))
                return false;
    return true;
}

static bool read_rows(struct gif_reader *reader) {
    struct decoding *decoding = reader->decoding;
    const struct picture *picture = &decoding->picture;
    unsigned char *row = read_frame(reader) ? decoding_begin(decoding, 1) : NULL;
    for (size_t y = 0; row && y < picture->height; y++) {
        if (!decoding_check_stop(decoding))
            return false;
        palette_look_up(row, reader->indices.base + y * picture->width, picture->width,
                        &reader->palette, picture->samples);
        decoding_take(decoding, row);
    }
    return row != NULL;
}

bool codec_read_gif(struct decoding *decoding) {
    struct gif_reader reader = {decoding, .transparent = NO_TRANSPARENT_COLOR};
    int code = 0;
    reader.gif = DGifOpen(&reader, on_read, &code);
    if (!reader.gif)
        return blame(&reader, code);
    bool ok = read_header(&reader) && (decoding->only_header || read_rows(&reader));
    (void)DGifCloseFile(reader.gif, NULL);
    arena_done(&reader.indices);
    return ok;
}
