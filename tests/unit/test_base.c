/* The base library: JSON printing, random numbers, conversions, files and the thread team. */
#include <math.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/json.h"
#include "base/memory.h"
#include "base/random.h"
#include "base/team.h"
#include "support.h"

TestSuite(json, .timeout = 60);

Test(json, prints_numbers_short_and_strings_untouched) {
    static const char *const texts[] = {
        "[0.1,0.001,1.0,-2.5,1e22,9007199254740993,true,false,null]",
        "[0.30000000000000004,1e-07,1700000000.123]",
        "{\"0.10000000000000001\":\"\\\"0.10000000000000001\\\\\",\"e\":0.7}",
    };
    for (size_t i = 0; i < COUNT_OF(texts); i++) {
        json_t *value = parse_json("%s", texts[i]);
        char *printed = json_print(value, false);
        cr_expect_str_eq(printed, texts[i]);
        free(printed);
        json_decref(value);
    }
}

Test(json, every_double_reads_back_exactly) {
    json_t *numbers = json_array();
    for (uint64_t i = 0; i < 5000; i++) {
        uint64_t bits = random_bits(1, i);
        double any;
        memcpy(&any, &bits, sizeof any);
        json_array_append_new(numbers, json_measure(any));
        json_array_append_new(numbers, json_real(random_uniform(2, i)));
        json_array_append_new(numbers,
                              json_real((double)(bits % 1000) * pow(10, (int)i % 60 - 30)));
    }
    for (int indent = 0; indent < 2; indent++) {
        char *text = json_print(numbers, indent);
        json_t *again = json_loads(text, 0, NULL);
        cr_expect(json_equal(numbers, again));
        json_decref(again);
        free(text);
    }
    json_decref(numbers);
}

Test(json, drops_no_value) {
    json_t *values = json_pack("[o, o, o, o]", json_measure(NAN), json_measure(-INFINITY),
                               json_text(NULL), json_text("caf\xc3\xa9 \xff \xe2\x82"));
    json_t *expected = parse_json("[null, null, null, 'caf\\u00e9 ? ?%s']", "?");
    cr_expect(json_equal(values, expected));
    json_decref(values);
    json_decref(expected);
}

TestSuite(random, .timeout = 60);

/* The first outputs of SplitMix64 from the state 0. Stored runs depend on them. */
Test(random, is_splitmix64) {
    cr_expect_eq(random_bits(0, 0), 0xe220a8397b1dcdaf);
    cr_expect_eq(random_bits(0, 1), 0x6e789e6aa1b965f4);
}

Test(random, permute_is_a_permutation) {
    static const size_t counts[] = {1, 2, 3, 63, 64, 65, 256, 257, 1003, 60000};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        size_t count = counts[i], distinct = 0;
        bool *seen = memory_new(count, sizeof *seen);
        for (size_t position = 0; position < count; position++) {
            size_t to = random_permute(random_stream(7, RANDOM_SHUFFLE, i), position, count);
            if (to < count && !seen[to]) {
                seen[to] = true;
                distinct++;
            }
        }
        cr_expect_eq(distinct, count);
        free(seen);
    }
}

/* Stored runs go on in the order that these give. The figures are from the same network in Python.
 */
Test(random, permute_keeps_its_values_however_many_are_asked_at_once) {
    size_t positions[150];
    for (size_t i = 0; i < COUNT_OF(positions); i++)
        positions[i] = i;
    random_permute_all(positions, COUNT_OF(positions), 5, 300);
    for (size_t i = 0; i < COUNT_OF(positions); i++)
        cr_expect_eq(positions[i], random_permute(5, i, 300));
    cr_expect(positions[0] == 54 && positions[64] == 224 && positions[149] == 48);
}

Test(random, permute_sends_a_position_anywhere_alike) {
    enum {
        COUNT = 10,
        STREAMS = 10000
    };
    double hits[COUNT][COUNT] = {{0}}, expected = (double)STREAMS / COUNT, chi_square = 0;
    for (size_t i = 0; i < STREAMS; i++)
        for (size_t from = 0; from < COUNT; from++)
            hits[from][random_permute(random_stream(0, RANDOM_SHUFFLE, i), from, COUNT)]++;
    for (size_t from = 0; from < COUNT; from++)
        for (size_t to = 0; to < COUNT; to++)
            chi_square += pow(hits[from][to] - expected, 2) / expected;
    cr_expect_lt(chi_square, 150, "%g", chi_square); /* a fair shuffle gives 90, give or take 14 */
}

