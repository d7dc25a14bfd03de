/* Prediction. Every batch is padded to one size, so an example's answer has the same bits however
 * many others are asked with it. */
#include "predict/predictor.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "data/shard.h"
#include "nn/layers/unembedding.h"
#include "nn/model.h"
#include "predict/stored_model.h"

struct predictor {
    struct stored_model stored;
    struct graph *graph; /* that one's */
    uint64_t step;
    struct model *model;
    struct team *team;
    struct arena room;
    struct field number_fields[FIELD_COUNT];
    const float *inputs; /* of the batch in hand */
};

/* The graph ends in its loss, which is not looked at. It gets labels of zero, or tokens that do not
 * count and so cost nothing. */
static void read_inputs(void *context, size_t field, size_t first_row, size_t rows,
                        struct field_values out) {
    const struct predictor *predictor = context;
    size_t width = node_size(predictor->graph->nodes[field]);
    float *values = out.numbers;
    float blank = field == FIELD_LABELS && predictor_takes_tokens(predictor) ? NO_ID : 0;
    for (size_t i = 0; i < rows * width; i++)
        values[i] = field == FIELD_INPUTS ? predictor->stored.preprocessing.input_scale *
                                                predictor->inputs[first_row * width + i]
                                          : blank;
}

bool predictor_takes_tokens(const struct predictor *predictor) {
    return predictor_loss(predictor)->vocabulary > 0;
}

/* The logits of `count` positions of one sequence, from `first` on. */
static void run_sequence(struct predictor *predictor, float *logits, const float *ids, size_t first,
                         size_t count) {
    const struct node *output = predictor->graph->output;
    predictor->inputs = ids;
    struct batch batch = {.rows = 1, .feed = {predictor->number_fields, read_inputs, predictor}};
    const float *hidden = model_evaluate(predictor->model, &batch, predictor->team).outputs;
    struct positions at = {count, hidden + first * shape_last(&output->inputs[0]->shape), logits,
                           shape_last(&output->shape)};
    unembedding_project(output, &at, kernels_best(), (float *)predictor->room.base);
}

void predictor_run_tokens(struct predictor *predictor, float *logits, const float *ids,
                          size_t position) {
    assert(predictor_takes_tokens(predictor) && position < predictor_loss(predictor)->labels);
    run_sequence(predictor, logits, ids, position, 1);
}

void predictor_run_batch(struct predictor *predictor, float *outputs, struct feed feed,
                         size_t rows) {
    assert(!predictor_takes_tokens(predictor));
    struct batch batch = {.rows = PREDICTOR_ROWS, .feed = feed};
    struct batch_result outcome = model_evaluate(predictor->model, &batch, predictor->team);
    memcpy(outputs, outcome.outputs, rows * predictor_loss(predictor)->outputs * sizeof(float));
}

static void predict_shard(void *result, void *const *arguments, size_t rows, size_t real_rows) {
    (void)rows;
    struct predictor *predictor = arguments[0];
    predictor->inputs = arguments[1];
    predictor_run_batch(predictor, result,
                        (struct feed){predictor->number_fields, read_inputs, predictor}, real_rows);
}

static struct sharded_call call_for(struct predictor *predictor, float *outputs,
                                    const float *inputs, size_t rows) {
    return (struct sharded_call){
        .rows = rows,
        .shards = size_max(size_div_up(rows, PREDICTOR_ROWS), 1),
        .min_shard_rows = PREDICTOR_ROWS,
        .arguments = {{predictor},
                      {(float *)inputs, DTYPE_F32, node_size(predictor->graph->inputs)}},
        .argument_count = 2,
        .result = {outputs, DTYPE_F32, node_size(predictor->graph->output)},
        .function = predict_shard,
    };
}

struct predictor *predictor_new(const struct checkpoint *checkpoint,
                                const struct extension *extensions, size_t threads,
                                struct error *error) {
    struct predictor *predictor = memory_new(1, sizeof *predictor);
    if (!stored_model_read(&predictor->stored, checkpoint, extensions, error)) {
        predictor_close(predictor);
        return NULL;
    }
    predictor->step = checkpoint->step;
    predictor->graph = predictor->stored.graph;
    graph_fuse(predictor->graph);
    for (size_t i = 0; i < FIELD_COUNT; i++)
        predictor->number_fields[i] = field_of_numbers(i, predictor->graph->fields[i].shape);

    struct model_options options = {
        .rows = predictor_takes_tokens(predictor) ? 1 : PREDICTOR_ROWS,
        .threads = threads,
        .precision = predictor->stored.spec->trainer.precision,
        .kernels = kernels_best(),
    };
    predictor->model = model_new(predictor->graph, &options);
    predictor->team = team_new(threads);
    return predictor;
}

static size_t room_bytes(const struct predictor *predictor) {
    if (predictor_takes_tokens(predictor))
        return MATMUL_SCRATCH_FLOATS * sizeof(float);
    struct sharded_call call = call_for((struct predictor *)predictor, NULL, NULL, 0);
    return shard_room_bytes(&call);
}

size_t predictor_memory_bytes(const struct predictor *predictor) {
    return size_add(model_memory_bytes(predictor->model), room_bytes(predictor));
}

bool predictor_load(struct predictor *predictor, const struct checkpoint *checkpoint,
                    struct error *error) {
    team_resize(predictor->team, model_useful_threads(predictor->model));
    return safetensors_verify(checkpoint->file, error) && model_start(predictor->model, error) &&
           arena_init(&predictor->room, room_bytes(predictor), "a batch", error) &&
           checkpoint_read_weights(checkpoint, &predictor->graph->params, error);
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

uint64_t predictor_step(const struct predictor *predictor) {
    return predictor->step;
}

const struct loss *predictor_loss(const struct predictor *predictor) {
    return graph_loss(predictor->graph);
}

const struct encoder *predictor_encoder(const struct predictor *predictor) {
    return predictor->stored.preprocessing.encoder;
}

const json_t *predictor_fitted(const struct predictor *predictor) {
    return predictor->stored.preprocessing.fitted;
}

const json_t *predictor_source(const struct predictor *predictor) {
    return predictor->stored.source;
}

const struct shape *predictor_input_shape(const struct predictor *predictor) {
    return &predictor->graph->inputs->shape;
}

const struct shape *predictor_output_shape(const struct predictor *predictor) {
    return &predictor->graph->output->shape;
}

const struct field *predictor_number_fields(const struct predictor *predictor) {
    return predictor->number_fields;
}

size_t predictor_field_size(const struct predictor *predictor, size_t field) {
    return node_size(predictor->graph->nodes[field]);
}

size_t predictor_vocabulary(const struct predictor *predictor) {
    const struct node *reader = graph_id_reader(predictor->graph, FIELD_INPUTS);
    return reader ? reader->vocabulary : 0;
}

float predictor_input_scale(const struct predictor *predictor) {
    return predictor->stored.preprocessing.input_scale;
}

void predictor_run(struct predictor *predictor, float *outputs, const float *inputs, size_t rows) {
    const struct loss *loss = predictor_loss(predictor);
    if (predictor_takes_tokens(predictor)) {
        for (size_t row = 0; row < rows; row++)
            run_sequence(predictor, outputs + row * loss->outputs,
                         inputs + row * node_size(predictor->graph->inputs), 0, loss->labels);
    } else if (rows > 0) {
        struct sharded_call call = call_for(predictor, outputs, inputs, rows);
        pad_shard_unpad(&call, predictor->room.base);
    }
}
