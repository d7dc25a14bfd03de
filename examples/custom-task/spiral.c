/* Tells the two arms of a spiral apart, with a dataset, a layer, a loss and a metric of its own.
 *
 *   cc spiral.c $(pkg-config --cflags --libs traind) -lm -o spiral && ./spiral
 */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <traind/traind.h>

enum {
    POINTS = 2000
};

static const char spec[] =
    "{\"model_dir\": \"spiral-run\", \"if_exists\": \"replace\","
    " \"data\": {\"train\": {\"format\": \"spiral\"}, \"eval\": {\"fraction\": 0.2}},"
    " \"model\": {\"layers\": [{\"type\": \"dense\", \"units\": 32}, {\"type\": \"wave\"},"
    "                          {\"type\": \"dense\", \"units\": 1}]},"
    " \"loss\": \"hinge\", \"metrics\": [\"accuracy\", \"margin\"],"
    " \"optimizer\": {\"type\": \"adam\", \"learning_rate\": 0.02, \"schedule\": \"cosine\"},"
    " \"trainer\": {\"train_epochs\": 30, \"eval_every_epochs\": 10}}";

static int read_point(void *context, size_t index, float *inputs, float *labels) {
    (void)context;
    float turn = 1 + 9 * (float)index / POINTS, arm = index % 2 ? 1.0F : -1.0F;
    inputs[0] = arm * turn * cosf(turn) / 4;
    inputs[1] = arm * turn * sinf(turn) / 4;
    labels[0] = arm > 0 ? 1 : 0;
    return 0;
}

/* y = sin(frequency * x), with a frequency to learn for each feature. */

static size_t features(const traind_layer *layer) {
    const size_t *dims;
    traind_layer_input_shape(layer, &dims);
    return dims[0];
}

static const char *build_wave(void *context, traind_layer *layer) {
    (void)context;
    const size_t *dims;
    if (traind_layer_input_shape(layer, &dims) != 1)
        return "needs a flat input";
    traind_layer_add_param(layer, "frequency", 1, dims, TRAIND_INIT_ONES);
    return NULL;
}

static void wave_forward(void *context, const traind_layer *layer, float *y, const float *x,
                         size_t rows) {
    (void)context;
    const float *frequency = traind_layer_param(layer, 0);
    for (size_t i = 0, width = features(layer); i < rows * width; i++)
        y[i] = sinf(frequency[i % width] * x[i]);
}

static void wave_backward(void *context, const traind_layer *layer, float *dx, const float *dy,
                          const float *x, size_t rows) {
    (void)context;
    const float *frequency = traind_layer_param(layer, 0);
    float *gradient = traind_layer_gradient(layer, 0);
    for (size_t i = 0, width = features(layer); i < rows * width; i++) {
        float slope = dy[i] * cosf(frequency[i % width] * x[i]);
        if (dx)
            dx[i] = slope * frequency[i % width];
        if (gradient)
            gradient[i % width] += slope * x[i];
    }
}

static double margin(void *context, const float *outputs, size_t output_count, const float *labels,
                     size_t label_count) {
    (void)context, (void)output_count, (void)label_count;
    return labels[0] > 0 ? outputs[0] : -outputs[0];
}

static float hinge(void *context, float *gradient, const float *outputs, size_t output_count,
                   const float *labels, size_t label_count) {
    float shortfall = 1 - (float)margin(context, outputs, output_count, labels, label_count);
    gradient[0] = shortfall > 0 ? 1 - 2 * labels[0] : 0;
    return fmaxf(shortfall, 0);
}

static void on_event(void *context, traind_event *event) {
    (void)context;
    if (strcmp(traind_event_type(event), "eval") == 0)
        printf("step %llu: accuracy %.3f, margin %.2f\n",
               (unsigned long long)traind_event_step(event), traind_event_metric(event, "accuracy"),
               traind_event_metric(event, "margin"));
}

int main(void) {
    traind_task *task = traind_task_new();
    traind_model *model = NULL;
    traind_task_on_event(task, on_event, NULL);
    if (traind_task_add_dataset(task, "spiral", POINTS, 1, (size_t[]){2}, 1, read_point, NULL) ||
        traind_task_add_layer(task, "wave", build_wave, wave_forward, wave_backward, NULL) ||
        traind_task_add_loss(task, "hinge", TRAIND_OUTPUTS_BINARY, hinge, NULL) ||
        traind_task_add_metric(task, "margin", 1, margin, NULL) || traind_task_load(task, spec) ||
        traind_task_run(task, NULL) ||
        traind_model_open(&model, task, "spiral-run/exports/best.safetensors")) {
        fprintf(stderr, "%s\n", traind_task_error(task));
        traind_task_free(task);
        return EXIT_FAILURE;
    }

    for (size_t index = 1000; index < 1002; index++) {
        float point[2], arm, probability;
        read_point(NULL, index, point, &arm);
        traind_model_predict(model, &probability, point, 1);
        printf("a point on arm %.0f is taken for arm %d\n", arm, probability > 0.5F);
    }
    traind_model_close(model);
    traind_task_free(task);
    return EXIT_SUCCESS;
}