Test(random, truncated_normal_has_its_moments) {
    const size_t count = 200000;
    double sum = 0, squares = 0, largest = 0;
    for (size_t i = 0; i < count; i++) {
        double x = random_truncated_normal(random_stream(3, RANDOM_WEIGHTS, 0), i);
        sum += x;
        squares += x * x;
        largest = fmax(largest, fabs(x));
    }
    double variance = 1 - 4 * exp(-2) / sqrt(2 * M_PI) / erf(M_SQRT2);
    cr_expect_float_eq(sum / (double)count, 0, 0.008); /* four standard errors */
    cr_expect_float_eq(squares / (double)count, variance, 0.008);
    cr_expect(largest > 1.99 && largest < 2);
}

Test(random, truncated_normals_are_the_same_in_bulk) {
    /* Enough draws that some fall between the bell and any estimate that is off by 1e-6. */
    const size_t counts[] = {0, 1, 511, 513, 4000000};
    for (size_t at = 0; at < COUNT_OF(counts); at++) {
        const uint64_t stream = random_stream(at, RANDOM_WEIGHTS, 0), first = at << 31;
        size_t count = counts[at], wrong = 0;
        float *values = memory_new(count + 1, sizeof *values);
        random_truncated_normals(values, count, stream, first);
        for (size_t i = 0; i < count; i++)
            wrong += values[i] != random_truncated_normal(stream, first + i);
        cr_expect(wrong == 0 && values[count] == 0, "%zu of %zu differ", wrong, count);
        free(values);
    }
}

TestSuite(memory, .timeout = 60);

Test(memory, sizes_stick_at_the_maximum_and_are_refused) {
    size_t used = 0;
    cr_expect_eq(arena_reserve(&used, 1), 0);
    cr_expect_eq(arena_reserve(&used, size_mul((size_t)1 << 40, (size_t)1 << 40)), CACHE_LINE);
    cr_expect_eq(used, SIZE_MAX);
    struct arena arena;
    struct error error;
    cr_assert_not(arena_init(&arena, (size_t)1 << 60, "a test", &error));
    expect_error(&error, ERROR_NO_MEMORY, "", "not enough memory for a test");
}

TestSuite(shape, .timeout = 60);

Test(shape, converts_16_bit_floats) {
    static const uint16_t halves[] = {0x3c00, 0xc000, 0x7bff, 0x0001, 0xfc00, 0x7e00};
    static const uint16_t brain = 0xc049;
    float out[COUNT_OF(halves)];
    dtype_to_float(out, halves, DTYPE_F16, COUNT_OF(halves));
    cr_expect(out[0] == 1 && out[1] == -2 && out[2] == 65504 && out[3] == 0x1p-24F);
    cr_expect(out[4] == -INFINITY && isnan(out[5]));
    dtype_to_float(out, &brain, DTYPE_BF16, 1);
    cr_expect_eq(out[0], -3.140625F);
}

TestSuite(file, .init = scratch_enter, .fini = scratch_leave, .timeout = 60);

static void expect_contents(const char *path, const char *expected) {
    size_t size;
    unsigned char *bytes = load_file(path, &size);
    cr_expect_str_eq((char *)bytes, expected);
    free(bytes);
}

Test(file, publish_replaces_and_leaves_nothing_else) {
    struct error error;
    struct stat status;
    save_file("token", "an older and longer text", 24);
    cr_assert(
        file_publish("token", 0600, (struct chunk[]){{"ab", 2}, {"", 0}, {"c", 1}}, 3, &error));
    expect_contents("token", "abc");
    cr_assert_eq(stat("token", &status), 0);
    cr_expect_eq(status.st_mode & 0777, 0600);
    cr_expect_eq(count_entries("."), 1);
}

Test(file, failed_publish_keeps_the_old_file) {
    struct error error;
    save_file("model", "old", 3);
    limit_file_size(4);
    bool ok = file_publish("model", 0666, &(struct chunk){"too long", 8}, 1, &error);
    limit_file_size(SIZE_MAX);
    cr_assert_not(ok);
    expect_error(&error, ERROR_IO, "", "cannot write model");
    expect_contents("model", "old");
    cr_expect_eq(count_entries("."), 1);
}

