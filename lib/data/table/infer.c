/* The hard case is a column of numbers with some text in it. A typo, or an unusual marker of a
 * missing cell, must not turn measurements into categories. But ordinary files also have ticket
 * numbers, postcodes and "5more", which are categories. */
#include "data/table/infer.h"

#include <stdlib.h>

#include "data/table/names.h"

enum {
    LEVELS_MAX = 20 /* whole numbers that span no more may be names of levels */
};

const char *cell_type_noun(enum cell_type type) {
    return type == CELL_DATE ? "a date" : type == CELL_BOOLEAN ? "true or false" : "a number";
}

/* The earliest cell that is neither missing nor of this kind. */
static const struct cell_count *first_other(const struct column_stats *stats, enum cell_kind kind) {
    const struct cell_count *first = NULL;
    for (enum cell_kind other = 0; other <= KIND_TEXT; other++) {
        const struct cell_count *counted = &stats->kinds[other];
        if (other != kind && counted->count &&
            (!first || counted->place.file < first->place.file ||
             (counted->place.file == first->place.file && counted->place.line < first->place.line)))
            first = counted;
    }
    return first;
}

/* Whether the cells of other kinds are few enough to be mistakes, and not categories. */
static bool are_strays(const struct column_stats *stats, enum cell_kind kind, size_t fitting,
                       size_t others) {
    if (kind == KIND_BOOLEAN || others >= fitting || fitting < 3)
        return false;
    if (others == 1 || 100 * others <= fitting)
        return true;
    bool measures = kind == KIND_DATE || stats->has_fractions;
    if (measures && 5 * others <= fitting)
        return true;
    return stats->distinct_texts <= FEW_TEXTS &&
           (measures || stats->greatest - stats->least > LEVELS_MAX);
}

static bool has_unit(const char *text) {
    size_t digits = strspn(text, "-0123456789.,");
    const char *unit = text + digits + (text[digits] == ' ');
    return digits > 0 && is_digit(text[digits - 1]) && *unit && strlen(unit) <= 4 &&
           !strpbrk(unit, "0123456789");
}

static void note_text(const struct column_stats *stats, enum cell_kind kind, size_t fitting,
                      size_t others, json_t *notes) {
    static const char *const plurals[] = {"numbers", "dates", "true or false"};
    const struct cell_count *other = first_other(stats, kind), *text = &stats->kinds[KIND_TEXT];
    if (kind == KIND_BOOLEAN ? 20 * others <= fitting : 4 * fitting >= others)
        json_array_append_new(
            notes, note_new(other->place,
                            "\"%s\" is one of %zu cells that are not %s, beside %zu that are, so "
                            "the column is read as categories",
                            other->text, others, plurals[kind], fitting));
    else if (stats->distinct_texts > FEW_TEXTS && 2 * stats->amounts > text->count &&
             has_unit(text->text))
        json_array_append_new(notes, note_new(text->place,
                                              "\"%s\" is read as a category; if it is a number, "
                                              "take the unit out of the cells",
                                              text->text));
}

static bool are_months(const struct column_stats *stats) {
    const struct cell_count *kinds = stats->kinds;
    return stats->months && stats->months == kinds[KIND_TEXT].count && !kinds[KIND_NUMBER].count &&
           !kinds[KIND_BOOLEAN].count;
}

static struct type_inference infer_by_kinds(const struct column_stats *stats, enum cell_type wanted,
                                            json_t *notes) {
    static const enum cell_type types[] = {CELL_NUMBER, CELL_DATE, CELL_BOOLEAN};
    const struct cell_count *kinds = stats->kinds, *codes = &stats->codes;
    enum cell_kind kind = KIND_NUMBER;
    size_t present = kinds[KIND_TEXT].count;
    for (enum cell_kind other = 0; other < KIND_TEXT; other++) {
        present += kinds[other].count;
        kind = kinds[other].count > kinds[kind].count ? other : kind;
    }
    size_t fitting = kinds[kind].count, others = present - fitting;

    bool only_bits = !stats->has_fractions && stats->least >= 0 && stats->greatest <= 1;
    if (kinds[KIND_BOOLEAN].count && only_bits &&
        kinds[KIND_BOOLEAN].count + kinds[KIND_NUMBER].count == present)
        return (struct type_inference){CELL_BOOLEAN};
    if (kind == KIND_NUMBER && codes->count && !stats->has_fractions && wanted != CELL_TIME) {
        if (notes && codes->count < fitting)
            json_array_append_new(
                notes,
                note_new(codes->place, "\"%s\" %s, so the column is read as categories",
                         codes->text,
                         *codes->text == '0' ? "has a leading zero" : "is too long for a number"));
        return (struct type_inference){CELL_TEXT};
    }
    if (others == 0)
        return (struct type_inference){types[kind]};
    if (are_strays(stats, kind, fitting, others))
        return (struct type_inference){types[kind], first_other(stats, kind), others, fitting};
    if (notes)
        note_text(stats, kind, fitting, others, notes);
    return (struct type_inference){CELL_TEXT};
}

/* What a typed format has as text is not made into numbers, since it may be ids or postcodes. */
static struct type_inference infer_of_strings(const struct column_stats *stats,
                                              enum cell_type wanted, json_t *notes) {
    const struct cell_count *numbers = &stats->kinds[KIND_NUMBER];
    const struct type_inference otherwise = infer_by_kinds(stats, wanted, NULL);
    if (notes && otherwise.type == CELL_NUMBER)
        json_array_append_new(notes,
                              note_new(numbers->place,
                                       "the file has \"%s\" as text, so the column is read as "
                                       "categories; if it holds amounts, make it \"numeric\" "
                                       "in data.columns",
                                       numbers->text));
    return (struct type_inference){CELL_TEXT};
}

struct type_inference infer_type(const struct column_stats *stats, enum cell_type wanted,
                                 int version, json_t *notes) {
    const struct cell_count *kinds = stats->kinds;
    if (version > 1 && wanted != CELL_TARGET && are_months(stats))
        return (struct type_inference){CELL_DATE};
    if (stats->kept && !kinds[KIND_NUMBER].count && !kinds[KIND_DATE].count)
        return (struct type_inference){CELL_TEXT};
    if (stats->strings && stats->strings == kinds[KIND_NUMBER].count && wanted != CELL_TIME)
        return infer_of_strings(stats, wanted, notes);
    size_t texts = kinds[KIND_TEXT].count, others = texts - stats->months;
    if (notes && others && 20 * others <= stats->months)
        json_array_append_new(notes, note_new(PLACE_ANYWHERE,
                                              "%zu of its %zu cells are not months, so the column "
                                              "is read as categories; as a \"date\" in "
                                              "data.columns, it shows which",
                                              others, texts));
    return infer_by_kinds(stats, wanted, notes);
}

void infer_note_near_duplicates(const json_t *texts, json_t *notes) {
    json_t *seen = json_object();
    const json_t *duplicate = NULL;
    for (size_t i = 0; !duplicate && i < json_array_size(texts); i++) {
        const char *text = json_string_value(json_array_get(texts, i));
        char *skeleton = name_skeleton(text);
        duplicate = json_object_get(seen, skeleton);
        if (duplicate)
            json_array_append_new(
                notes, note_new(PLACE_ANYWHERE,
                                "\"%.80s\" and \"%.80s\" are read as two categories; if they are "
                                "one, spell them alike",
                                json_string_value(duplicate), text));
        json_object_set(seen, skeleton, json_array_get(texts, i));
        free(skeleton);
    }
    json_decref(seen);
}
