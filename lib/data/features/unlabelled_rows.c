/* The rows of a table, to be scored. The whole table is converted into the cache first, so a cell
 * means what the whole file says that it does, and a fault shows before any row is scored. The kept
 * columns are read from the files again, as they are spelled. */
#include "data/unlabelled.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/warnings.h"
#include "data/features/binding.h"
#include "data/features/drift.h"
#include "data/features/encoded_rows.h"
#include "data/features/table_preprocessor.h"
#include "data/format.h"
#include "data/table/spelled.h"

#define TRUNCATED "truncated"

struct rows_to_score {
    struct unlabelled examples;
    struct table_request request;
    struct column_request *columns;
    json_t *style;
    struct table *table;
    struct encoding *encoding;
    struct spelled_rows *spelled; /* NULL if no column is kept */
};

static struct rows_to_score *rows_of(struct unlabelled *examples) {
    return OWNER_OF(examples, struct rows_to_score, examples);
}

static void make_request(struct rows_to_score *rows, const struct unlabelled_setup *setup) {
    const struct encoder *encoder = preprocessor_encoder(setup->preprocessor);
    struct table_request *request = &rows->request;
    *request = encoder_request(encoder, false, json_array_size(setup->keep), &rows->columns);
    for (size_t i = 0; i < json_array_size(setup->keep); i++)
        rows->columns[request->column_count++] = (struct column_request){
            json_string_value(json_array_get(setup->keep, i)), CELL_IGNORED, setup->keep_path};
    request->style = rows->style =
        table_complete_style(request->style, setup->preprocessor->source);
    request->stop = setup->stop;
    request->target = encoder->target.name;
    request->keeps_filler = true;
}

static bool rows_open(struct unlabelled *examples, const struct unlabelled_setup *setup,
                      const struct source *source, struct error *error) {
    struct rows_to_score *rows = rows_of(examples);
    make_request(rows, setup);
    rows->table = (setup->peeks ? table_peek : table_open)(source->table, setup->path,
                                                           &rows->request, setup->opener, error);
    if (!rows->table)
        return false;
    rows->encoding = encoding_open_for_parts(preprocessor_encoder(setup->preprocessor), rows->table,
                                             setup->stop, error);
    if (!rows->encoding)
        return false;
    examples->count = rows->table->rows;
    examples->fingerprint = rows->table->fingerprint;
    for (size_t i = 0; i < json_array_size(setup->keep); i++) {
        const char *name = json_string_value(json_array_get(setup->keep, i));
        json_array_append_new(examples->kept, json_text(table_find(rows->table, name)->name));
    }
    json_array_extend(examples->warnings, rows->table->warnings);
    if (!setup->peeks) {
        encoding_warn(rows->encoding, false, examples->warnings);
        drift_warn(rows->encoding, examples->warnings);
    }
    return json_array_size(examples->kept) == 0 ||
           (rows->spelled = spelled_rows_open(source->table, setup->path, &rows->request,
                                              setup->opener, rows->table, examples->kept, error));
}

static void rows_close(struct unlabelled *examples) {
    struct rows_to_score *rows = rows_of(examples);
    spelled_rows_close(rows->spelled);
    encoding_close(rows->encoding);
    table_close(rows->table);
    json_decref(rows->style);
    free(rows->columns);
}

static bool rows_read(struct unlabelled *examples, struct unlabelled_block *block, size_t first,
                      size_t count, json_t *findings, struct team *team, struct error *error) {
    (void)team;
    const struct rows_to_score *rows = rows_of(examples);
    struct table *part = table_slice(rows->table, first, count);
    struct encoding *encoding = encoding_of_part(rows->encoding, part, rows->request.stop, error);
    if (encoding && encoding->tokens.truncated)
        findings_add(findings, TRUNCATED, encoding->tokens.truncated,
                     table_locate(rows->table, first + encoding->tokens.first_truncated).text);
    return encoded_rows_init(&block->encoded, part, encoding);
}

static bool rows_next_kept(struct unlabelled *examples, const struct cell **cells,
                           struct error *error) {
    struct spelled_rows *spelled = rows_of(examples)->spelled;
    *cells = NULL;
    return !spelled || spelled_rows_next(spelled, cells, error);
}

static bool rows_finish(struct unlabelled *examples, const json_t *findings, json_t *warnings,
                        struct error *error) {
    const struct rows_to_score *rows = rows_of(examples);
    const char *first;
    const size_t truncated = findings_count(findings, TRUNCATED, &first);
    if (truncated)
        encoding_warn_of_truncation(rows->encoding, truncated, first, warnings);
    return !rows->spelled || spelled_rows_finish(rows->spelled, error);
}

const struct unlabelled_type unlabelled_rows = {
    .open = rows_open,
    .close = rows_close,
    .size_bytes = sizeof(struct rows_to_score),
    .read = rows_read,
    .next_kept = rows_next_kept,
    .finish = rows_finish,
};
