/* The C library, used as a program would use it. */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <traind/traind.h>

#include "base/memory.h"
#include "base/random.h"
#include "base/text.h"
#include "support.h"

TestSuite(public, .timeout = 120, .init = scratch_enter, .fini = scratch_leave);

enum {
    FEATURES = 128,
    CLASSES = 3,
    EXAMPLES = 64
};

/* Uniform inputs, and labels that are independent bits: not one-hot. */
static int read_random(void *context, size_t index, float *inputs, float *labels) {
    (void)context;
    for (size_t i = 0; i < FEATURES; i++)
        inputs[i] = random_uniform(random_bits(1, index), i);
    for (size_t i = 0; i < CLASSES; i++)
        labels[i] = (float)(random_bits(random_bits(2, index), i) & 1);
    return 0;
}

/* Takes `spec`. */
static traind_task *task_for(json_t *spec) {
    traind_task *task = traind_task_new();
    char *text = json_dumps(spec, 0);
    cr_assert_eq(traind_task_load(task, text), TRAIND_OK);
    cr_assert_eq(traind_task_add_dataset(task, "random", EXAMPLES, 1, (size_t[]){FEATURES}, CLASSES,
                                         read_random, NULL),
                 TRAIND_OK);
    free(text);
    json_decref(spec);
    return task;
}

static traind_task *small_task(const char *model_dir, const char *middle, const char *trainer) {
    return task_for(parse_json(
        "{'model_dir': '%s', 'metrics': ['accuracy', 'mean_input'],"
        " 'data': {'batch_size': 8, 'train': {'format': 'random'}, 'eval': {'format': 'random'}},"
        " 'model': {'layers': [{'type': 'dense', 'units': 3, 'name': 'body'}, %s,"
        "                      {'type': 'dense', 'units': 3, 'name': 'head'}]},"
        " 'optimizer': {'type': 'sgd', 'learning_rate': 0.01, 'momentum': 0.9},"
        " 'trainer': {'steps_per_epoch': 20, 'train_epochs': 2, 'steps_per_loop': 10, %s}}",
        model_dir, middle, trainer));
}

#define RELU "{'type': 'relu'}"

static void run(traind_task *task, const char *mode) {
    cr_assert_eq(traind_task_run(task, mode), TRAIND_OK, "%s", traind_task_error(task));
}

static void record(void *sequence, traind_event *event) {
    const char *type = traind_event_type(event);
    uint64_t epoch = traind_event_epoch(event);
    text_append(sequence, PATH_MAX, "%s %zu, ", type,
                (size_t)(epoch ? epoch : traind_event_step(event)));
    bool has_loss = !isnan(traind_event_metric(event, "loss"));
    bool has_accuracy = !isnan(traind_event_metric(event, "accuracy"));
    bool should = text_ends_with(type, "_end") || strcmp(type, "eval") == 0;
    cr_expect(has_loss == should && has_accuracy == should, "%s", traind_event_json(event));
}

/* The warning is that the task evaluates on its training data. */
Test(public, callbacks_get_the_whole_sequence) {
    struct path got = {""}, expected = {"train_begin 0, warning 0, "};
    for (int step = 0; step < 40; step += 5) {
        if (step % 20 == 0)
            text_append(expected.text, PATH_MAX, "epoch_begin %d, ", step / 20 + 1);
        text_append(expected.text, PATH_MAX, "loop_begin %d, loop_end %d, eval %d, checkpoint %d, ",
                    step, step + 5, step + 5, step + 5);
        if (step % 20 == 15)
            text_append(expected.text, PATH_MAX, "epoch_end %d, ", step / 20 + 1);
    }
    text_append(expected.text, PATH_MAX, "epoch_end 2, train_end 40, ");

    traind_task *task = small_task("run", RELU, "'evals_per_epoch': 4");
    traind_task_on_event(task, record, got.text);
    run(task, NULL);
    cr_expect_str_eq(got.text, expected.text);
    cr_expect(fabs(traind_task_metric(task, "val", "mean_input") - 0.5) < 0.02);
    cr_expect(isnan(traind_task_metric(task, "val", "nothing")));
    traind_task_free(task);
}

