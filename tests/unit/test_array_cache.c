/* Compressed arrays in the cache: when an entry is used, and that none is ever needed. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>
#include <zip.h>
#include <zlib.h>

#include "base/memory.h"
#include "base/random.h"
#include "data/cache.h"
#include "data/column.h"
#include "data/dataset.h"
#include "support.h"

TestSuite(array_cache, .init = scratch_enter, .fini = scratch_leave, .timeout = 120);

#define GZIP "{'inputs': 'x.npy.gz', 'labels': 'y.npy'}"
#define PLAIN "{'inputs': 'x.npy', 'labels': 'y.npy'}"
#define NPZ "{'path': 'a.npz', 'inputs': 'x', 'labels': 'y'}"

enum {
    ROWS = 1100,
    ROW_BYTES = 1024,
    HEADER_BYTES = 128,
};

static const struct cache roomy = {"cache", CACHE_DEFAULT_BYTES};
static struct error error;
static struct team *team;
static const char *order = "False";

/* The last byte is `mark`. */
static void save_npy(const char *path, const char *descr, size_t width, size_t row_bytes,
                     unsigned char mark) {
    const size_t size = HEADER_BYTES + ROWS * row_bytes;
    unsigned char *bytes = memory_new(size, 1);
    struct path literal = path_format("{'descr': '%s', 'fortran_order': %s, 'shape': (%d, %zu)}",
                                      descr, order, ROWS, width);
    memcpy(bytes, "\x93NUMPY\x01\x00\x76", 10);
    memcpy(bytes + 10, path_format("%-118s", literal.text).text, HEADER_BYTES - 10);
    for (size_t i = HEADER_BYTES; i < size; i++)
        bytes[i] = random_bits(0, i) & 3;
    bytes[size - 1] = mark;
    save_file(path, bytes, size);
    free(bytes);
}

