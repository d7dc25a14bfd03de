/* Fits text columns. Without a pretrained model, one column is read as a sequence of bytes, and is
 * then its table's only feature. Any thread. */
#include <ctype.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/warnings.h"
#include "data/features/fit_column.h"

static bool check_not_target(const struct fitting *fitting, const struct column_spec *declared,
                             struct error *error) {
    if (table_find(fitting->table, declared->name) != fitting->target)
        return true;
    error_set_key(error, declared->path.text, "", "is the target, which cannot be text");
    return fail_hint(error, "make it \"categorical\"");
}

static json_t *describe_text(const char *name, size_t length) {
    return json_pack("{s:s, s:s, s:o}", "name", name, "type", feature_type_names[FEATURE_TEXT],
                     "length", json_size(length));
}

/* Text as bytes */

static bool check_single(const struct table_spec *spec, struct error *error) {
    for (const struct column_spec *column = spec->text + 1;
         column < spec->columns + spec->column_count; column++)
        if (column->type == FEATURE_TEXT)
            return fail_key(error, column->path.text, "",
                            "a model reads one column of text, and \"%s\" is that",
                            spec->text->name) ||
                   fail_hint(error, "a model.pretrained reads several");
    return true;
}

static void warn_of_others(const struct fitting *fitting, const struct table_column *text) {
    const struct table *table = fitting->table;
    const struct table_spec *spec = fitting->spec;
    const char *const roles[] = {spec->weight_column, spec->time_column, spec->group_column};
    const char *first = NULL;
    size_t count = 0;
    for (const struct table_column *column = table->columns;
         column < table->columns + table->column_count; column++) {
        bool spare = column != text && column != fitting->target && column->type != CELL_IGNORED;
        for (size_t i = 0; i < COUNT_OF(roles); i++)
            spare &= !roles[i] || table_find(table, roles[i]) != column;
        if (spare && count++ == 0)
            first = column->name;
    }
    if (count)
        json_array_append_new(
            fitting->warnings,
            json_sprintf("the model reads only the text in \"%s\", and leaves out %zu other "
                         "column%s \"%s\"",
                         text->name, count, count > 1 ? "s, such as" : ",", first));
}

json_t *fit_text(const struct fitting *fitting, const struct column_spec *declared,
                 struct error *error) {
    const struct table_column *column = table_find(fitting->table, declared->name);
    if (!check_single(fitting->spec, error) || !check_not_target(fitting, declared, error))
        return NULL;
    warn_of_others(fitting, column);
    return json_pack("[o]", describe_text(column->name, declared->length));
}

/* Text for a pretrained model */

enum {
    SAMPLED_CELLS = 4096,
    WORDS_MIN = 3,
    /* A column with fewer distinct cells is a category, unless its rows hardly repeat. */
    DISTINCT_MIN = 50,
};

/* Scripts of three bytes a character, such as Chinese, may have no spaces. A word of theirs has
 * about two characters. */
static double count_words(const char *text) {
    double words = 1;
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        words += *at >= 0xe0 ? 0.5 : isspace(*at) && !isspace(at[1]);
    return words;
}

static bool seems_category(const struct table *table, const struct table_column *column) {
    const size_t distinct = column->category_count - 1;
    return distinct < DISTINCT_MIN && 2 * distinct < table->rows - column->missing;
}

double fit_words_per_cell(const struct table *table, const struct table_column *column) {
    const size_t distinct = column->category_count - 1, count = size_min(distinct, SAMPLED_CELLS);
    if (distinct < 2)
        return 0;
    double words = 0;
    for (size_t i = 0; i < count; i++)
        words += count_words(table_category(table, column, 1 + i * distinct / count));
    return words / (double)count;
}

static bool may_be_text(const struct fitting *fitting, const struct table_column *column) {
    const char *group = fitting->spec->group_column;
    return column->type == CELL_TEXT && column != fitting->target &&
           !table_spec_column(fitting->spec, fitting->table, column) &&
           !(group && table_find(fitting->table, group) == column);
}

/* Without a column of varied sentences, the one with the most words may hold names or titles. */
static bool find_texts(json_t *names, const struct fitting *fitting, struct error *error) {
    const struct table *table = fitting->table;
    const struct table_column *wordiest = NULL;
    double most = 0;
    for (const struct table_column *column = table->columns;
         column < table->columns + table->column_count; column++) {
        const double words = may_be_text(fitting, column) ? fit_words_per_cell(table, column) : 0;
        if (words < WORDS_MIN && (words == 0 || seems_category(table, column)))
            continue;
        if (words >= WORDS_MIN && !seems_category(table, column))
            json_array_append_new(names, json_string(column->name));
        wordiest = words > most ? column : wordiest;
        most = fmax(words, most);
    }
    if (!wordiest) {
        error_set_key(error, fitting->spec->path.text, "columns",
                      "the pretrained model reads text, and no column looks like text");
        return fail_hint(error, "give one the type \"text\"");
    }
    const bool guesses = json_array_size(names) == 0;
    if (guesses)
        json_array_append_new(names, json_string(wordiest->name));
    if (guesses || json_array_size(names) > 1) {
        char *listed = json_print(names, false);
        warnings_add(fitting->warnings,
                     "the columns %s are taken for the model's text. To choose others, give them "
                     "the type \"text\" in data.columns",
                     listed);
        free(listed);
    }
    return true;
}

/* The texts share one sequence, so they have one length. */
static bool list_declared(json_t *names, size_t *length, const struct fitting *fitting,
                          struct error *error) {
    const struct table_spec *spec = fitting->spec;
    *length = SIZE_MAX;
    for (const struct column_spec *declared = spec->columns;
         declared < spec->columns + spec->column_count; declared++) {
        if (declared->type != FEATURE_TEXT)
            continue;
        const struct table_column *column = table_find(fitting->table, declared->name);
        if (!check_not_target(fitting, declared, error))
            return false;
        json_array_append_new(names, json_string(column->name));
        if (*length != SIZE_MAX && *length != declared->length)
            return fail_key(
                error, declared->path.text, "length",
                "is %zu, and another text's is %zu; it counts the tokens of all the texts together",
                declared->length, *length);
        *length = declared->length;
    }
    return true;
}

static bool check_frame(size_t texts, size_t length, const struct fitting *fitting,
                        struct error *error) {
    const size_t frame = tokenizer_frame_size(fitting->pretrained->assets->tokenizer, texts > 1);
    return length > frame ||
           fail_key(error, fitting->spec->path.text, "columns",
                    "a length of %zu leaves no room beside the %zu tokens that frame a text",
                    length, frame);
}

json_t *fit_tokenized_texts(const struct fitting *fitting, struct error *error) {
    json_t *names = json_array(), *features = NULL;
    size_t length = fitting->pretrained->length;
    if ((fitting->spec->text ? list_declared(names, &length, fitting, error)
                             : find_texts(names, fitting, error)) &&
        check_frame(json_array_size(names), length, fitting, error)) {
        features = json_array();
        for (size_t i = 0; i < json_array_size(names); i++)
            json_array_append_new(
                features, describe_text(json_string_value(json_array_get(names, i)), length));
    }
    json_decref(names);
    return features;
}