static void predict_all(traind_task *task, const char *path, float *outputs, size_t at_once) {
    static float inputs[EXAMPLES * FEATURES];
    for (size_t i = 0; i < EXAMPLES; i++)
        read_random(NULL, i, inputs + i * FEATURES, (float[CLASSES]){0});
    traind_model *model;
    cr_assert_eq(traind_model_open(&model, task, path), TRAIND_OK, "%s", traind_task_error(task));
    cr_assert(traind_model_input_size(model) == FEATURES &&
              traind_model_output_size(model) == CLASSES);
    for (size_t i = 0; i < EXAMPLES; i += at_once)
        traind_model_predict(model, outputs + i * CLASSES, inputs + i * FEATURES,
                             size_min(at_once, EXAMPLES - i));
    traind_model_close(model);
}

Test(public, predictions_give_the_loss_that_evaluation_reported) {
    traind_task *task = small_task("run", RELU, "'keep_last': 1");
    run(task, NULL);
    float together[EXAMPLES * CLASSES], apart[EXAMPLES * CLASSES];
    predict_all(task, "run/exports/model.safetensors", together, 37);
    predict_all(task, "run/checkpoints/step-000000040.safetensors", apart, 1);
    cr_expect_arr_eq(together, apart, sizeof apart);

    double loss = 0;
    for (size_t i = 0; i < EXAMPLES; i++) {
        float labels[CLASSES];
        read_random(NULL, i, (float[FEATURES]){0}, labels);
        for (size_t j = 0; j < CLASSES; j++)
            loss -= labels[j] * log((double)together[i * CLASSES + j]) / EXAMPLES;
    }
    cr_expect(fabs(loss - traind_task_metric(task, "val", "loss")) < 1e-5);
    traind_task_free(task);
}

static void stop_at_ten(void *task, traind_event *event) {
    if (strcmp(traind_event_type(event), "loop_end") == 0 && traind_event_step(event) == 10)
        traind_task_stop(task);
}

/* The stop comes while the evaluation of step 10 is still due, and the resumed run makes it. */
Test(public, a_run_stopped_from_a_callback_resumes_exactly) {
    traind_task *whole = small_task("whole", RELU, "'evals_per_epoch': 2");
    traind_task *broken = small_task("broken", RELU, "'evals_per_epoch': 2");
    run(whole, NULL);
    traind_task_on_event(broken, stop_at_ten, broken);
    cr_assert_eq(traind_task_run(broken, NULL), TRAIND_STOPPED);
    cr_expect(strstr(traind_task_logs(broken), "\"step\":10,"));
    cr_expect_eq(traind_task_run(broken, NULL), TRAIND_CONFLICT);

    struct path sequence = {""};
    traind_task_on_event(broken, record, sequence.text);
    cr_assert_eq(traind_task_set(broken, "if_exists", "resume"), TRAIND_OK);
    run(broken, NULL);
    cr_expect(text_after(sequence.text,
                         "train_begin 10, warning 10, eval 10, checkpoint 10, loop_begin 10,"));
    cr_expect_eq(traind_task_metric(broken, "val", "loss"),
                 traind_task_metric(whole, "val", "loss"));
    traind_task_free(whole);
    traind_task_free(broken);
}

static void stop_at_the_last_loop(void *task, traind_event *event) {
    if (strcmp(traind_event_type(event), "loop_end") == 0 && traind_event_step(event) == 40)
        traind_task_stop(task);
}

Test(public, a_run_stopped_in_its_last_evaluation_can_be_finished_once) {
    traind_task *task = small_task("run", RELU, "'evals_per_epoch': 1");
    traind_task_on_event(task, stop_at_the_last_loop, task);
    cr_assert_eq(traind_task_run(task, NULL), TRAIND_STOPPED);
    cr_assert_not(file_exists("run/marker.txt") || traind_task_set(task, "if_exists", "resume"));
    run(task, NULL);
    cr_expect(file_exists("run/checkpoints/step-000000040.safetensors") &&
              file_exists("run/exports/model.safetensors"));
    cr_expect_eq(traind_task_run(task, NULL), TRAIND_CONFLICT);
    traind_task_free(task);
}