Test(file, remove_takes_a_tree_and_follows_no_link) {
    struct error error;
    cr_assert(folder_make("run/logs/train/", &error) && folder_make("kept", &error));
    save_file("run/logs/train/events", "x", 1);
    save_file("kept/data", "y", 1);
    cr_assert_eq(symlink("../kept", "run/link"), 0);
    cr_assert(file_remove("run", &error));
    cr_expect_not(file_exists("run"));
    expect_contents("kept/data", "y");
    cr_expect(file_remove("run", &error));
}

Test(file, sweep_takes_only_temporary_files) {
    save_file(".traind-123.tmp", "", 0);
    save_file("notes.tmp", "", 0);
    save_file(".traind-lock", "", 0);
    folder_sweep(".");
    cr_expect_not(file_exists(".traind-123.tmp"));
    cr_expect_eq(count_entries("."), 2);
}

Test(file, says_what_is_in_the_way) {
    struct error error;
    int fd;
    cr_assert_eq(mkfifo("pipe", 0600), 0);
    cr_assert_not(file_open("pipe", &fd, &error));
    expect_error(&error, ERROR_IO, "", "pipe is not a regular file");
    cr_assert_not(file_open("missing", &fd, &error));
    expect_error(&error, ERROR_NOT_FOUND, "", "cannot open missing");
    cr_assert_not(folder_make("pipe/inner", &error));
    expect_error(&error, ERROR_IO, "", "pipe is not a folder");
}

TestSuite(team, .timeout = 120);

enum {
    TILES_MAX = 70,
    CAPACITY = 5
};

struct tally {
    size_t size;
    int runs[TILES_MAX]; /* plain, as the buffers that real tiles write are */
    atomic_bool busy[CAPACITY];
    atomic_int faults;
};

static void count_tile(void *context, size_t tile, size_t worker) {
    struct tally *tally = context;
    volatile float tiny = 0x1p-126F;
    if (worker >= tally->size || atomic_exchange(&tally->busy[worker], true) || tiny / 2 != 0) {
        tally->faults++;
        return;
    }
    tally->runs[tile]++;
    tally->busy[worker] = false;
}

static void count_run(void *context, size_t first, size_t count, size_t worker) {
    ((struct tally *)context)->faults += count == 0;
    for (size_t tile = first; tile < first + count; tile++)
        count_tile(context, tile, worker);
}

Test(team, runs_every_tile_once_while_it_is_resized) {
    struct team *team = team_new(CAPACITY);
    size_t size = 1, wrong = 0;
    for (uint64_t round = 0; round < 3000; round++) {
        if (round % 20 == 0) {
            size = random_bits(1, round) % (CAPACITY + 2);
            team_resize(team, size);
        }
        struct tally tally = {.size = size_min(size_max(size, 1), CAPACITY)};
        size_t count = random_bits(2, round) % (TILES_MAX + 1);
        if (random_bits(3, round) % 2)
            team_run_in_runs(team, TEAM_MAX, count, count_run, &tally);
        else
            team_run(team, count, count_tile, &tally);
        wrong += tally.faults != 0;
        for (size_t tile = 0; tile < TILES_MAX; tile++)
            wrong += tally.runs[tile] != (tile < count);
    }
    team_free(team);
    cr_expect_eq(wrong, 0);
    volatile float tiny = 0x1p-126F;
    cr_expect_neq(tiny / 2, 0, "the caller should get its denormals back");
}

static void wait_for_the_others(void *context, size_t tile, size_t worker) {
    (void)tile, (void)worker;
    pthread_barrier_wait(context);
}

/* The tiles can finish only if every worker takes one, also after the helpers fell asleep. */
Test(team, wakes_all_its_threads) {
    struct team *team = team_new(CAPACITY);
    pthread_barrier_t barrier;
    cr_assert_eq(pthread_barrier_init(&barrier, NULL, CAPACITY), 0);
    team_resize(team, CAPACITY);
    for (useconds_t pause_us = 0; pause_us < 5000; pause_us += 500) {
        usleep(pause_us);
        team_run(team, CAPACITY, wait_for_the_others, &barrier);
    }
    team_free(team);
    cr_expect_eq(pthread_barrier_destroy(&barrier), 0);
}
