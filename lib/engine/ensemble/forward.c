/* An ensemble's outputs, here and in ONNX. */
#include <string.h>

#include "engine/ensemble/ensemble.h"
#include "onnx/builder.h"

struct ensemble_tiles {
    const struct ensemble *ensemble;
    ensemble_tile *function;
    void *context;
};

static void run_alone(void *context, size_t tile, size_t thread) {
    const struct ensemble_tiles *tiles = context;
    tiles->function(tiles->context, tile, tiles->ensemble->solo.teams[thread]);
}

void ensemble_run(const struct ensemble *ensemble, struct team *team, size_t count,
                  ensemble_tile *function, void *context) {
    if (ensemble->side_by_side)
        team_run(team, count, run_alone, &(struct ensemble_tiles){ensemble, function, context});
    for (size_t tile = 0; !ensemble->side_by_side && tile < count; tile++)
        function(context, tile, team);
}

struct ensemble_batch {
    const struct ensemble *ensemble;
    struct feed feed;
    size_t rows;
    bool scores_all;
};

static void forward_member(void *context, size_t index, struct team *team) {
    const struct ensemble_batch *batch = context;
    const struct ensemble *ensemble = batch->ensemble;
    struct member_model *member = &ensemble->members[index];
    const struct result_arrays *arrays = &member->batch;
    member->ok = true;
    member->result = (struct batch_result){0};
    if (!batch->scores_all && ensemble->mix.weights[index] == 0)
        return;
    member->ok = bag_forward(&member->served, &member->result, arrays->outputs, batch->feed,
                             batch->rows, team, &member->error);
    member->result.losses = arrays->losses;
    if (member->ok && batch->scores_all && !member->result.abandoned)
        loss_evaluate(arrays->losses, arrays->outputs, member->result.labels, batch->rows,
                      ensemble->engine.loss, arrays->scratch);
}

bool ensemble_predict(struct ensemble *ensemble, struct batch_result *result, struct feed feed,
                      size_t rows, bool scores_all, struct team *team, struct error *error) {
    const struct loss *loss = ensemble->engine.loss;
    const struct mix *mix = &ensemble->mix;
    const size_t count = rows * loss->outputs;
    float *outputs = memset(ensemble->batch.outputs, 0, count * sizeof(float));
    const float *inputs = NULL;
    ensemble_run(ensemble, team, ensemble->engine.member_count, forward_member,
                 &(struct ensemble_batch){ensemble, feed, rows, scores_all});
    for (size_t i = 0; i < ensemble->engine.member_count; i++) {
        const struct member_model *member = &ensemble->members[i];
        if (!member->ok) {
            *error = member->error;
            return false;
        }
        inputs = inputs ? inputs : member->result.inputs;
        for (size_t j = 0; mix->weights[i] != 0 && j < count; j++)
            outputs[j] += mix->weights[i] * member->batch.outputs[j];
    }
    for (size_t j = 0; j < count; j++)
        outputs[j] = mix->calibration.scale * outputs[j] + mix->calibration.shift;
    feed_read_numbers(&feed, FIELD_LABELS, 0, rows, ensemble->batch.labels);
    *result = result_arrays_finish(&ensemble->batch, loss, rows);
    result->inputs = inputs;
    return true;
}

bool ensemble_forward(struct engine *engine, struct batch_result *result, struct feed feed,
                      size_t rows, struct team *team, struct error *error) {
    struct ensemble *ensemble = ensemble_of(engine);
    return ensemble_predict(ensemble, result, feed, rows, ensemble->plan.purpose != ENGINE_PREDICTS,
                            team, error);
}

/* Members without weight are left out. */
const char *ensemble_write_onnx(const struct engine *engine, struct onnx_builder *b,
                                const char *const *fields, const struct safetensors *weights,
                                struct error *error) {
    const struct ensemble *ensemble = ensemble_of(engine);
    struct mix mix;
    if (!engine_read_stored(weights, b, MIX_WEIGHTS_NAME, mix.weights, error) ||
        !engine_read_stored(weights, b, CALIBRATION_NAME, &mix.calibration, error))
        return NULL;
    const char *terms[MEMBERS_MAX];
    size_t count = 0;
    for (size_t i = 0; i < engine->member_count; i++) {
        const struct member_model *member = &ensemble->members[i];
        if (mix.weights[i] == 0)
            continue;
        const char *y =
            bag_write_onnx(&member->served, member_prefix(member).text, b, fields, weights, error);
        if (!y)
            return NULL;
        terms[count++] = onnx_op(b, "Mul", y, onnx_float(b, mix.weights[i]));
    }
    if (count == 0) {
        error_set(error, ERROR_CORRUPT, "no member of the ensemble has any weight");
        return NULL;
    }
    b->scope = "mix";
    const char *sum = onnx_op_of(b, "Sum", terms, count);
    return onnx_op(b, "Add", onnx_op(b, "Mul", sum, onnx_float(b, mix.calibration.scale)),
                   onnx_float(b, mix.calibration.shift));
}
