/* Drawing with characters. */
#include "glyphs.h"

#include <langinfo.h>
#include <locale.h>
#include <math.h>
#include <string.h>

#include "base/text.h"

static const struct glyphs blocks = {"█", "░", {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"}},
                           ascii = {"#", "-", {"_", ".", ",", "-", "=", "+", "*", "#"}};

const struct glyphs *glyphs_for_locale(void) {
    bool utf8 = setlocale(LC_CTYPE, "") && strcmp(nl_langinfo(CODESET), "UTF-8") == 0;
    setlocale(LC_CTYPE, "C");
    return utf8 ? &blocks : &ascii;
}

const char *glyphs_level(const struct glyphs *glyphs, double value, double low, double high) {
    const double height = high > low ? (value - low) / (high - low) : 0;
    return glyphs->levels[(size_t)fmin(fmax(height * CURVE_LEVELS, 0), CURVE_LEVELS - 1)];
}

struct phrase glyphs_bar(const struct glyphs *glyphs, double share, int cells) {
    struct phrase bar = {""};
    for (int i = 1; i <= cells; i++)
        text_append(bar.text, sizeof bar.text, "%s",
                    i <= share * cells ? glyphs->done : glyphs->to_do);
    return bar;
}