/* The same examples as PLAIN, GZIP and NPZ. The gzip file's size does not depend on `mark`. */
static void save_examples(const char *descr, size_t width, unsigned char mark, int zip_method) {
    save_npy("x.npy", descr, width, ROW_BYTES, mark);
    save_npy("y.npy", "|u1", 1, 1, 0);
    size_t size;
    unsigned char *bytes = load_file("x.npy", &size);
    gzFile packed = gzopen("x.npy.gz", "wb0");
    cr_assert(gzwrite(packed, bytes, (unsigned)size) == (int)size && gzclose(packed) == Z_OK);
    free(bytes);

    zip_t *archive = zip_open("a.npz", ZIP_CREATE | ZIP_TRUNCATE, NULL);
    const char *names[] = {"x.npy", "y.npy"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        cr_assert(
            zip_file_add(archive, names[i], zip_source_file(archive, names[i], 0, 0), 0) >= 0 &&
            zip_set_file_compression(archive, i, zip_method, zip_method == ZIP_CM_DEFLATE) == 0);
    cr_assert_eq(zip_close(archive), 0);
}

/* 0 if it cannot be loaded. */
static uint64_t fingerprint(const struct cache *cache, const char *spec) {
    struct opener opener = file_opener;
    opener.cache = cache;
    json_t *object = parse_json("%s", spec);
    struct source *source = source_new(object, "data.train", NULL, &error);
    struct dataset *dataset = source ? dataset_open(source, &opener, 0, NULL, &error) : NULL;
    uint64_t print =
        dataset && dataset_load(dataset, team, NULL, &error) ? dataset_fingerprint(dataset) : 0;
    dataset_close(dataset);
    source_free(source);
    json_decref(object);
    return print;
}

static uint64_t plain_fingerprint(void) {
    uint64_t print = fingerprint(&cache_in_memory, PLAIN);
    cr_assert_neq(print, 0, "%s", error.message);
    return print;
}

static void flip_byte(const char *path, size_t from_end) {
    size_t size;
    unsigned char *bytes = load_file(path, &size);
    bytes[size - from_end] ^= 1;
    save_file(path, bytes, size);
    free(bytes);
}

/* Puts other elements under the key of the only entry, whose name starts with that key. */
static void replace_entry(unsigned char mark) {
    struct path path = only_entry("cache");
    const char *digits = path.text + strlen("cache/");
    struct cache_key key = {strtoull(path_format("%.16s", digits).text, NULL, 16),
                            strtoull(path_format("%.16s", digits + 16).text, NULL, 16)};
    size_t size;
    unsigned char *bytes = load_file("x.npy", &size);
    bytes[size - 1] = mark;
    cr_assert_eq(unlink(path.text), 0);
    struct cache_draft *draft = cache_copy_new(&roomy, size - HEADER_BYTES);
    cr_assert(draft && cache_draft_write(draft, bytes + HEADER_BYTES, size - HEADER_BYTES, &error));
    cache_copy_keep(draft, key);
    cache_draft_free(draft);
    free(bytes);
}

Test(array_cache, a_second_load_comes_from_the_entry) {
    save_examples("|u1", ROW_BYTES, 9, ZIP_CM_DEFLATE);
    const uint64_t other = plain_fingerprint();
    save_examples("|u1", ROW_BYTES, 8, ZIP_CM_DEFLATE);
    const char *specs[] = {GZIP, NPZ};
    for (size_t i = 0; i < COUNT_OF(specs); i++) {
        cr_expect_eq(fingerprint(&roomy, specs[i]), plain_fingerprint());
        cr_expect_eq(fingerprint(&roomy, specs[i]), plain_fingerprint());
        replace_entry(9);
        cr_expect_eq(fingerprint(&roomy, specs[i]), other);
        cr_assert(file_remove("cache", &error));
    }
}

Test(array_cache, a_team_loads_the_same_examples) {
    save_examples("|i1", ROW_BYTES, 8, ZIP_CM_DEFLATE); /* as floats, more than two tiles */
    const uint64_t alone = plain_fingerprint();
    team = team_new(3);
    team_resize(team, 3);
    const char *specs[] = {PLAIN, GZIP, GZIP, NPZ, NPZ};
    for (size_t i = 0; i < COUNT_OF(specs); i++)
        cr_expect_eq(fingerprint(&roomy, specs[i]), alone);
    cr_expect_eq(count_entries("cache"), 2);

    save_examples("<f4", ROW_BYTES / 4, 0, ZIP_CM_DEFLATE); /* a quarter are denormals */
    const uint64_t helped = fingerprint(&roomy, GZIP);
    team_free(team);
    team = NULL;
    cr_expect_eq(helped, plain_fingerprint());
}

Test(array_cache, keeps_an_array_in_fortran_order_once_it_is_whole) {
    order = "True";
    save_examples("|i1", ROW_BYTES, 8, ZIP_CM_DEFLATE);
    for (int turn = 0; turn < 2; turn++)
        cr_expect_eq(fingerprint(&roomy, GZIP), plain_fingerprint());
    cr_expect_eq(count_entries("cache"), 1);
}

/* This file has the library's plain functions, and column.c the widest. */
Test(array_cache, a_column_hashes_as_checkpoints_have_stored_it) {
    struct column column = {ROWS, ROW_BYTES + 1, .bytes = true, .scale = 0.5F};
    cr_assert(column_allocate(&column, "a column", &error));
    const size_t size = column_size_bytes(&column);
    for (size_t i = 0; i < size; i++)
        column.memory.base[i] = (unsigned char)random_bits(0, i);
    const double layout[] = {ROWS, ROW_BYTES + 1, 0.5};
    cr_expect_eq(column_hash(&column, 7, NULL),
                 XXH3_64bits_withSeed(column.memory.base, size,
                                      XXH3_64bits_withSeed(layout, sizeof layout, 7)));
    column_done(&column);
}

Test(array_cache, notices_a_change_that_keeps_the_size_and_the_time) {
    const struct timespec times[] = {{1000}, {1000}};
    for (unsigned char mark = 8; mark <= 9; mark++) {
        save_examples("|u1", ROW_BYTES, mark, ZIP_CM_DEFLATE);
        cr_assert(utimensat(AT_FDCWD, "x.npy.gz", times, 0) == 0 &&
                  utimensat(AT_FDCWD, "a.npz", times, 0) == 0);
        cr_expect_eq(fingerprint(&roomy, GZIP), plain_fingerprint());
        cr_expect_eq(fingerprint(&roomy, NPZ), plain_fingerprint());
    }
    cr_expect_eq(count_entries("cache"), 4);
}

Test(array_cache, refuses_a_source_that_was_damaged_since) {
    save_examples("|u1", ROW_BYTES, 8, ZIP_CM_DEFLATE);
    cr_assert_neq(fingerprint(&roomy, GZIP), 0);
    flip_byte("x.npy.gz", 1000);
    cr_expect_eq(fingerprint(&roomy, GZIP), 0);
    expect_error(&error, ERROR_BAD_DATA, "data.train.inputs", "damaged gzip");
    cr_expect_eq(count_entries("cache"), 1);
}

Test(array_cache, floats_have_an_entry_for_each_scale) {
    save_examples("<i2", ROW_BYTES / 2, 8, ZIP_CM_DEFLATE);
    uint64_t halved = fingerprint(&roomy, "{'inputs': 'x.npy', 'labels': 'y.npy', 'scale': 0.5}");
    cr_assert(halved && halved != plain_fingerprint());
    for (int turn = 0; turn < 2; turn++) {
        cr_expect_eq(fingerprint(&roomy, GZIP), plain_fingerprint());
        cr_expect_eq(fingerprint(&roomy, "{'inputs': 'x.npy.gz', 'labels': 'y.npy', 'scale': 0.5}"),
                     halved);
    }
    cr_expect_eq(count_entries("cache"), 2);
}

Test(array_cache, makes_a_damaged_entry_again) {
    save_examples("|u1", ROW_BYTES, 8, ZIP_CM_DEFLATE);
    cr_assert_neq(fingerprint(&roomy, GZIP), 0);
    size_t size, new_size;
    unsigned char *sound = load_file(only_entry("cache").text, &size);
    for (int cut = 0; cut < 2; cut++) {
        if (cut)
            save_file(only_entry("cache").text, sound, size / 2);
        else
            flip_byte(only_entry("cache").text, size / 2);
        cr_expect_eq(fingerprint(&roomy, GZIP), plain_fingerprint());
        unsigned char *made = load_file(only_entry("cache").text, &new_size);
        cr_expect(new_size == size && memcmp(made, sound, size) == 0);
        free(made);
    }
    free(sound);
}

Test(array_cache, loads_without_a_cache_that_can_take_it) {
    save_examples("|u1", ROW_BYTES, 8, ZIP_CM_DEFLATE);
    const struct cache useless[] = {
        {"y.npy/cache", CACHE_DEFAULT_BYTES}, {"cache", 0}, {"cache", (uint64_t)ROWS * ROW_BYTES}};
    for (size_t i = 0; i < COUNT_OF(useless); i++)
        cr_expect_eq(fingerprint(&useless[i], GZIP), plain_fingerprint());
    limit_file_size(500000);
    uint64_t print = fingerprint(&roomy, GZIP);
    limit_file_size(SIZE_MAX);
    cr_expect_eq(print, plain_fingerprint());
    cr_expect_eq(count_entries("cache"), 0);
}

Test(array_cache, keeps_nothing_of_arrays_that_are_not_compressed) {
    save_examples("|u1", ROW_BYTES, 8, ZIP_CM_STORE);
    cr_expect_eq(fingerprint(&roomy, PLAIN), plain_fingerprint());
    cr_expect_eq(fingerprint(&roomy, NPZ), plain_fingerprint());
    cr_expect_not(file_exists("cache"));
}
