/* NumPy's .npy, versions 1 to 3: a magic number, a length, and a Python literal such as
 *
 *     {'descr': '<f4', 'fortran_order': False, 'shape': (60000, 784), }
 *
 * An .npz is a zip archive of such files. */
#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "data/arrays/array_pair.h"

#define MAGIC "\x93NUMPY"

enum {
    MAGIC_BYTES = sizeof MAGIC - 1,
    HEADER_MAX_BYTES = 1 << 20,
};

static const char *const type_codes[DTYPE_COUNT] = {
    [DTYPE_F16] = "f2", [DTYPE_F32] = "f4", [DTYPE_F64] = "f8", [DTYPE_I8] = "i1",
    [DTYPE_I16] = "i2", [DTYPE_I32] = "i4", [DTYPE_I64] = "i8", [DTYPE_U8] = "u1",
    [DTYPE_U16] = "u2", [DTYPE_U32] = "u4", [DTYPE_U64] = "u8", [DTYPE_BOOL] = "b1",
};

/* NumPy's other kinds of element, by their letters. */
static const struct {
    const char *letters, *what;
} refused_kinds[] = {
    {"O", "Python objects"},      {"SUa", "strings"},   {"c", "complex numbers"},
    {"Mm", "dates or durations"}, {"V", "raw records"}, {"f", "long doubles"},
};

struct npy_parser {
    const char *at;
    const char *name; /* of the file */
    struct array_header header;
    struct error *error;
};

struct npy_token {
    char text[32];
};

static bool fail_syntax(const struct npy_parser *parser) {
    return fail(parser->error, ERROR_BAD_DATA, "%s has a damaged npy header", parser->name);
}

static bool fail_not_numbers(const struct npy_parser *parser, const char *what) {
    error_set(parser->error, ERROR_BAD_DATA, "%s holds %s, which cannot be read as float32",
              parser->name, what);
    return fail_hint(parser->error, "save a plain array of numbers, such as "
                                    "numpy.asarray(x, dtype=numpy.float32)");
}

/* Skips white space, and then `token` if it comes next. */
static bool take(struct npy_parser *parser, const char *token) {
    parser->at += strspn(parser->at, " \t\r\n");
    const char *rest = text_after(parser->at, token);
    parser->at = rest ? rest : parser->at;
    return rest != NULL;
}

static bool take_string(struct npy_parser *parser, struct npy_token *token) {
    if (!take(parser, "'") && !take(parser, "\""))
        return false;
    const char *start = parser->at, *end = strchr(start, start[-1]);
    if (!end)
        return false;
    parser->at = end + 1;
    return text_format(token->text, sizeof token->text, "%.*s", (int)(end - start), start);
}

static bool take_size(struct npy_parser *parser, size_t *size) {
    (void)take(parser, "");
    const char *start = parser->at;
    for (*size = 0; *parser->at >= '0' && *parser->at <= '9'; parser->at++)
        *size = size_add(size_mul(*size, 10), (size_t)(*parser->at - '0'));
    if (parser->at == start)
        return false;
    (void)take(parser, "L"); /* Python 2's long integers */
    return true;
}

static bool parse_descr(struct npy_parser *parser) {
    struct npy_token descr;
    if (take(parser, "["))
        return fail_not_numbers(parser, "structured records");
    if (!take_string(parser, &descr))
        return fail_syntax(parser);
    parser->header.big_endian = descr.text[0] == '>';
    const char *code = descr.text + (strspn(descr.text, "<>|=") > 0);
    for (enum dtype dtype = 0; dtype < DTYPE_COUNT; dtype++) {
        if (type_codes[dtype] && strcmp(code, type_codes[dtype]) == 0) {
            parser->header.dtype = dtype;
            return true;
        }
    }
    for (size_t i = 0; i < COUNT_OF(refused_kinds); i++)
        if (strspn(code, refused_kinds[i].letters) > 0)
            return fail_not_numbers(parser, refused_kinds[i].what);
    return fail_syntax(parser);
}

static bool parse_order(struct npy_parser *parser) {
    parser->header.fortran_order = take(parser, "True");
    return parser->header.fortran_order || take(parser, "False") || fail_syntax(parser);
}

