/* CSV files and JSON rows, case by case. */
#include <stdio.h>

#include "base/memory.h"
#include "base/text.h"
#include "csv_support.h"

TestSuite(csv, .init = scratch_enter, .fini = scratch_leave, .timeout = 60);

static struct error error;

static struct table *open_text(const char *text, const char *settings,
                               const struct table_request *request) {
    save_text("t.csv", text);
    return open_source(
        path_format("{'path': 't.csv'%s%s}", settings ? ", " : "", settings ? settings : "").text,
        request, &error);
}

static const struct ordinary {
    const char *text, *cells, *warning, *settings;
} ordinary[] = {
    {"a,b\n1,x", "a:number=1 b:text=x"},
    {"a|b\r1|x\r\r2|y\r\x1a", "a:number=1|2 b:text=x|y"},
    {"sep=;\na,c;b\n1,5;x\n", "a,c:number=1.5 b:text=x"},
    {"a b\n1   x\n", "a:number=1 b:text=x", NULL, "'delimiter': ' '"},
    {"a\tb\n\t\"Big\" Joe\n2\t5\" nail\n", "a:number=_|2 b:text=\"Big\" Joe|5\" nail"},
    {"a, b\n1,  \"x, y\" \n", "a:number=1 b:text=x, y"},
    {",a,a,a.1,\n0,1,2,3,\n", "Unnamed: 0:number=0 a:number=1 a.2:number=2 a.1:number=3"},
    {",a,b\nr,x,y\ns,z,w\n", "Unnamed: 0:text=r|s a:text=x|z b:text=y|w"},
    {"a,b,\n1,2\n3,4,,\n", "a:number=1|3 b:number=2|4"},
    {"a,b\n1,2,\n,,\n3,4,\n", "a:number=1|3 b:number=2|4"},
    {"Sales, 2024\n\na,b,c\n1,2,3\n", "a:number=1 b:number=2 c:number=3", "line 3: this is taken"},
    {"Sales;\nMade;2024-01-05\n;\na;b\n1;2\n", "a:number=1 b:number=2", "line 4"},
    {"Title\nname,2020,2021\nx,1,2\n", "name:text=x 2020:number=1 2021:number=2", "line 2"},
    {"\"a title\nx,y\na,b\n1,2\n", "a:number=1 b:number=2", NULL, "'header_line': 3"},
    {"```csv\na,b\n1,2\n```\n", "a:number=1 b:number=2"},
    {"a,b\nx,1\ny,2\nTotal,3\n", "a:text=x|y b:number=1|2", "line 4: this row of totals"},
    {"a,b\nTotal,1\ny,2\nTotal,3\n", "a:text=Total|y|Total b:number=1|2|3"},
    {"a\nK\xf6ln \x80\n", "a:text=Köln €", "line 2: not UTF-8"},
    {"a\n\xc3\xa9\n", "a:text=Ã©", NULL, "'encoding': 'windows-1252'"},

    {"a\n1\nNA\n?\n-\nNone\nn/a\nNULL\n.\n", "a:number=1|_|_|_|_|_|_|_"},
    {"a\nx\nNA\n?\n-\nNone\n", "a:text=x|_|_|-|None", "says \"?\" 1 time, \"NA\" 1 time"},
    {"a\n1\n-999\nrefused\n", "a:number=1|_|_", NULL, "'missing': ['refused', '-999']"},
    {"a\n1\ninf\n-1e999\n#DIV/0!\n", "a:number=1|_|_|_", "line 3, column \"a\": \"inf\""},
    {"a\n1e300\n16777217\n", "a:number=1e+300|16777217"},
    {"a\tb\n$1,234.50\t50%\n(€12)\t12.5 %\n-$3\t−25%\n4- \t.5\n",
     "a:number=1234.5|-12|-3|-4 b:number=0.5|0.125|-0.25|0.5"},
    {"a;b\n1.234,5;1.200\n1 000;3\n7,25 €;1'000\n",
     "a:number=1234.5|1000|7.25 b:number=1200|3|1000"},
    {"a,b\n\"12,34,567\",\"1,200\"\n１２,3\n", "a:number=1234567|12 b:number=1200|3"},
    {"a,b\n1.125,\"1,200\"\n", "a:number=1.125 b:number=1200"},
    {"a\tb\n1.125\t2\n", "a:number=1.125 b:number=2"},
    {"a\tb\n１．１２５\t2\n", "a:number=1.125 b:number=2"},
    {"a;b\n1,125;2\n", "a:number=1.125 b:number=2", NULL, "'decimal': 'comma'"},
    {"a,b,c\nTRUE,yes,y\nfalse,No,n\n1,,y\n", "a:boolean=1|0|1 b:boolean=1|0|_ c:text=y|n|y"},
    {"a\nyes\nno\nmaybe\n", "a:text=yes|no|maybe"},
    {"a\n01234\n90210\n", "a:text=01234|90210", "has a leading zero"},
    {"a\n9007199254740993\n12345678901234567890123\n",
     "a:text=9007199254740993|12345678901234567890123"},
    {"a\n1\n2\n5more\n1\n2\n5more\n", "a:text=1|2|5more|1|2|5more", "\"5more\" is one of 2"},
    {"a\n113803\nA/5 21\n373450\nPC 17\n330877\nW/C 6\n17463\nSC 2\n349909\n",
     "a:text=113803|A/5 21|373450|PC 17|330877|W/C 6|17463|SC 2|349909", "read as categories"},
    {"a\n1 kg\n2 kg\n3 kg\n4 kg\n", "a:text=1 kg|2 kg|3 kg|4 kg", "take the unit out"},
    {"a\n10th\nBSc\nMSc\nPhD\n", "a:text=10th|BSc|MSc|PhD"},
    {"a\nParis\nparis.\n", "a:text=Paris|paris.", "t.csv, column \"a\": \"Paris\" and"},
    {"a\ncafé\ncafe\u0301\n", "a:text=café|cafe\u0301", "two categories"},

    /* From `date -u +%s -d`. */
    {"a\n2024-02-29\n2024/2/29\n29 Feb 2024\n29-FEB-24\n\"Thu, February 29th, 2024\"\n29.02.2024\n",
     "a:date=1709164800|1709164800|1709164800|1709164800|1709164800|1709164800"},
    {"a\n2024-02-29T13:05:09.5Z\n2024-02-29 15:05:09+02:00\n2/29/24 1:05 PM\n1969-12-31 12:00 am\n",
     "a:date=1709211909.5|1709211909|1709211900|-86400",
     "line 4, column \"a\": \"2/29/24 1:05 PM\" has no offset"},
    {"a,b\n01/02/2024,13/02/2024\n", "a:date=1706745600 b:date=1707782400"},
    {"a\n01/02/2024\n", "a:date=1704153600", NULL, "'date_order': 'month_first'"},
    {"a,b\n08:30,1.2.10\n23:59:59,1.3.11\n", "a:date=30600|86399 b:text=1.2.10|1.3.11"},
    {"a\n2015-04\n2015/4\nApr-2015\nApril 2015\n04/2015\n2015M04\n2015-Q2\n2015-04-01\n",
     "a:date=1427846400|1427846400|1427846400|1427846400|1427846400|1427846400|1427846400|"
     "1427846400"},
    {"a,b\n2010-11,1234-01\n2011-12,1234-02\n2012-13,1234-03\n",
     "a:text=2010-11|2011-12|2012-13 b:text=1234-01|1234-02|1234-03"},

    {"a,b\nNA,1\nUS,NA\n", "a:text=_|US b:number=1|_", "\"NA\" 1 time"},
    {"a,b\nNA,1\nUS,NA\n", "a:text=_|US b:number=1|_", NULL, "'missing': ['NA']"},
    {"a,b,c\nNA,1,no\n,NA,NA\n", "a:text=NA|_ b:number=1|_ c:text=no|NA", NULL, "'keep': ['NA']"},
    {"a\n$ -\n$-??\n- €\n$   5\n$  (2.50)\n-\n", "a:number=0|0|0|5|-2.5|_"},
    {"a,b,c\nt,t,f\nf,f,f\n,x,f\n", "a:text=t|f|_ b:text=t|f|x c:text=f|f|f"},

    {"1,x\n2,y\n", "1:number=2 x:text=y", "looks like data"},
    {"1,x\n2,y\n", "1:number=2 x:text=y", NULL, "'header_line': 1"},
    {"0,1,x\n5,6,y\n", "0:number=5 1:number=6 x:text=y"},
    {"id,400,410\n1,5,6\n", "id:number=1 400:number=5 410:number=6"},
    {"1,x\n2,y\n", "a:number=1|2 b:text=x|y", NULL, "'names': ['a', 'b']"},
    {"A,B\n2,y\n", "a:number=2 b:text=y", NULL, "'names': ['a', 'b']"},
    {"a::b\n1::x, y:z\n2::\"p::q\"\n", "a:number=1|2 b:text=x, y:z|p::q"},
    {"a\nstd::map\nstd::set\n", "a:text=std::map|std::set"},
    {"a | b | c\n1 |  | x|y\n", "a:number=1 b:number=_ c:text=x|y", NULL, "'delimiter': ' | '"},
    {"a\tb\nr\t1\t2\n", "Unnamed: 0:text=r a:number=1 b:number=2", "the row's name"},
    {" a \n---\n 1\n(1 row)\n", "a:number=1"},
    {"a,b\n1,2\n(3 rows)\n", "a:number=1 b:number=2", "counts 3 rows, but 1"},
    {"┌───┬────┐\n│ a │ b  │\n├───┼────┤\n│ 1 │ 東 │\n└───┴────┘\n", "a:number=1 b:text=東"},
    {"| a | b |\n|---|:--|\n| 1 | long |\n", "a:number=1 b:text=long"},
    {"My report\n--- ---\na,bb,c\n1,2,3\n", "a:number=1 bb:number=2 c:number=3", "as a title"},
    {"Report\n------- -------\na,b\n1,2\n", "a:number=1 b:number=2", "as a title"},
    {"+--------+\n| Report |\n+--------+\na,b\n1,2\n3,4\n", "a:number=1|3 b:number=2|4",
     "as a title"},
    {"a|b\n1|2\n-|---\n3|4\n", "a:number=1|_|3 b:number=2|_|4"},
    {"a b\n100 200\n--- ---\n300 400\n", "a:number=100|_|300 b:number=200|_|400", NULL,
     "'delimiter': ' '"},
    {"a,b\n-,-\n1,2\n", "a:number=_|1 b:number=_|2"},
    {"a\n\x81\x8d\x8f\x90\x9d\x80\n", "a:text=\xc2\x81\xc2\x8d\xc2\x8f\xc2\x90\xc2\x9d€",
     "not UTF-8"},
    {"a\n\x93\x8c\x8b\x9e\n", "a:text=東京", NULL, "'encoding': 'shift_jis'"},
};

