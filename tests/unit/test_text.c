/* The windows and masks of the format `text`, on a corpus whose every byte is its own position. */
#include <math.h>

#include "base/random.h"
#include "data/dataset.h"
#include "data/features/table_spec.h"
#include "data/row_set.h"
#include "support.h"

enum {
    TOKENS_MAX = 256,
    MASK_TOKEN = 256,
};

static struct {
    json_t *object;
    struct source *source;
    struct dataset *dataset;
    float inputs[TOKENS_MAX], labels[TOKENS_MAX];
} text;

static void open_text(size_t tokens, size_t length, const char *objective, double fraction) {
    unsigned char bytes[TOKENS_MAX];
    for (size_t i = 0; i < tokens; i++)
        bytes[i] = (unsigned char)i;
    save_file("corpus", bytes, tokens);
    struct error error = {0};
    text.object =
        parse_json("{'path': 'corpus', 'length': %zu, 'objective': '%s'}", length, objective);
    text.source = source_new(text.object, "data.train", NULL, &error);
    const struct dataset_use use = {&(struct table_spec){.fraction = fraction}, true};
    text.dataset = dataset_open(text.source, &file_opener, 0, &use, &error);
    cr_assert(text.dataset && dataset_load(text.dataset, NULL, NULL, &error), "%s", error.message);
}

static void close_text(void) {
    dataset_close(text.dataset);
    source_free(text.source);
    json_decref(text.object);
}

static void read_window(size_t index, const struct draw *draw) {
    dataset_read_numbers(text.dataset, FIELD_INPUTS, &index, 1, draw, text.inputs);
    dataset_read_numbers(text.dataset, FIELD_LABELS, &index, 1, draw, text.labels);
}

static void expect_each_held_out_token_once(size_t boundary, size_t tokens, size_t length) {
    const struct row_set *held = dataset_held_out(text.dataset);
    size_t next = boundary;
    for (size_t window = 0; window < held->count; window++) {
        read_window(row_set_at(held, window), NULL);
        for (size_t i = 0; i < length; i++, next++)
            cr_assert(next < tokens
                          ? text.labels[i] == (float)next && text.inputs[i] == (float)(next - 1)
                          : text.labels[i] == NO_ID && text.inputs[i] == NO_ID);
    }
    cr_assert(next >= tokens && next < tokens + length);
}

TestSuite(text, .init = scratch_enter, .fini = scratch_leave, .timeout = 60);

Test(text, training_reaches_the_boundary_and_evaluation_all_beyond_it) {
    for (uint64_t seed = 0; seed < 30; seed++) {
        size_t tokens = 40 + 4 * (random_bits(seed, 0) % 10), boundary = tokens / 4 * 3;
        size_t length = 2 + random_bits(seed, 1) % 28;
        open_text(tokens, length, "next_token", 0.25);
        expect_each_held_out_token_once(boundary, tokens, length);
        float first = INFINITY, last = 0;
        for (size_t row = 0; row < 1000; row++) {
            read_window(0, &(struct draw){seed, row});
            cr_assert_eq(text.labels[length - 1], text.inputs[0] + (float)length);
            first = fminf(first, text.inputs[0]);
            last = fmaxf(last, text.labels[length - 1]);
        }
        cr_assert(first == 0 && last == (float)(boundary - 1));
        close_text();
    }
}

Test(text, masks_are_even_and_split_80_10_10) {
    enum {
        LENGTH = 100,
        ROWS = 2000,
        CHOSEN = 15 * ROWS
    };
    open_text(LENGTH, LENGTH, "masked", 0);
    size_t chosen[LENGTH] = {0}, masked = 0, kept = 0, all = 0;
    for (size_t row = 0; row < ROWS; row++) {
        read_window(0, &(struct draw){1, row});
        for (size_t i = 0; i < LENGTH; i++) {
            bool counts = text.labels[i] != NO_ID;
            cr_assert_eq(counts ? text.labels[i] : text.inputs[i], (float)i);
            chosen[i] += counts;
            all += counts;
            masked += text.inputs[i] == MASK_TOKEN;
            kept += counts && text.inputs[i] == (float)i;
        }
    }
    cr_expect_eq(all, CHOSEN);
    cr_expect_float_eq((double)masked / CHOSEN, 0.8, 0.01);
    cr_expect_float_eq((double)kept / CHOSEN, 0.1, 0.01);
    for (size_t i = 0; i < LENGTH; i++)
        cr_expect_float_eq((double)chosen[i] / ROWS, 0.15, 0.04);
    close_text();
}
