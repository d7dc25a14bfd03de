/* The characters that bars and curves are drawn with. */
#pragma once

#include "output.h"

enum {
    CURVE_LEVELS = 8
};

struct glyphs {
    const char *done, *to_do, *levels[CURVE_LEVELS];
};

/* Blocks in a UTF-8 locale, and otherwise ASCII. */
const struct glyphs *glyphs_for_locale(void);

/* The glyph for `value` on a scale from `low` to `high`. A value beyond those is drawn at the end.
 */
const char *glyphs_level(const struct glyphs *glyphs, double value, double low, double high);

/* `cells` glyphs, of which `share` are done. */
struct phrase glyphs_bar(const struct glyphs *glyphs, double share, int cells);
