/* Detects blank images. An image counts as blank when so few grey levels are left after conversion
 * that a model can learn little from it. */
#include "data/images/blank.h"

#include "base/memory.h"
#include "base/warnings.h"

enum {
    FAINT_LEVELS = 8,   /* between an image and its background */
    NARROW_LEVELS = 16, /* the levels that 12-bit values keep when 16 bits are scaled to 8 */
};

/* The greatest difference between two pixels in a channel. */
static size_t contrast_of(const unsigned char *pixels, struct image_size size) {
    size_t contrast = 0;
    for (size_t c = 0; c < size.channels; c++) {
        size_t least = WHITE, most = 0;
        for (size_t i = c; i < image_bytes(size); i += size.channels) {
            least = size_min(least, pixels[i]);
            most = size_max(most, pixels[i]);
        }
        contrast = size_max(contrast, most - least);
    }
    return contrast;
}

static bool is_narrow(const struct image_findings *findings, const struct conversion *conversion) {
    return findings->low < findings->high &&
           image_narrow(findings->high, conversion) - image_narrow(findings->low, conversion) <=
               NARROW_LEVELS;
}

bool blanks_count(struct blanks *blanks, const unsigned char *pixels,
                  const struct image_findings *findings, const struct conversion *conversion) {
    const struct image_size size = conversion->size;
    blanks->images++;
    if (is_narrow(findings, conversion)) {
        blanks->low = blanks->narrow++ && blanks->low < findings->low ? blanks->low : findings->low;
        blanks->high = blanks->high > findings->high ? blanks->high : findings->high;
        return false;
    }
    if (size.height * size.width == 1)
        return false;
    const size_t contrast = contrast_of(pixels, size);
    const bool faint = findings->has_transparency && contrast <= FAINT_LEVELS;
    blanks->on_background += faint;
    return !faint && contrast == 0;
}

void blanks_warn(json_t *warnings, const struct blanks *blanks, size_t least, const char *images,
                 const char *remedy, const struct conversion *conversion) {
    if (blanks->on_background >= least)
        warnings_add(warnings,
                     "%zu of the %zu %s become blank, one flat colour, because their "
                     "transparent parts are laid on the colour that they are drawn in; %s "
                     "\"background\": \"%s\"",
                     blanks->on_background, blanks->images, images, remedy,
                     conversion->background == WHITE ? "black" : "white");
    if (blanks->narrow >= least)
        warnings_add(warnings,
                     "%zu of the %zu %s become blank, one flat colour or nearly so, because "
                     "their 16-bit values lie between %u and %u, and the range from %u to %u "
                     "is brought to 8 bits; %s \"range\": [%u, %u]",
                     blanks->narrow, blanks->images, images, blanks->low, blanks->high,
                     conversion->low, conversion->high, remedy, blanks->low, blanks->high);
}
