/* Prediction. Every batch is padded to one size, so an example's answer has the same bits however
 * many others are asked with it. */
#include "predict/predictor.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "checkpoint/tensors.h"
#include "data/shard.h"
#include "predict/stored_model.h"

struct predictor {
    struct stored_model stored;
    struct engine *engine; /* that one's */
    uint64_t step;
    struct team *team;
    struct arena room;
    struct field number_fields[FIELD_COUNT];
    const float *inputs; /* of the batch in hand */
};

/* An engine also computes the loss, which is not looked at. It gets labels of zero, or tokens that
 * do not count and so cost nothing. */
static void read_inputs(void *context, size_t field, size_t first_row, size_t rows,
                        struct field_values out) {
    const struct predictor *predictor = context;
    size_t width = shape_size(&predictor->engine->fields[field].shape);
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

static struct batch_result forward(const struct predictor *predictor, struct feed feed,
                                   size_t rows) {
    struct engine *engine = predictor->engine;
    struct batch_result result;
    struct error error;
    bool ran = engine->type->forward(engine, &result, feed, rows, predictor->team, &error);
    assert(ran);
    return result;
}

/* The logits of `count` positions of one sequence, from `first` on. */
static void run_sequence(struct predictor *predictor, float *logits, const float *ids, size_t first,
                         size_t count) {
    predictor->inputs = ids;
    const struct batch_result result =
        forward(predictor, (struct feed){predictor->number_fields, read_inputs, predictor}, 1);
    predictor->engine->type->token_logits(predictor->engine, logits, &result, first, count);
}

void predictor_run_tokens(struct predictor *predictor, float *logits, const float *ids,
                          size_t position) {
    assert(predictor_takes_tokens(predictor) && position < predictor_loss(predictor)->labels);
    run_sequence(predictor, logits, ids, position, 1);
}

void predictor_run_batch(struct predictor *predictor, float *outputs, struct feed feed,
                         size_t rows) {
    assert(!predictor_takes_tokens(predictor));
    const struct batch_result result = forward(predictor, feed, PREDICTOR_ROWS);
    memcpy(outputs, result.outputs, rows * predictor_loss(predictor)->outputs * sizeof(float));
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
                      {(float *)inputs, DTYPE_F32, shape_size(predictor_input_shape(predictor))}},
        .argument_count = 2,
        .result = {outputs, DTYPE_F32, shape_size(predictor_output_shape(predictor))},
        .function = predict_shard,
    };
}

static bool plan_engine(struct predictor *predictor, size_t threads, struct error *error) {
    struct engine *engine = predictor->engine = predictor->stored.engine;
    for (size_t i = 0; i < FIELD_COUNT; i++)
        predictor->number_fields[i] = field_of_numbers(i, engine->fields[i].shape);
    const struct engine_plan plan = {
        .purpose = ENGINE_PREDICTS,
        .rows = predictor_takes_tokens(predictor) ? 1 : PREDICTOR_ROWS,
        .threads = threads,
        .precision = predictor->stored.spec->trainer.precision,
    };
    return engine->type->plan(engine, &plan, error);
}

struct predictor *predictor_new(const struct checkpoint *checkpoint,
                                const struct extension *extensions, size_t threads,
                                struct error *error) {
    struct predictor *predictor = memory_new(1, sizeof *predictor);
    if (!stored_model_read(&predictor->stored, checkpoint, extensions, error) ||
        !plan_engine(predictor, threads, error)) {
        predictor_close(predictor);
        return NULL;
    }
    predictor->step = checkpoint->step;
    predictor->team = team_new(threads);
    return predictor;
}

/* For padding a batch. A model of tokens takes one sequence at a time, and needs none. */
static size_t room_bytes(const struct predictor *predictor) {
    if (predictor_takes_tokens(predictor))
        return 0;
    struct sharded_call call = call_for((struct predictor *)predictor, NULL, NULL, 0);
    return shard_room_bytes(&call);
}

size_t predictor_memory_bytes(const struct predictor *predictor) {
    return size_add(predictor->engine->needs.memory_bytes, room_bytes(predictor));
}

bool predictor_load(struct predictor *predictor, const struct checkpoint *checkpoint,
                    struct error *error) {
    struct engine *engine = predictor->engine;
    team_resize(predictor->team, engine->needs.useful_threads);
    if (!safetensors_verify(checkpoint->file, error) || !engine->type->start(engine, error))
        return false;
    size_t bytes = room_bytes(predictor);
    if (bytes && !arena_init(&predictor->room, bytes, "a batch", error))
        return false;
    return checkpoint_load_weights(checkpoint, engine, error);
}

void predictor_close(struct predictor *predictor) {
    if (!predictor)
        return;
    arena_done(&predictor->room);
    team_free(predictor->team);
    stored_model_done(&predictor->stored);
    free(predictor);
}

uint64_t predictor_step(const struct predictor *predictor) {
    return predictor->step;
}

const struct loss *predictor_loss(const struct predictor *predictor) {
    return predictor->engine->loss;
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
    return &predictor->engine->fields[FIELD_INPUTS].shape;
}

const struct shape *predictor_output_shape(const struct predictor *predictor) {
    return &predictor->engine->output_shape;
}

const struct field *predictor_number_fields(const struct predictor *predictor) {
    return predictor->number_fields;
}

size_t predictor_field_size(const struct predictor *predictor, size_t field) {
    return shape_size(&predictor->engine->fields[field].shape);
}

size_t predictor_vocabulary(const struct predictor *predictor) {
    return predictor->engine->input_ids;
}

float predictor_input_scale(const struct predictor *predictor) {
    return predictor->stored.preprocessing.input_scale;
}

void predictor_run(struct predictor *predictor, float *outputs, const float *inputs, size_t rows) {
    const struct loss *loss = predictor_loss(predictor);
    if (predictor_takes_tokens(predictor)) {
        for (size_t row = 0; row < rows; row++)
            run_sequence(predictor, outputs + row * loss->outputs,
                         inputs + row * shape_size(predictor_input_shape(predictor)), 0,
                         loss->labels);
    } else if (rows > 0) {
        struct sharded_call call = call_for(predictor, outputs, inputs, rows);
        pad_shard_unpad(&call, predictor->room.base);
    }
}
