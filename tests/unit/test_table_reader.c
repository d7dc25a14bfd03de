/* The interface between tables and their formats, tried with a typed format that exists only here.
 * Its file is a JSON object: `columns` has the type of each, and `rows` has an array for each. */
#include <math.h>
#include <unistd.h>

#include "base/memory.h"
#include "csv_support.h"

TestSuite(table_reader, .init = scratch_enter, .fini = scratch_leave, .timeout = 60);

static struct error error;
static size_t files_opened;

enum {
    TOY_COLUMNS_MAX = 4
};

struct toy_settings {
    struct table_settings table;
    size_t skip;
};

static const struct key toy_keys[] = {
    {TABLE_KEY_PATH("a toy file, or a list of them")},
    {TABLE_KEY_MISSING},
    {"skip", KEY_SIZE, offsetof(struct toy_settings, skip), "the rows to leave out", .max = 9},
    {0},
};

struct toy_file {
    struct table_file file;
    const struct table_input *input;
    json_t *json;
    size_t next_row;
    enum cell_type types[TOY_COLUMNS_MAX];
    struct cell cells[TOY_COLUMNS_MAX];
    struct parsed_cell parsed[TOY_COLUMNS_MAX];
};

static size_t rows_to_skip(const struct table_input *input) {
    return OWNER_OF(input->settings, const struct toy_settings, table)->skip;
}

static json_t *toy_describe_settings(const struct table_input *input) {
    return json_pack("[iO?]", (int)rows_to_skip(input), input->style->rules.missing);
}

static enum cell_type type_named(const char *name) {
    static const char *const names[] = {"any", "number", "boolean", "time", "text"};
    enum cell_type type = CELL_INFERRED;
    while (type < CELL_TEXT && strcmp(name, names[type]) != 0)
        type++;
    return type;
}

static struct table_file *toy_open(const struct table_input *input, size_t index,
                                   struct error *failure) {
    int fd;
    if (!input->opener->open(input->opener->context, origin_file(&input->origin, index), &fd,
                             failure))
        return NULL;
    struct toy_file *toy = memory_new(1, sizeof *toy);
    *toy = (struct toy_file){
        {json_array(), toy->types}, input, json_loadfd(fd, 0, NULL), rows_to_skip(input)};
    close(fd);
    const char *name;
    const json_t *type;
    json_object_foreach(json_object_get(toy->json, "columns"), name, type) {
        toy->types[json_array_size(toy->file.names)] = type_named(json_string_value(type));
        json_array_append_new(toy->file.names, json_string(name));
    }
    files_opened++;
    return &toy->file;
}

/* Only a string comes with text. */
static void read_value(struct toy_file *toy, size_t column, const json_t *value) {
    struct cell *cell = &toy->cells[column];
    struct parsed_cell *parsed = &toy->parsed[column];
    *cell = (struct cell){json_is_string(value) ? (char *)json_string_value(value) : "",
                          json_string_length(value)};
    if (json_is_array(value))
        *parsed = (struct parsed_cell){KIND_NESTED};
    else if (json_is_boolean(value))
        *parsed = cell_from_boolean(json_is_true(value));
    else if (json_is_number(value) && toy->types[column] == CELL_DATE)
        *parsed = cell_from_time(json_number_value(value), ZONE_OFFSET);
    else if (json_is_number(value))
        *parsed = cell_from_number(json_number_value(value));
    else
        cell_parse(*cell, &toy->input->style->rules, parsed);
}

static bool toy_read_row(struct table_file *file, struct table_row *row, struct error *failure) {
    (void)failure;
    struct toy_file *toy = OWNER_OF(file, struct toy_file, file);
    const json_t *values = json_array_get(json_object_get(toy->json, "rows"), toy->next_row++);
    for (size_t i = 0; i < json_array_size(values); i++)
        read_value(toy, i, file->is_wanted[i] ? json_array_get(values, i) : NULL);
    *row = (struct table_row){toy->next_row, values ? toy->cells : NULL, toy->parsed};
    return true;
}

static bool toy_finish(struct table_file *file, struct file_summary *summary,
                       struct error *failure) {
    (void)failure;
    summary->fingerprint = OWNER_OF(file, struct toy_file, file)->next_row;
    return true;
}

