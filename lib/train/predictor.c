/* Prediction. Every batch is padded to one size, so an example's answer has the same bits however
 * many others are asked with it. */
#include "train/predictor.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "data/shard.h"
#include "train/stored_model.h"

enum {
    BATCH_ROWS = 16
};

struct predictor {
    struct stored_model stored;
    struct graph *graph; /* that one's */
    struct model *model;
    struct team *team;
    struct arena room;
    const float *inputs; /* of the batch in hand */
};

/* The graph ends in its loss, which gets labels of zero and is not looked at. */
static void read_inputs(void *context, size_t field, size_t first_row, size_t rows, void *out) {
    const struct predictor *predictor = context;
    size_t width = node_size(predictor->graph->nodes[field]);
    float *values = out;
    for (size_t i = 0; i < rows * width; i++)
        values[i] = field == FIELD_INPUTS ? predictor->stored.preprocessing.input_scale *
                                                predictor->inputs[first_row * width + i]
                                          : 0;
}

static void predict_shard(void *result, void *const *arguments, size_t rows, size_t real_rows) {
    struct predictor *predictor = arguments[0];
    predictor->inputs = arguments[1];
    struct batch batch = {.rows = rows, .feed = {read_inputs, predictor}};
    struct outcome outcome = model_evaluate(predictor->model, &batch, predictor->team);

    const struct loss *loss = graph_loss(predictor->graph);
    memcpy(result, outcome.outputs, real_rows * loss->outputs * sizeof(float));
    for (size_t row = 0; row < real_rows; row++)
        loss_interpret((float *)result + row * loss->outputs, loss, kernels_best());
}

static struct sharded_call call_for(struct predictor *predictor, float *outputs,
                                    const float *inputs, size_t rows) {
    return (struct sharded_call){
        .rows = rows,
        .shards = size_max(size_div_up(rows, BATCH_ROWS), 1),
        .min_shard_rows = BATCH_ROWS,
        .arguments = {{predictor},
                      {(float *)inputs, DTYPE_F32, node_size(predictor->graph->inputs)}},
        .argument_count = 2,
        .result = {outputs, DTYPE_F32, node_size(predictor->graph->output)},
        .function = predict_shard,
    };
}

static bool load(struct predictor *predictor, const struct checkpoint *checkpoint,
                 const struct extension *extensions, size_t threads, struct error *error) {
    if (!stored_model_read(&predictor->stored, checkpoint, extensions, error))
        return false;
    predictor->graph = predictor->stored.graph;
    graph_fuse(predictor->graph);

    struct model_options options = {
        .rows = BATCH_ROWS,
        .threads = threads,
        .precision = predictor->stored.spec->trainer.precision,
        .kernels = kernels_best(),
    };
    predictor->model = model_new(predictor->graph, &options);
    predictor->team = team_new(threads);
    team_resize(predictor->team, model_useful_threads(predictor->model));
    struct sharded_call call = call_for(predictor, NULL, NULL, 0);
    return model_start(predictor->model, error) &&
           arena_init(&predictor->room, shard_room_bytes(&call), "a batch", error) &&
           checkpoint_read_weights(checkpoint, &predictor->graph->params, error);
}

struct predictor *predictor_open(const char *path, const struct extension *extensions,
                                 size_t threads, struct error *error) {
    struct predictor *predictor = memory_new(1, sizeof *predictor);
    struct checkpoint *checkpoint = checkpoint_open(path, error);
    bool ok = checkpoint && safetensors_verify(checkpoint->file, error) &&
              load(predictor, checkpoint, extensions, threads, error);
    checkpoint_close(checkpoint);
    if (ok)
        return predictor;
    predictor_close(predictor);
    return NULL;
}

void predictor_close(struct predictor *predictor) {
    if (!predictor)
        return;
    arena_done(&predictor->room);
    team_free(predictor->team);
    model_free(predictor->model);
    stored_model_done(&predictor->stored);
    free(predictor);
}

const struct shape *predictor_input_shape(const struct predictor *predictor) {
    return &predictor->graph->inputs->shape;
}

const struct shape *predictor_output_shape(const struct predictor *predictor) {
    return &predictor->graph->output->shape;
}

void predictor_run(struct predictor *predictor, float *outputs, const float *inputs, size_t rows) {
    struct sharded_call call = call_for(predictor, outputs, inputs, rows);
    if (rows > 0)
        pad_shard_unpad(&call, predictor->room.base);
}
