/* Data sources: keys, and idx and npy files, sound and damaged. */
#include <endian.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"
#include "data/cache.h"
#include "data/dataset.h"
#include "support.h"

/* A literal that may hold zeros, as a pointer and a size. */
#define BYTES(literal) literal, sizeof(literal) - 1

#define IDX "{'inputs': 'x', 'labels': 'y'}"
#define NPY "{'format': 'npy', 'inputs': 'x', 'labels': 'y'}"
#define IDX_INPUTS "\0\0\x08\x02\0\0\0\x02\0\0\0\x03\x00\x33\xff\x01\x02\x03"
#define IDX_LABELS "\0\0\x08\x01\0\0\0\x02\x07\x01"

/* The source under test. Opening another closes it. */
static json_t *object;
static struct source *source;
static struct dataset *dataset;
static struct error error;
static struct opener opener;

static void close_all(void) {
    dataset_close(dataset);
    source_free(source);
    json_decref(object);
    dataset = NULL;
}

static void set_up(void) {
    scratch_enter();
    opener = file_opener;
    opener.cache = &cache_in_memory;
}

static void tear_down(void) {
    close_all();
    scratch_leave();
}

static bool open_at(const char *path, uint64_t seed, const char *spec) {
    close_all();
    error = (struct error){0};
    object = parse_json("%s", spec);
    source = source_new(object, path, NULL, &error);
    dataset = source ? dataset_open(source, &opener, seed, NULL, &error) : NULL;
    return dataset != NULL;
}

static bool open_spec(const char *spec) {
    return open_at("data.train", 0, spec);
}

static bool load(void) {
    atomic_bool stop = false;
    return dataset_load(dataset, NULL, &stop, &error);
}

static void must_load(const char *spec) {
    cr_assert(open_spec(spec) && load(), "%s", error.message);
}

static void expect_refusal(const char *spec, const char *param, const char *words) {
    cr_expect_not(open_spec(spec) && load(), "expected \"%s\"", words);
    expect_error(&error, ERROR_BAD_DATA, param, words);
}

/* A field of all the examples, in order. The caller frees it. */
static float *read_all(size_t field) {
    size_t width = shape_size(&dataset_fields(dataset)[field].shape);
    float *out = memory_new(dataset_examples(dataset) * width, sizeof *out);
    for (size_t row = 0; row < dataset_examples(dataset); row++)
        dataset_read_numbers(dataset, field, &row, 1, NULL, out + row * width);
    return out;
}

static void expect_values(size_t field, const float *expected, size_t count) {
    float *values = read_all(field);
    for (size_t i = 0; i < count; i++)
        cr_expect_leq(fabsf(values[i] - expected[i]), 1e-7F * fabsf(expected[i]),
                      "element %zu is %g, not %g", i, values[i], expected[i]);
    free(values);
}

static void expect_description(const char *text) {
    json_t *expected = parse_json("%s", text), *description = dataset_describe(dataset);
    cr_expect(json_equal(description, expected), "%s", text);
    json_decref(description);
    json_decref(expected);
}

static void compress_file(const char *path) {
    size_t size;
    unsigned char *bytes = load_file(path, &size);
    gzFile file = gzopen(path, "wb");
    cr_assert_eq(gzwrite(file, bytes, (unsigned)size), (int)size);
    cr_assert_eq(gzclose(file), Z_OK);
    free(bytes);
}

static void save_npy_literal(const char *path, const char *literal, const void *data, size_t size) {
    uint16_t length = htole16(strlen(literal));
    struct chunk chunks[] = {
        {BYTES("\x93NUMPY\x01\0")}, {&length, 2}, {literal, strlen(literal)}, {data, size}};
    cr_assert(file_publish(path, 0666, chunks, COUNT_OF(chunks), &error));
}

static void save_npy(const char *path, const char *descr, const char *shape, const void *data,
                     size_t size) {
    char *literal =
        text_new("{'descr': '%s', 'fortran_order': False, 'shape': %s, }\n", descr, shape);
    save_npy_literal(path, literal, data, size);
    free(literal);
}

static void save_idx_pair(void) {
    save_file("x", BYTES(IDX_INPUTS));
    save_file("y", BYTES(IDX_LABELS));
}

static void save_npy_pair(void) {
    save_npy("x", "|u1", "(2, 3)", BYTES("\x00\x33\xff\x01\x02\x03"));
    save_npy("y", "|u1", "(2, 1)", BYTES("\x07\x01"));
}

TestSuite(dataset, .init = set_up, .fini = tear_down, .timeout = 120);

