/* Synthetic data: seeded, uniform, and learnable from one source for another. */
#include <math.h>

#include "data/dataset.h"
#include "support.h"

enum {
    EXAMPLES = 2000,
    WIDTH = 14
};

struct sample {
    float inputs[EXAMPLES][WIDTH], labels[EXAMPLES];
    uint64_t fingerprint;
};

static struct sample train, other;

static void draw(struct sample *sample, const char *path, uint64_t seed, size_t classes) {
    struct error error;
    json_t *object =
        parse_json("{'examples': %d, 'shape': [2, 7], 'classes': %zu}", EXAMPLES, classes);
    struct source *source = source_new(object, path, NULL, &error);
    struct dataset *dataset = dataset_open(source, &file_opener, seed, NULL, &error);
    cr_assert(dataset_check_classes(dataset, classes, &error));
    cr_assert_not(dataset_check_classes(dataset, classes - 1, &error));
    expect_error(&error, ERROR_BAD_DATA, path_format("%s.classes", path).text, "the model only");
    atomic_bool stop = false;
    cr_assert(dataset_load(dataset, NULL, &stop, &error));
    for (size_t row = 0; row < EXAMPLES; row++) {
        dataset_read_numbers(dataset, FIELD_INPUTS, &row, 1, NULL, sample->inputs[row]);
        dataset_read_numbers(dataset, FIELD_LABELS, &row, 1, NULL, &sample->labels[row]);
    }
    sample->fingerprint = dataset_fingerprint(dataset);
    dataset_close(dataset);
    source_free(source);
    json_decref(object);
}

TestSuite(synthetic, .timeout = 60);

Test(synthetic, is_a_function_of_the_seed_and_the_place) {
    draw(&train, "data.train", 1, 4);
    draw(&other, "data.train", 1, 4);
    cr_expect_eq(train.fingerprint, other.fingerprint);
    draw(&other, "data.train", 2, 4);
    cr_expect_neq(train.inputs[0][0], other.inputs[0][0]);
    draw(&other, "data.eval", 1, 4);
    cr_expect_neq(train.inputs[0][0], other.inputs[0][0]);
}

Test(synthetic, is_uniform_and_balanced_also_with_more_classes_than_inputs) {
    for (size_t classes = 4; classes <= 20; classes += 16) {
        draw(&train, "data.train", 0, classes);
        double sum = 0, counts[20] = {0}, expected = (double)EXAMPLES / (double)classes;
        size_t outside = 0;
        for (size_t row = 0; row < EXAMPLES; row++) {
            counts[(size_t)train.labels[row]]++;
            for (size_t i = 0; i < WIDTH; i++) {
                sum += train.inputs[row][i];
                outside += train.inputs[row][i] < 0 || train.inputs[row][i] >= 1;
            }
        }
        cr_expect_eq(outside, 0);
        cr_expect_float_eq(sum / EXAMPLES / WIDTH, 0.5, 0.007); /* four standard errors */
        for (size_t label = 0; label < classes; label++)
            cr_expect_float_eq(counts[label], expected, 4 * sqrt(expected));
    }
}

Test(synthetic, class_means_of_the_train_source_classify_the_eval_source) {
    enum {
        CLASSES = 4
    };
    draw(&train, "data.train", 5, CLASSES);
    draw(&other, "data.eval", 5, CLASSES);
    double weights[CLASSES][WIDTH] = {{0}};
    for (size_t row = 0; row < EXAMPLES; row++)
        for (size_t i = 0; i < WIDTH; i++)
            weights[(size_t)train.labels[row]][i] += train.inputs[row][i] - 0.5;

    size_t right = 0;
    for (size_t row = 0; row < EXAMPLES; row++) {
        double scores[CLASSES] = {0};
        size_t best = 0;
        for (size_t label = 0; label < CLASSES; label++) {
            for (size_t i = 0; i < WIDTH; i++)
                scores[label] += weights[label][i] * (other.inputs[row][i] - 0.5);
            best = scores[label] > scores[best] ? label : best;
        }
        right += (float)best == other.labels[row];
    }
    cr_expect_gt(right, EXAMPLES * 9 / 10);
}
