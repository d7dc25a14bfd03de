/* Prediction, for programs. A public model is a predictor under another name. */
#include "public/task.h"
#include "train/predictor.h"

traind_status traind_model_open(traind_model **model, traind_task *task, const char *path) {
    struct predictor *predictor =
        predictor_open(path, task->extensions, usable_processors(), &task->error);
    if (!predictor)
        return task_fail(task);
    *model = (traind_model *)predictor;
    return TRAIND_OK;
}

void traind_model_close(traind_model *model) {
    predictor_close((struct predictor *)model);
}

size_t traind_model_input_size(const traind_model *model) {
    return shape_size(predictor_input_shape((const struct predictor *)model));
}

size_t traind_model_output_size(const traind_model *model) {
    return shape_size(predictor_output_shape((const struct predictor *)model));
}

void traind_model_predict(traind_model *model, float *outputs, const float *inputs, size_t rows) {
    predictor_run((struct predictor *)model, outputs, inputs, rows);
}
