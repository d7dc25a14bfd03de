/* Cells are quoted as RFC 4180 has it, and only where they need to be. */
#include "predict/prediction_csv.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "base/text.h"
#include "metrics/probabilities.h"

#define LABEL_SEPARATOR '|' /* between the labels of one example */

/* A signed number is no formula. */
bool csv_text_is_formula(struct cell text) {
    if (text.size == 0 || !strchr("=+-@", *text.text))
        return false;
    return !strchr("+-", *text.text) || strspn(text.text + 1, "0123456789.,eE+- ") < text.size - 1;
}

static bool needs_quotes(struct cell text) {
    return strcspn(text.text, ",;\t\"\r\n") < text.size;
}

static size_t most_bytes(struct cell text) {
    return 2 * text.size + sizeof "\"'\",";
}

static char *write_doubling_quotes(char *out, struct cell text) {
    for (const char *at = text.text; at < text.text + text.size; at++) {
        if (*at == '"')
            *out++ = '"';
        *out++ = *at;
    }
    return out;
}

static char *write_text(char *out, struct cell text) {
    const bool is_quoted = needs_quotes(text);
    out = stpcpy(out, is_quoted ? "\"" : "");
    out = stpcpy(out, csv_text_is_formula(text) ? "'" : "");
    return stpcpy(write_doubling_quotes(out, text), is_quoted ? "\"" : "");
}

bool csv_append_text(struct buffer *line, struct cell text, struct error *error) {
    if (!buffer_reserve(line, line->size + most_bytes(text), error))
        return false;
    line->size = (size_t)(stpcpy(write_text(line->bytes + line->size, text), ",") - line->bytes);
    return true;
}

/* The header */

static json_t *list_own_columns(const struct prediction_csv *csv) {
    const size_t classes = csv->format.classes, outputs = csv->format.loss->outputs;
    json_t *names = json_array();
    if (classes || outputs == 1)
        json_array_append_new(names, json_string(classes ? "label" : "value"));
    for (size_t i = 0; i < classes; i++)
        json_array_append_new(names, json_sprintf("p(%s)", csv->labels[i]));
    for (size_t i = 0; !classes && outputs > 1 && i < outputs; i++)
        json_array_append_new(names, json_sprintf("value[%zu]", i));
    return names;
}

static bool write_header(struct prediction_csv *csv, const json_t *kept, struct error *error) {
    json_t *names = list_own_columns(csv);
    bool ok = true;
    for (size_t i = 0; ok && i < json_array_size(kept); i++) {
        const json_t *name = json_array_get(kept, i);
        for (size_t own = 0; ok && own < json_array_size(names); own++)
            ok = !json_equal(name, json_array_get(names, own)) ||
                 fail_key(error, "data", key_path("keep_columns[%zu]", i).text,
                          "the predictions have a column \"%s\" of their own; rename it in the "
                          "file, or keep an id to join by",
                          json_string_value(name));
        ok = ok && csv_append_text(&csv->header, cell_over(json_string_value(name)), error);
    }
    for (size_t i = 0; ok && i < json_array_size(names); i++)
        ok = csv_append_text(&csv->header, cell_over(json_string_value(json_array_get(names, i))),
                             error);
    if (ok)
        csv->header.bytes[csv->header.size - 1] = '\n';
    json_decref(names);
    return ok;
}

bool prediction_csv_init(struct prediction_csv *csv, const struct predictor *predictor,
                         double threshold, const json_t *kept, struct error *error) {
    const struct prediction_format *format = &csv->format;
    if (!prediction_format_init(&csv->format, predictor, threshold, error))
        return false;
    csv->labels = memory_new(format->classes + 1, sizeof *csv->labels);
    size_t label_bytes = 0;
    for (size_t i = 0; i < format->classes; i++) {
        csv->labels[i] = format->names
                             ? text_new("%s", json_string_value(json_array_get(format->names, i)))
                             : text_new("%zu", i);
        const size_t bytes = most_bytes(cell_over(csv->labels[i]));
        label_bytes =
            loss_is_multilabel(format->loss) ? label_bytes + bytes : size_max(label_bytes, bytes);
    }
    csv->cells_bytes =
        label_bytes + (size_max(format->classes, format->loss->outputs) + 1) * NUMBER_TEXT_BYTES;
    return write_header(csv, kept, error);
}

void prediction_csv_done(struct prediction_csv *csv) {
    for (size_t i = 0; csv->labels && csv->labels[i]; i++)
        free(csv->labels[i]);
    free(csv->labels);
    buffer_done(&csv->header);
}

/* A prediction */

static char *write_labels(char *out, const struct prediction_csv *csv, const float *outputs) {
    *out++ = '"';
    for (size_t i = 0, listed = 0; i < csv->format.classes; i++) {
        const struct cell label = cell_over(csv->labels[i]);
        if (!(outputs[i] > 0))
            continue;
        if (listed++)
            *out++ = LABEL_SEPARATOR;
        else if (strchr("=+-@", *label.text))
            *out++ = '\'';
        out = write_doubling_quotes(out, label);
    }
    *out++ = '"';
    return out;
}

char *prediction_csv_write(char *out, const struct prediction_csv *csv, const float *outputs,
                           double *room) {
    const struct prediction_format *format = &csv->format;
    const size_t best =
        outputs && format->classes ? prediction_classify(room, outputs, format) : NO_CLASS;
    if (best != NO_CLASS)
        out = loss_is_multilabel(format->loss) ? write_labels(out, csv, outputs)
                                               : write_text(out, cell_over(csv->labels[best]));
    for (size_t i = 0; i < format->classes; i++) {
        *out++ = ',';
        out += outputs ? prediction_print_probability(out, room[i]) : 0;
    }
    for (size_t i = 0; !format->classes && i < format->loss->outputs; i++) {
        out = stpcpy(out, i ? "," : "");
        out += outputs ? prediction_print_value(out, outputs[i], format->offset) : 0;
    }
    *out++ = '\n';
    return out;
}
