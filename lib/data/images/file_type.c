/* The signatures of the image types that can be read, and of what is often found in their place. */
#include "data/images/file_type.h"

#include <string.h>

#include "base/memory.h"
#include "data/images/codec.h"

#define BYTES(text) text, sizeof(text) - 1

/* The first row that matches decides. In a signature, "?" stands for any byte. */
static const struct signature {
    size_t offset;
    const char *bytes;
    size_t size;
    struct file_type type;
} signatures[] = {
    {0, BYTES("\x89PNG\r\n\x1a\n"), {"a PNG file", codec_read_png}},
    {0, BYTES("\xff\xd8\xff"), {"a JPEG file", codec_read_jpeg}},
    {0, BYTES("GIF87a"), {"a GIF file", codec_read_gif}},
    {0, BYTES("GIF89a"), {"a GIF file", codec_read_gif}},
    {0, BYTES("RIFF????WEBP"), {"a WebP file", codec_read_webp}},
    {0, BYTES("BM?????????????\0\0\0"), {"a BMP file", codec_read_bmp}},
    {128, BYTES("DICM"), {"a DICOM file"}},
    {0, BYTES("II?\0"), {"a TIFF file"}},
    {0, BYTES("MM\0"), {"a TIFF file"}},
    {4, BYTES("ftypavi"), {"an AVIF file"}},
    {4, BYTES("ftyphe"), {"a HEIC file"}},
    {4, BYTES("ftypm?f1"), {"a HEIF file"}},
    {4, BYTES("ftyp"), {"a video"}},
    {0, BYTES("\xff\x0a"), {"a JPEG XL file"}},
    {4, BYTES("JXL "), {"a JPEG XL file"}},
    {4, BYTES("jP  "), {"a JPEG 2000 file"}},
    {0, BYTES("\xff\x4f\xff\x51"), {"a JPEG 2000 file"}},
    {0, BYTES("8BPS"), {"a Photoshop file"}},
    {0, BYTES("\0\0\1\0"), {"an ICO file"}},
    {0, BYTES("%PDF"), {"a PDF file"}},
    {0, BYTES("PK\3\4"), {"a zip archive"}},
    {0, BYTES("\x1f\x8b"), {"a gzip file"}},
    {0, BYTES("\x93NUMPY"), {"a NumPy array"}},
    {0, BYTES("version https://git-lfs"), {"a Git LFS pointer"}},
};

static const struct file_type empty = {"empty", .is_text = true},
                              html = {"an HTML page", .is_text = true},
                              plain = {"a text file", .is_text = true}, svg = {"an SVG file"},
                              netpbm = {"a Netpbm file"}, unknown = {"a file of an unknown type"};

static bool matches(const struct signature *signature, const unsigned char *start, size_t size) {
    if (size < signature->offset + signature->size)
        return false;
    for (size_t i = 0; i < signature->size; i++)
        if (signature->bytes[i] != '?' &&
            start[signature->offset + i] != (unsigned char)signature->bytes[i])
            return false;
    return true;
}

static bool is_netpbm(const unsigned char *start, size_t size) {
    return size > 2 && start[0] == 'P' && start[1] >= '1' && start[1] <= '7' &&
           (start[2] == '\n' || start[2] == '\r' || start[2] == ' ');
}

static const struct file_type *type_without_signature(const unsigned char *start, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (start[i] < '\t')
            return &unknown;
    char text[FILE_TYPE_BYTES + 1] = "";
    memcpy(text, start, size);
    if (strcasestr(text, "<html") || strcasestr(text, "<!doctype html"))
        return &html;
    return strstr(text, "<svg") ? &svg : &plain;
}

const struct file_type *file_type_of(const unsigned char *start, size_t size) {
    if (size == 0)
        return &empty;
    for (size_t i = 0; i < COUNT_OF(signatures); i++)
        if (matches(&signatures[i], start, size))
            return &signatures[i].type;
    return is_netpbm(start, size) ? &netpbm
                                  : type_without_signature(start, size_min(size, FILE_TYPE_BYTES));
}

bool file_is_named_as_image(const char *name) {
    static const char *const endings[] = {"png",  "jpg", "jpeg", "jpe",  "jfif", "gif",
                                          "bmp",  "tif", "tiff", "webp", "heic", "heif",
                                          "avif", "jxl", "ppm",  "pgm"};
    const char *dot = strrchr(name, '.');
    for (size_t i = 0; dot && i < COUNT_OF(endings); i++)
        if (strcasecmp(dot + 1, endings[i]) == 0)
            return true;
    return false;
}
