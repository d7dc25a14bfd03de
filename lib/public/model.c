/* The public API for prediction. A traind_model is an opaque name for a struct predictor. */
#include "predict/predictor.h"
#include "public/task.h"

static bool check_takes_arrays(const struct predictor *predictor, const char *path,
                               struct error *error) {
    if (preprocessor_accepts(predictor_preprocessor(predictor), RAW_ARRAYS))
        return true;
    error_set(error, ERROR_UNSUPPORTED,
              "%s was trained on a table, and this interface takes only arrays", path);
    return fail_hint(error, "use the daemon's predict route, or export the model as ONNX");
}

traind_status traind_model_open(traind_model **model, traind_task *task, const char *path) {
    struct error *error = &task->error;
    struct checkpoint *checkpoint = checkpoint_open(path, error);
    struct predictor *predictor =
        checkpoint ? predictor_new(checkpoint, task->extensions, usable_processors(), error) : NULL;
    bool ok = predictor && check_takes_arrays(predictor, path, error) &&
              predictor_load(predictor, checkpoint, error);
    checkpoint_close(checkpoint);
    if (!ok) {
        predictor_close(predictor);
        return task_fail(task);
    }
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
    struct predictor *predictor = (struct predictor *)model;
    const struct loss *loss = predictor_loss(predictor);
    predictor_run(predictor, outputs, inputs, rows);
    for (size_t row = 0; row < rows; row++)
        loss_interpret(outputs + row * loss->outputs, loss, kernels_best());
}