Test(dataset, infers_the_format) {
    static const char *const cases[][2] = {
        {"{'inputs': 'a-ubyte.gz', 'labels': 'b'}", "idx"},
        {"{'inputs': 'a.npy.gz', 'labels': 'b'}", "npy"},
        {"{'inputs': 'a', 'labels': 'b.npy', 'format': null}", "npy"},
        {"{'inputs': 'a.npy', 'labels': 'b.npy', 'format': 'idx'}", "idx"},
        {"{'examples': 1, 'shape': [1], 'classes': 2}", "synthetic"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        (void)open_spec(cases[i][0]);
        cr_expect_str_eq(json_string_value(json_object_get(object, "format")), cases[i][1]);
    }
}

Test(dataset, bad_sources_name_the_key) {
    static const char *const cases[][3] = {
        {"'x'", "data.train", "an object"},
        {"{'inputs': 'x'}", "data.train.labels", "required"},
        {"{'inputs': 'x', 'label': 'y'}", "data.train.label", "\"labels\""},
        {"{'inputs': 'x', 'labels': 'y', 'scale': 0}", "data.train.scale", "got 0"},
        {"{'inputs': 'x', 'labels': 'y', 'classes': 3}", "data.train.classes", "unknown key"},
        {"{'format': 'avro'}", "data.train.format", "\"idx\""},
        {"{'shape': [2], 'classes': 2}", "data.train.examples", "required"},
        {"{'examples': 1e12, 'shape': [1e9], 'classes': 2}", "data.train.shape", "memory"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        cr_expect_not(open_spec(cases[i][0]));
        expect_error(&error, ERROR_BAD_SPEC, cases[i][1], cases[i][2]);
    }
}

Test(dataset, bytes_stay_bytes_and_only_inputs_are_scaled) {
    save_idx_pair();
    must_load(IDX);
    expect_description(
        "{'format': 'idx', 'examples': 2, 'shape': [3], 'dtype': 'uint8', 'label_shape': []}");
    cr_expect_eq(dataset_memory_bytes(dataset), 8);
    expect_values(FIELD_INPUTS, (float[]){0, 0.2F, 1, 1 / 255.0F}, 4);
    float labels[3];
    dataset_read_numbers(dataset, FIELD_LABELS, (size_t[]){1, 0, 1}, 3, NULL, labels);
    cr_expect(labels[0] == 1 && labels[1] == 7 && labels[2] == 1);

    must_load("{'inputs': 'x', 'labels': 'y', 'scale': 2}");
    expect_values(FIELD_INPUTS, (float[]){0, 102, 510}, 3);
    expect_values(FIELD_LABELS, (float[]){7, 1}, 2);

    save_file("x", BYTES("\0\0\x09\x01\0\0\0\x02\xff\x03"));
    must_load("{'inputs': 'x', 'labels': 'x', 'scale': 0.5}");
    expect_values(FIELD_INPUTS, (float[]){-0.5F, 1.5F}, 2);
    expect_values(FIELD_LABELS, (float[]){-1, 3}, 2);
}

Test(dataset, reads_every_element_type_in_both_byte_orders) {
    static const struct {
        const char *npy_code;
        char idx_code; /* or 0 */
        const char *big_endian;
        size_t size;
        float value;
    } cases[] = {
        {"b1", 0, BYTES("\x01"), 1},
        {"i1", 0x09, BYTES("\xfe"), -2},
        {"i2", 0x0b, BYTES("\xff\x00"), -256},
        {"i4", 0x0c, BYTES("\xff\xff\x00\x00"), -65536},
        {"i8", 0, BYTES("\xff\xff\xff\xff\0\0\0\0"), -0x1p32F},
        {"u2", 0, BYTES("\xff\x00"), 65280},
        {"u4", 0, BYTES("\x80\0\0\0"), 0x1p31F},
        {"u8", 0, BYTES("\x80\0\0\0\0\0\0\0"), 0x1p63F},
        {"f2", 0, BYTES("\xc1\x00"), -2.5F},
        {"f4", 0x0d, BYTES("\x3f\xc0\0\0"), 1.5F},
        {"f8", 0x0e, BYTES("\x3f\xd0\0\0\0\0\0\0"), 0.25F},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        size_t size = cases[i].size;
        const char *code = cases[i].npy_code;
        char reversed[8], idx[16] = {0, 0, cases[i].idx_code, 1, 0, 0, 0, 1};
        for (size_t j = 0; j < size; j++)
            idx[8 + j] = reversed[size - 1 - j] = cases[i].big_endian[j];
        save_npy("x", (char[]){'>', code[0], code[1], 0}, "(1,)", cases[i].big_endian, size);
        save_npy("y", (char[]){'<', code[0], code[1], 0}, "(1,)", reversed, size);
        must_load(NPY);
        expect_values(FIELD_INPUTS, &cases[i].value, 1);
        expect_values(FIELD_LABELS, &cases[i].value, 1);
        if (!cases[i].idx_code)
            continue;
        save_file("x", idx, 8 + size);
        must_load("{'inputs': 'x', 'labels': 'x'}");
        expect_values(FIELD_INPUTS, &cases[i].value, 1);
    }
}

Test(dataset, reads_what_numpy_wrote) {
    static const char *const names[] = {"v1-float16", "v2-big-endian-float64", "v3-fortran-int64"};
    float numbers[24];
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        numbers[i] = (float)i;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        size_t size;
        unsigned char *bytes =
            load_file(path_format(FIXTURES "/formats/%s.npy", names[i]).text, &size);
        save_file("x", bytes, size);
        save_file("y", bytes, size);
        free(bytes);
        must_load(NPY);
        for (size_t field = FIELD_INPUTS; field <= FIELD_LABELS; field++) {
            cr_expect(
                shape_equal(&dataset_fields(dataset)[field].shape, &(struct shape){2, {3, 4}}));
            expect_values(field, numbers, COUNT_OF(numbers));
        }
    }
}

Test(dataset, transposes_fortran_order_across_blocks) {
    const size_t rows = 1003, height = 7, width = 11, count = rows * height * width;
    int32_t *stored = memory_new(count, sizeof *stored);
    for (size_t i = 0; i < count; i++)
        stored[i / (height * width) + rows * (i / width % height + height * (i % width))] =
            (int32_t)i;
    save_npy_literal("x", "{\"shape\":(1003L,7L,11L),\"fortran_order\":True,\"descr\":\"<i4\"}",
                     stored, count * sizeof *stored);
    save_npy("y", "<i4", "(1003,)", stored, rows * sizeof *stored);
    must_load(NPY);
    float *values = read_all(FIELD_INPUTS);
    size_t wrong = 0;
    for (size_t i = 0; i < count; i++)
        wrong += values[i] != (float)i;
    cr_expect_eq(wrong, 0);
    free(values);
    free(stored);
}

Test(dataset, fingerprint_follows_the_examples_and_not_the_file) {
    save_idx_pair();
    must_load(IDX);
    uint64_t fingerprint = dataset_fingerprint(dataset);
    cr_assert(load());
    cr_expect_eq(dataset_fingerprint(dataset), fingerprint);
    save_npy_pair();
    compress_file("x");
    must_load(NPY);
    cr_expect_eq(dataset_fingerprint(dataset), fingerprint);

    must_load("{'format': 'npy', 'inputs': 'x', 'labels': 'y', 'scale': 1}");
    cr_expect_neq(dataset_fingerprint(dataset), fingerprint);
    for (size_t field = FIELD_INPUTS; field <= FIELD_LABELS; field++) {
        save_idx_pair();
        size_t size;
        const char *path = field == FIELD_INPUTS ? "x" : "y";
        unsigned char *bytes = load_file(path, &size);
        bytes[size - 1]++;
        save_file(path, bytes, size);
        free(bytes);
        must_load(IDX);
        cr_expect_neq(dataset_fingerprint(dataset), fingerprint);
    }
}

Test(dataset, says_what_a_wrong_file_is) {
    static const struct {
        const char *spec, *bytes;
        size_t size;
        const char *words;
    } cases[] = {
        {IDX, BYTES(""), "x is empty"},
        {IDX, BYTES("\x93NUMPY\x01\0"), "x is not an idx file: it is a NumPy array"},
        {NPY, BYTES(IDX_INPUTS), "x is not an npy file: it is an idx file"},
        {NPY, BYTES("PK\x03\x04\x2d\0"), "zip"},
        {IDX, BYTES("label,pixel0\r\n7,0\r\n"), "CSV"},
        {IDX, BYTES("\0\0\x0a\x01\0\0\0\x01\0"), "0x0a is no element type"},
        {IDX, BYTES("\0\0\x08\x09"), "9 dimensions"},
        {IDX, BYTES("\0\0\x08\0\0"), "one number"},
        {IDX, BYTES("\0\0\x08\x01\0\0\0\0"), "no examples"},
        {IDX, BYTES(IDX_INPUTS "!"), "x is too long: it has 19 bytes and its header promises 18"},
        {IDX, BYTES("\0\0\x08\x03\xff\xff\xff\xff\xff\xff\xff\xff\0\0\0\x02"), "no file can hold"},
        {NPY, BYTES("\x93NUMPY\x04\0"), "version 4.0"},
        {NPY, BYTES("\x93NUMPY\x02\0\xff\xff\xff\xff"), "damaged npy header"},
    };
    expect_refusal(IDX, "data.train.inputs", "cannot open x");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        save_file("x", cases[i].bytes, cases[i].size);
        expect_refusal(cases[i].spec, "data.train.inputs", cases[i].words);
    }
}