/* A dense layer without a bias, softmax cross-entropy and accuracy, written out again. */

static const char *build_linear(void *context, traind_layer *layer) {
    const size_t *dims;
    traind_layer_input_shape(layer, &dims);
    traind_layer_add_param(layer, "kernel", 2, (size_t[]){dims[0], 5}, TRAIND_INIT_LECUN_NORMAL);
    traind_layer_set_output_shape(layer, 1, (size_t[]){5});
    return context;
}

static void linear_forward(void *context, const traind_layer *layer, float *y, const float *x,
                           size_t rows) {
    (void)context;
    memset(y, 0, rows * 5 * sizeof *y);
    for (size_t row = 0; row < rows; row++)
        for (size_t i = 0; i < 15; i++)
            y[row * 5 + i % 5] += x[row * 3 + i / 5] * traind_layer_param(layer, 0)[i];
}

static void linear_backward(void *context, const traind_layer *layer, float *dx, const float *dy,
                            const float *x, size_t rows) {
    (void)context;
    memset(dx, 0, rows * 3 * sizeof *dx);
    for (size_t row = 0; row < rows; row++) {
        for (size_t i = 0; i < 15; i++) {
            dx[row * 3 + i / 5] += dy[row * 5 + i % 5] * traind_layer_param(layer, 0)[i];
            traind_layer_gradient(layer, 0)[i] += dy[row * 5 + i % 5] * x[row * 3 + i / 5];
        }
    }
}

static float cross_entropy(void *context, float *gradient, const float *outputs,
                           size_t output_count, const float *labels, size_t label_count) {
    (void)context, (void)label_count;
    float sum = 0, weight = 0, loss = 0;
    for (size_t i = 0; i < output_count; i++) {
        sum += expf(outputs[i]);
        weight += labels[i];
    }
    for (size_t i = 0; i < output_count; i++) {
        gradient[i] = weight * expf(outputs[i]) / sum - labels[i];
        loss += labels[i] * (logf(sum) - outputs[i]);
    }
    return loss;
}

static double agrees(void *context, const float *outputs, size_t output_count, const float *labels,
                     size_t label_count) {
    (void)context, (void)label_count;
    size_t guess = 0, truth = 0;
    for (size_t i = 1; i < output_count; i++) {
        guess = outputs[i] > outputs[guess] ? i : guess;
        truth = labels[i] > labels[truth] ? i : truth;
    }
    return guess == truth;
}

Test(public, a_layer_a_loss_and_a_metric_of_ones_own_train_like_their_twins) {
    traind_task *built_in =
        small_task("built-in", "{'type': 'dense', 'name': 'middle', 'units': 5, 'use_bias': false}",
                   "'keep_last': 1");
    traind_task *own = small_task("own", "{'type': 'linear', 'name': 'middle'}", "'keep_last': 1");
    cr_assert_not(
        traind_task_add_layer(own, "linear", build_linear, linear_forward, linear_backward, NULL) ||
        traind_task_add_loss(own, "mine", TRAIND_OUTPUTS_CLASSES, cross_entropy, NULL) ||
        traind_task_add_metric(own, "agrees", 1, agrees, NULL) ||
        traind_task_set(own, "loss", "mine") || traind_task_set(own, "metrics", "[\"agrees\"]") ||
        traind_task_set(own, "trainer.best.metric", "val/agrees"));
    run(built_in, NULL);
    run(own, NULL);
    cr_expect_eq(traind_task_metric(own, "val", "agrees"),
                 traind_task_metric(built_in, "val", "accuracy"));

    float ours[EXAMPLES * CLASSES], theirs[EXAMPLES * CLASSES];
    predict_all(own, "own/exports/model.safetensors", ours, EXAMPLES);
    predict_all(built_in, "built-in/exports/model.safetensors", theirs, EXAMPLES);
    for (size_t i = 0; i < COUNT_OF(ours); i++)
        cr_assert(fabsf(ours[i] - theirs[i]) < 1e-5F);

    traind_model *model;
    cr_expect_eq(traind_model_open(&model, built_in, "own/exports/model.safetensors"),
                 TRAIND_INVALID);
    traind_task_free(built_in);
    traind_task_free(own);
}