Test(csv, reads_ordinary_files) {
    for (const struct ordinary *each = ordinary; each < ordinary + COUNT_OF(ordinary); each++) {
        struct table *table = open_text(each->text, each->settings, &infer_all);
        cr_assert_not_null(table, "%s: %s", each->text, error.message);
        const char *warning = json_string_value(json_array_get(table->warnings, 0));
        cr_expect(each->warning ? warning && strstr(warning, each->warning) : !warning, "%s: %s",
                  each->text, warning ? warning : "no warning");
        expect_cells(table, &error, each->cells);
    }
}

static const struct refused {
    const char *text, *param, *words, *settings;
} refused[] = {
    {"", "data.train.path", "t.csv is empty"},
    {"a,b\n\n", "data.train.path", "a header and no rows"},
    {"PK\3\4\x14", "data.train.path", "xlsx"},
    {"\2\3\4\5\6\7", "data.train.path", "binary"},
    {"a,b\n1,\"x\ny\"\n3\n4,5\n", "data.train.path", "line 4: the row has 1 cell and"},
    {"a,b\n1,2\n3,4,5\n", "data.train.path", "line 3: the row has 3 cells"},
    {"a,b\n1,2\n3,\"x\n4,y\n", "data.train.path", "line 3: the quote"},
    {"a,b\n1,\"x\n2,\"y\"\n", "data.train.path", "line 2: the quote"},
    {"a\né\n\xe9\n", "data.train.encoding", "line 3: this is not valid UTF-8"},
    {"a\né\xf4\x90\x80\x80\n", "data.train.encoding", "line 2: this is not valid UTF-8"},
    {"a\n\x93\n", "data.train.encoding", "line 2: this is not valid sjis", "'encoding': 'sjis'"},
    {"1,2,3\n", "data.train.names", "has 3 cells", "'names': ['a', 'b']"},
    {"a,b\n1,2,5\n2,3,5\n", "data.train.path", "line 2: the row has 3 cells"},
    {"a   b\n--- ---\n1   2\nlong 2\n", "data.train.path", "line 4: the row does not fit"},
    {"a,b\n1,\"1,234\"\n", "data.train.decimal", "line 2, column \"b\": \"1,234\" is ambiguous"},
    {"a;b\n1;1.234\n", "data.train.decimal", "ambiguous"},
    {"a;b\n1;1.5\n2;2.5\n3;3,5\n", "data.train.decimal", "line 4, column \"b\": \"3,5\""},
    {"a;b\n1;1.5\n", "data.train.decimal", "\"1.5\"", "'decimal': 'comma'"},
    {"a\n01/01/2024\n01/02/2024\n", "data.train.date_order", "line 3, column \"a\""},
    {"a\n13/01/2024\n01/13/2024\n", "data.train.date_order", "another order"},
    {"a\n1\n2\noops\n3\n", "data.columns", "line 4, column \"a\": \"oops\" is not a number"},
    {"a\n1.5\nunknown\n2.5\nunknown\n3\n", "data.columns", "\"unknown\""},
    {"a\n2024-01-01\n2024-01-02\n2024-01-03\n2023-02-29\n", "data.columns", "is not a date"},
};