static void toy_close(struct table_file *file) {
    struct toy_file *toy = OWNER_OF(file, struct toy_file, file);
    json_decref(toy->file.names);
    json_decref(toy->json);
    free(toy);
}

static const struct table_reader toy_reader = {
    .name = "toy",
    .row_noun = "row",
    .keys = toy_keys,
    .settings_size = sizeof(struct toy_settings),
    .check_settings = table_settings_check,
    .describe_settings = toy_describe_settings,
    .open = toy_open,
    .read_row = toy_read_row,
    .finish = toy_finish,
    .close = toy_close,
};

static void save_toy(const char *path, const char *columns, const char *rows) {
    json_t *json = parse_json("{'columns': {%s}, 'rows': [%s]}", columns, rows);
    cr_assert_eq(json_dump_file(json, path, 0), 0);
    json_decref(json);
}

static struct table *open_toy(const char *columns, const char *rows,
                              const struct table_request *request) {
    save_toy("t.toy", columns, rows);
    return open_with_reader(&toy_reader, "{'path': 't.toy'}", request, &error);
}

static struct table *open_column_as(enum cell_type type, const char *columns, const char *rows) {
    return open_toy(columns, rows, &(struct table_request){&(struct column_request){"a", type}, 1});
}

Test(table_reader, keeps_the_types_that_a_file_states) {
    static const struct {
        const char *columns, *rows, *cells;
    } cases[] = {
        /* Each of these would be inferred as something else from its text, or be refused. */
        {"'a': 'text'", "['007'], ['1.5'], ['12'], [null]", "a:text=007|1.5|12|_"},
        {"'a': 'text'", "['1'], ['2'], ['3'], ['x']", "a:text=1|2|3|x"},
        {"'a': 'text'", "['01/02/2024'], ['yes']", "a:text=01/02/2024|yes"},
        {"'a': 'number'", "[1e17], [3], [null]", "a:number=1e+17|3|_"},
        {"'a': 'time'", "[86400.5], [-1], [null]", "a:date=86400.5|-1|_"},
        {"'a': 'boolean', 'b': 'text'", "[null, null]", "a:boolean=_ b:text=_"},
        /* A column without a stated type is inferred. */
        {"'a': 'any', 'b': 'boolean'", "['1.5', true], [2, false]", "a:number=1.5|2 b:boolean=1|0"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct table *table = open_toy(cases[i].columns, cases[i].rows, &infer_all);
        cr_expect(!table || json_array_size(table->warnings) == 0, "%s", cases[i].cells);
        expect_cells(table, &error, cases[i].cells);
    }
}

Test(table_reader, reads_values_alike_under_any_notation) {
    json_t *style = parse_json("{'version': 2, 'decimal': 'comma', 'date_order': 'day_first'}");
    const struct table_request request = {.infers_others = true, .style = style};
    expect_cells(open_toy("'a': 'number', 'b': 'time'", "[1.125, 1704153600]", &request), &error,
                 "a:number=1.125 b:date=1704153600");
    json_decref(style);
}

Test(table_reader, gives_a_column_the_type_that_the_request_asks_for) {
    expect_cells(open_column_as(CELL_NUMBER, "'a': 'text'", "['007'], ['1.5']"), &error,
                 "a:number=7|1.5");
    expect_cells(open_column_as(CELL_TEXT, "'a': 'number'", "[7.0], [0.1], [null], [7]"), &error,
                 "a:text=7|0.1|_|7");
    expect_cells(open_column_as(CELL_TEXT, "'a': 'boolean'", "[true], [false]"), &error,
                 "a:text=true|false");
    expect_cells(open_column_as(CELL_TEXT, "'a': 'time'", "[86400], [-0.25]"), &error,
                 "a:text=1970-01-02T00:00:00Z|1969-12-31T23:59:59.750000Z");
}

Test(table_reader, spells_the_distinct_values_of_a_column) {
    struct table *table = open_toy("'a': 'number'", "[2], [0.1], [2]", &infer_all);
    cr_assert(table && table->columns->spelling_count == 2);
    cr_expect_str_eq(table->columns->spellings[0].text, "0.1");
    cr_expect_str_eq(table->columns->spellings[1].text, "2");
    table_close(table);
}

Test(table_reader, spells_local_times_and_infinities) {
    const struct {
        struct parsed_cell value;
        enum cell_kind kind;
        const char *text;
    } cases[] = {
        {cell_from_time(86400, ZONE_LOCAL), KIND_DATE, "1970-01-02"},
        {cell_from_time(61, ZONE_LOCAL), KIND_DATE, "1970-01-01T00:01:01"},
        {cell_from_number(-INFINITY), KIND_OVERFLOW, "-inf"},
        {cell_from_number(NAN), KIND_MISSING, ""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct value_text room;
        cr_expect_eq(cases[i].value.kind, cases[i].kind);
        cr_expect_str_eq(cell_spell((struct cell){""}, &cases[i].value, &room).text, cases[i].text);
    }
}

Test(table_reader, names_the_file_and_the_row_in_the_words_of_the_format) {
    cr_assert_null(open_column_as(CELL_BOOLEAN, "'a': 'number'", "[1], [2.5]"));
    expect_error(&error, ERROR_BAD_DATA, "data.columns",
                 "t.toy, row 2, column \"a\": \"2.5\" is not true or false");

    cr_assert_null(open_column_as(CELL_TEXT, "'b': 'text'", "['x']"));
    cr_expect_str_eq(error.hint, "its header has \"b\"");

    struct table *table = open_toy("'a': 'number'", "[1], [2]", &infer_all);
    cr_assert_not_null(table);
    cr_expect_str_eq(table_locate(table, 1).text, "t.toy, row 2");
    table_close(table);
}

Test(table_reader, refuses_a_nested_cell_only_in_a_column_that_is_wanted) {
    expect_cells(open_column_as(CELL_INFERRED, "'a': 'number', 'b': 'any'", "[1, [2]]"), &error,
                 "a:number=1");
    cr_assert_null(open_toy("'a': 'number', 'b': 'any'", "[1, [2]]", &infer_all));
    expect_error(&error, ERROR_BAD_DATA, "data.train.path",
                 "row 1, column \"b\": expected a number");
}

Test(table_reader, holds_later_files_to_the_columns_of_the_first) {
    const char *source = "{'path': ['1.toy', '2.toy']}";
    save_toy("1.toy", "'a': 'number', 'b': 'text'", "[1, '01']");
    save_toy("2.toy", "'b': 'number', 'a': 'number'", "[2, 3]");
    expect_cells(open_with_reader(&toy_reader, source, &infer_all, &error), &error,
                 "a:number=1|3 b:text=01|2");

    save_toy("2.toy", "'a': 'text', 'b': 'text'", "['x', 'y']");
    cr_assert_null(open_with_reader(&toy_reader, source, &infer_all, &error));
    expect_error(&error, ERROR_BAD_DATA, "data.columns",
                 "2.toy, row 1, column \"a\": \"x\" is not");
}

Test(table_reader, keys_the_cache_by_the_settings_of_the_reader) {
    static const struct {
        const char *source, *cells;
        bool converts;
    } steps[] = {
        {"{'path': 't.toy'}", "a:number=1|-999", true},
        {"{'path': 't.toy', 'skip': 1}", "a:number=-999", true},
        {"{'path': 't.toy', 'missing': ['-999.0']}", "a:number=1|_", true},
        {"{'path': 't.toy', 'skip': 1}", "a:number=-999", false},
        {"{'path': 't.toy'}", "a:number=1|-999", false},
    };
    save_toy("t.toy", "'a': 'number'", "[1], [-999]");
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        files_opened = 0;
        expect_cells(open_with_reader(&toy_reader, steps[i].source, &infer_all, &error), &error,
                     steps[i].cells);
        cr_expect_eq(files_opened > 0, steps[i].converts, "step %zu", i);
    }
}

Test(table_reader, knows_csv_by_name_and_falls_back_on_it) {
    cr_expect_eq(table_reader_for_file("a.csv.gz"), &csv_reader);
    cr_expect_null(table_reader_for_file("a.csv.txt"));
    cr_expect_eq(table_reader_choose("interactions", "ratings.dat"), &csv_reader);
    cr_expect_eq(table_reader_for_source(NULL), &csv_reader);
}