static void count_rows(void *seen, const traind_layer *layer, float *y, const float *x,
                       size_t rows) {
    *(size_t *)seen = rows;
    linear_forward(NULL, layer, y, x, rows);
}

static const char *build_counter(void *seen, traind_layer *layer) {
    (void)seen;
    return build_linear(NULL, layer);
}

/* With a built-in layer in its place, this model would take its batch in waves. */
Test(public, a_layer_of_ones_own_gets_the_whole_batch_of_a_large_model) {
    size_t seen = 0;
    traind_task *task = task_for(parse_json(
        "{'model_dir': 'run', 'mode': 'train', 'trainer': {'train_steps': 1}, 'data': "
        "{'batch_size': 2, 'train': {'format': 'synthetic', 'examples': 4, 'shape': [2048, 256], "
        "'classes': 5}}, 'model': {'layers': [{'type': 'dense', 'units': 256}, {'type': "
        "'sequence_mean'}, {'type': 'dense', 'units': 3}, {'type': 'counter'}]}}"));
    cr_assert_not(
        traind_task_add_layer(task, "counter", build_counter, count_rows, linear_backward, &seen));
    run(task, NULL);
    cr_expect_eq(seen, 2);
    traind_task_free(task);
}

static void expect_refusal(traind_task *task, traind_status status, const char *field,
                           const char *words) {
    cr_expect_eq(status, TRAIND_INVALID);
    cr_expect_str_eq(traind_task_error_field(task), field);
    cr_expect(strstr(traind_task_error(task), words), "%s", traind_task_error(task));
}

Test(public, mistakes_are_named_and_write_nothing) {
    traind_task *task = small_task("run", "{'type': 'picky'}", "'keep_last': 1");
    expect_refusal(task, traind_task_run(task, "serve"), "mode", "continuous_eval");
    expect_refusal(task, traind_task_run(task, NULL), "model.layers[1].type", "picky");
    cr_assert_not(traind_task_add_layer(task, "picky", build_linear, linear_forward,
                                        linear_backward, "not today"));
    expect_refusal(task, traind_task_run(task, NULL), "model.layers[1]", "picky: not today");
    expect_refusal(task, traind_task_add_metric(task, "a b", 0, agrees, NULL), "", "letters");
    expect_refusal(task, traind_task_add_metric(task, "none", 0, NULL, NULL), "", "missing");
    expect_refusal(task, traind_task_set(task, "model_dir.x", "1"), "model_dir.x", "not an object");
    expect_refusal(task, traind_task_load(task, "{\n\"a\""), "", "line 2");
    expect_refusal(task, traind_task_load_file(task, "absent.json"), "", "absent.json");
    cr_expect_eq(count_entries("."), 0);
    traind_task_free(task);
}

Test(public, a_model_of_a_table_is_refused) {
    char table[1024] = "x,y\n";
    for (int i = 0; i < 50; i++)
        text_append(table, sizeof table, "%d,%s\n", i % 7, i % 2 ? "yes" : "no");
    save_file("t.csv", table, strlen(table));
    cr_assert_eq(setenv("XDG_CACHE_HOME", realpath(".", (char[PATH_MAX]){0}), 1), 0);
    traind_task *task =
        task_for(parse_json("{'model_dir': 'm', 'trainer': {'train_steps': 2},"
                            " 'data': {'train': {'path': 't.csv'}, 'target': 'y'}}"));
    run(task, "train");
    traind_model *model;
    cr_expect_neq(traind_model_open(&model, task, "m/exports/model.safetensors"), TRAIND_OK);
    cr_expect(strstr(traind_task_error(task), "trained on a table"), "%s", traind_task_error(task));
    traind_task_free(task);
}
