/* Computes the weights of a table's rows and classes. Any thread. */
#include "data/features/weighting.h"

#include <stdlib.h>

double weighting_of(const struct weighting *weighting, size_t row) {
    double weight = weighting->column ? table_number(weighting->table, weighting->column, row) : 1;
    if (weighting->of_class)
        weight *= weighting->of_class[(size_t)encoding_label(weighting->encoding, row)];
    return weight * weighting->scale;
}

static bool weigh_classes(struct weighting *weighting, const struct encoder *encoder,
                          const struct row_set *rows, const struct table_spec *spec,
                          struct error *error) {
    size_t classes = encoder_classes(encoder);
    if (classes == 0 || encoder->target.separator)
        return fail_key(error, spec->path.text, "class_weights",
                        "the target is a %s, and has no classes",
                        classes ? "list of labels" : "number");
    double *weights = weighting->of_class = memory_new(classes, sizeof *weights);
    bool balanced = json_is_string(spec->class_weights);
    for (size_t row = 0; balanced && row < rows->rows; row++)
        if (row_set_has(rows, row))
            weights[(size_t)encoding_label(weighting->encoding, row)]++;
    for (size_t i = 0; i < classes; i++)
        weights[i] = 1 / fmax(weights[i], 1);

    const char *name;
    const json_t *weight;
    json_object_foreach(spec->class_weights, name, weight) {
        json_t *label = json_string(name);
        size_t index = 0;
        bool found = table_spec_find_class(spec, "class_weights", label, encoder->target.labels,
                                           encoder->target.values, &index, error);
        json_decref(label);
        if (!found)
            return false;
        weights[index] = json_number_value(weight);
    }
    return true;
}

bool weighting_init(struct weighting *weighting, const struct table *table,
                    const struct encoder *encoder, const struct encoding *encoding,
                    const struct row_set *rows, const struct table_spec *spec,
                    struct error *error) {
    *weighting = (struct weighting){
        table, encoding, spec->weight_column ? table_find(table, spec->weight_column) : NULL};
    if (!spec->weight_column && !spec->class_weights)
        return true;
    if (weighting->column && weighting->column->type == CELL_TEXT)
        return fail_key(error, spec->path.text, "weight_column", "\"%s\" is read as categories",
                        spec->weight_column);
    if (spec->class_weights && !weigh_classes(weighting, encoder, rows, spec, error))
        return false;

    weighting->scale = 1;
    double total = 0;
    for (size_t row = 0; row < rows->rows; row++) {
        double weight = row_set_has(rows, row) ? weighting_of(weighting, row) : 0;
        total += weight;
        if (weight >= 0 && isfinite(total))
            continue;
        error_set(error, ERROR_BAD_DATA,
                  "%s: the weight in \"%s\" is missing, negative or too large",
                  table_locate(table, row).text, spec->weight_column);
        return fail_at(error, spec->path.text, "weight_column");
    }
    weighting->scale = (double)rows->count / total;
    return isfinite(weighting->scale) ||
           fail_key(error, spec->path.text, spec->weight_column ? "weight_column" : "class_weights",
                    "every training row has the weight 0");
}

bool weighting_init_for_scoring(struct weighting *weighting, const struct encoder *encoder,
                                const struct encoding *encoding, const struct row_set *rows,
                                const struct table_spec *spec, struct error *error) {
    *weighting = (struct weighting){.encoding = encoding, .scale = spec->class_weights ? 1 : 0};
    return !spec->class_weights || weigh_classes(weighting, encoder, rows, spec, error);
}

void weighting_done(struct weighting *weighting) {
    free(weighting->of_class);
}