Test(csv, refuses_what_is_broken_or_ambiguous) {
    for (const struct refused *each = refused; each < refused + COUNT_OF(refused); each++) {
        cr_assert_null(open_text(each->text, each->settings, &infer_all), "%s", each->text);
        expect_error(&error, ERROR_BAD_DATA, each->param, each->words);
    }
    cr_expect(strstr(error.hint, "data.train.missing") && strstr(error.hint, "data.columns"));
}

Test(csv, refuses_bad_sources) {
    static const char *const cases[][2] = {
        {"{'path': []}", "data.train.path"},
        {"{'path': ['a', 1]}", "data.train.path[1]"},
        {"{'path': 'a', 'missing': [1]}", "data.train.missing[0]"},
        {"{'path': 'a', 'keep': ['']}", "data.train.keep[0]"},
        {"{'path': 'a', 'keep': ['NA'], 'missing': ['NA']}", "data.train.keep[0]"},
        {"{'path': 'a', 'names': ['a', 'a']}", "data.train.names[1]"},
        {"{'path': 'a', 'encoding': 'utf-9'}", "data.train.encoding"},
        {"{'path': 'a', 'encoding': 'utf-8//IGNORE'}", "data.train.encoding"},
        {"{'path': 'a', 'delimiter': '\\n'}", "data.train.delimiter"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cr_assert_null(open_source(cases[i][0], &infer_all, &error));
        expect_error(&error, ERROR_BAD_SPEC, cases[i][1], "");
    }
    cr_assert_null(open_source("{'path': 'absent'}", &infer_all, &error));
    expect_error(&error, ERROR_BAD_DATA, "data.train.path", "absent");
    save_gzip("t.gz", "", 0);
    cr_assert_null(open_source("{'path': 't.gz'}", &infer_all, &error));
    expect_error(&error, ERROR_BAD_DATA, "data.train.path", "t.gz is empty");
}

Test(csv, follows_the_request) {
    const char *text = "Größe,b,c,d,e\n007,1.0,t,20240229,x\n8,1,N,1709164801,y\n";
    struct column_request columns[] = {{"GRÖßE", CELL_NUMBER, "data.target"},
                                       {"b", CELL_TEXT},
                                       {"c", CELL_BOOLEAN},
                                       {"d", CELL_DATE}};
    const struct table_request request = {columns, COUNT_OF(columns)};
    expect_cells(open_text(text, NULL, &request), &error,
                 "Größe:number=7|8 b:text=1.0|1 c:boolean=1|0 d:date=1709164800|1709164801");
    columns[0].name = "Grösse";
    cr_assert_null(open_text(text, NULL, &request));
    expect_error(&error, ERROR_BAD_DATA, "data.target", "the nearest is \"Größe\"");
    columns[0].name = "e";
    cr_assert_null(open_text(text, NULL, &request));
    expect_error(&error, ERROR_BAD_DATA, "data.columns", "line 2, column \"e\": \"x\" is not a");
}

Test(csv, describes_columns_and_rows) {
    struct table *table = open_text("a,b\n2.0,x\n\n-1,\"y\nz\"\n2,x\n?,\n", NULL, &infer_all);
    cr_assert_not_null(table);
    const struct table_column *a = table_find(table, "A"), *b = table_find(table, "b");
    cr_assert(a->spelling_count == 2 && a->spellings[0].value == -1 && a->missing == 1);
    cr_expect_str_eq(a->spellings[1].text, "2.0");
    cr_expect(b->category_count == 3 && b->missing == 1);
    const size_t lines[] = {2, 4, 6, 7};
    for (size_t row = 0; row < COUNT_OF(lines); row++)
        cr_expect(!strcmp(table_locate(table, row).text,
                          path_format("t.csv, line %zu", lines[row]).text));
    table_close(table);
}

Test(csv, lists_the_words_that_are_missing_in_text) {
    json_t *style = parse_json("{'missing': ['n.k.']}"), *words = table_missing_markers(style);
    char text[512] = "a,b\n1,x\n";
    for (size_t i = 0; i < json_array_size(words); i++)
        text_append(text, sizeof text, "1,%s\n", json_string_value(json_array_get(words, i)));
    struct table *table =
        open_text(text, NULL, &(struct table_request){.infers_others = true, .style = style});
    cr_assert(table && strstr(text, "n.k.") && strstr(text, "NA"));
    cr_expect_eq(table->columns[1].missing, json_array_size(words));
    table_close(table);
    json_decref(words);
    json_decref(style);
}

/* Writes `rows` copies of a row, and then the last. */
static void save_long(const char *row, size_t rows, const char *last) {
    FILE *file = fopen("t.csv", "w");
    fputs("a;b\n", file);
    for (size_t i = 0; i < rows; i++)
        fputs(row, file);
    fputs(last, file);
    fclose(file);
}

Test(csv, lets_the_last_row_decide) {
    static const struct {
        const char *row, *last;
        enum cell_type type;
        double first;
    } cases[] = {{"1,234;x\n", "1,5;x\n", CELL_NUMBER, 1.234F},
                 {"1,234;x\n", "1.5;x\n", CELL_NUMBER, 1234},
                 {"0.1;x\n", "1e39;x\n", CELL_NUMBER, 0.1},
                 {"01/02/2024;x\n", "13/02/2024;x\n", CELL_DATE, 1706745600},
                 {";x\n", "word;\xe9\n", CELL_TEXT},
                 {"12;x\n", "012;x\n", CELL_TEXT}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        save_long(cases[i].row, 30000, cases[i].last);
        struct table *table = open_source("{'path': 't.csv'}", &infer_all, &error);
        cr_assert(table && table->columns->type == cases[i].type, "%s", cases[i].last);
        if (cases[i].type != CELL_TEXT)
            cr_expect_eq(table_number(table, table->columns, 0), cases[i].first, "%s",
                         cases[i].last);
        table_close(table);
    }
    save_long("1;x\n", 30000, "l;x\n");
    cr_assert_null(open_source("{'path': 't.csv'}", &infer_all, &error));
    expect_error(&error, ERROR_BAD_DATA, "data.columns", "line 30002");
}

Test(csv, reads_the_names_without_the_rest) {
    save_long("1;x\n", 100, "ragged\n");
    struct table_settings *settings = table_settings_new(&csv_reader);
    settings->path = json_string("t.csv");
    struct opener opener = file_opener;
    opener.cache = &(struct cache){"cache", CACHE_DEFAULT_BYTES};
    struct table *table = table_peek(settings, "data", &(struct table_request){0}, &opener, &error);
    json_decref(settings->path);
    free(settings);
    cr_assert(table && table->column_count == 2 && table_find(table, "b"));
    cr_expect_not(file_exists("cache"));
    table_close(table);
}

Test(csv, stops_when_asked) {
    static const atomic_bool stop = true;
    cr_assert_null(
        open_text("a\n1\n", NULL, &(struct table_request){.infers_others = true, .stop = &stop}));
    cr_expect_eq(error.code, ERROR_STOPPED);
}

Test(csv, joins_files_that_differ) {
    save_text("1.csv", "a,b,c\n1.5,x,13/02/2024\n");
    const char *second = "C;extra;B;A\n01/02/2024;0;y;1.250\n;0;y;0,5\n";
    save_gzip("2.gz", second, strlen(second));
    struct table *table = open_source("{'path': ['1.csv', '2.gz']}", &infer_all, &error);
    cr_assert(table && !strcmp(table_locate(table, 1).text, "2.gz, line 2"));
    expect_cells(table, &error,
                 "a:number=1.5|1250|0.5 b:text=x|y|y c:date=1707782400|1706745600|_");
    save_text("3.csv", "a,bb,c\n1,x,\n");
    cr_assert_null(open_source("{'path': ['1.csv', '3.csv']}", &infer_all, &error));
    expect_error(&error, ERROR_BAD_DATA, "data.train.path[1]", "3.csv has no column \"b\"");
}

Test(csv, reads_later_data_in_the_style_of_the_first) {
    struct table *first = open_text("a;b\n1,5;13/02/2024\n", "'missing': ['x']", &infer_all);
    cr_assert_not_null(first);
    const struct table_request request = {.infers_others = true, .style = first->style};
    const char *text = "a;b;c\n1.250;01/02/2024;x",
               *cells = "a:number=1250 b:date=1706745600 c:number=_";
    expect_cells(table_from_bytes(text, strlen(text), "body", NULL, &request, &error), &error,
                 cells);
    json_t *rows = parse_json("[{'a': '1.250', 'b': '01/02/2024', 'c': 'x'}]");
    expect_cells(table_from_rows(rows, &request, &error), &error, cells);
    cr_assert_null(table_from_bytes(text, strlen(text), "body", NULL, &infer_all, &error));
    expect_error(&error, ERROR_BAD_DATA, "", "body, line 2");
    json_decref(rows);
    table_close(first);
}

static struct table *open_in_style(const char *text, const char *style_text) {
    json_t *style = parse_json("%s", style_text);
    struct table *table =
        open_text(text, NULL, &(struct table_request){.infers_others = true, .style = style});
    json_decref(style);
    return table;
}

Test(csv, reads_by_the_version_of_the_style) {
    const char *text = "a,b,c,d\n1.250,2015-01,t,-9.0\n2.500,2015-02,f,1\n";
    expect_cells(open_in_style(text, "{'decimal': 'comma', 'missing': ['-9']}"), &error,
                 "a:number=1.25|2.5 b:text=2015-01|2015-02 c:text=t|f d:number=-9|1");
    expect_cells(open_in_style(text, "{'version': 2, 'decimal': 'comma', 'delimiter': ',', "
                                     "'missing': ['-9'], 'columns': {'d': {'decimal': 'point'}}}"),
                 &error, "a:number=1250|2500 b:date=1420070400|1422748800 c:text=t|f d:number=_|1");
    expect_cells(open_in_style("a\n--\nx\n(1 row)\n", "{}"), &error, "a:text=--|x|(1 row)");
    cr_expect_null(open_in_style(text, "{'version': 3}"));
    cr_expect_eq(error.code, ERROR_UNSUPPORTED);
}

Test(csv, finds_a_long_delimiter_across_buffers) {
    for (size_t pad = 0; pad < 16; pad++) {
        FILE *file = fopen("t.csv", "w");
        fprintf(file, "%*sa<=>b\n", (int)pad, "");
        for (size_t i = 0; i < 12000; i++)
            fputs("\"é\ny\"<=>x<=\n", file);
        fclose(file);
        struct table *table =
            open_source("{'path': 't.csv', 'delimiter': '<=>'}", &infer_all, &error);
        cr_assert(table && table->rows == 12000, "%s", error.message);
        cr_expect(table->columns[0].category_count == 2 && table->columns[1].category_count == 2);
        table_close(table);
    }
}

static struct table *open_rows(const char *text) {
    static const struct column_request columns[] = {
        {"age", CELL_NUMBER}, {"city", CELL_TEXT}, {"seen", CELL_DATE}, {"paid", CELL_BOOLEAN}};
    json_t *rows = parse_json("%s", text);
    struct table *table =
        table_from_rows(rows, &(struct table_request){columns, COUNT_OF(columns)}, &error);
    json_decref(rows);
    return table;
}

Test(csv, reads_json_rows) {
    expect_cells(open_rows("[{'age': 1.125, 'city': 7.0, 'seen': 5, 'paid': 1, 'other': []},"
                           " {'AGE': ' $3 ', 'city': true, 'seen': '1970-01-02', 'paid': 'no'},"
                           " {'age': true, 'Age': 9, 'city': 0.1, 'seen': null}, {'city': 'NA'}]"),
                 &error,
                 "age:number=1.125|3|1|_ city:text=7|true|0.1|_ seen:date=5|86400|_|_ "
                 "paid:boolean=1|0|_|_");
    expect_cells(open_rows("[{'id': 1}]"), &error,
                 "age:number=_ city:text=_ seen:date=_ paid:boolean=_");
    static const char *const cases[][3] = {
        {"[]", "rows", "one or more"},
        {"[{}, 3]", "rows[1]", "an object"},
        {"[{}, {'age': 'old'}]", "rows[1].age", "\"old\" is not a number"},
        {"[{'city': {}}]", "rows[0].city", "expected"},
        {"[{'paid': 2}]", "rows[0].paid", "true or false"},
        {"[{}, {'aeg': 1}]", "rows[1].aeg", "did you mean \"age\""}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cr_assert_null(open_rows(cases[i][0]), "%s", cases[i][0]);
        expect_error(&error, ERROR_BAD_DATA, cases[i][1], cases[i][2]);
    }
}

struct spectrum {
    struct path folder;
    size_t cases;
};

/* Some copies of the suite have lost the carriage returns that its expected values have. */
static struct path with_line_ends(struct path path) {
    size_t size;
    char *text = (char *)load_file(path.text, &size);
    if (strstr(path.text, "_crlf.") && !strchr(text, '\r')) {
        path = path_format("restored.csv");
        FILE *file = fopen(path.text, "w");
        for (size_t i = 0; i < size; i++)
            fprintf(file, "%s%c", text[i] == '\n' ? "\r" : "", text[i]);
        fclose(file);
    }
    free(text);
    return path;
}

static void check_spectrum_case(void *context, const char *name) {
    struct spectrum *spectrum = context;
    if (!text_ends_with(name, ".csv"))
        return;
    spectrum->cases++;
    struct path stem = path_format("%s/%.*s", spectrum->folder.text, (int)strlen(name) - 4, name);
    struct path path = with_line_ends(path_format("%s.csv", stem.text));
    json_t *expected = json_load_file(path_format("%s.json", stem.text).text, 0, NULL), *value;
    struct column_request columns[8];
    struct table_request request = {columns};
    const char *key;
    json_object_foreach(json_array_get(expected, 0), key, value) {
        cr_assert_lt(request.column_count, COUNT_OF(columns));
        columns[request.column_count++] = (struct column_request){key, CELL_TEXT};
    }
    struct table *table =
        open_source(path_format("{'path': '%s'}", path.text).text, &request, &error);
    cr_assert_not_null(table, "%s", error.message);
    cr_assert(table->rows == json_array_size(expected) &&
                  table->column_count == request.column_count,
              "%s", name);
    for (size_t row = 0; row < table->rows; row++) {
        json_object_foreach(json_array_get(expected, row), key, value) {
            const struct table_column *column = table_find(table, key);
            cr_expect_str_eq(table_category(table, column, table_code(table, column, row)),
                             json_string_value(value), "%s, row %zu, %s", name, row, key);
        }
    }
    table_close(table);
    json_decref(expected);
}

Test(csv, passes_csv_spectrum) {
    const char *data = getenv("TRAIND_TEST_DATA");
    if (!data)
        cr_skip_test("TRAIND_TEST_DATA is not set");
    struct spectrum spectrum = {path_format("%s/csv-spectrum", data)};
    cr_assert(folder_list(spectrum.folder.text, check_spectrum_case, &spectrum, &error));
    cr_expect_geq(spectrum.cases, 11);
}
