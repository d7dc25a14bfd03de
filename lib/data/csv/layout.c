/* Later data may be written as the training data was, or be an ordinary file. Its header tells
 * which: a wrong delimiter, header line or encoding does not give the names that a model needs. */
#include "data/csv/layout.h"

#include "data/csv/decoder.h"
#include "data/table/names.h"

/* The parts of the training data's layout that an attempt takes. */
enum {
    DELIMITER = 1,
    HEADER_LINE = 2,
    ENCODING = 4,
};

struct layout_search {
    const struct csv_setup *setup;
    const struct csv_layout *trained;
    const struct table_request *request;
    size_t most_found; /* of the request's columns, in any header */
    unsigned first_parts, best_parts;
};

static struct csv_setup setup_with(const struct layout_search *search, unsigned parts) {
    const struct csv_layout *trained = search->trained;
    struct csv_setup setup = *search->setup;
    struct csv_layout *own = &setup.layout;
    if (parts & DELIMITER && !own->delimiter)
        own->delimiter = trained->delimiter;
    if (parts & HEADER_LINE && !own->header_line)
        own->header_line = trained->header_line;
    if (parts & ENCODING && !own->encoding)
        own->encoding = trained->encoding;
    return setup;
}

/* The parts that the training data has and the source's settings leave open. */
static unsigned open_parts(const struct layout_search *search) {
    const struct csv_layout *own = &search->setup->layout, *trained = search->trained;
    return (!own->delimiter && trained->delimiter ? DELIMITER : 0) |
           (!own->header_line && trained->header_line ? HEADER_LINE : 0) |
           (!own->encoding && trained->encoding ? ENCODING : 0);
}

static size_t count_found(const struct csv_file *csv, const struct table_request *request) {
    json_t *index = names_index(csv_file_names(csv));
    size_t count = 0;
    for (size_t i = 0; i < request->column_count; i++)
        count += names_find(index, request->columns[i].name) != NO_COLUMN;
    json_decref(index);
    return count;
}

/* Opens the file with those parts. Returns NULL unless it then has every column of the request, or
 * several columns if the request names none. */
static struct csv_file *attempt(struct layout_search *search, unsigned parts, const json_t *names) {
    struct csv_setup setup = setup_with(search, parts);
    setup.layout.names = names ? names : setup.layout.names;
    struct error ignored;
    struct csv_file *csv = csv_file_open(&setup, &ignored);
    if (!csv)
        return NULL;
    size_t found = count_found(csv, search->request);
    if (found ? found == search->request->column_count
              : !search->request->column_count && json_array_size(csv_file_names(csv)) > 1)
        return csv;
    if (!names && found > search->most_found) {
        search->most_found = found;
        search->best_parts = parts;
    }
    csv_file_close(csv);
    return NULL;
}

/* The parts of the first attempt. A style of version 1 starts with none, since a file that can be
 * read without them must keep its cells. A header of ASCII does not show the encoding, so that part
 * goes by whether the whole file is UTF-8. */
static unsigned first_parts(const struct layout_search *search) {
    const struct csv_setup *setup = search->setup;
    unsigned parts = setup->version > 1 ? open_parts(search) : 0;
    if (parts & ENCODING && !search->trained->needs_encoding &&
        decoder_is_utf8_file(setup->opener, origin_file(setup->origin, setup->file), setup->stop))
        parts ^= ENCODING;
    return parts;
}

static struct csv_file *attempt_all(struct layout_search *search, const json_t *names) {
    unsigned open = open_parts(search);
    unsigned first =
        search->first_parts & (search->request->column_count || names ? open : ENCODING);
    struct csv_file *csv = NULL;
    for (unsigned changed = 0; !csv && changed <= open; changed++)
        if ((changed & open) == changed)
            csv = attempt(search, first ^ changed, names);
    return csv;
}

static json_t *names_without(const json_t *names, const char *left_out) {
    json_t *rest = json_array();
    for (size_t i = 0; i < json_array_size(names); i++)
        if (!names_match(names_at(names, i), left_out))
            json_array_append(rest, json_array_get(names, i));
    return rest;
}

/* Tries the file as one without a header, under the training data's `names`. A line with half of
 * the names is a header that lacks the others, unless the names are to replace a header. Rows to
 * predict may lack the target's cell. */
static struct csv_file *attempt_names(struct layout_search *search) {
    const struct csv_layout *trained = search->trained;
    bool has_header = search->most_found && 2 * search->most_found >= search->request->column_count;
    if (has_header && !trained->header_line)
        return NULL;
    struct csv_file *csv = attempt_all(search, trained->names);
    if (csv || has_header || !search->request->target)
        return csv;
    json_t *rest = names_without(trained->names, search->request->target);
    csv = json_array_size(rest) ? attempt_all(search, rest) : NULL;
    json_decref(rest);
    return csv;
}

struct csv_file *layout_open_file(const struct csv_setup *setup, const struct csv_layout *trained,
                                  const struct table_request *request, struct error *error) {
    struct layout_search search = {setup, trained, request};
    search.first_parts = first_parts(&search);
    search.best_parts = search.first_parts & ENCODING;
    bool has_names = trained->names && !setup->layout.names;
    struct csv_file *csv = NULL;
    if (has_names ? request->column_count > 0 : open_parts(&search) != 0)
        csv = attempt_all(&search, NULL);
    if (!csv && has_names)
        csv = attempt_names(&search);
    if (csv)
        return csv;
    const struct csv_setup nearest = setup_with(&search, search.best_parts);
    return csv_file_open(&nearest, error);
}