static bool parse_shape(struct npy_parser *parser) {
    struct shape *shape = &parser->header.shape;
    if (!take(parser, "("))
        return fail_syntax(parser);
    for (bool separated = true; !take(parser, ")"); separated = take(parser, ",")) {
        size_t size;
        if (!separated || !take_size(parser, &size))
            return fail_syntax(parser);
        if (shape->rank == RANK_MAX)
            return fail(parser->error, ERROR_BAD_DATA, "%s has more than %d dimensions",
                        parser->name, RANK_MAX);
        shape->dims[shape->rank++] = size;
    }
    return true;
}

static const struct {
    const char *key;
    bool (*parse)(struct npy_parser *parser);
} members[] = {{"descr", parse_descr}, {"fortran_order", parse_order}, {"shape", parse_shape}};

/* Each member comes once, in any order. */
static bool parse_dictionary(struct npy_parser *parser) {
    bool seen[COUNT_OF(members)] = {false};
    if (!take(parser, "{"))
        return fail_syntax(parser);
    for (size_t count = 0; count < COUNT_OF(members); count++) {
        struct npy_token key;
        if ((count > 0 && !take(parser, ",")) || !take_string(parser, &key) || !take(parser, ":"))
            return fail_syntax(parser);
        size_t i = 0;
        while (i < COUNT_OF(members) && strcmp(key.text, members[i].key) != 0)
            i++;
        if (i == COUNT_OF(members) || seen[i])
            return fail_syntax(parser);
        seen[i] = true;
        if (!members[i].parse(parser))
            return false;
    }
    (void)take(parser, ",");
    return (take(parser, "}") && take(parser, "") && !*parser->at) || fail_syntax(parser);
}

/* Reads up to the literal, and tells its length. */
static bool read_preamble(struct array_file *file, size_t *length, struct error *error) {
    unsigned char magic[MAGIC_BYTES], version[2];
    size_t count;
    if (!array_file_read_some(file, magic, sizeof magic, &count, error))
        return false;
    if (count == 0 || memcmp(magic, MAGIC, count) != 0)
        return array_fail_magic(file, "npy", magic, count, error);
    if (!array_file_read(file, version, sizeof version, error))
        return false;
    if (version[0] < 1 || version[0] > 3)
        return fail(error, ERROR_BAD_DATA, "%s is npy version %d.%d; only 1 to 3 are known",
                    array_file_name(file), version[0], version[1]);

    uint32_t stored = 0;
    if (!array_file_read(file, &stored, version[0] == 1 ? 2 : 4, error))
        return false;
    *length = le32toh(stored);
    return *length <= HEADER_MAX_BYTES ||
           fail(error, ERROR_BAD_DATA, "%s has a damaged npy header, of %zu bytes",
                array_file_name(file), *length);
}

bool npy_read_header(struct array_file *file, struct array_header *header, struct error *error) {
    size_t length = 0;
    if (!read_preamble(file, &length, error))
        return false;
    char *literal = memory_new(length + 1, 1);
    struct npy_parser parser = {.at = literal, .name = array_file_name(file), .error = error};
    bool ok = array_file_read(file, literal, length, error) && parse_dictionary(&parser);
    if (ok)
        *header = parser.header;
    free(literal);
    return ok;
}

static bool is_npy_name(const json_t *value) {
    const char *name = json_string_value(value);
    return name && (text_ends_with(name, ".npy") || text_ends_with(name, ".npy.gz"));
}

static bool npy_claims(const json_t *object) {
    return is_npy_name(json_object_get(object, "inputs")) ||
           is_npy_name(json_object_get(object, "labels"));
}

static bool npy_open(struct dataset *dataset, struct error *error) {
    return array_pair_open(dataset, npy_read_header, error);
}

const struct format npy_format = {
    .name = "npy",
    .keys = array_pair_keys,
    .settings_size = sizeof(struct array_pair_settings),
    .state_size = sizeof(struct array_pair),
    .claims = npy_claims,
    .open = npy_open,
    .check_classes = array_pair_check_classes,
    .load = array_pair_load,
};

static bool npz_claims(const json_t *object) {
    const char *path = json_string_value(json_object_get(object, "path"));
    return path && (text_ends_with(path, ".npz") || json_object_get(object, "inputs"));
}

const struct format npz_format = {
    .name = "npz",
    .keys = array_archive_keys,
    .settings_size = sizeof(struct array_pair_settings),
    .state_size = sizeof(struct array_pair),
    .claims = npz_claims,
    .open = npy_open,
    .check_classes = array_pair_check_classes,
    .load = array_pair_load,
};