Test(dataset, refuses_npy_headers_that_are_not_of_numbers) {
    static const char *const cases[][2] = {
        {"{'descr': '|O', 'fortran_order': False, 'shape': (2,)}", "Python objects"},
        {"{'descr': '<U5', 'fortran_order': False, 'shape': (2,)}", "strings"},
        {"{'descr': '<c8', 'fortran_order': False, 'shape': (2,)}", "complex"},
        {"{'descr': [('a', '<i4')], 'fortran_order': False, 'shape': (2,)}", "structured"},
        {"{'descr': '|u1', 'shape': (2,)}", "damaged"},
        {"{'descr': '|u1', 'shape': (2,), 'shape': (1,)}", "damaged"},
        {"{'descr': '|u1', 'fortran_order': False, 'shape': (2 1)}", "damaged"},
        {"{'descr': '|u1', 'fortran_order': False, 'shape': (-2,)}", "damaged"},
        {"{'descr': '|u1', 'fortran_order': False, 'shape': (18446744073709551618,)}", "no file"},
        {"{'descr': '|u1', 'fortran_order': False, 'shape': (2,1,1,1,1,1,1,1,1)}", "dimensions"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        save_npy_literal("x", cases[i][0], "ab", 2);
        expect_refusal(NPY, "data.train.inputs", cases[i][1]);
    }
}

Test(dataset, gzip_files_are_held_to_their_headers) {
    save_idx_pair();
    save_file("x", BYTES("\0\0\x08\x03\0\0\0\x02\0\x10\0\0\0\x10\0\0"));
    compress_file("x");
    cr_expect_not(open_spec(IDX));
    expect_error(&error, ERROR_BAD_DATA, "data.train.inputs", "more than a gzip file of");

    save_file("x", BYTES(IDX_INPUTS "!"));
    compress_file("x");
    expect_refusal(IDX, "data.train.inputs", "x is too long");
    save_file("x", IDX_INPUTS, sizeof IDX_INPUTS - 2);
    compress_file("x");
    expect_refusal(IDX, "data.train.inputs", "x is truncated");
}

Test(dataset, names_the_row_of_a_bad_value) {
    save_npy_pair();
    cr_assert(open_spec(NPY) && dataset_check_classes(dataset, 8, &error));
    cr_expect_not(dataset_check_classes(dataset, 7, &error));
    expect_error(&error, ERROR_BAD_DATA, "data.train.labels", "y has the label 7 in row 0");
    static const struct {
        float label;
        const char *words;
    } cases[] = {{-1, "label -1 in row 1"}, {0.5F, "label 0.5 in row 1"}, {NAN, "NaN in row 1"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        save_npy("y", "<f4", "(2,)", (float[]){0, cases[i].label}, 8);
        cr_expect_not(open_spec(NPY) && dataset_check_classes(dataset, 8, &error));
        expect_error(&error, ERROR_BAD_DATA, "data.train.labels", cases[i].words);
    }

    save_npy_pair();
    save_npy("x", "<f8", "(2, 2)", (double[]){0, 0, 1e300, 0}, 32);
    expect_refusal(NPY, "data.train.inputs", "infinite as a float32 in row 1");
    save_npy_literal("x", "{'descr': '<f4', 'fortran_order': True, 'shape': (2, 2)}",
                     (float[]){0, 0, NAN, 0}, 16);
    expect_refusal(NPY, "data.train.inputs", "x has a NaN in row 0");
    save_npy("y", "|u1", "(3,)", "abc", 3);
    expect_refusal(NPY, "data.train.labels", "y has 3 labels, but x has 2 examples");
}

Test(dataset, notices_a_file_that_changed_after_the_open) {
    save_npy_pair();
    cr_assert(open_spec(NPY));
    save_npy("x", "|u1", "(2, 4)", "abcdefgh", 8);
    cr_expect_not(load());
    expect_error(&error, ERROR_BAD_DATA, "data.train.inputs", "x changed");

    cr_assert(open_spec(NPY));
    save_npy("y", "|u1", "(2, 1)", "\x07\x63", 2);
    cr_expect_not(load());
    expect_error(&error, ERROR_BAD_DATA, "data.train.labels", "y changed");
}

Test(dataset, stops_when_asked_and_can_load_later) {
    static const char *const specs[] = {IDX, "{'examples': 2, 'shape': [3], 'classes': 2}"};
    save_idx_pair();
    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        atomic_bool stop = true;
        cr_assert(open_spec(specs[i]));
        cr_expect_not(dataset_load(dataset, NULL, &stop, &error));
        expect_error(&error, ERROR_STOPPED, "", "stopped");
        cr_expect(load());
    }
}

Test(dataset, stops_while_it_reads_labels_or_checks_ids) {
    atomic_bool stop = true;
    save_idx_pair();
    must_load(IDX);
    cr_assert_null(dataset_open(source, &opener, 0, &(struct dataset_use){.stop = &stop}, &error));
    expect_error(&error, ERROR_STOPPED, "", "stopped");
    cr_assert(dataset_check_ids(dataset, FIELD_LABELS, 8, &error));
    dataset_set_stop(dataset, &stop);
    cr_assert_not(dataset_check_ids(dataset, FIELD_LABELS, 8, &error));
    expect_error(&error, ERROR_STOPPED, "", "stopped");
}

static bool forbid(void *context, const char *path, int *fd, struct error *refusal) {
    (void)context, (void)fd;
    return fail(refusal, ERROR_FORBIDDEN, "%s is outside the data roots", path);
}

Test(dataset, passes_on_the_openers_refusal) {
    save_idx_pair();
    cr_assert(open_spec(IDX));
    cr_assert_null(dataset_open(source, &(struct opener){forbid}, 0, NULL, &error));
    expect_error(&error, ERROR_FORBIDDEN, "data.train.inputs", "x is outside");
}

/* Cuts the file at every length, and changes bytes all over it. Under gzip's CRC no change may
 * alter the examples; in a plain file one may, and then reading them must still be safe. */
static void damage(const char *spec, const char *path, const char *param, bool compressed) {
    must_load(spec);
    uint64_t fingerprint = dataset_fingerprint(dataset);
    size_t size;
    unsigned char *bytes = load_file(path, &size);
    for (size_t length = 0; length < size; length++) {
        save_file(path, bytes, length);
        expect_refusal(spec, param, path);
    }
    for (size_t i = 0; i < 4 * size; i++) {
        unsigned char change = 1 + random_bits(size, i) % 255;
        bytes[i % size] ^= change;
        save_file(path, bytes, size);
        bytes[i % size] ^= change;
        if (open_spec(spec) && load()) {
            cr_expect(!compressed || dataset_fingerprint(dataset) == fingerprint);
            free(read_all(FIELD_INPUTS));
        } else {
            cr_expect_eq(error.code, ERROR_BAD_DATA, "%s", error.message);
        }
    }
    save_file(path, bytes, size);
    free(bytes);
}

static void damage_pair(const char *spec) {
    for (int compressed = 0; compressed < 2; compressed++) {
        damage(spec, "x", "data.train.inputs", compressed);
        damage(spec, "y", "data.train.labels", compressed);
        compress_file("x");
        compress_file("y");
    }
}

Test(dataset, survives_damaged_idx_files) {
    save_idx_pair();
    damage_pair(IDX);
}

Test(dataset, survives_damaged_npy_files) {
    save_npy_pair();
    damage_pair(NPY);
}

/* zlib meets the trailer of a small file while it reads the header, and of a large one last. */
Test(dataset, notices_a_cut_or_wrong_trailer_after_a_large_gzip_file) {
    const size_t count = 1 << 18;
    unsigned char *values = memory_new(count, 1);
    for (size_t i = 0; i < count; i++)
        values[i] = (unsigned char)random_bits(0, i);
    save_npy_pair();
    save_npy("x", "|u1", "(2, 131072)", values, count);
    compress_file("x");
    size_t size;
    unsigned char *bytes = load_file("x", &size);
    for (size_t cut = 1; cut <= 12; cut++) {
        save_file("x", bytes, size - cut);
        expect_refusal(NPY, "data.train.inputs", "x is truncated");
    }
    bytes[size - 8] ^= 1;
    save_file("x", bytes, size);
    expect_refusal(NPY, "data.train.inputs", "x is a damaged gzip file");
    free(bytes);
    free(values);
}
