/* CSV's row in the table of readers. It opens a file under the layout that fits it, and gives the
 * text of its cells. See table/reader.h for each operation. */
#include "data/table/reader.h"

#include <stdlib.h>
#include <strings.h>

#include "base/memory.h"
#include "data/csv/decoder.h"
#include "data/csv/layout.h"
#include "data/table/names.h"

enum {
    LONG_HEADER_COLUMNS = 30
};

struct open_csv {
    struct table_file file;
    const struct table_input *input;
    size_t index;
    struct csv_layout trained; /* that of the model's training data */
    struct csv_file *csv;
};

static json_t *csv_describe_settings(const struct table_input *input) {
    const struct csv_layout layout = csv_layout_of_settings(input->settings);
    const enum notation *notations = input->settings->notations;
    const struct cell_rules *rules = &input->style->rules;
    return json_pack("[s?s?iiIO?O?O?]", layout.delimiter, layout.encoding,
                     notations[CONVENTION_DECIMAL], notations[CONVENTION_DATE_ORDER],
                     (json_int_t)layout.header_line, rules->missing, rules->keep, layout.names);
}

static struct table_file *csv_open(const struct table_input *input, size_t index,
                                   struct error *error) {
    const struct csv_layout trained = csv_layout_from_json(input->style->given);
    const struct csv_setup setup = {.origin = &input->origin,
                                    .file = index,
                                    .opener = input->opener,
                                    .stop = input->request->stop,
                                    .version = input->style->version,
                                    .layout = csv_layout_of_settings(input->settings),
                                    .keeps_all_rows = input->request->keeps_filler};
    struct csv_file *csv = layout_open_file(&setup, &trained, input->request, error);
    if (!csv)
        return NULL;
    struct open_csv *self = memory_new(1, sizeof *self);
    *self = (struct open_csv){
        .file = {.names = csv_file_names(csv), .lacks_header = csv_file_lacks_header(csv)},
        .input = input,
        .index = index,
        .trained = trained,
        .csv = csv};
    return &self->file;
}

static bool csv_read_row(struct table_file *file, struct table_row *row, struct error *error) {
    row->parsed = NULL;
    return csv_file_read(OWNER_OF(file, struct open_csv, file)->csv, &row->cells, &row->line,
                         error);
}

static bool csv_finish(struct table_file *file, struct file_summary *summary, struct error *error) {
    (void)error;
    const struct open_csv *self = OWNER_OF(file, struct open_csv, file);
    const char *delimiter = csv_file_layout(self->csv).delimiter;
    const char *trained = self->trained.delimiter;
    *summary = (struct file_summary){.notes = csv_file_notes(self->csv),
                                     .fingerprint = csv_file_fingerprint(self->csv),
                                     .decimal_hint = *delimiter == ','   ? DECIMAL_HINT_POINT
                                                     : *delimiter == ';' ? DECIMAL_HINT_DOUBTFUL
                                                                         : DECIMAL_HINT_NONE,
                                     .is_like_training = trained && !strcmp(delimiter, trained)};
    return true;
}

static void csv_close(struct table_file *file) {
    struct open_csv *self = OWNER_OF(file, struct open_csv, file);
    csv_file_close(self->csv);
    free(self);
}

/* Whether the file is valid UTF-8 and is read in another encoding all the same. */
static bool overrides_utf8(const struct open_csv *self) {
    const struct table_input *input = self->input;
    const char *encoding = csv_layout_of_settings(input->settings).encoding;
    if (!encoding)
        return self->trained.needs_encoding;
    return strcasecmp(encoding, "utf-8") != 0 &&
           decoder_is_utf8_file(input->opener, origin_file(&input->origin, self->index),
                                input->request->stop);
}

static json_t *csv_describe_style(const struct table_file *file) {
    const struct open_csv *self = OWNER_OF(file, const struct open_csv, file);
    struct csv_layout layout = csv_file_layout(self->csv);
    layout.needs_encoding = layout.encoding && overrides_utf8(self);
    return csv_layout_to_json(&layout);
}

static json_t *csv_style_from_source(const json_t *source) {
    const struct csv_layout layout = csv_layout_from_json(source);
    return csv_layout_to_json(&layout);
}

/* The likely cause is a missing header, a wrong delimiter, or line ends that were lost. */
static void csv_explain_absent_column(const struct table_file *file, struct error *error) {
    bool has_settings = OWNER_OF(file, const struct open_csv, file)->input->origin.path != NULL;
    size_t columns = json_array_size(file->names);
    if (file->lacks_header && columns > 1)
        error_set_hint(error, "its first line looks like data, and not like a header; %s",
                       has_settings ? "list its columns in \"names\""
                                    : "start with a line that names the columns");
    else if (has_settings && columns == 1)
        names_set_hint(file->names,
                       "it has a single column, so set \"delimiter\" to what separates the cells; ",
                       error);
    else if (has_settings && columns > LONG_HEADER_COLUMNS)
        names_set_hint(file->names, "if it is all one line, upload it with curl -T, not -d; ",
                       error);
}

const struct table_reader csv_reader = {
    .name = "csv",
    .suffixes = (const char *const[]){".csv", ".csv.gz", NULL},
    .row_noun = "line",
    .keys = csv_keys,
    .settings_size = sizeof(struct csv_settings),
    .check_settings = csv_check_settings,
    .refine_schema = csv_refine_schema,
    .describe_settings = csv_describe_settings,
    .open = csv_open,
    .read_row = csv_read_row,
    .finish = csv_finish,
    .close = csv_close,
    .describe_style = csv_describe_style,
    .style_from_source = csv_style_from_source,
    .explain_absent_column = csv_explain_absent_column,
};
