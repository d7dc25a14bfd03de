/* A style names its number format, which is either built in or has a code such as "yyyy-mm-dd". */
#include "data/xlsx/styles.h"

#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "data/table/cell.h"
#include "data/xlsx/xml_part.h"

enum {
    FORMATS_MAX = 1 << 16, /* their ids are below this */
    STYLES_MAX = 1 << 20,
    PADDING_MAX = 20,
};

struct style_reading {
    struct buffer *meanings;
    const char *file;
    bool in_formats, in_cell_styles;
    uint8_t formats[FORMATS_MAX];
};

/* Those from 27 on are the dates and times of East Asia and Thailand. */
static void set_built_in_formats(uint8_t *formats) {
    static const struct {
        uint8_t first, last, meaning;
    } ranges[] = {{14, 17, MEANS_DATE}, {18, 21, MEANS_TIME}, {22, 22, MEANS_DATE},
                  {27, 31, MEANS_DATE}, {32, 35, MEANS_TIME}, {36, 36, MEANS_DATE},
                  {45, 45, MEANS_TIME}, {47, 47, MEANS_TIME}, {50, 58, MEANS_DATE},
                  {71, 74, MEANS_DATE}, {75, 76, MEANS_TIME}, {77, 77, MEANS_DATE},
                  {81, 81, MEANS_DATE}};
    for (size_t i = 0; i < COUNT_OF(ranges); i++)
        memset(formats + ranges[i].first, ranges[i].meaning, ranges[i].last - ranges[i].first + 1U);
}

/* Moves past one element of a format's code: a literal, a condition or colour, or a character. */
static const char *skip_element(const char *code) {
    if (*code == '"' || *code == '[') {
        const char *end = strchr(code + 1, *code == '"' ? '"' : ']');
        return end ? end + 1 : code + strlen(code);
    }
    return code + (strchr("\\_*", *code) && code[1] ? 2 : 1);
}

/* A duration, as in "[h]:mm", stays a number of days. */
static uint8_t meaning_of(const char *code) {
    const size_t zeros = strspn(code, "0");
    if (zeros > 1 && zeros <= PADDING_MAX && (!code[zeros] || code[zeros] == ';'))
        return (uint8_t)(MEANS_PADDED + zeros);
    bool has_date = false, has_time = false, has_month_or_minute = false;
    for (const char *at = code; *at && *at != ';'; at = skip_element(at)) {
        const int letter = is_letter(*at) ? lower_case(*at) : ' ';
        if (*at == '[' && at[1] && strchr("hHmMsS", at[1]) && (at[2] == ']' || at[2] == at[1]))
            return MEANS_NUMBER;
        has_date |= letter == 'y' || letter == 'd';
        has_time |= letter == 'h' || letter == 's';
        has_month_or_minute |= letter == 'm';
    }
    if (has_date || (has_month_or_minute && !has_time))
        return MEANS_DATE;
    return has_time ? MEANS_TIME : MEANS_NUMBER;
}

static bool on_start(void *context, const char *name, const char **attributes,
                     struct error *error) {
    struct style_reading *reading = context;
    reading->in_formats |= strcmp(name, "numFmts") == 0;
    reading->in_cell_styles |= strcmp(name, "cellXfs") == 0;
    const size_t id = strtoul(xml_attribute(attributes, "numFmtId"), NULL, 10);
    if (reading->in_formats && strcmp(name, "numFmt") == 0 && id < FORMATS_MAX)
        reading->formats[id] = meaning_of(xml_attribute(attributes, "formatCode"));
    if (!reading->in_cell_styles || strcmp(name, "xf") != 0)
        return true;
    if (reading->meanings->size == STYLES_MAX)
        return fail(error, ERROR_BAD_DATA, "%s has more than the limit of %d styles", reading->file,
                    STYLES_MAX);
    return buffer_append(reading->meanings, &reading->formats[id < FORMATS_MAX ? id : 0], 1, error);
}

static bool on_end(void *context, const char *name, struct error *error) {
    (void)error;
    struct style_reading *reading = context;
    reading->in_formats &= strcmp(name, "numFmts") != 0;
    reading->in_cell_styles &= strcmp(name, "cellXfs") != 0;
    return true;
}

bool xlsx_styles_read(struct buffer *meanings, struct archive *archive, const char *part,
                      struct error *error) {
    static const struct xml_handlers handlers = {on_start, on_end};
    struct style_reading *reading = memory_new(1, sizeof *reading);
    reading->meanings = meanings;
    reading->file = archive->path.text;
    set_built_in_formats(reading->formats);
    const bool ok = xml_parse_whole(archive, part, &handlers, reading, error);
    free(reading);
    return ok;
}
