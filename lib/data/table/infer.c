/* The hard case is a column of numbers with some words in it. A slip, or a private spelling of
 * missing, must not turn measurements into categories; but ticket numbers, postcodes and "5more"
 * are categories, in ordinary files. */
#include "data/table/infer.h"

#include <stdlib.h>

#include "data/table/names.h"

enum {
    LEVELS_MAX = 20 /* whole numbers that span no more may be names of levels */
};

const char *cell_type_noun(enum cell_type type) {
    return type == CELL_DATE ? "a date" : type == CELL_BOOLEAN ? "true or false" : "a number";
}

/* The earliest cell that is there and is not of this kind. */
static const struct census *first_other(const struct evidence *evidence, enum cell_kind kind) {
    const struct census *first = NULL;
    for (enum cell_kind other = 0; other <= KIND_WORD; other++) {
        const struct census *census = &evidence->kinds[other];
        if (other != kind && census->count &&
            (!first || census->place.file < first->place.file ||
             (census->place.file == first->place.file && census->place.line < first->place.line)))
            first = census;
    }
    return first;
}

static bool are_strays(const struct evidence *evidence, enum cell_kind kind, size_t fitting,
                       size_t others) {
    if (kind == KIND_BOOLEAN || others >= fitting || fitting < 3)
        return false;
    if (others == 1 || 100 * others <= fitting)
        return true;
    bool measures = kind == KIND_DATE || evidence->has_fractions;
    if (measures && 5 * others <= fitting)
        return true;
    return evidence->distinct_words <= FEW_WORDS &&
           (measures || evidence->greatest - evidence->least > LEVELS_MAX);
}

static bool has_unit(const char *text) {
    size_t digits = strspn(text, "-0123456789.,");
    const char *unit = text + digits + (text[digits] == ' ');
    return digits > 0 && is_digit(text[digits - 1]) && *unit && strlen(unit) <= 4 &&
           !strpbrk(unit, "0123456789");
}

static void note_text(const struct evidence *evidence, enum cell_kind kind, size_t fitting,
                      size_t others, json_t *notes) {
    static const char *const plurals[] = {"numbers", "dates", "true or false"};
    const struct census *other = first_other(evidence, kind), *word = &evidence->kinds[KIND_WORD];
    if (kind == KIND_BOOLEAN ? 20 * others <= fitting : 4 * fitting >= others)
        json_array_append_new(
            notes, note_new(other->place,
                            "\"%s\" is one of %zu cells that are not %s, beside %zu that are, so "
                            "the column is read as categories",
                            other->text, others, plurals[kind], fitting));
    else if (evidence->distinct_words > FEW_WORDS && 2 * evidence->amounts > word->count &&
             has_unit(word->text))
        json_array_append_new(notes, note_new(word->place,
                                              "\"%s\" is read as a category; if it is a number, "
                                              "take the unit out of the cells",
                                              word->text));
}

static bool are_months(const struct evidence *evidence) {
    const struct census *kinds = evidence->kinds;
    return evidence->months && evidence->months == kinds[KIND_WORD].count &&
           !kinds[KIND_NUMBER].count && !kinds[KIND_BOOLEAN].count;
}

static struct inference infer_by_kinds(const struct evidence *evidence, enum cell_type wanted,
                                       json_t *notes) {
    static const enum cell_type types[] = {CELL_NUMBER, CELL_DATE, CELL_BOOLEAN};
    const struct census *kinds = evidence->kinds, *codes = &evidence->codes;
    enum cell_kind kind = KIND_NUMBER;
    size_t present = kinds[KIND_WORD].count;
    for (enum cell_kind other = 0; other < KIND_WORD; other++) {
        present += kinds[other].count;
        kind = kinds[other].count > kinds[kind].count ? other : kind;
    }
    size_t fitting = kinds[kind].count, others = present - fitting;

    bool only_bits = !evidence->has_fractions && evidence->least >= 0 && evidence->greatest <= 1;
    if (kinds[KIND_BOOLEAN].count && only_bits &&
        kinds[KIND_BOOLEAN].count + kinds[KIND_NUMBER].count == present)
        return (struct inference){CELL_BOOLEAN};
    if (kind == KIND_NUMBER && codes->count && !evidence->has_fractions && wanted != CELL_TIME) {
        if (notes && codes->count < fitting)
            json_array_append_new(
                notes,
                note_new(codes->place, "\"%s\" %s, so the column is read as categories",
                         codes->text,
                         *codes->text == '0' ? "has a leading zero" : "is too long for a number"));
        return (struct inference){CELL_TEXT};
    }
    if (others == 0)
        return (struct inference){types[kind]};
    if (are_strays(evidence, kind, fitting, others))
        return (struct inference){types[kind], first_other(evidence, kind), others, fitting};
    if (notes)
        note_text(evidence, kind, fitting, others, notes);
    return (struct inference){CELL_TEXT};
}

struct inference infer_type(const struct evidence *evidence, enum cell_type wanted, int version,
                            json_t *notes) {
    const struct census *kinds = evidence->kinds;
    if (version > 1 && wanted != CELL_TARGET && are_months(evidence))
        return (struct inference){CELL_DATE};
    if (evidence->kept && !kinds[KIND_NUMBER].count && !kinds[KIND_DATE].count)
        return (struct inference){CELL_TEXT};
    size_t words = kinds[KIND_WORD].count, others = words - evidence->months;
    if (notes && others && 20 * others <= evidence->months)
        json_array_append_new(notes, note_new(PLACE_ANYWHERE,
                                              "%zu of its %zu cells are not months, so the column "
                                              "is read as categories; as a \"date\" in "
                                              "data.columns, it shows which",
                                              others, words));
    return infer_by_kinds(evidence, wanted, notes);
}

void infer_note_twins(const json_t *words, json_t *notes) {
    json_t *seen = json_object();
    const json_t *twin = NULL;
    for (size_t i = 0; !twin && i < json_array_size(words); i++) {
        const char *word = json_string_value(json_array_get(words, i));
        char *skeleton = name_skeleton(word);
        twin = json_object_get(seen, skeleton);
        if (twin)
            json_array_append_new(
                notes, note_new(PLACE_ANYWHERE,
                                "\"%.80s\" and \"%.80s\" are read as two categories; if they are "
                                "one, spell them alike",
                                json_string_value(twin), word));
        json_object_set(seen, skeleton, json_array_get(words, i));
        free(skeleton);
    }
    json_decref(seen);
}
